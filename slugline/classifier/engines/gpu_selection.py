"""Selects the fastest GPU engine that gives correct logits on this machine."""

import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import structlog
import torch

from slugline.classifier.engines.attention import PackedLayout
from slugline.classifier.engines.cuda_graphs import CudaGraphRunner
from slugline.classifier.engines.device_memory import get_memory_releaser
from slugline.classifier.engines.inference_bert import InferenceBert, is_supported_bert
from slugline.classifier.engines.packed_engine import PackedEngine, RunnerFactory
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.networks.network import Network
from slugline.classifier.self_test import check_self_test_logits
from slugline.errors import SluglineError, describe_error

# The number of random sequences on which a packed engine is compared with `TorchEngine`.
TEST_SEQUENCE_COUNT = 24
# On an earlier GPU, Triton's attention uses no tensor cores and takes minutes to compile.
MIN_FUSED_CAPABILITY = (8, 0)

log = structlog.get_logger()


def select_gpu_engine(
    load_network: Callable[[], Network],
    max_tokens: int,
    device: str = "cuda",
    create_runner: RunnerFactory = CudaGraphRunner,
) -> PackedEngine | TorchEngine:
    """Return the fastest engine that supports the network and agrees with `TorchEngine`.

    For the BERT family, it tries the packed engine with fused Triton kernels and then without
    them, and logs each failure. The fallback is `TorchEngine`. `load_network` is called again after
    each failure. `device` and `create_runner` let the selection run on a CPU.

    Blocks while it loads and tests the engines. Raises `SluglineError` if GPU memory runs out.
    """
    releaser = get_memory_releaser()
    releaser.wait_until_idle()  # a replaced model's memory may be needed for this one
    engine = None
    # The exception keeps the partly loaded model alive, so it must end before the release.
    with suppress(torch.OutOfMemoryError):
        engine = _load_fastest_engine(load_network, max_tokens, device, create_runner)
    # Loading leaves the warm-up's activations and the unfused weights in torch's cache.
    releaser.schedule_release()
    releaser.wait_until_idle()
    if engine is None:
        raise SluglineError("the GPU is out of memory")
    if isinstance(engine, TorchEngine):
        # A finalizer runs before its object's attributes are dropped, so it takes over the network.
        networks = [engine.network]
        weakref.finalize(engine, releaser.schedule_release, networks.clear).atexit = False
    return engine


def list_packed_variants(capability: tuple[int, int] | None) -> list[str]:
    """Return the packed engines to try, fastest first, on a GPU of `capability` or a CPU (None)."""
    supports_fused = capability is not None and capability >= MIN_FUSED_CAPABILITY
    return ["fused", "packed"] if supports_fused else ["packed"]


def _load_fastest_engine(
    load_network: Callable[[], Network], max_tokens: int, device: str, create_runner: RunnerFactory
) -> PackedEngine | TorchEngine:
    """Return the first engine that works. Raises `torch.OutOfMemoryError` at once."""
    network = load_network()
    if is_supported_bert(network):
        capability = None if device == "cpu" else torch.cuda.get_device_capability()
        for variant in list_packed_variants(capability):
            try:
                return _create_verified_engine(
                    network, max_tokens, device, create_runner, use_triton=variant == "fused"
                )
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                log.warning(f"Not using the {variant} GPU engine", cause=describe_error(error))
            # The attempt rounded the weights to float16, which may be the cause of the failure.
            network = load_network()
    return TorchEngine(network, device)


def _create_verified_engine(
    network: Network,
    max_tokens: int,
    device: str,
    create_runner: RunnerFactory,
    *,
    use_triton: bool,
) -> PackedEngine:
    """Return a float16 `PackedEngine`, after comparing each of its buckets with `TorchEngine`.

    Converts `network` in place. Raises `ModelError` if the two engines' logits differ.
    """
    layout_class = PackedLayout
    if use_triton:  # imported here, because Triton is not on every platform and needs a C compiler
        from slugline.classifier.engines.kernels import FusedLayout

        layout_class = FusedLayout
    # float16 has three more bits of precision than bfloat16, and the BERT family fits its range.
    reference_engine = TorchEngine(network, device, torch.float16)
    engine = PackedEngine(InferenceBert(network, layout_class), max_tokens, create_runner)

    rng = np.random.default_rng(0)
    lengths = np.linspace(3, max_tokens, TEST_SEQUENCE_COUNT, dtype=int)
    sequences = [rng.integers(5, network.config.vocab_size, length).tolist() for length in lengths]
    reference_logits = reference_engine.compute_logits(sequences)
    batch = TokenBatch.from_sequences(sequences)
    actual, expected = [], []
    for bucket_size in engine.bucket_sizes:
        # Sample enough sequences to fill 90% of the bucket, and at least one.
        indices = rng.integers(0, len(sequences), bucket_size * engine.row_width)
        fits = np.cumsum(lengths[indices]) <= 0.9 * bucket_size * engine.row_width
        indices = indices[: max(1, fits.sum())]
        actual.append(engine.submit(batch.take_rows(indices), bucket_size).result())
        expected += reference_logits[indices].tolist()
    check_self_test_logits(engine.name, np.concatenate(actual), expected, engine.tolerance)
    return engine
