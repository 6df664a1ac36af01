"""The general engine: runs any network in torch, in half precision on a GPU and fp32 on a CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from slugline.classifier.arrays import FloatArray
from slugline.classifier.engines.device_memory import CAPTURE_LOCK
from slugline.classifier.engines.engine import Engine
from slugline.classifier.engines.length_groups import group_by_length, restore_input_order
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.network import Network
from slugline.classifier.pending import Pending

# The most padded tokens in one forward pass, by device type.
GROUP_TOKEN_BUDGETS = {"cuda": 32_768, "cpu": 1024}
TOLERANCES = {torch.float32: 0.01, torch.float16: 0.05, torch.bfloat16: 0.1}


def run_in_length_groups(
    run_batch: Callable[[TokenIds], FloatArray], sequences: TokenIds, token_budget: int
) -> FloatArray:
    """Call `run_batch` on groups of similar length, and return its rows in the input order.

    A group holds at most `token_budget` padded tokens, and is split if it runs out of GPU memory.
    """
    groups = group_by_length(sequences, token_budget)
    outputs = [
        run_with_oom_splitting(run_batch, [sequences[index] for index in group]) for group in groups
    ]
    return restore_input_order(outputs, groups)


def run_with_oom_splitting[Item](
    run_batch: Callable[[Sequence[Item]], FloatArray], batch: Sequence[Item]
) -> FloatArray:
    """Return `run_batch(batch)`, halving `batch` recursively while it runs out of GPU memory.

    Raises `torch.OutOfMemoryError` if a single item does not fit.
    """
    try:
        return run_batch(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Outside the `except` block, because the exception keeps the failed attempt's tensors alive.
    with CAPTURE_LOCK:
        torch.cuda.empty_cache()
    middle = len(batch) // 2
    halves = (batch[:middle], batch[middle:])
    return np.concatenate([run_with_oom_splitting(run_batch, half) for half in halves])


def select_half_precision_dtype() -> torch.dtype:
    """Return bfloat16 if the GPU supports it natively, and otherwise float16.

    bfloat16 is preferred because some architectures overflow float16.
    """
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


class TorchEngine(Engine):
    """Runs `network` eagerly, after converting it in place to `dtype` and moving it to `device`.

    `dtype` defaults to fp32 on a CPU, and to half precision on a GPU.
    """

    def __init__(self, network: Network, device: str, dtype: torch.dtype | None = None) -> None:
        if dtype is None:
            dtype = torch.float32 if device == "cpu" else select_half_precision_dtype()
        self.name = f"torch-{device}-{str(dtype).removeprefix('torch.')}"
        self.tolerance = TOLERANCES[dtype]
        self._token_budget = GROUP_TOKEN_BUDGETS[torch.device(device).type]
        self.network = network.to(dtype=dtype).to(device).eval()
        for module in network.modules():
            # In bfloat16, cuDNN would repack an LSTM's weights on every call.
            if isinstance(module, torch.nn.LSTM):
                module.float()
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="engine")

    def submit(self, batch: TokenBatch) -> Pending[FloatArray]:
        """Queue `batch` for the engine's thread, because eager torch blocks its caller."""
        return Pending(self._executor.submit(self.compute_logits, batch.to_sequences()).result)

    def compute_logits(self, sequences: TokenIds) -> FloatArray:
        """Return one row of logits for each of `sequences`, computed on the calling thread."""
        return run_in_length_groups(self._run_network, sequences, self._token_budget)

    @torch.inference_mode()
    def _run_network(self, sequences: TokenIds) -> FloatArray:
        """Return the fp32 logits of one forward pass over `sequences`."""
        ids, mask = self.network.pad_batch(sequences)
        logits: FloatArray = self.network(ids, mask).float().cpu().numpy()
        return logits
