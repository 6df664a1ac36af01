"""Export-only replacements for the recurrent layers, which keep the sequence length dynamic.

`torch.export` unrolls a Python loop for the example's length, and does the same to `nn.LSTM` in
some torch versions. Each replacement emits one ONNX operator instead, and computes nothing when it
is called outside the exporter.
"""

from copy import deepcopy
from typing import Any

import onnx
import onnx.inliner
import onnx.parser
import torch
from torch import Tensor, nn

from slugline.classifier.networks.heads.dpcnn_rgru import Rgru
from slugline.classifier.networks.heads.layers import compute_masked_max
from slugline.classifier.networks.network import Network

RGRU_DOMAIN = "slugline"
# The recurrence of `Rgru`, in ONNX's text format. ONNX's GRU lacks the update gate's Abs.
RGRU_FUNCTION_TEMPLATE = """
<domain: "{domain}", opset_import: ["": 20]>
Rgru{gate} (initial_state, inputs, state_weight) => (states) {{
    final_state, states = Scan <
        num_scan_inputs = 1,
        body = step (float[] state, float[] input_terms) => (float[] next_state, float[] output) {{
            state_terms = MatMul(state, state_weight)
            input_reset, input_update, input_new = Split <axis = 1, num_outputs = 3> (input_terms)
            state_reset, state_update, state_new = Split <axis = 1, num_outputs = 3> (state_terms)
            reset_sum = Add(input_reset, state_reset)
            reset = {gate}(reset_sum)
            update_sum = Add(input_update, state_update)
            update = {gate}(update_sum)
            reset_state = Mul(reset, state_new)
            candidate_sum = Add(input_new, reset_state)
            candidate = Tanh(candidate_sum)
            one = Constant <value_float = 1.0> ()
            update_magnitude = Abs(update)
            candidate_weight = Sub(one, update_magnitude)
            weighted_state = Mul(update, state)
            weighted_candidate = Mul(candidate_weight, candidate)
            next_state = Add(weighted_state, weighted_candidate)
            output = Identity(next_state)
        }}
    > (initial_state, inputs)
}}
"""


class _OnnxLstm(nn.Module):
    """Emits ONNX's LSTM operator for a one-layer, one-direction, batch-first `nn.LSTM`."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.hidden_size = lstm.hidden_size
        input_weight, state_weight, input_bias, state_bias = (
            _reorder_lstm_gates(parameter.detach()) for parameter in lstm.parameters()
        )
        # The leading dimension is the direction.
        self.input_weight = nn.Parameter(input_weight[None])
        self.state_weight = nn.Parameter(state_weight[None])
        self.bias = nn.Parameter(torch.cat([input_bias, state_bias])[None])

    def forward(self, vectors: Tensor) -> tuple[Tensor, None]:
        row_count, length, _ = vectors.shape
        states = torch.onnx.ops.symbolic(
            "LSTM",
            (vectors.transpose(0, 1), self.input_weight, self.state_weight, self.bias),
            {"hidden_size": self.hidden_size},
            dtype=vectors.dtype,
            shape=(length, 1, row_count, self.hidden_size),
        )
        return states.squeeze(1).transpose(0, 1), None


class _OnnxRgru(nn.Module):
    """Emits a call to RGRU_FUNCTION_TEMPLATE, which `define_rgru_operators` then resolves."""

    def __init__(self, rgru: Rgru) -> None:
        super().__init__()
        self.input_projection = rgru.given
        self.state_weight = rgru.carried
        self.gate = "Tanh" if rgru.tanh_gates else "Sigmoid"

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        row_count, length, _ = tokens.shape
        width = self.state_weight.shape[0]
        initial_state = tokens.new_zeros(row_count, width)
        states = torch.onnx.ops.symbolic(
            f"{RGRU_DOMAIN}::Rgru{self.gate}",
            (initial_state, self.input_projection(tokens).transpose(0, 1), self.state_weight),
            dtype=tokens.dtype,
            shape=(length, row_count, width),
            version=1,
        )
        return compute_masked_max(states.transpose(0, 1), mask)


def replace_recurrent_layers(network: Network) -> Network:
    """Return a copy of `network` for export only. It shares the encoder with `network`."""
    # deepcopy uses an entry of its memo in place of a copy of the object with that id.
    replacements: dict[int, Any] = {id(network.model): network.model}
    for module in network.modules():
        if isinstance(module, nn.LSTM):
            replacements[id(module)] = _OnnxLstm(module)
        elif isinstance(module, Rgru):
            replacements[id(module)] = _OnnxRgru(module)
    return deepcopy(network, replacements)


def define_rgru_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model` with each RGRU call replaced by standard ONNX operators."""
    if not any(node.domain == RGRU_DOMAIN for node in model.graph.node):
        return model
    for gate in ("Tanh", "Sigmoid"):
        source = RGRU_FUNCTION_TEMPLATE.format(domain=RGRU_DOMAIN, gate=gate)
        model.functions.append(onnx.parser.parse_function(source))
    return onnx.inliner.inline_local_functions(model)


def _reorder_lstm_gates(parameter: Tensor) -> Tensor:
    """Convert the gates along dimension 0 from torch's order to ONNX's."""
    input_gate, forget_gate, cell_gate, output_gate = parameter.chunk(4)
    return torch.cat([input_gate, output_gate, forget_gate, cell_gate])
