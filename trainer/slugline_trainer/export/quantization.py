"""Rewrite an fp32 ONNX graph to int8, with results that depend on neither the CPU nor the batch.

Weights use 7 bits, with one scale for each output column: products of 8-bit weights saturate on
CPUs without VNNI. Activations use one scale for each token. ONNX Runtime's own quantizer uses one
scale for the whole batch, which makes a headline's label depend on the other headlines.
"""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from slugline.classifier.arrays import FloatArray

MAX_WEIGHT_LEVEL = 63
MAX_ACTIVATION_LEVEL = 127
# Keeps the scale of an all-zero row or column from being 0.
MIN_MAGNITUDE = 1e-12


def quantize_graph(model: onnx.ModelProto) -> None:
    """Convert `model` in place: linear layers to int8, and embedding tables to fp16.

    The last linear layer, which computes the logits, stays in fp32.
    """
    graph = model.graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    linear_outputs = [node.output[0] for node in graph.node if _is_linear(node, initializers)]
    outputs_to_quantize = set(linear_outputs[:-1])

    builder = _QuantizedGraphBuilder()
    for node in graph.node:
        if node.output[0] in outputs_to_quantize:
            weights = numpy_helper.to_array(initializers[node.input[1]])
            builder.add_linear(node, weights.T if _get_attributes(node).get("transB") else weights)
        elif node.op_type == "Gather" and _is_float_matrix(node.input[0], initializers):
            builder.add_embedding(node, numpy_helper.to_array(initializers[node.input[0]]))
        else:
            builder.nodes.append(node)

    used_names = {name for node in builder.nodes for name in _list_inputs(node)}
    used_initializers = [tensor for tensor in graph.initializer if tensor.name in used_names]
    graph.CopyFrom(
        helper.make_graph(
            builder.nodes,
            graph.name,
            graph.input,
            graph.output,
            used_initializers + builder.constants,
        )
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _list_inputs(node: NodeProto) -> list[str]:
    """Return the names that `node` reads, including those in a subgraph such as a loop's body."""
    names = list(node.input)
    for attribute in node.attribute:
        for inner_node in attribute.g.node:
            names += _list_inputs(inner_node)
    return names


def _get_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _is_float_matrix(name: str, initializers: dict[str, TensorProto]) -> bool:
    tensor = initializers.get(name)
    return tensor is not None and len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT


def _is_linear(node: NodeProto, initializers: dict[str, TensorProto]) -> bool:
    """Return whether `node` multiplies its first input by a constant weight matrix."""
    return node.op_type in ("MatMul", "Gemm") and _is_float_matrix(node.input[1], initializers)


class _QuantizedGraphBuilder:
    """Collects the nodes and the new initializers of the quantized graph."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._last_axis = self._add_constant(np.array([-1]))
        self._min_magnitude = self._add_constant(np.float32(MIN_MAGNITUDE))
        self._activation_scale = self._add_constant(np.float32(1 / MAX_ACTIVATION_LEVEL))
        self._zero_point = self._add_constant(np.uint8(128))

    def add_linear(self, node: NodeProto, weights: FloatArray) -> None:
        """Add the int8 equivalent of a MatMul or Gemm. `weights` has shape (inputs, outputs)."""
        column_magnitudes = np.maximum(np.abs(weights).max(axis=0), MIN_MAGNITUDE)
        weight_scales = column_magnitudes / np.float32(MAX_WEIGHT_LEVEL)
        int8_weights = self._add_constant(np.rint(weights / weight_scales).astype(np.int8))

        # Each token is divided by its largest magnitude, so that one constant scale fits all.
        tokens = node.input[0]
        magnitudes = self._add_node("ReduceMax", self._add_node("Abs", tokens), self._last_axis)
        magnitudes = self._add_node("Max", magnitudes, self._min_magnitude)
        normalized = self._add_node("Mul", tokens, self._add_node("Reciprocal", magnitudes))
        uint8_tokens = self._add_node(
            "QuantizeLinear", normalized, self._activation_scale, self._zero_point
        )
        product = self._add_node(
            "MatMulIntegerToFloat",
            uint8_tokens,
            int8_weights,
            self._activation_scale,
            self._add_constant(weight_scales),
            self._zero_point,
            domain="com.microsoft",
        )
        rescaled = self._add_node("Mul", product, magnitudes)
        has_bias = len(node.input) > 2
        if has_bias:
            self._add_node("Add", rescaled, node.input[2])
        self.nodes[-1].output[0] = node.output[0]

    def add_embedding(self, node: NodeProto, table: FloatArray) -> None:
        """Add the equivalent of a Gather that stores `table` in fp16 and outputs fp32."""
        fp16_table = self._add_constant(table.astype(np.float16))
        vectors = self._add_node("Gather", fp16_table, node.input[1], **_get_attributes(node))
        self._add_node("Cast", vectors, to=TensorProto.FLOAT)
        self.nodes[-1].output[0] = node.output[0]

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        output = f"int8/{operator}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _add_constant(self, value: Any) -> str:
        """Append an initializer, and return its name."""
        name = f"int8/constant/{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
