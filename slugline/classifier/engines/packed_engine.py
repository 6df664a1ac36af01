"""The optimized GPU engine for the BERT family. With `EagerRunner`, it also runs on a CPU."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.engines.attention import PackedLayout
from slugline.classifier.engines.engine import Engine
from slugline.classifier.engines.inference_bert import InferenceBert
from slugline.classifier.engines.packing import SLOTS_PER_ROW, get_row_width, pack_sequences
from slugline.classifier.engines.torch_engine import TOLERANCES
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.pending import Pending

# A bucket is one of the fixed grid sizes that the network runs on. The larger ones are multiples
# of an H100's 132 multiprocessors. The largest determines the memory of a model's activations.
BUCKET_TOKENS = (64, 256, 512, 1024, 2112, 4224, 8448, 16896)
# A launch takes about as long as computing this many tokens.
LAUNCH_COST_TOKENS = 1024
# Packing is not perfect, so a chunk gets this fraction of the largest bucket's tokens.
CHUNK_FILL_FRACTION = 0.97


class Runner(Protocol):
    """Runs the network on packed grids whose row count is one of the bucket sizes."""

    def launch_grid(self, grid: IntArray) -> Pending[FloatArray]:
        """Start computing the logits of each slot of `grid`. Any thread may call it."""


# Creates a runner from the network, the bucket sizes in rows, and the row width.
type RunnerFactory = Callable[[InferenceBert, list[int], int], Runner]


class EagerRunner:
    """A synchronous `Runner` that calls the network directly, on any device."""

    def __init__(self, bert: InferenceBert, _bucket_sizes: list[int], _row_width: int) -> None:
        self._bert = bert

    @torch.no_grad()
    def launch_grid(self, grid: IntArray) -> Pending[FloatArray]:
        """Compute the logits of each slot of `grid`. Blocks until they are computed."""
        device_grid = torch.from_numpy(grid).to(self._bert.position_embeddings.device)
        logits: FloatArray = self._bert.forward_packed(device_grid).cpu().numpy()
        return Pending(lambda: logits)


class PackedEngine(Engine):
    """Runs `bert` on packed sequences of up to `max_tokens` tokens.

    It splits a large batch into chunks, and packs each while the device computes the previous one.
    """

    def __init__(self, bert: InferenceBert, max_tokens: int, create_runner: RunnerFactory) -> None:
        device_type = bert.position_embeddings.device.type
        dtype = bert.position_embeddings.dtype
        variant = "packed" if bert.packed_layout_class is PackedLayout else "fused"
        self.name = f"{variant}-{device_type}-{str(dtype).removeprefix('torch.')}"
        self.tolerance = TOLERANCES[dtype]
        self.row_width = get_row_width(max_tokens)
        # In rows, from the smallest to the largest.
        self.bucket_sizes = sorted({math.ceil(tokens / self.row_width) for tokens in BUCKET_TOKENS})
        self._runner = create_runner(bert, self.bucket_sizes, self.row_width)

    def submit(self, batch: TokenBatch, bucket_size: int | None = None) -> Pending[FloatArray]:
        """Pack `batch`, and launch its grids.

        If `bucket_size` is given, only that bucket is used, which lets a self-test cover each one.
        """
        bucket_sizes = [bucket_size] if bucket_size else self.bucket_sizes
        launches = []
        output_indices = []
        launched_row_count = 0
        for start, end in pairwise(self._find_chunk_boundaries(batch)):
            packed = pack_sequences(batch.slice_rows(start, end), self.row_width)
            output_indices.append(packed.output_indices + launched_row_count * SLOTS_PER_ROW)
            for grid in self._split_into_buckets(packed.grid, bucket_sizes):
                launches.append(self._runner.launch_grid(grid))
                launched_row_count += len(grid)

        def collect_logits() -> FloatArray:
            slot_logits = np.concatenate([launch.result() for launch in launches])
            logits: FloatArray = slot_logits[np.concatenate(output_indices)]
            return logits

        return Pending(collect_logits)

    def _find_chunk_boundaries(self, batch: TokenBatch) -> list[int]:
        """Return the index at which each chunk of `batch` starts, followed by `len(batch)`."""
        max_rows = self.bucket_sizes[-1]
        if len(batch) <= max_rows:
            return [0, len(batch)]
        chunk_tokens = int(max_rows * self.row_width * CHUNK_FILL_FRACTION)
        chunk_indices = batch.offsets[1:] // chunk_tokens
        inner_boundaries = np.flatnonzero(np.diff(chunk_indices)) + 1
        return [0, *inner_boundaries.tolist(), len(batch)]

    def _split_into_buckets(self, grid: IntArray, bucket_sizes: list[int]) -> Iterator[IntArray]:
        """Yield `grid` in parts whose row counts are in `bucket_sizes`.

        Only the last part is padded, and only where the padding costs less than another launch or
        there is no smaller bucket.
        """
        while len(grid):
            max_rows = len(grid) + LAUNCH_COST_TOKENS // self.row_width
            allowed_sizes = [size for size in bucket_sizes if size <= max_rows] or bucket_sizes[:1]
            # The smallest bucket that holds all the remaining rows, or else the largest allowed.
            row_count = next(
                (size for size in allowed_sizes if size >= len(grid)), allowed_sizes[-1]
            )
            part, grid = grid[:row_count], grid[row_count:]
            padding_rows = row_count - len(part)
            yield np.pad(part, ((0, padding_rows), (0, 0), (0, 0))) if padding_rows else part
