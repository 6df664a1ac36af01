"""Attention for `InferenceBert`, whose other layers take all tokens as one flat list.

Only attention needs to know which tokens belong to which sequence. A layout holds that for a
batch, and converts between the flat (tokens, width) list and rows of equal length.
"""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slugline.classifier.engines.packing import SLOTS_PER_ROW
from slugline.classifier.networks.heads.layers import MASKED_SCORE


class BatchLayout(ABC):
    """The arrangement of a batch's tokens in rows. A slot of a row holds at most one sequence."""

    ids: Tensor
    """(tokens,): each token's id."""
    positions: Tensor
    """(tokens,): each token's position in its sequence."""
    slot_mask: Tensor
    """(rows, slots, length): True at the cells of a row that belong to each slot's sequence."""
    first_token_indices: Tensor
    """(rows, slots): the index in the flat list of each sequence's first token."""

    def __init__(self, head_count: int, dtype: torch.dtype) -> None:
        self.head_count = head_count
        self._dtype = dtype

    def select_head_count(self, head_count: int) -> Self:
        """Return this layout for a layer of `head_count` heads, which is fewer if it is pruned."""
        if head_count == self.head_count:
            return self
        layout = copy(self)
        layout.head_count = head_count
        return layout

    def apply_layer_norm(self, norm: nn.LayerNorm, tokens: Tensor) -> Tensor:
        """Return `norm(tokens)`. It is a method so that a subclass can use a faster kernel."""
        output: Tensor = norm(tokens)
        return output

    def compute_attention(self, projected: Tensor) -> Tensor:
        """Return each token's attention output, as (tokens, width).

        `projected` is (tokens, 3 * width): each token's query, key and value.
        """
        query, key, value = self._split_into_rows(projected, 3)
        context = F.scaled_dot_product_attention(query, key, value, self._attention_bias)
        return self._flatten_rows(context)

    def compute_first_token_attention(self, queries: Tensor, projected: Tensor) -> Tensor:
        """Return the attention output of only the first token of each slot.

        `queries` and the result are (rows * slots, width). `projected` is (tokens, 2 * width):
        each token's key and value.
        """
        key, value = self._split_into_rows(projected, 2)
        query = queries.view(*self.first_token_indices.shape, self.head_count, -1).transpose(1, 2)
        bias = self._convert_mask_to_bias(self.slot_mask)
        context = F.scaled_dot_product_attention(query, key, value, bias)
        return context.transpose(1, 2).reshape(-1, queries.shape[1])

    @abstractmethod
    def sum_tokens_by_slot(self, tokens: Tensor) -> Tensor:
        """Return the sum of each slot's token vectors, as (rows * slots, width)."""

    @cached_property
    def _attention_bias(self) -> Tensor:
        """The additive attention mask, which all layers share."""
        return self._convert_mask_to_bias(self._get_attention_mask())

    def _convert_mask_to_bias(self, mask: Tensor) -> Tensor:
        """Return an additive bias that is 0 where `mask` is True, and `MASKED_SCORE` elsewhere.

        It is finite, so that an empty slot, which attends to nothing, does not produce NaN.
        """
        return ((~mask).to(self._dtype) * MASKED_SCORE)[:, None]

    @abstractmethod
    def _get_attention_mask(self) -> Tensor:
        """Return a mask of the positions in each token's row to which that token may attend."""

    @abstractmethod
    def _split_into_rows(self, projected: Tensor, part_count: int) -> list[Tensor]:
        """Split `projected` into `part_count` tensors, each (rows, heads, length, head width)."""

    @abstractmethod
    def _flatten_rows(self, context: Tensor) -> Tensor:
        """Convert `context` from (rows, heads, length, head width) to (tokens, width)."""


class PackedLayout(BatchLayout):
    """Several sequences in each row, from a `packing.PackedBatch` grid.

    The flat list is the rows concatenated. No shape or branch depends on the grid's values, so the
    computation can be captured as a CUDA graph.
    """

    def __init__(self, grid: Tensor, head_count: int, dtype: torch.dtype) -> None:
        ids, positions, slots = grid.transpose(0, 1).contiguous()
        self.slots = slots
        self.ids = ids.flatten()
        self.positions = positions.flatten()
        slot_numbers = torch.arange(1, SLOTS_PER_ROW + 1, device=grid.device)
        self.slot_mask = slot_numbers[:, None] == slots[:, None, :]
        row_offsets = torch.arange(0, ids.numel(), ids.shape[1], device=grid.device)
        start_columns = self.slot_mask.to(torch.uint8).argmax(dim=2)
        self.first_token_indices = row_offsets[:, None] + start_columns
        super().__init__(head_count, dtype)

    def sum_tokens_by_slot(self, tokens: Tensor) -> Tensor:
        """Return the sum of each slot's token vectors. An empty slot's sum is zero."""
        return (self.slot_mask.to(tokens.dtype) @ tokens.view(*self.slots.shape, -1)).flatten(0, 1)

    def _get_attention_mask(self) -> Tensor:
        return torch.eq(self.slots[:, :, None], self.slots[:, None, :])

    def _split_into_rows(self, projected: Tensor, part_count: int) -> list[Tensor]:
        parts = projected.view(*self.slots.shape, part_count, self.head_count, -1)
        return list(parts.permute(2, 0, 3, 1, 4))

    def _flatten_rows(self, context: Tensor) -> Tensor:
        return context.transpose(1, 2).reshape(len(self.ids), -1)


class PaddedLayout(BatchLayout):
    """One sequence in each row, from right-padded `ids` and `mask`.

    The flat list omits the padding, so only attention spends time on it.
    """

    def __init__(self, ids: Tensor, mask: Tensor, head_count: int, dtype: torch.dtype) -> None:
        self._rows, self.positions = mask.nonzero().unbind(1)
        self.ids = ids[self._rows, self.positions]
        self.slot_mask = mask.bool()[:, None]
        # Each cell's index in the flat list. A padding cell repeats the last token of its row.
        self._token_indices = mask.flatten().cumsum(dim=0).view_as(mask) - 1
        self.first_token_indices = self._token_indices[:, :1]
        super().__init__(head_count, dtype)

    def sum_tokens_by_slot(self, tokens: Tensor) -> Tensor:
        """Return the sum of each row's token vectors."""
        return (self.slot_mask.to(tokens.dtype) @ F.embedding(self._token_indices, tokens))[:, 0]

    def _get_attention_mask(self) -> Tensor:
        return self.slot_mask

    def _split_into_rows(self, projected: Tensor, part_count: int) -> list[Tensor]:
        # A single lookup for each part pads it, splits it into heads and transposes it.
        head_count = self.head_count
        head_vectors = projected.view(projected.shape[0] * part_count * head_count, -1)
        token_offsets = self._token_indices[:, None] * part_count * head_count
        first_part_indices = token_offsets + torch.arange(head_count)[:, None]
        return [
            F.embedding(first_part_indices + part * head_count, head_vectors)
            for part in range(part_count)
        ]

    def _flatten_rows(self, context: Tensor) -> Tensor:
        # For each token and head, its index in the flattened (rows, heads, length) output.
        row_head_indices = self._rows[:, None] * self.head_count + torch.arange(self.head_count)
        indices = row_head_indices * context.shape[2] + self.positions[:, None]
        return F.embedding(indices, context.flatten(0, 2)).flatten(1)
