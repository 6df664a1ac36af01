"""The base class of the heads, and the two heads that are only a linear layer."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from slugline.classifier.networks.heads.layers import fill_padding, normalize_vectors
from slugline_schemas.manifest import HeadOptions


class EncoderOutput(NamedTuple):
    """An encoder's output for a batch, which is the input of a head."""

    tokens: Tensor
    """(batch, length, width): the vector of each token."""
    mask: Tensor
    """(batch, length): True at tokens, and False at padding."""
    sentence: Tensor
    """(batch, width): the vector of the classification token."""
    word_mean: Tensor
    """(batch, width): the mean of the other tokens' vectors."""
    lda_topic_ids: Tensor | None = None
    """(batch, topics_per_text): each text's LDA topics, if the head uses them."""


class Head(nn.Module, ABC):
    """Pools each text into one vector of size `width`, and maps that to `label_count` logits."""

    lda_topic_prefix_length = 0
    """The number of ids at the start of each input sequence that are LDA topics, not tokens."""

    def __init__(self, width: int, label_count: int, options: HeadOptions) -> None:
        super().__init__()
        self.dropout = nn.Dropout(options.head_dropout)
        self.linear = nn.Linear(width, label_count)

    @abstractmethod
    def pool_tokens(self, encoder_output: EncoderOutput) -> Tensor:
        """Return one vector for each text, which is the input of the linear layer."""

    def forward(self, encoder_output: EncoderOutput) -> Tensor:
        """Return the logits, as (batch, labels)."""
        logits: Tensor = self.linear(self.dropout(self.pool_tokens(encoder_output)))
        return logits


class SentenceHead(Head):
    """A linear layer over the classification token."""

    def pool_tokens(self, encoder_output: EncoderOutput) -> Tensor:
        """Return the vector of each text's classification token."""
        return encoder_output.sentence


class MeanHead(Head):
    """A linear layer over the normalized mean of the token vectors."""

    def pool_tokens(self, encoder_output: EncoderOutput) -> Tensor:
        """Return each text's mean token vector, scaled to unit length."""
        tokens = encoder_output.tokens
        sums = fill_padding(tokens, encoder_output.mask).float().sum(dim=1)
        return normalize_vectors(sums).to(tokens.dtype)
