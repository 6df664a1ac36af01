"""Optimizations that remove work other than the necessary matrix products from a training step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from slugline.classifier.engines.inference_bert import is_supported_bert
from slugline.classifier.networks.heads.base import MeanHead
from slugline.classifier.networks.network import Network

# Parameters of glibc's `mallopt`, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
DEFAULT_MMAP_MAX = 65536
# The most to which glibc raises the threshold by itself.
DEFAULT_TRIM_THRESHOLD = 64 * 1024 * 1024
RANDOM_LEVEL_COUNT = 2**16


class FastDropout(nn.Dropout):
    """Dropout that draws 16 random bits for each element, several times as fast on a CPU.

    Its generator is seeded from torch's, so `torch.manual_seed` determines the masks.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` with a fraction `p` of the elements zeroed, and the rest scaled up."""
        if not (self.training and 0 < self.p < 1 and input.is_cpu):
            return super().forward(input)
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        levels = generator.random_raw(input.numel() // 4 + 1).view(np.uint16)[: input.numel()]
        is_kept = torch.from_numpy(levels >= int(self.p * RANDOM_LEVEL_COUNT)).view(input.shape)
        return input * is_kept.view(torch.uint8).to(input.dtype).div_(1 - self.p)


def replace_dropout_layers(root: nn.Module) -> None:
    """Replace each `nn.Dropout` under `root` with an equivalent `FastDropout`."""
    for name, module in list(root.named_modules()):
        if type(module) is nn.Dropout:
            root.set_submodule(name, FastDropout(module.p).train(module.training))


@contextmanager
def skip_unused_tokens(network: Network) -> Iterator[None]:
    """Within the block, compute most of a BERT's last layer only for the classification token.

    The logits and `EncoderOutput.sentence` are unchanged, but the other tokens' vectors are not
    valid. It has no effect on another architecture, or if the head reads the other tokens.
    """
    if not is_supported_bert(network) or isinstance(getattr(network, "head", None), MeanHead):
        yield
        return
    attention_output = network.model.base_model.encoder.layer[-1].attention.output
    with attention_output.register_forward_pre_hook(
        lambda _, inputs: tuple(tensor[:, :1] for tensor in inputs)
    ):
        yield


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Within the block, make glibc reuse freed memory instead of returning it to the kernel.

    Each step frees its activations and gradients. By default, the next step then takes a page
    fault for each of their pages, which the kernel must clear.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX)
        libc.mallopt(M_TRIM_THRESHOLD, DEFAULT_TRIM_THRESHOLD)
        release_freed_memory()


def release_freed_memory() -> None:
    """Return the pages that `retain_freed_memory` has kept, which fragmentation keeps adding to."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
