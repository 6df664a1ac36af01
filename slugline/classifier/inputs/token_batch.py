"""A batch of token id sequences as flat arrays, which need no Python loop over the texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

import numpy as np

from slugline.classifier.arrays import IntArray


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """The token ids of a batch of texts. Text `i` has `ids[offsets[i] : offsets[i + 1]]`."""

    ids: IntArray
    offsets: IntArray
    """One more entry than there are texts, from 0 to `len(ids)`."""

    @classmethod
    def from_lengths(cls, ids: IntArray, lengths: IntArray) -> Self:
        """Return the batch that divides `ids` into consecutive sequences of `lengths`."""
        offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(ids, offsets)

    @classmethod
    def from_sequences(cls, sequences: Sequence[Sequence[int]]) -> Self:
        """Return the batch of `sequences`, each a list of ids."""
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        ids = np.fromiter(chain.from_iterable(sequences), np.int32, lengths.sum())
        return cls.from_lengths(ids, lengths)

    def __len__(self) -> int:
        """Return the number of sequences."""
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> IntArray:
        """The number of tokens in each sequence."""
        return self.offsets[1:] - self.offsets[:-1]

    def to_sequences(self) -> list[list[int]]:
        """Return a list of ids for each sequence."""
        ids = self.ids.tolist()
        return [ids[start:end] for start, end in pairwise(self.offsets.tolist())]

    def slice_rows(self, start: int, end: int) -> Self:
        """Return sequences `start` to `end - 1`, as a view of `ids`."""
        offsets = self.offsets[start : end + 1]
        return type(self)(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take_rows(self, rows: IntArray) -> Self:
        """Return the sequences at the indices `rows`, in that order."""
        lengths = self.lengths[rows]
        return self.from_lengths(self.ids[concatenate_ranges(self.offsets[rows], lengths)], lengths)

    def replace_rows(self, rows: IntArray, replacements: "TokenBatch") -> Self:
        """Return a copy in which sequence `rows[i]` is sequence `i` of `replacements`."""
        source_rows = np.arange(len(self))
        source_rows[rows] = len(self) + np.arange(len(rows))
        combined = self.from_lengths(
            np.concatenate([self.ids, replacements.ids]),
            np.concatenate([self.lengths, replacements.lengths]),
        )
        return combined.take_rows(source_rows)

    def truncate_rows(self, max_length: int) -> Self:
        """Return the first `max_length` tokens of each sequence."""
        if self.lengths.max(initial=0) <= max_length:
            return self
        lengths = np.minimum(self.lengths, max_length)
        return self.from_lengths(self.ids[concatenate_ranges(self.offsets[:-1], lengths)], lengths)

    def surround_rows(self, prefix: IntArray, suffix: IntArray) -> Self:
        """Return each sequence between the ids of `prefix` and those of `suffix`.

        Each of the two is 1-D, for all sequences, or has one row for each sequence.
        """
        prefix_length, suffix_length = prefix.shape[-1], suffix.shape[-1]
        offsets = self.offsets + np.arange(len(self.offsets)) * (prefix_length + suffix_length)
        ids = np.empty(offsets[-1], dtype=np.int32)
        is_original = np.ones(len(ids), dtype=bool)
        prefix_indices = offsets[:-1, None] + np.arange(prefix_length)
        suffix_indices = offsets[1:, None] + np.arange(-suffix_length, 0)
        for indices, added_ids in ((prefix_indices, prefix), (suffix_indices, suffix)):
            ids[indices] = added_ids
            is_original[indices] = False
        ids[is_original] = self.ids
        return type(self)(ids, offsets)

    def pad_rows(self, width: int, pad_id: int = 0, *, pad_left: bool = False) -> IntArray:
        """Pad each sequence to `width` with `pad_id`, and return a (2, rows, width) array.

        Its first plane holds the ids, and its second a mask that is 1 at tokens and 0 at padding.
        """
        positions = np.arange(width)
        mask = (positions[::-1] if pad_left else positions) < self.lengths[:, None]
        planes = np.full((2, *mask.shape), pad_id, dtype=np.int64)
        planes[0][mask] = self.ids
        planes[1] = mask
        return planes


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    indices: IntArray = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    indices += np.arange(len(indices))
    return indices
