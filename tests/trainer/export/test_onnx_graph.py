"""The exported graphs: which engine each recipe gets, and which operators a BERT uses."""

import logging
from collections import Counter
from importlib.resources import files

import onnx
import pytest

from slugline import checkpoint
from slugline.classifier.engines.onnx_engine import OnnxEngine
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.networks.network import load_pretrained_network
from slugline.classifier.self_test import compute_deviation
from slugline_schemas.manifest import HeadOptions
from slugline_trainer.export.onnx_graph import export_onnx
from slugline_trainer.export.quantization import quantize_graph
from slugline_trainer.recipe import load_recipe
from tests.support.models import make_random_sequences, train_checkpoint
from tests.support.news import make_headlines

BUILT_IN_RECIPES = sorted(
    file.name.removesuffix(".toml") for file in (files("slugline_trainer") / "recipes").iterdir()
)
TRANSFORMER_RECIPES = [
    name for name in BUILT_IN_RECIPES if "transformer" in load_recipe(name, []).tiers
]


def count_operators(model):
    return Counter(node.op_type for node in model.graph.node)


@pytest.fixture
def recipe_checkpoint(request, recipe, backbone, method_model, tmp_path):
    """A checkpoint of `recipe`, from a session fixture if there is one."""
    if recipe == "default":
        return request.getfixturevalue("cascade_model")
    if recipe == "transformer":
        return request.getfixturevalue("transformer_model")
    if recipe == "starter":
        return train_checkpoint(tmp_path / recipe, make_headlines(200), recipe, backbone=backbone)
    return method_model(recipe)


@pytest.mark.parametrize("recipe", TRANSFORMER_RECIPES)
def test_every_built_in_recipe_is_served_in_int8(recipe_checkpoint):
    assert checkpoint.verify_checkpoint(recipe_checkpoint).transformer.cpu_engine == "int8"
    graph = (recipe_checkpoint / checkpoint.GRAPH_FILE).read_bytes()
    for source_reference in (b"stack_trace", b'.py"', b"site-packages", b"slugline/classifier"):
        assert source_reference not in graph


def test_a_full_width_bert_is_exported_silently_with_fused_and_quantized_operators(
    tmp_path, capfd, caplog, recwarn
):
    """The width matters, because the optimizer's default rules do not fold large weights."""
    import transformers

    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=2, intermediate_size=1024)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path)
    network, _ = load_pretrained_network(tmp_path, "transformers")
    capfd.readouterr()
    recwarn.clear()

    model = export_onnx(network)
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.levelno > logging.DEBUG]
    assert not recwarn.list
    assert logging.getLogger().isEnabledFor(logging.ERROR)

    quantize_graph(model)
    operators = count_operators(model)
    # Four linear layers for each encoder layer, the last layer's separate query, and the pooler.
    assert operators["MatMulIntegerToFloat"] == 10
    assert operators["Gemm"] == 1  # the logits
    assert operators["MatMul"] == 4  # attention
    assert (operators["Gelu"], operators["LayerNormalization"]) == (2, 5)
    assert operators["Transpose"] <= 5


def test_an_rgru_with_sigmoid_gates_matches_torch_at_every_length(backbone, tmp_path):
    options = HeadOptions(head_width=16, convolution=False, tanh_gates=False)
    network, _ = load_pretrained_network(backbone, "dpcnn-rgru", options, num_hidden_layers=1)
    onnx.save(export_onnx(network), tmp_path / "graph.onnx")
    sequences = make_random_sequences(20)
    logits = OnnxEngine(tmp_path / "graph.onnx", "fp32", 1).compute_logits(sequences)
    assert compute_deviation(logits, TorchEngine(network, "cpu").compute_logits(sequences)) < 1e-4
