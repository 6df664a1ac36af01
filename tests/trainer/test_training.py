"""Whole training runs, from rows to a checkpoint."""

import pytest
from safetensors.numpy import load_file

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.errors import SluglineError
from slugline.progress import Progress
from tests.support.models import (
    CONVERGENCE_OVERRIDES,
    disable_export,
    measure_accuracy,
    save_tiny_model,
    train_checkpoint,
)
from tests.support.news import LABELS, make_headlines

ROWS = make_headlines(400)
TEST_ROWS = make_headlines(200, seed=4)
TEXTS = [row.text for row in TEST_ROWS]


def train_to_convergence(directory, backbone, **options):
    return train_checkpoint(
        directory, ROWS, "transformer", *CONVERGENCE_OVERRIDES, backbone=backbone, **options
    )


def load_weights(directory):
    return load_file(directory / "transformer/model.safetensors")


def have_equal_weights(first_directory, second_directory):
    first, second = load_weights(first_directory), load_weights(second_directory)
    return all((weight == second[name]).all() for name, weight in first.items())


def test_the_seed_determines_the_weights(tmp_path, backbone):
    first, same_seed, other_seed = (
        train_checkpoint(
            tmp_path / name,
            ROWS[:100],
            "transformer",
            f"seed={seed}",
            backbone=backbone,
            export=False,
        )
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert have_equal_weights(first, same_seed)
    assert not have_equal_weights(first, other_seed)


@pytest.mark.parametrize("changed", [False, True])
def test_an_interrupted_run_resumes_to_the_same_weights_unless_it_was_changed(
    tmp_path, backbone, changed
):
    directory, fractions = tmp_path / "out", []

    def interrupt(fraction, line):
        if line.startswith("Training") and fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_checkpoint(
            directory,
            ROWS,
            "transformer",
            backbone=backbone,
            progress=Progress(interrupt),
            export=False,
        )
    assert not directory.exists()
    rows = ROWS[1:] if changed else ROWS
    progress = Progress(
        lambda fraction, line: line.startswith("Training") and fractions.append(fraction)
    )
    train_checkpoint(
        directory, rows, "transformer", backbone=backbone, progress=progress, export=False
    )
    assert (fractions[0] == 0) == changed
    assert have_equal_weights(
        directory,
        train_checkpoint(
            tmp_path / "unbroken", rows, "transformer", backbone=backbone, export=False
        ),
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "unbroken"]


def test_training_stops_early_and_reports_the_remaining_time(tmp_path, backbone):
    lines = []
    progress = Progress(lambda _, line: lines.append(line))
    directory = train_checkpoint(
        tmp_path / "out",
        ROWS,
        "transformer",
        "epochs=30",
        backbone=backbone,
        progress=progress,
        export=False,
    )
    manifest = checkpoint.verify_checkpoint(directory)
    evaluations = [point for point in manifest.provenance.history if point.dev_accuracy is not None]
    assert 3 <= len(evaluations) < 15
    assert manifest.metrics.accuracy == max(point.dev_accuracy for point in evaluations)
    assert any(line.startswith("Training: ") and line.endswith(" left") for line in lines)


@pytest.mark.parametrize("model_type", ["distilbert", "xlnet", "roberta"])
def test_other_architectures_learn(tmp_path, model_type):
    backbone = save_tiny_model(tmp_path / model_type, model_type)
    directory = train_checkpoint(
        tmp_path / "out",
        ROWS,
        "transformer",
        "layers=2",
        "epochs=3",
        backbone=backbone,
        export=False,
    )
    assert measure_accuracy(directory) > 0.9


def test_training_in_bfloat16_learns(tmp_path, backbone, monkeypatch):
    monkeypatch.setattr(
        "slugline_trainer.transformer.distributed.choose_training_precision", lambda *_: "bf16"
    )
    assert measure_accuracy(train_to_convergence(tmp_path / "out", backbone, export=False)) > 0.9


def test_chosen_layers_are_the_ones_kept(tmp_path, backbone):
    directory = train_checkpoint(
        tmp_path / "out", ROWS, "starter", "layers=[0, 2]", backbone=backbone, export=False
    )
    name = "encoder.layer.{}.output.dense.weight"
    assert (
        load_weights(directory)[name.format(1)]
        == load_file(backbone / "model.safetensors")[name.format(2)]
    ).all()
    assert name.format(2) not in load_weights(directory)
    assert measure_accuracy(directory) > 0.6


@pytest.mark.parametrize("recipe", ["default", "ngram", "starter", "transformer"])
def test_two_rows_are_enough_for_a_checkpoint(tmp_path, backbone, recipe):
    directory = train_checkpoint(
        tmp_path / "out", ROWS[:2], recipe, backbone=backbone, export=recipe == "default"
    )
    assert checkpoint.verify_checkpoint(directory).metrics is None
    assert len(Classifier(directory).classify(TEXTS)) == len(TEXTS)


def test_a_student_learns_from_its_teacher(tmp_path, backbone, ngram_model):
    mislabelled_rows = [row._replace(labels=(LABELS[row.line // 7 % 5],)) for row in ROWS]
    overrides = ["teacher_weight=1", "epochs=6", "patience=6", "learning_rate=7e-4"]
    options = {"backbone": backbone, "teacher": ngram_model, "dev": make_headlines(50, seed=8)}
    directory = train_checkpoint(
        tmp_path / "out", mislabelled_rows, "transformer", *overrides, export=False, **options
    )
    assert measure_accuracy(directory) > 0.6  # training on the labels alone would give 0.2


def test_a_teacher_with_other_labels_is_refused(tmp_path, backbone, two_label_model):
    with pytest.raises(SluglineError, match="other labels"):
        train_checkpoint(
            tmp_path / "out", ROWS, "default", backbone=backbone, teacher=two_label_model
        )


def test_a_multi_label_teacher_is_refused_for_single_label_data(
    tmp_path, backbone, multi_label_model
):
    with pytest.raises(SluglineError, match="Give a single-label --teacher"):
        train_checkpoint(
            tmp_path / "out", ROWS, "transformer", backbone=backbone, teacher=multi_label_model
        )


def test_a_checkpoint_is_never_overwritten(ngram_model):
    with pytest.raises(SluglineError, match="never overwritten"):
        train_checkpoint(ngram_model, ROWS, "ngram")


def test_a_model_that_int8_would_degrade_stays_fp32(
    tmp_path, backbone, transformer_model, monkeypatch
):
    assert Classifier(transformer_model, device="cpu").engine_name == "onnx-int8"
    monkeypatch.setattr("slugline_trainer.export.quantization.MAX_ACTIVATION_LEVEL", 0.4)
    directory = train_to_convergence(tmp_path / "out", backbone)
    assert Classifier(directory, device="cpu").engine_name == "onnx-fp32"
    assert measure_accuracy(directory) > 0.9


def test_a_network_that_does_not_export_is_served_by_torch(tmp_path, backbone):
    with disable_export():
        directory = train_to_convergence(tmp_path / "out", backbone)
    assert Classifier(directory, device="cpu").engine_name == "torch-cpu-float32"
    assert measure_accuracy(directory) > 0.9
