"""Loss functions. With `binary=True`, each label has its own sigmoid instead of one softmax."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from slugline.classifier.networks.heads.layers import MASKED_SCORE

DISTILLATION_TEMPERATURE = 2


def compute_cross_entropy(
    logits: Tensor, targets: Tensor, *, binary: bool, focal_gamma: float = 0
) -> Tensor:
    """Return the mean cross-entropy of the rows of `logits` against the probabilities `targets`.

    With `focal_gamma` above 0, this is the focal loss of Lin et al.
    """
    if binary:  # a two-class softmax for each label
        logits = torch.stack([logits, torch.zeros_like(logits)], dim=-1)
        targets = torch.stack([targets, 1 - targets], dim=-1)
    log_probabilities = logits.log_softmax(dim=-1)
    weights = (1 - log_probabilities.exp()).clamp(min=1e-6) ** focal_gamma if focal_gamma else 1
    return -(targets * weights * log_probabilities).sum() / len(logits)


def smooth_targets(targets: Tensor, smoothing: float) -> Tensor:
    """Return `targets` mixed with the uniform distribution, which gets the weight `smoothing`."""
    return targets * (1 - smoothing) + smoothing / targets.shape[1]


def compute_distillation_loss(logits: Tensor, teacher_logits: Tensor, *, binary: bool) -> Tensor:
    """Return the cross-entropy against the teacher, with both at `DISTILLATION_TEMPERATURE`."""
    targets = _compute_probabilities(teacher_logits / DISTILLATION_TEMPERATURE, binary=binary)
    loss = compute_cross_entropy(logits / DISTILLATION_TEMPERATURE, targets, binary=binary)
    return loss * DISTILLATION_TEMPERATURE**2


def compute_r_drop_loss(first_logits: Tensor, second_logits: Tensor, *, binary: bool) -> Tensor:
    """Return the mean of the two KL divergences between two forward passes of one batch."""
    first = _compute_probabilities(first_logits, binary=binary)
    second = _compute_probabilities(second_logits, binary=binary)
    return ((first - second) * (first_logits - second_logits)).sum() / (2 * len(first_logits))


def compute_info_nce_loss(
    anchors: Tensor, candidates: Tensor, is_positive: Tensor, temperature: float
) -> Tensor:
    """Return the InfoNCE loss, where `is_positive[i, j]` marks candidate j as anchor i's positive.

    Each positive competes with the anchor's negatives, and never with another positive.
    """
    similarities = F.normalize(anchors, dim=1) @ F.normalize(candidates, dim=1).T / temperature
    negatives = similarities.masked_fill(is_positive, MASKED_SCORE).logsumexp(dim=1, keepdim=True)
    pair_losses = F.softplus(negatives - similarities) * is_positive
    return (pair_losses.sum(dim=1) / is_positive.sum(dim=1)).mean()


def compute_contrastive_loss(
    sentence_vectors: Tensor,
    word_vectors: Tensor,
    is_positive: Tensor,
    levels: Iterable[str],
    temperature: float,
) -> Tensor:
    """Return the sum of the InfoNCE terms of `levels`, of which there are up to six.

    Both tensors of vectors have the shape `(2, batch, width)`: one entry for each forward pass.
    """
    pairs_by_level = {
        "word": [(word_vectors[0], word_vectors[1])],
        "sentence": [(sentence_vectors[0], sentence_vectors[1])],
        "word-sentence": [
            (words, sentences) for words in word_vectors for sentences in sentence_vectors
        ],
    }
    terms = [
        compute_info_nce_loss(anchors, candidates, is_positive, temperature)
        for level in sorted(set(levels))
        for anchors, candidates in pairs_by_level[level]
    ]
    return torch.stack(terms).sum()


def _compute_probabilities(logits: Tensor, *, binary: bool) -> Tensor:
    return logits.sigmoid() if binary else logits.softmax(dim=1)
