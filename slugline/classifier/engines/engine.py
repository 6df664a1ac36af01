"""The `Engine` interface, and the selection of an engine for a checkpoint and a device."""

from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path

from slugline.checkpoint import GRAPH_FILE, TRANSFORMER_DIRECTORY
from slugline.classifier.arrays import FloatArray
from slugline.classifier.engines.devices import count_usable_cores
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.pending import Pending
from slugline_schemas.manifest import TransformerTier


class Engine(ABC):
    """Runs the network of a transformer tier on token ids."""

    name: str
    """The runtime and the precision, such as "onnx-int8"."""
    tolerance: float
    """The largest allowed deviation from the fp32 logits, as a fraction of their range."""

    @abstractmethod
    def submit(self, batch: TokenBatch) -> Pending[FloatArray]:
        """Start computing one row of logits for each sequence of `batch`, which is not empty.

        Does not wait for the computation. Any thread may call it, with other batches in flight.
        """

    def compute_logits(self, sequences: TokenIds) -> FloatArray:
        """Return one row of logits for each of `sequences`, in order. Blocks until it is done."""
        return self.submit(TokenBatch.from_sequences(sequences)).result()


def load_engine(directory: Path, tier: TransformerTier, device: str, threads: int | None) -> Engine:
    """Load `tier` of the checkpoint in `directory` into an engine for `device`, "cpu" or "cuda".

    `threads` is the number of CPU threads, by default one for each usable core. Blocks while it
    loads. Each engine is imported only when selected, so that the ONNX engine needs no torch.
    """
    thread_count = threads or count_usable_cores()
    if device == "cpu" and tier.cpu_engine != "torch":
        from slugline.classifier.engines.onnx_engine import OnnxEngine

        return OnnxEngine(directory / GRAPH_FILE, tier.cpu_engine, thread_count)

    import torch

    from slugline.classifier.engines.gpu_selection import select_gpu_engine
    from slugline.classifier.engines.torch_engine import TorchEngine
    from slugline.classifier.networks.network import load_network

    torch.set_num_threads(thread_count)
    load_tier_network = partial(
        load_network, directory / TRANSFORMER_DIRECTORY, tier.head, tier.head_options
    )
    if device == "cpu":
        return TorchEngine(load_tier_network(), device)
    return select_gpu_engine(load_tier_network, tier.max_tokens)
