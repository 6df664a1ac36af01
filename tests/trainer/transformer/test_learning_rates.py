"""Learning rate schedules, and the peak rate of each parameter."""

import numpy as np
import pytest

from slugline.classifier.networks.network import load_pretrained_network
from slugline.classifier.tasks import SingleLabelTask
from slugline_trainer.recipe import Recipe, load_recipe
from slugline_trainer.transformer.learning_rates import (
    build_parameter_groups,
    compute_schedule_factor,
)
from slugline_trainer.transformer.objective import ClassificationObjective, TokenizedExamples
from tests.support.models import (
    save_tiny_model,
)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("linear", [1, 0.75, 0.25]),
        ("cosine", [1, 0.8536, 0.1464]),
        ("constant_with_warmup", [1, 1, 1]),
        ("step", [1, 0.5, 0.125]),
        ("lambda", [1, 4 / 13, 4 / 31]),
        ("three-stage", [1, 1, 0.5]),
    ],
)
def test_each_schedule_warms_up_and_then_decays(schedule, factors):
    recipe = Recipe(schedule=schedule, warmup=0.2)
    actual = [compute_schedule_factor(recipe, step, 100) for step in (5, 20, 40, 80)]
    assert actual == pytest.approx([0.25, *factors], abs=1e-4)


@pytest.mark.parametrize("model_type", ["bert", "xlnet", "distilbert"])
def test_the_rate_decays_down_the_layers_and_the_head_has_its_own(tmp_path, model_type):
    recipe, examples = load_recipe("roberta-dpcnn-rgru"), TokenizedExamples([], np.zeros((0, 2)))
    network, _ = load_pretrained_network(save_tiny_model(tmp_path, model_type), recipe.head)
    groups = build_parameter_groups(
        ClassificationObjective(network, SingleLabelTask(), examples, examples, recipe, None),
        recipe,
    )
    peak_rates = {weight: group["peak_lr"] for group in groups for weight in group["params"]}
    rates = {name: peak_rates[weight] for name, weight in network.named_parameters()}
    for name_part, rate in {
        "head.": 1e-3,
        "layer.2.": 1e-5,
        "layer.1.": 0.95e-5,
        "word_e": 0.95**3 / 1e5,
    }.items():
        assert list({actual for name, actual in rates.items() if name_part in name}) == [
            pytest.approx(rate)
        ]


def test_a_pretrained_backbone_is_not_trained_at_the_rate_for_word_vectors(backbone):
    recipe, examples = load_recipe("att-cn-bilstm"), TokenizedExamples([], np.zeros((0, 2)))
    network, _ = load_pretrained_network(backbone, recipe.head)
    groups = build_parameter_groups(
        ClassificationObjective(network, SingleLabelTask(), examples, examples, recipe, None),
        recipe,
    )
    assert {group["peak_lr"] for group in groups} == {5e-5, 1e-3}
