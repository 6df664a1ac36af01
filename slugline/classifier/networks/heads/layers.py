"""Layers and pooling functions that the heads share.

`vectors` is (batch, length, width). `mask` is (batch, length), and is False at the padding, which
is at the end of each row and does not affect the result at any token.
"""

import torch
from torch import Tensor, nn

# Stands in for minus infinity before a softmax or a maximum. It is within float16's range.
MASKED_SCORE = -30_000


def normalize_vectors(vectors: Tensor) -> Tensor:
    """Return `vectors` scaled to unit length along the last dimension, computed in fp32."""
    return nn.functional.normalize(vectors.float(), dim=-1).to(vectors.dtype)


def fill_padding(vectors: Tensor, mask: Tensor, value: float = 0) -> Tensor:
    """Return a copy of `vectors` with `value` wherever `mask` is False."""
    return vectors.masked_fill(~mask[..., None], value)


def compute_masked_mean(vectors: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of each row's vectors where `mask` is True, or zeros if there are none."""
    sums = fill_padding(vectors, mask).float().sum(dim=1)
    return (sums / mask.sum(dim=1, keepdim=True).clamp(min=1)).to(vectors.dtype)


def compute_masked_max(vectors: Tensor, mask: Tensor) -> Tensor:
    """Return the element-wise maximum of each row's vectors where `mask` is True.

    A row with no such vector gets `MASKED_SCORE`.
    """
    return fill_padding(vectors, mask, MASKED_SCORE).amax(dim=1)


def compute_masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Return the softmax of each row of `scores` where `mask` is True, with zeros elsewhere."""
    return scores.masked_fill(~mask, MASKED_SCORE).softmax(dim=1) * mask


class Convolution(nn.Module):
    """A 1-D convolution that keeps the length, and reads zeros beyond both ends of a text."""

    def __init__(self, input_width: int, output_width: int, kernel_size: int) -> None:
        super().__init__()
        self.kernels = nn.Conv1d(input_width, output_width, kernel_size, padding=kernel_size // 2)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Return the convolved vectors, as (batch, length, output_width)."""
        output: Tensor = self.kernels(fill_padding(vectors, mask).transpose(1, 2)).transpose(1, 2)
        return output


class BiLstm(nn.Module):
    """A bidirectional LSTM that ignores padding.

    The backward LSTM reads each row reversed within its own length, because torch's packed
    sequences export poorly to ONNX.
    """

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.ahead = nn.LSTM(input_width, output_width // 2, batch_first=True)
        self.back = nn.LSTM(input_width, output_width // 2, batch_first=True)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Return both directions' states concatenated, as (batch, length, output_width)."""
        reversed_indices = (mask.sum(dim=1, keepdim=True) - mask.long().cumsum(dim=1))[..., None]

        def reverse_rows(rows: Tensor) -> Tensor:
            return rows.gather(1, reversed_indices.expand_as(rows))

        # Under autocast, cuDNN may use float16 where bfloat16 is requested, with no loss scaling.
        with torch.autocast("cuda", enabled=False):
            inputs = vectors.to(next(self.parameters()).dtype)
            forward_states = self.ahead(inputs)[0]
            backward_states = reverse_rows(self.back(reverse_rows(inputs))[0])
            states = torch.cat([forward_states, backward_states], dim=2)
        return states.to(vectors.dtype)


class AdditiveAttentionScorer(nn.Module):
    """Computes an additive attention score for each vector, from that vector alone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        """Return the unnormalized scores, as (batch, length)."""
        scores: Tensor = self.score(self.hidden(vectors).tanh())[..., 0]
        return scores
