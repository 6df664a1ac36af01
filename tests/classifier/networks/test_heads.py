"""Each layer against a small case computed by hand, and each head in each engine."""

from math import exp, sqrt, tanh

import numpy as np
import onnx
import pytest
import torch
from torch import nn, tensor

from slugline.classifier.engines.onnx_engine import OnnxEngine
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.networks.heads.att_cn_bilstm import (
    AttCnBilstmHead,
    AttentionBlock,
    compute_agreement_weights,
)
from slugline.classifier.networks.heads.base import EncoderOutput
from slugline.classifier.networks.heads.dpcnn_rgru import (
    Fusion,
    ResidualBlock,
    Rgru,
    downsample_positions,
)
from slugline.classifier.networks.heads.label_graph import (
    Gcn,
    LabelGraphHead,
    compute_lda_topic_weights,
)
from slugline.classifier.networks.heads.layers import BiLstm, Convolution
from slugline.classifier.networks.network import HEAD_CLASSES, load_pretrained_network
from slugline.classifier.self_test import compute_deviation
from slugline_schemas.manifest import HeadOptions
from slugline_trainer.export.onnx_graph import export_onnx
from slugline_trainer.export.quantization import quantize_graph
from tests.support.models import make_random_sequences, save_tiny_model

FULL_MASK = tensor([[True] * 3])
# For each head, the options to change one at a time.
ABLATIONS = {
    "dpcnn-rgru": {
        "convolution": False,
        "recurrence": False,
        "attention": False,
        "tanh_gates": False,
    },
    "att-cn-bilstm": {
        "convolution": False,
        "recurrence": False,
        "attention": False,
        "blocks": 1,
        "parallel_branches": True,
    },
    "label-graph": {
        "recurrence": False,
        "attention": False,
        "topics_per_text": 0,
        "attention_mix": 1,
        "relevance": 1,
    },
}


@pytest.fixture(autouse=True)
def _seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def fill_parameters(module, weight, bias=0):
    """Set every bias of `module` to `bias` and every other parameter to `weight`, and return it."""
    for name, parameter in module.named_parameters():
        parameter.fill_(bias if "bias" in name else weight)
    return module


def make_sequence(*values):
    """Return a batch of one sequence whose vectors of width 1 are `values`."""
    return tensor(values).float().view(1, -1, 1)


def flatten_approx(values):
    """Return the tensor `values` as a flat list that compares approximately."""
    return pytest.approx(values.flatten().tolist(), abs=1e-5)


def sigmoid(value):
    return 1 / (1 + exp(-value))


def test_a_convolution_reads_padding_as_zeros():
    layer = fill_parameters(Convolution(1, 1, 3), 1)
    output = layer(make_sequence(1, 2, 99), tensor([[True, True, False]]))
    assert flatten_approx(output[:, :2]) == [3, 3]


def test_a_residual_block_activates_before_each_convolution():
    # relu gives 1 0 3; its sums less 2 are -1 2 1; relu gives 0 2 1; its sums less 2 are 0 1 1.
    block = fill_parameters(ResidualBlock(1), 1, -2)
    assert flatten_approx(block(make_sequence(1, -2, 3), FULL_MASK)) == [1, -1, 4]


def test_downsampling_is_max_pooling_with_window_3_and_stride_2():
    pooled, mask = downsample_positions(
        make_sequence(-5, -7, -9, -8, -6, 99, 99), torch.arange(7)[None] < 5
    )
    assert pooled[mask].flatten().tolist() == [-5, -7, -6]


@pytest.mark.parametrize("gate", [tanh, sigmoid])
def test_the_rgru_follows_its_equations(gate):
    layer = Rgru(1, 1, tanh_gates=gate is tanh)
    layer.given.weight.copy_(tensor([[0.5], [-0.7], [0.9]]))
    layer.given.bias.zero_()
    layer.carried.copy_(tensor([[0.2, 0.3, -0.4]]))
    state, expected = 0, []
    for x in (1, -2, 0.5):
        reset, update = gate(0.5 * x + 0.2 * state), gate(-0.7 * x + 0.3 * state)
        state = update * state + (1 - abs(update)) * tanh(0.9 * x - 0.4 * reset * state)
        expected.append(state)
    assert flatten_approx(layer.compute_states(make_sequence(1, -2, 0.5))) == expected


def test_with_sigmoid_gates_the_rgru_matches_the_torch_gru():
    layer, reference = Rgru(4, 3, tanh_gates=False), nn.GRU(4, 3, bias=False, batch_first=True)
    layer.given.weight.copy_(reference.weight_ih_l0)
    layer.given.bias.zero_()
    layer.carried.copy_(reference.weight_hh_l0.T)
    tokens = torch.randn(2, 9, 4)
    torch.testing.assert_close(layer.compute_states(tokens), reference(tokens)[0])


@pytest.mark.parametrize("scale", [1, 30])
def test_the_rgru_stays_bounded_over_150_tokens(scale):
    layer = Rgru(8, 16, tanh_gates=True)
    for parameter in layer.parameters():
        parameter *= scale
    layer.given.bias[16:32] = -scale  # negative update gates, the case that can grow
    tokens = torch.randn(20, 1, 8) * (-1) ** torch.arange(150)[:, None]
    assert 0.1 < layer.compute_states(tokens).abs().max() <= 1


def test_fusion_weighs_each_vector_by_its_score():
    first_weight = sigmoid(tanh(2) - tanh(-1))
    fused = fill_parameters(Fusion(1, attention=True), 1)([tensor([[2.0]]), tensor([[-1.0]])])
    assert flatten_approx(fused) == [2 * first_weight - (1 - first_weight)]
    assert flatten_approx(Fusion(1, attention=False)([tensor([[2.0]]), tensor([[-1.0]])])) == [0.5]


def test_the_bilstm_matches_the_torch_lstm_on_each_unpadded_row():
    layer, reference = BiLstm(4, 6), nn.LSTM(4, 3, batch_first=True, bidirectional=True)
    for name, weight in reference.named_parameters():
        lstm = layer.back if name.endswith("_reverse") else layer.ahead
        getattr(lstm, name.removesuffix("_reverse")).copy_(weight)
    tokens, lengths = torch.randn(3, 7, 4), tensor([7, 1, 4])
    output = layer(tokens, torch.arange(7) < lengths[:, None])
    for row, length in enumerate(lengths):
        torch.testing.assert_close(output[row, :length], reference(tokens[row, :length])[0])


def test_agreement_weights_are_a_softmax_of_cosines():
    local_features = tensor([[[2.0, 0], [1, 1], [5, 5]]])
    global_features = tensor([[[3.0, 0], [0, -4], [5, 5]]])
    mask = tensor([[True, True, False]])
    weights = compute_agreement_weights(local_features, global_features, mask)
    first_weight = sigmoid(1 + 1 / sqrt(2))
    assert flatten_approx(weights) == [first_weight, 1 - first_weight, 0]


def test_parallel_branches_both_read_the_input_and_are_summed():
    block = AttentionBlock(3, HeadOptions(head_width=4, parallel_branches=True))
    vectors, mask = torch.randn(2, 5, 3), torch.ones(2, 5, dtype=torch.bool)
    branches = block.convolution(vectors, mask).relu(), block.recurrence(vectors, mask)
    features, weighted = block(vectors, mask)
    torch.testing.assert_close(features, sum(branches))
    weights = compute_agreement_weights(*branches, mask)
    torch.testing.assert_close(weighted, features * weights[..., None])


def test_blocks_pass_on_the_weighted_sequence_with_a_residual():
    options = HeadOptions(head_width=2, blocks=2, recurrence=False)
    head = fill_parameters(AttCnBilstmHead(1, 2, options), 1)
    # Block 1 gives 3 at both positions and channels, and passes on 3 + 3. Block 2 sums all four.
    encoder_output = EncoderOutput(make_sequence(1, 2), FULL_MASK[:, :2], None, None)
    assert flatten_approx(head.pool_tokens(encoder_output)) == [24, 24]


def test_the_gcn_normalizes_symmetrically_and_is_constant_in_evaluation_mode():
    gcn = fill_parameters(Gcn(2, 1), 0)
    gcn.set_edges(tensor([[0.0, 3], [3, 5]]))  # with self-loops, degrees 4 and 9
    assert flatten_approx(gcn.adjacency) == [1 / 4, 3 / 6, 3 / 6, 6 / 9]
    gcn.first[:, 0], gcn.second.weight[0, 0] = tensor([-12.0, 12]), 2  # hidden: 3 and 2
    gcn.first[:, 1], gcn.second.weight[0, 1] = -1, 100  # zeroed by the ReLU
    expected = [6 / 4 + 4 / 2, 6 / 2 + 4 * 6 / 9]
    assert flatten_approx(gcn()) == expected
    gcn.eval().first.zero_()
    assert flatten_approx(gcn()) == expected


def test_lda_topic_weights_mix_attention_with_relevance_above_the_minimum():
    scores, relevance = tensor([[1.0, 3, 99]]).log(), tensor([[4.0, 0.25, 99]]).log()
    mask = tensor([[True, True, False]])  # alpha is 1/4 and 3/4, and beta 0.8 and 0.2
    mixed = [0.4 / 4 + 0.6 * 0.8, 0.4 * 3 / 4]
    weights = compute_lda_topic_weights(scores, relevance, mask, 0.4, 0.3)
    assert flatten_approx(weights) == [*np.divide(mixed, sum(mixed)), 0]
    weights = compute_lda_topic_weights(scores, relevance, torch.zeros_like(mask), 0.4, 0.3)
    assert flatten_approx(weights) == [0, 0, 0]


def test_a_gate_blends_each_token_with_the_lda_topic_vector():
    options = HeadOptions(topics=2, topics_per_text=2, recurrence=False, attention=False)
    head = fill_parameters(LabelGraphHead(1, 2, options), 1).eval()
    head.gcn.settled[:3, 0] = tensor([99, 1, -2])
    gate = sigmoid(3 - 0.5)
    encoder_output = EncoderOutput(
        make_sequence(3), FULL_MASK[:, :1], make_sequence(3)[0], None, tensor([[1, 2]])
    )
    assert flatten_approx(head.pool_tokens(encoder_output)) == [3 * gate - 0.5 * (1 - gate)]


def create_network(directory, model_type, head, **head_options):
    """Save a tiny encoder in `directory`, and return it under a new random `head`."""
    save_tiny_model(directory, model_type, classifier=True)
    options = HeadOptions(head_width=16, **head_options)
    network, _ = load_pretrained_network(directory, head, options)
    return network


def make_input_sequences(network):
    """Return random sequences, each after as many LDA topic ids as `network` takes."""
    lda_topic_ids = [3, 1, 4, 0, 0][: network.head.lda_topic_prefix_length]
    return [lda_topic_ids + sequence for sequence in make_random_sequences(30)]


def compute_unbatched_logits(network, sequences):
    """Return the logits of running each of `sequences` alone, with no padding."""
    return np.concatenate([network(*network.pad_batch([ids])).numpy() for ids in sequences])


@pytest.mark.parametrize("model_type", ["bert", "xlnet"])
@pytest.mark.parametrize("head", HEAD_CLASSES)
def test_a_headline_scores_the_same_alone_padded_and_exported(tmp_path, model_type, head):
    network = create_network(tmp_path, model_type, head)
    sequences = make_input_sequences(network)
    expected = compute_unbatched_logits(network, sequences)
    assert np.ptp(expected, axis=0).min() > 1e-3
    assert compute_deviation(TorchEngine(network, "cpu").compute_logits(sequences), expected) < 1e-4
    graph = export_onnx(network)
    for precision, tolerance in (("fp32", 1e-3), ("int8", 0.15)):
        if precision == "int8":
            quantize_graph(graph)
        onnx.save(graph, tmp_path / "graph.onnx")
        engine = OnnxEngine(tmp_path / "graph.onnx", precision, threads=2)
        assert compute_deviation(engine.compute_logits(sequences), expected) < tolerance


@pytest.mark.parametrize("head", ABLATIONS)
def test_each_ablation_changes_the_head_and_still_ignores_padding(tmp_path, head):
    def compute_checked_logits(**head_options):
        network = create_network(tmp_path, "bert", head, **head_options)
        sequences = make_input_sequences(network)
        logits = TorchEngine(network, "cpu").compute_logits(sequences)
        assert compute_deviation(logits, compute_unbatched_logits(network, sequences)) < 1e-4
        return logits

    baseline = compute_checked_logits()
    for name, value in ABLATIONS[head].items():
        assert not np.array_equal(compute_checked_logits(**{name: value}), baseline), name


@pytest.mark.parametrize("head", ["transformers", "sentence"])
@pytest.mark.parametrize(("model_type", "token_index"), [("bert", 0), ("xlnet", -1)])
def test_the_sentence_vector_is_the_classification_token_with_any_padding(
    tmp_path, model_type, token_index, head
):
    network = create_network(tmp_path, model_type, head)
    sequences = [[7, 8, 9, 10, 11, 12], [13, 14, 15]]
    _, encoder_output = network.forward_with_encoding(*network.pad_batch(sequences))
    for row, ids in enumerate(sequences):
        tokens = network.model.base_model(tensor([ids])).last_hidden_state[0]
        word_mean = (tokens.sum(dim=0) - tokens[token_index]) / (len(ids) - 1)
        torch.testing.assert_close(encoder_output.sentence[row], tokens[token_index])
        torch.testing.assert_close(encoder_output.word_mean[row], word_mean)
