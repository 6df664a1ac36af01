"""Yang, Liu, Gu and Pei's head: mixes graph embeddings of a text's LDA topics into its tokens."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slugline.classifier.inputs.topic_features import NO_LDA_TOPIC
from slugline.classifier.networks.heads.base import EncoderOutput, Head
from slugline.classifier.networks.heads.layers import (
    AdditiveAttentionScorer,
    BiLstm,
    compute_masked_max,
    compute_masked_softmax,
)
from slugline_schemas.manifest import HeadOptions

GCN_HIDDEN_WIDTH = 200


class Gcn(nn.Module):
    """A two-layer graph convolutional network over a fixed graph.

    It takes no input, so in evaluation mode its output is a constant, which it caches.
    """

    adjacency: Tensor
    """The normalized adjacency matrix."""
    settled: Tensor
    """The node vectors, as cached on entering evaluation mode."""

    def __init__(self, node_count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("adjacency", torch.eye(node_count))
        self.register_buffer("settled", torch.zeros(node_count, width))
        # The input features are the identity matrix, so the first layer is only its weight.
        self.first = nn.Parameter(torch.randn(node_count, GCN_HIDDEN_WIDTH))
        self.second = nn.Linear(GCN_HIDDEN_WIDTH, width, bias=False)

    def set_edges(self, edges: Tensor) -> None:
        """Set the graph from `edges`, a symmetric weight matrix. Adds self-loops and normalizes."""
        edges = edges + torch.eye(len(edges))
        scale = edges.sum(dim=1).rsqrt()
        self.adjacency.copy_(scale[:, None] * edges * scale)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, and cache the node vectors if `mode` is False."""
        if not mode:
            self.settled.copy_(self._compute_node_vectors().detach())
        return super().train(mode)

    def forward(self) -> Tensor:
        """Return the vector of each node, as (node_count, width)."""
        return self._compute_node_vectors() if self.training else self.settled

    def _compute_node_vectors(self) -> Tensor:
        """Run the two graph convolutions."""
        vectors: Tensor = self.adjacency @ self.second((self.adjacency @ self.first).relu())
        return vectors


def compute_lda_topic_weights(
    scores: Tensor, relevance: Tensor, mask: Tensor, attention_mix: float, min_relevance: float
) -> Tensor:
    """Return a normalized weight for each of a text's LDA topics; 0 where `mask` is False.

    A weight is `attention_mix` times the softmax of `scores` (the paper's alpha), plus the rest
    times the sigmoid of `relevance` (its beta). A beta below `min_relevance` counts as 0.
    """
    alpha, beta = compute_masked_softmax(scores, mask), relevance.sigmoid()
    weights = attention_mix * alpha + (1 - attention_mix) * beta * (mask & (beta >= min_relevance))
    return weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-4)


class LabelGraphHead(Head):
    """Gates each token with the text's LDA topic vector, then applies a BiLSTM and max-pooling.

    The graph's nodes are `NO_LDA_TOPIC`, the LDA topics and the labels, in that order.
    """

    def __init__(self, width: int, label_count: int, options: HeadOptions) -> None:
        super().__init__(options.head_width if options.recurrence else width, label_count, options)
        self.options = options
        self.lda_topic_prefix_length = options.topics_per_text
        self.gcn = Gcn(1 + options.topics + label_count, width)
        self.scoring = AdditiveAttentionScorer(width)
        self.query = nn.Linear(width, width)
        self.token_gate = nn.Linear(width, width)
        self.topic_gate = nn.Linear(width, width)
        self.recurrence = BiLstm(width, options.head_width) if options.recurrence else None

    def pool_tokens(self, encoder_output: EncoderOutput) -> Tensor:
        """Return, for each text, the maximum over its tokens after mixing in its LDA topics."""
        vectors, lda_topic_ids = encoder_output.tokens, encoder_output.lda_topic_ids
        if lda_topic_ids is not None:
            topic_vector = self._pool_lda_topics(lda_topic_ids, encoder_output.sentence)[:, None]
            gate = (self.token_gate(vectors) + self.topic_gate(topic_vector)).sigmoid()
            vectors = gate * vectors + (1 - gate) * topic_vector
        if self.recurrence:
            vectors = self.recurrence(vectors, encoder_output.mask)
        return compute_masked_max(vectors, encoder_output.mask)

    def _pool_lda_topics(self, lda_topic_ids: Tensor, sentence: Tensor) -> Tensor:
        """Return, for each text, the weighted mean of its LDA topics' node vectors."""
        options = self.options
        node_vectors = F.embedding(lda_topic_ids, self.gcn())
        mask = lda_topic_ids != NO_LDA_TOPIC
        if options.attention:
            scale = sentence.shape[1] ** 0.5
            relevance = (node_vectors * self.query(sentence)[:, None]).sum(dim=2) / scale
            scores = self.scoring(node_vectors)
            weights = compute_lda_topic_weights(
                scores, relevance, mask, options.attention_mix, options.relevance
            )
        else:
            weights = compute_masked_softmax(torch.zeros_like(node_vectors[..., 0]), mask)
        return (weights[..., None] * node_vectors).sum(dim=1)
