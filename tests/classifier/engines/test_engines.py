"""Compares the ONNX and torch engines with plain Transformers on single unpadded sequences."""

import sys

import numpy as np
import onnx
import pytest
import torch

from slugline.classifier.engines.onnx_engine import OnnxEngine
from slugline.classifier.engines.torch_engine import TorchEngine, run_with_oom_splitting
from slugline.classifier.networks.network import load_network, load_pretrained_network
from slugline.classifier.self_test import compute_deviation
from slugline_trainer.export.onnx_graph import export_onnx
from slugline_trainer.export.quantization import quantize_graph
from tests.support.models import (
    TINY_MODEL_SIZES,
    compute_reference_logits,
    make_random_sequences,
    save_tiny_model,
)

SEQUENCES = make_random_sequences(60)


@pytest.fixture(scope="module", params=TINY_MODEL_SIZES)
def tiny_model_directory(request, tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"), request.param, classifier=True)


@pytest.fixture
def network(tiny_model_directory):
    return load_network(tiny_model_directory, "transformers")


@pytest.fixture(scope="module")
def expected(tiny_model_directory):
    return compute_reference_logits(load_network(tiny_model_directory, "transformers"), SEQUENCES)


@pytest.fixture(scope="module")
def graph_paths(tiny_model_directory):
    """The model's ONNX file for each precision, from one export."""
    graph = export_onnx(load_network(tiny_model_directory, "transformers"))
    paths = {name: tiny_model_directory / f"{name}.onnx" for name in ("fp32", "int8")}
    onnx.save(graph, paths["fp32"])
    quantize_graph(graph)
    onnx.save(graph, paths["int8"])
    return paths


def test_padding_does_not_change_the_torch_logits(network, expected):
    engine = TorchEngine(network, "cpu")
    assert compute_deviation(engine.compute_logits(SEQUENCES), expected) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_within_its_tolerance(network, expected, dtype):
    engine = TorchEngine(network, "cpu", dtype)
    assert compute_deviation(engine.compute_logits(SEQUENCES), expected) < engine.tolerance


def test_the_fp32_graph_matches_transformers(graph_paths, expected):
    engine = OnnxEngine(graph_paths["fp32"], "fp32", threads=2)
    assert compute_deviation(engine.compute_logits(SEQUENCES), expected) < 1e-4


def test_int8_is_within_its_tolerance_and_independent_of_the_batch(graph_paths, expected):
    engine = OnnxEngine(graph_paths["int8"], "int8", threads=2)
    batched = engine.compute_logits(SEQUENCES)
    assert 1e-4 < compute_deviation(batched, expected) < engine.tolerance / 2
    unbatched = np.concatenate([engine.compute_logits([sequence]) for sequence in SEQUENCES])
    np.testing.assert_allclose(unbatched, batched, atol=1e-5)


def test_int8_weights_use_7_bits_so_that_products_do_not_saturate(graph_paths):
    graph = onnx.load(graph_paths["int8"])
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in graph.graph.initializer]
    assert {int(np.abs(array).max()) for array in arrays if array.dtype == np.int8} == {63}


@pytest.mark.parametrize("model_type", ["bert", "xlnet"])  # with and without `InferenceBert`
def test_the_mean_head_matches_transformers(model_type, tmp_path):
    directory = save_tiny_model(tmp_path, model_type, classifier=True)
    network, _ = load_pretrained_network(directory, "mean")
    expected = compute_reference_logits(network, SEQUENCES)
    onnx.save(export_onnx(network), tmp_path / "graph.onnx")
    for engine in (TorchEngine(network, "cpu"), OnnxEngine(tmp_path / "graph.onnx", "fp32", 2)):
        assert compute_deviation(engine.compute_logits(SEQUENCES), expected) < 1e-4


def test_torch_weights_are_not_memory_mapped(tmp_path):
    network = load_network(save_tiny_model(tmp_path, classifier=True), "transformers")
    engine = TorchEngine(network, "cpu")
    expected = engine.compute_logits(SEQUENCES)
    weights_path = tmp_path / "model.safetensors"
    with weights_path.open("r+b") as file:
        file.write(bytes(weights_path.stat().st_size))
    assert (engine.compute_logits(SEQUENCES) == expected).all()


def test_a_batch_that_runs_out_of_memory_is_split_outside_the_except_block():
    def run_batch(sequences):
        assert sys.exception() is None
        if len(sequences) > 3:
            raise torch.OutOfMemoryError
        return np.array(sequences)

    sequences = [[token_id] for token_id in range(25)]
    assert run_with_oom_splitting(run_batch, sequences).tolist() == sequences


def test_a_single_sequence_that_runs_out_of_memory_raises():
    def run_batch(_):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        run_with_oom_splitting(run_batch, [[1], [2]])
