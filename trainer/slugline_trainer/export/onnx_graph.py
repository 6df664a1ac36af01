"""Export a network to an fp32 ONNX graph, through `torch.export`."""

import gc
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx
import onnxscript.optimizer
import torch
import torch.fx.config
from onnx_ir import Node
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from slugline.classifier.engines.inference_bert import InferenceBert, is_supported_bert
from slugline.classifier.networks.network import EncoderWithHead, Network
from slugline_trainer.export.recurrent_layers import define_rgru_operators, replace_recurrent_layers

# The first opset that has Gelu as one operator.
OPSET_VERSION = 20
EXAMPLE_ROW_COUNT = 3
# torch.export treats a size of 1 as a constant, and DPCNN halves the length four times.
EXAMPLE_TOKEN_COUNT = 37


class _DynamicLengthPooling(TorchFunctionMode):
    """Replaces `max_pool1d`, which makes the exported length a constant, with `max_pool2d`."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.max_pool1d:
            func = _max_pool_as_2d
        return func(*args, **(kwargs or {}))


def _max_pool_as_2d(
    vectors: Tensor, kernel_size: int, stride: int, padding: int, dilation: int, **flags: Any
) -> Tensor:
    """Return the result of `max_pool1d`, computed on an image of height 1."""
    pooled: Tensor = F.max_pool2d(
        vectors.unsqueeze(2), (1, kernel_size), (1, stride), (0, padding), (1, dilation), **flags
    )
    return pooled.squeeze(2)


class _UnpaddedNetwork(nn.Module):
    """A network whose only input is `ids`, for batches of sequences that have the same length."""

    def __init__(self, network: Network, prefix_length: int) -> None:
        super().__init__()
        self.network = network
        self.prefix_length = prefix_length

    def forward(self, ids: Tensor) -> Tensor:
        # Without this bound, torch 2.11 cannot infer the length that follows the LDA topic ids.
        torch._check(ids.shape[1] > self.prefix_length)
        # XLNet computes `1.0 - mask`, which the exporter cannot convert for an integer mask.
        mask = torch.ones_like(ids, dtype=torch.float32 if self.network.is_xlnet else None)
        with _DynamicLengthPooling():
            logits: Tensor = self.network(ids, mask)
        return logits


def export_onnx(network: Network) -> onnx.ModelProto:
    """Return a graph from `ids`, of shape (rows, length), to `logits`.

    The graph of a supported BERT also has a `mask` input. A graph without that input does not
    accept padding. The exporter can fix a dimension without raising, so the caller must check the
    graph on several lengths. Blocks for seconds, and raises whatever the exporter raises.
    """
    prefix_length = 0
    if isinstance(network, EncoderWithHead):
        prefix_length = network.head.lda_topic_prefix_length
    ids = torch.ones(EXAMPLE_ROW_COUNT, prefix_length + EXAMPLE_TOKEN_COUNT, dtype=torch.int64)
    module: nn.Module
    if is_supported_bert(network):
        module = InferenceBert(network)
        inputs = {"ids": ids, "mask": torch.ones_like(ids)}
    else:
        module = _UnpaddedNetwork(replace_recurrent_layers(network), prefix_length)
        inputs = {"ids": ids}

    with _silence_exporter(), _reduce_tracing_overhead(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_shapes={name: {0: "rows", 1: "length"} for name in inputs},
            opset_version=OPSET_VERSION,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        onnxscript.optimizer.optimize_ir(program.model, should_fold=_should_fold_constant)
        # The exporter records each node's source, which includes paths on the training host.
        ClearMetadataAndDocStringPass()(program.model)
        return define_rgru_operators(program.model_proto)


def _should_fold_constant(node: Node) -> bool | None:
    """Fold each transposed weight, whatever its size; None leaves `node` to the default rules.

    `quantize_graph` only recognizes a linear layer whose weight is an initializer.
    """
    return True if node.op_type == "Transpose" else None


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress warnings, `logging` records and `sys.stderr`, in all threads, within the block.

    A logger level is not enough, because torch sets one on each of many loggers. On a failure,
    torch also prints the partial graph; the exception still reaches the caller.
    """
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)


@contextmanager
def _reduce_tracing_overhead() -> Iterator[None]:
    """Turn off garbage collection and the recording of stack traces within the block."""
    was_collecting = gc.isenabled()
    # torch 2.11 lacks this option, and ignores it.
    was_omitting_traces = getattr(torch.fx.config, "do_not_emit_stack_traces", False)
    gc.disable()
    torch.fx.config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        torch.fx.config.do_not_emit_stack_traces = was_omitting_traces
        if was_collecting:
            gc.enable()
