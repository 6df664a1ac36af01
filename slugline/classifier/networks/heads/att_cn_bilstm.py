"""Ruan and Yang's head: a convolution and a BiLSTM, with attention where their outputs agree."""

import torch
from torch import Tensor, nn

from slugline.classifier.networks.heads.base import EncoderOutput, Head
from slugline.classifier.networks.heads.layers import (
    BiLstm,
    Convolution,
    compute_masked_softmax,
    normalize_vectors,
)
from slugline_schemas.manifest import HeadOptions

KERNEL_SIZE = 7


def compute_agreement_weights(
    local_features: Tensor, global_features: Tensor, mask: Tensor
) -> Tensor:
    """Return attention weights: a softmax, over positions, of the two features' cosine."""
    cosines = (normalize_vectors(local_features) * normalize_vectors(global_features)).sum(dim=2)
    return compute_masked_softmax(cosines, mask)


class AttentionBlock(nn.Module):
    """A convolution and a BiLSTM, with an attention weight for each position.

    With `options.parallel_branches`, both read the input, and the features are the sum of their
    outputs. Otherwise the BiLSTM reads the convolution's output, and gives the features.

    Attention compares the outputs of the two layers, so if `options` disables either of them,
    all positions have equal weight.
    """

    def __init__(self, input_width: int, options: HeadOptions) -> None:
        super().__init__()
        width = options.head_width
        self.convolution = (
            Convolution(input_width, width, KERNEL_SIZE) if options.convolution else None
        )
        self.is_parallel = options.parallel_branches and options.convolution and options.recurrence
        lstm_input_width = width if options.convolution and not self.is_parallel else input_width
        self.recurrence = BiLstm(lstm_input_width, width) if options.recurrence else None
        self.has_attention = options.attention and options.convolution and options.recurrence

    def forward(self, vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each position's features, and the same multiplied by its attention weight."""
        local_features = self.convolution(vectors, mask).relu() if self.convolution else vectors
        lstm_input = vectors if self.is_parallel else local_features
        features = self.recurrence(lstm_input, mask) if self.recurrence else local_features
        if self.has_attention:
            weights = compute_agreement_weights(local_features, features, mask)
        else:
            weights = compute_masked_softmax(torch.zeros_like(features[..., 0]), mask)
        if self.is_parallel:
            features = features + local_features
        return features, features * weights[..., None]


class AttCnBilstmHead(Head):
    """A stack of `options.blocks` attention blocks, with residual connections between them."""

    def __init__(self, width: int, label_count: int, options: HeadOptions) -> None:
        super().__init__(options.head_width, label_count, options)
        input_widths = [width] + [options.head_width] * (options.blocks - 1)
        self.blocks = nn.ModuleList(
            AttentionBlock(input_width, options) for input_width in input_widths
        )

    def pool_tokens(self, encoder_output: EncoderOutput) -> Tensor:
        """Return, for each text, the attention-weighted sum of the last block's features."""
        mask = encoder_output.mask
        residual, weighted = self.blocks[0](self.dropout(encoder_output.tokens), mask)
        for block in list(self.blocks)[1:]:
            # The weights sum to 1. Multiplying by the length keeps a block's contribution from
            # shrinking as the text gets longer.
            residual = residual + weighted * mask.sum(dim=1)[:, None, None]
            _, weighted = block(residual, mask)
        pooled: Tensor = weighted.sum(dim=1)
        return pooled
