"""A damaged or edited checkpoint is rejected, and a valid one is self-contained."""

import json
import shutil

import pytest

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.errors import InvalidCheckpointError
from tests.support.models import copy_modified_checkpoint
from tests.support.news import make_headlines

WEIGHTS_FILE = "transformer/model.safetensors"


@pytest.fixture
def checkpoint_copy(cascade_model, tmp_path):
    return shutil.copytree(cascade_model, tmp_path / "copy")


def edit_manifest(directory, **changes):
    file = directory / checkpoint.MANIFEST_FILE
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def truncate_file(file):
    file.write_bytes(file.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda directory: truncate_file(directory / WEIGHTS_FILE), "does not match"),
        (lambda directory: (directory / checkpoint.TOKENIZER_FILE).unlink(), "is missing"),
        (lambda directory: truncate_file(directory / checkpoint.MANIFEST_FILE), "cannot be read"),
        (lambda directory: (directory / checkpoint.MANIFEST_FILE).unlink(), "not a checkpoint"),
        (lambda directory: edit_manifest(directory, labels=list("abcde")), "was changed"),
        (lambda directory: edit_manifest(directory, files={"../x": "0" * 64}), "cannot be read"),
        (lambda directory: edit_manifest(directory, format=4), "format 4.*Upgrade"),
        (lambda directory: edit_manifest(directory, format=1), "format 1.*only formats 2 to 3"),
    ],
)
def test_the_error_names_the_damage(checkpoint_copy, damage, cause):
    damage(checkpoint_copy)
    with pytest.raises(InvalidCheckpointError, match=cause):
        Classifier(checkpoint_copy)


def test_a_manifest_may_be_saved_with_other_whitespace(checkpoint_copy, cascade_model):
    edit_manifest(checkpoint_copy)
    assert checkpoint.verify_checkpoint(checkpoint_copy) == checkpoint.verify_checkpoint(
        cascade_model
    )


def make_weight_scaler(factor):
    def scale_weights(directory):
        import onnx
        from onnx import numpy_helper

        model = onnx.load(directory / checkpoint.GRAPH_FILE)
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) == 2:
                values = numpy_helper.to_array(tensor) * factor
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        onnx.save(model, directory / checkpoint.GRAPH_FILE)

    return scale_weights


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (make_weight_scaler(float("nan")), "self-test failed"),
        (make_weight_scaler(-1), "self-test failed"),
        (lambda directory: truncate_file(directory / checkpoint.GRAPH_FILE), "failed to load"),
        (lambda directory: (directory / checkpoint.TOKENIZER_FILE).unlink(), "failed to load"),
    ],
)
def test_a_broken_model_is_rejected_even_if_its_hashes_match(
    cascade_model, tmp_path, damage, cause
):
    with pytest.raises(InvalidCheckpointError, match=cause):
        Classifier(copy_modified_checkpoint(cascade_model, tmp_path / "bad", damage), device="cpu")


def test_a_loaded_model_does_not_depend_on_its_files(checkpoint_copy):
    texts = [row.text for row in make_headlines(50, seed=5, noise=0.5)]
    classifier = Classifier(checkpoint_copy, max_loss=0)
    expected = classifier.score_texts(texts).probabilities
    for file in [path for path in checkpoint_copy.rglob("*") if path.is_file()]:
        with file.open("r+b") as stream:
            stream.write(b"\xff" * file.stat().st_size)
            stream.truncate(1)
    shutil.rmtree(checkpoint_copy)
    assert (classifier.score_texts(texts).probabilities == expected).all()


def test_a_checkpoint_contains_no_pickle_and_no_path(cascade_model):
    manifest = checkpoint.verify_checkpoint(cascade_model)
    assert {name.rpartition(".")[2] for name in manifest.files} == {"json", "safetensors", "onnx"}
    for name in manifest.files:
        assert bytes(cascade_model.parent) not in (cascade_model / name).read_bytes()
    assert str(cascade_model.parent) not in (cascade_model / checkpoint.MANIFEST_FILE).read_text()
