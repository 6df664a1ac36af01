"""Multi-label data, from training to the results."""

import numpy as np
import pytest

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.errors import SluglineError
from slugline.evaluation.result import evaluate_model
from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline_schemas.messages import Result
from slugline_trainer.importer import import_classifier
from slugline_trainer.recipe import load_recipe
from tests.support.models import disable_export, train_checkpoint, train_method_checkpoint
from tests.support.news import LABELS, make_headlines, make_multi_label_headlines

ROWS, TEST_ROWS = make_multi_label_headlines(600), make_multi_label_headlines(150, seed=4)


def measure_micro_f1(directory):
    return evaluate_model(Classifier(directory), TEST_ROWS, Progress()).metrics.micro_f1


@pytest.mark.parametrize(
    "recipe", ["ngram", "starter", "default", "wga-bert", "roberta-dpcnn-rgru", "att-cn-bilstm"]
)
def test_each_kind_of_recipe_learns_several_labels(tmp_path, backbone, recipe):
    directory = train_method_checkpoint(
        tmp_path / "out", ROWS, recipe, backbone, "epochs=3", export=recipe == "default"
    )
    assert measure_micro_f1(directory) > (
        0.6 if recipe == "starter" else 0.93
    )  # one label each gives 0.86


def test_results_list_the_labels_that_reach_their_thresholds_best_first(multi_label_model):
    model, texts = Classifier(multi_label_model), [row.text for row in TEST_ROWS]
    thresholds = dict(zip(model.labels, model.manifest.thresholds, strict=True))
    results = model.classify(texts)
    for result in map(Result.model_validate, results):
        above_threshold = [
            alternative.label
            for alternative in result.alternatives
            if alternative.confidence >= thresholds[alternative.label]
        ]
        assert result.labels == [result.label, *above_threshold]
    assert set(results[2]["labels"]) == set(TEST_ROWS[2].labels)
    assert len(results[2]["labels"]) == 2
    unfamiliar = model.classify(["Новости дня"])[0]
    assert (unfamiliar["uncertain"], unfamiliar["labels"]) == (True, [unfamiliar["label"]])


def test_a_single_label_model_has_no_labels_field(ngram_model):
    assert "labels" not in Classifier(ngram_model).classify(["足球"])[0]


def test_a_label_that_every_row_has_is_always_predicted(tmp_path, backbone):
    rows = [row._replace(labels=(*row.labels, "news")) for row in ROWS[:100]]
    for recipe in ("ngram", "starter"):
        model = Classifier(
            train_checkpoint(tmp_path / recipe, rows, recipe, backbone=backbone, export=False)
        )
        assert all(
            "news" in result["labels"] for result in model.classify([row.text for row in TEST_ROWS])
        )


def test_a_multi_label_model_can_be_distilled_and_then_imported(
    tmp_path, backbone, multi_label_model
):
    options = {"backbone": backbone, "teacher": multi_label_model}
    directory = train_checkpoint(
        tmp_path / "out",
        ROWS,
        "transformer",
        "teacher_weight=1",
        "epochs=4",
        export=False,
        **options,
    )
    assert measure_micro_f1(directory) > 0.9
    source, recipe = str(directory / "transformer"), load_recipe("transformer")
    with disable_export():
        import_classifier(source, tmp_path / "imported", recipe, ROWS[:100], [], Progress())
    assert np.shape(checkpoint.verify_checkpoint(tmp_path / "imported").thresholds) == (5,)
    assert measure_micro_f1(tmp_path / "imported") > 0.9


def test_one_multi_label_row_does_not_determine_the_task(tmp_path):
    rows = [*make_headlines(300), Row(301, "足球 股票", ("sports", "slip"))]
    with pytest.raises(SluglineError, match=r"line 301.*multi_label=true"):
        train_checkpoint(tmp_path / "out", rows, "ngram")
    single_label, multi_label = (
        checkpoint.verify_checkpoint(
            train_checkpoint(tmp_path / value, rows, "ngram", f"multi_label={value}")
        )
        for value in ("false", "true")
    )
    assert (single_label.labels, single_label.thresholds) == (LABELS, None)
    assert len(multi_label.thresholds) == len(LABELS) + 1


def test_a_fine_tuned_mean_head_moves_far_enough_from_the_base_rates(tmp_path, backbone):
    options = ["head=mean", "head_learning_rate=5e-4", "epochs=3"]
    assert (
        measure_micro_f1(
            train_checkpoint(
                tmp_path / "out", ROWS, "transformer", *options, backbone=backbone, export=False
            )
        )
        > 0.93
    )
