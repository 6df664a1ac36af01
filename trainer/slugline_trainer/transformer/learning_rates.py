"""Learning rates: the peak rate of each parameter, and the schedule that scales it by step."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from slugline.classifier.networks.word_vectors import WordVectors
from slugline_trainer.recipe import Recipe
from slugline_trainer.transformer.objective import Objective

_LAYER_INDEX_PATTERN = re.compile(r"\blayers?\.(\d+)\b")
# Each maps the completed fraction of the steps after warm-up to a fraction of the peak rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda completed: 1 - completed,
    "cosine": lambda completed: (1 + math.cos(math.pi * completed)) / 2,
    "constant_with_warmup": lambda _: 1,
    "step": lambda completed: 0.5 ** int(4 * completed),
    "lambda": lambda completed: 1 / (1 + 9 * completed),
    "three-stage": lambda completed: min(1, 2 - 2 * completed),
}


def compute_schedule_factor(recipe: Recipe, step: int, step_count: int) -> float:
    """Return the fraction of the peak learning rate to use at `step` of `step_count`."""
    warmup_steps = round(step_count * recipe.warmup)
    if step < warmup_steps:
        return step / warmup_steps
    return SCHEDULES[recipe.schedule]((step - warmup_steps) / (step_count - warmup_steps))


def build_parameter_groups(objective: Objective, recipe: Recipe) -> list[dict[str, Any]]:
    """Return the optimizer's parameter groups, each with its `peak_lr` and `weight_decay`.

    Only matrices have weight decay. Snapshots depend on the order of the groups' parameters.
    """
    network = objective.network
    encoder = network.model.base_model
    head_rate = recipe.head_learning_rate or recipe.learning_rate
    is_word_vectors = isinstance(encoder, WordVectors)
    top_layer_rate = recipe.vector_learning_rate if is_word_vectors else recipe.learning_rate
    layer_count = getattr(encoder.config, "num_hidden_layers", 0)
    rates = {
        parameter: top_layer_rate * recipe.layer_decay ** _count_layers_above(name, layer_count)
        for name, parameter in encoder.named_parameters()
    }
    if recipe.head == "mean":
        # This head's input has length 1, whereas the other heads' inputs have unit variance.
        output_layer = network.output_layer
        rates[output_layer.weight] = head_rate * math.sqrt(output_layer.in_features)
    groups = defaultdict(list)
    for parameter in objective.parameters():
        weight_decay = recipe.weight_decay if parameter.ndim > 1 else 0.0
        groups[rates.get(parameter, head_rate), weight_decay].append(parameter)
    return [
        {"params": parameters, "peak_lr": rate, "weight_decay": weight_decay}
        for (rate, weight_decay), parameters in groups.items()
    ]


def _count_layers_above(parameter_name: str, layer_count: int) -> int:
    """Return the number of encoder layers between the named parameter and the head."""
    if match := _LAYER_INDEX_PATTERN.search(parameter_name):
        return layer_count - 1 - int(match[1])
    return layer_count if "embedding" in parameter_name else 0
