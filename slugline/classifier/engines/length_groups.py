"""Splits a batch into groups of similar length, so that little time is spent on padding."""

import math
from collections.abc import Sequence

import numpy as np

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.inputs.tokenizer import TokenIds


def round_up_to_multiple(value: int, step: int) -> int:
    """Return the smallest multiple of `step` that is at least `value`."""
    return math.ceil(value / step) * step


def group_by_length(sequences: TokenIds, token_budget: int) -> list[list[int]]:
    """Return the indices of `sequences` in groups, ordered from the longest to the shortest.

    A group holds at most `token_budget` tokens once it is padded to its longest sequence. A
    sequence that is longer than `token_budget` is a group by itself.
    """
    lengths = list(map(len, sequences))
    longest_first = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    groups = []
    start = 0
    while start < len(longest_first):
        group_size = max(1, token_budget // lengths[longest_first[start]])
        groups.append(longest_first[start : start + group_size])
        start += group_size
    return groups


def group_by_width(
    lengths: IntArray, token_budget: int, width_step: int
) -> dict[int, list[IntArray]]:
    """Return groups of indices into `lengths`, by the multiple of `width_step` they round up to.

    A sequence's padded width therefore does not depend on the rest of the batch. The sequences of
    each width are divided evenly into groups of about `token_budget` unpadded tokens at most.
    """
    widths = -(-lengths // width_step) * width_step
    groups_by_width: dict[int, list[IntArray]] = {}
    for width in np.unique(widths).tolist():
        indices = np.flatnonzero(widths == width)
        group_count = min(len(indices), math.ceil(lengths[indices].sum() / token_budget))
        groups_by_width[width] = [indices[offset::group_count] for offset in range(group_count)]
    return groups_by_width


def restore_input_order(
    outputs: Sequence[FloatArray], groups: Sequence[list[int] | IntArray]
) -> FloatArray:
    """Concatenate `outputs`, one array for each of `groups`, with the rows in the batch's order."""
    rows: FloatArray = np.concatenate(outputs)[np.argsort(np.concatenate(groups))]
    return rows
