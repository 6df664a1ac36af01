"""Packs sequences end to end into rows of one width, so that a batch has almost no padding.

Attention is masked to each sequence's own tokens. A batch's shape then depends only on its number
of rows, which suits CUDA graphs, and short sequences share an attention tile instead of each
wasting most of one.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from slugline.classifier.arrays import IntArray
from slugline.classifier.engines.length_groups import round_up_to_multiple
from slugline.classifier.inputs.token_batch import TokenBatch

# The most sequences in one row. The last layer is computed for this many tokens of each row.
SLOTS_PER_ROW = 8
# Fused attention works in tiles of this many tokens.
ATTENTION_TILE_TOKENS = 64


@dataclass(frozen=True)
class PackedBatch:
    """A batch of sequences, packed into rows."""

    grid: IntArray
    """(rows, 3, width): each token's id, its position in its sequence, and its slot from 1.

    A slot identifies a sequence within its row. Padding is 0 in all three planes.
    """
    output_indices: IntArray
    """For each sequence, the index of its logits: row * SLOTS_PER_ROW + its slot from 0."""


def get_row_width(max_tokens: int) -> int:
    """Return the row width for sequences of up to `max_tokens`: a whole number of tiles."""
    return round_up_to_multiple(max_tokens, ATTENTION_TILE_TOKENS)


def pack_sequences(batch: TokenBatch, width: int) -> PackedBatch:
    """Pack the sequences of `batch`, none longer than `width`, into few rows of that width."""
    # The general path would add half of the GPU's time to the latency of a single sequence.
    if len(batch) == 1:
        length = len(batch.ids)
        grid = np.zeros((1, 3, width), dtype=np.int32)
        grid[0, :, :length] = batch.ids, np.arange(length), np.ones(length)
        return PackedBatch(grid, np.zeros(1, dtype=np.int64))
    lengths = batch.lengths
    # Reserving a minimum size for each sequence keeps a row within SLOTS_PER_ROW.
    sizes = np.maximum(lengths, width // SLOTS_PER_ROW)
    rows, start_columns, slots = _assign_slots(sizes, width)
    # Each of these arrays has one entry for each token.
    positions = np.arange(len(batch.ids)) - np.repeat(batch.offsets[:-1], lengths)
    cell_indices = np.repeat(rows * 3 * width + start_columns, lengths) + positions

    grid = np.zeros((rows.max() + 1, 3, width), dtype=np.int32)
    planes: list[IntArray] = [batch.ids, positions, np.repeat(slots + 1, lengths)]
    for plane, values in enumerate(planes):
        grid.ravel()[plane * width :][cell_indices] = values
    return PackedBatch(grid, rows * SLOTS_PER_ROW + slots)


def _assign_slots(sizes: IntArray, width: int) -> tuple[IntArray, IntArray, IntArray]:
    """Return the row, the start column and the slot of each sequence, given their `sizes`.

    It works on the count of each size, and repeats one row's pattern while sequences remain for
    it, so the Python loop is as short for a thousand sequences as for fifty.
    """
    remaining_counts = Counter(sizes.tolist())
    # A block is the same slot, holding the same size, in `repeat_count` consecutive rows.
    blocks = []
    row = 0
    while remaining_counts:
        pattern = _find_fullest_row(remaining_counts, width)
        repeat_count = min(remaining_counts[size] // pattern.count(size) for size in pattern)
        start_column = 0
        for slot, size in enumerate(pattern):
            blocks.append((size, repeat_count, row, start_column, slot))
            start_column += size
            remaining_counts[size] -= repeat_count
            if not remaining_counts[size]:
                del remaining_counts[size]
        row += repeat_count
    # Expand the blocks in order of size, and match them with the sequences in order of size.
    _, repeat_counts, first_rows, start_columns, slots = np.array(sorted(blocks)).T
    block_indices = np.repeat(np.arange(len(repeat_counts)), repeat_counts)
    block_offsets = np.cumsum(repeat_counts) - repeat_counts
    rows = first_rows[block_indices] + np.arange(len(sizes)) - block_offsets[block_indices]
    size_ranks = np.argsort(np.argsort(sizes, kind="stable"))
    sequence_blocks = block_indices[size_ranks]
    return rows[size_ranks], start_columns[sequence_blocks], slots[sequence_blocks]


def _find_fullest_row(remaining_counts: Counter[int], width: int) -> list[int]:
    """Return the sizes for one row: the largest remaining, and those that best fill the rest.

    This is the subset-sum problem, solved with integers as bit sets.
    """
    largest_size = max(remaining_counts)
    capacity = width - largest_size
    candidates = []
    for size in sorted(remaining_counts, reverse=True):
        available_count = remaining_counts[size]
        if size == largest_size:
            available_count -= 1
        candidates += [size] * min(available_count, capacity // size)
    # Bit n of reachable_sums[i] is set if a subset of the first i candidates sums to n.
    reachable_sums = [1]
    capacity_mask = (2 << capacity) - 1
    for size in candidates:
        sums = reachable_sums[-1]
        if sums >> capacity:  # the row can already be filled exactly
            break
        reachable_sums.append((sums | (sums << size)) & capacity_mask)
    # Backtrack from the largest sum, taking each candidate without which it is unreachable.
    pattern = [largest_size]
    target_sum = reachable_sums.pop().bit_length() - 1
    for size, sums_without in reversed(list(zip(candidates, reachable_sums, strict=False))):
        if not (sums_without >> target_sum) & 1:
            pattern.append(size)
            target_sum -= size
    return pattern
