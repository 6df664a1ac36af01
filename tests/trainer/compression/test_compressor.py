"""Training runs that compress the transformer, and that update it on corrections."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.classifier.tasks import SingleLabelTask
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline_trainer.compression.compressor import Compressor
from slugline_trainer.compression.layers import list_sublayers
from slugline_trainer.recipe import Recipe, WarmStart
from slugline_trainer.transformer.backbone import open_backbone, open_classifier
from tests.support.models import (
    CONVERGENCE_OVERRIDES,
    disable_export,
    measure_accuracy,
    train_checkpoint,
)
from tests.support.news import LABELS, make_headlines

ROWS, DEV_ROWS = make_headlines(200), make_headlines(600, seed=8)
OVERRIDES = [
    *CONVERGENCE_OVERRIDES,
    "layers=2",
    "compression_sizes=[0.3, 0.5]",
    "compression_epochs=1",
    "compression_max_loss=0.05",
]


@pytest.fixture
def skip_export():
    with disable_export():
        yield


@pytest.fixture(scope="module")
def compressed_model(tmp_path_factory, backbone):
    return train_compressed_model(tmp_path_factory.mktemp("compressed") / "out", backbone)


def train_compressed_model(directory, backbone, *overrides, **options):
    return train_checkpoint(
        directory,
        ROWS,
        "transformer",
        *OVERRIDES,
        *overrides,
        backbone=backbone,
        dev=DEV_ROWS,
        **options,
    )


def interrupt_training(directory, backbone, stage_name, *overrides):
    def interrupt(fraction, line):
        if line.startswith(stage_name) and fraction > 0.1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_compressed_model(directory, backbone, *overrides, progress=Progress(interrupt))


def load_weights(directory):
    return load_file(directory / "transformer/model.safetensors")


def count_units(directory):
    return len(load_weights(directory)["bert.encoder.layer.0.intermediate.dense.bias"])


def test_the_smallest_accurate_size_is_served_in_int8(compressed_model):
    assert count_units(compressed_model) == 32
    assert Classifier(compressed_model, device="cpu").engine_name == "onnx-int8"
    assert measure_accuracy(compressed_model) > 0.9


@pytest.mark.usefixtures("skip_export")
@pytest.mark.parametrize("first_sizes", ["[0.3, 0.5]", "[0.8]"])
def test_an_interrupted_distillation_resumes_to_the_model_of_the_current_keys(
    tmp_path, backbone, compressed_model, first_sizes
):
    interrupt_training(tmp_path / "out", backbone, "Distilling", f"compression_sizes={first_sizes}")
    lines = []
    resumed = train_compressed_model(
        tmp_path / "out", backbone, progress=Progress(lambda _, line: lines.append(line))
    )
    assert not any(line.startswith("Training") for line in lines)
    torch.testing.assert_close(load_weights(resumed), load_weights(compressed_model))
    actual, expected = (
        checkpoint.verify_checkpoint(directory).provenance.history
        for directory in (resumed, compressed_model)
    )
    assert actual == expected != []


@pytest.mark.usefixtures("skip_export")
def test_turning_compression_off_during_a_distillation_keeps_the_fine_tuned_network(
    tmp_path, backbone
):
    interrupt_training(tmp_path / "out", backbone, "Distilling")
    lines = []
    progress = Progress(lambda _, line: lines.append(line))
    train_compressed_model(tmp_path / "out", backbone, "compression_sizes=[]", progress=progress)
    assert not any(line.startswith(("Training", "Distilling")) for line in lines)
    assert count_units(tmp_path / "out") == 128
    assert measure_accuracy(tmp_path / "out") > 0.9


def test_a_diverged_distillation_names_its_own_learning_rate(tmp_path, backbone):
    with pytest.raises(SluglineError, match="--set compression_learning_rate=RATE"):
        train_compressed_model(
            tmp_path / "out", backbone, "epochs=1", "compression_learning_rate=1e30"
        )


def test_a_pruned_checkpoint_is_opened_as_a_backbone_without_its_padding(
    tmp_path, compressed_model
):
    source = str(compressed_model / "transformer")
    opened = open_backbone(source, Recipe(), LABELS, SingleLabelTask(), tmp_path)
    for backbone in (opened, open_classifier(source, Recipe(), tmp_path)[0]):
        assert list_sublayers(backbone.network)[0].group_count < 4


@pytest.mark.usefixtures("skip_export")
def test_the_full_network_is_kept_unless_a_size_is_shown_to_be_accurate(
    tmp_path, backbone, monkeypatch
):
    # The second size loses nothing on average, but its standard error exceeds the limit.
    scores = [np.full(4, 0.5), np.full(4, 0.4), np.array([0.9, 0.1, 0.9, 0.1])]
    monkeypatch.setattr(Compressor, "_compute_likelihoods", lambda *_: scores.pop(0))
    directory = train_compressed_model(tmp_path / "out", backbone, "epochs=1")
    assert scores == []
    assert count_units(directory) == 128


@pytest.mark.usefixtures("skip_export")
def test_an_update_learns_corrections_and_keeps_the_pruned_size(
    tmp_path, backbone, compressed_model
):
    corrections = [Row(0, f"z q x {letter}", (LABELS[2],)) for letter in "abcdefgh"]
    texts, lines = [row.text for row in corrections], []
    warm_start = WarmStart(compressed_model, checkpoint.verify_checkpoint(compressed_model), [])
    directory = train_compressed_model(
        tmp_path / "out",
        backbone,
        corrections=corrections,
        warm_start=warm_start,
        progress=Progress(lambda _, line: lines.append(line)),
    )
    assert not any(line.startswith(("Opening", "Distilling")) for line in lines)
    assert checkpoint.verify_checkpoint(directory).provenance.update_count == 1
    assert count_units(directory) == 32
    assert measure_accuracy(directory) > 0.7  # chance is 0.2
    before, after = (
        model.score_texts(texts).probabilities[:, model.labels.index(LABELS[2])].mean()
        for model in map(Classifier, (compressed_model, directory))
    )
    assert after > 100 * before
