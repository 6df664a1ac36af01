"""Combining the encoder view and the n-gram view into pseudo-labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray, softmax
from slugline.progress import Progress
from slugline_trainer.pseudo_labels.descriptions import Description, find_terms
from slugline_trainer.pseudo_labels.encoder_view import (
    NeighbourGraph,
    Prototypes,
    standardize_scores,
)
from slugline_trainer.pseudo_labels.ngram_view import NgramView, score_by_terms

# These multiply standardized scores, to make logits.
DESCRIPTION_LOGIT_SCALE = 3
NGRAM_LOGIT_SCALE = 2
TERM_WEIGHT = 0.4
# With fewer rows for each label, too few n-grams recur for the n-gram view to add anything.
MIN_NGRAM_ROWS_PER_LABEL = 50
# The weights in a row's probabilities, where the encoder view has a weight of 1.
NGRAM_VOTE = 0.35
SEED_VOTE = 0.5
# The weight of a seed label in the regression, where a true label has a weight of 1.
SEED_WEIGHT = 0.5
# Editors mostly correct errors, so each one stands for this many rows that they left unchanged.
UNCHANGED_ROWS_PER_CORRECTION = 4
# The fractions of each label's rows that are kept, of those scored by both views, and by one.
KEPT_FRACTION = 0.9
KEPT_SINGLE_VIEW_FRACTION = 0.8


class LabelOrigin(IntEnum):
    """Where a row's given label comes from."""

    NONE = 0
    SEED = 1
    FILE = 2
    CORRECTION = 3


@dataclass(frozen=True)
class PseudoLabels:
    """The result for the encoded texts, followed by the further texts."""

    probabilities: FloatArray
    is_kept: BoolArray
    """True where the most probable label is reliable enough to train on."""


class PseudoLabeller:
    """Labels `texts`, which have `vectors`, and `further_texts`, which only the n-gram view reads.

    `prototypes` and `descriptions` have an entry for each label. Construction blocks while it
    scores the texts against the descriptions.
    """

    def __init__(
        self,
        texts: list[str],
        further_texts: list[str],
        vectors: FloatArray,
        prototypes: Prototypes,
        descriptions: Sequence[Description],
        seed: int,
        progress: Progress,
    ) -> None:
        self._texts, self._further_texts = texts, further_texts
        self._label_count = len(descriptions)
        self._seed, self._progress = seed, progress
        self._has_ngram_view = len(texts) >= MIN_NGRAM_ROWS_PER_LABEL * self._label_count
        scores = standardize_scores(prototypes.score_vectors(vectors))
        if self._has_ngram_view:
            all_texts = texts + further_texts
            term_scores = score_by_terms(all_texts, find_terms(all_texts, descriptions), progress)
            scores = standardize_scores(scores + TERM_WEIGHT * term_scores[: len(texts)])
        progress.report("Linking similar rows")
        self._graph = NeighbourGraph(vectors, self._label_count)
        self._prior = self._graph.propagate_values(softmax(DESCRIPTION_LOGIT_SCALE * scores))

    def rank_useful_rows(self, classes: IntArray, origins: IntArray, count: int) -> IntArray:
        """Return the indices of at most `count` unlabelled texts, the most useful to label first.

        `classes` and `origins` are as for `compute_labels`.
        """
        probabilities = self._compute_encoder_view(classes, origins)
        candidates = np.flatnonzero(origins == LabelOrigin.NONE)
        return self._graph.rank_useful_rows(probabilities, candidates, count, self._seed)

    def compute_labels(self, classes: IntArray, origins: IntArray) -> PseudoLabels:
        """Return the pseudo-labels, given each text's `LabelOrigin` and its label index, if any.

        A true label is never changed.
        """
        label_count = self._label_count
        given = np.eye(label_count)[classes]
        is_true = origins >= LabelOrigin.FILE
        votes = self._compute_encoder_view(classes, origins)
        seed_votes = SEED_VOTE * given * (origins == LabelOrigin.SEED)[:, None]
        votes[is_true] = given[is_true]
        further = np.full((len(self._further_texts), label_count), 1 / label_count)
        is_further_kept = np.zeros(len(further), dtype=bool)
        if self._has_ngram_view:
            first_classes = (votes + seed_votes).argmax(axis=1)
            view = NgramView(self._texts, first_classes, label_count, self._seed, self._progress)
            logits = standardize_scores(view.score_own_texts())
            votes += NGRAM_VOTE * softmax(NGRAM_LOGIT_SCALE * logits)
            if self._further_texts:
                logits = standardize_scores(view.score_other_texts(self._further_texts))
                further = softmax(NGRAM_LOGIT_SCALE * logits)
                is_further_kept = select_confident_rows(further, KEPT_SINGLE_VIEW_FRACTION)
        votes += seed_votes
        votes[is_true] = given[is_true]
        probabilities = votes / votes.sum(axis=1, keepdims=True)
        is_kept = select_confident_rows(probabilities, KEPT_FRACTION) | is_true
        return PseudoLabels(
            np.concatenate([probabilities, further]), np.concatenate([is_kept, is_further_kept])
        )

    def _compute_encoder_view(self, classes: IntArray, origins: IntArray) -> FloatArray:
        """Return the probabilities from the descriptions, adjusted to the given labels."""
        is_unlabelled = origins == LabelOrigin.NONE
        targets = np.where(is_unlabelled[:, None], self._prior, np.eye(self._label_count)[classes])
        weights = np.where(origins == LabelOrigin.SEED, SEED_WEIGHT, 1.0)
        # A regression on errors alone would learn to contradict every prediction. So unlabelled
        # rows, with no error, take the place of the confirmations that the corrections lack.
        is_confirmed = (classes == self._prior.argmax(axis=1))[origins == LabelOrigin.CORRECTION]
        missing_count = UNCHANGED_ROWS_PER_CORRECTION * (~is_confirmed).sum() - is_confirmed.sum()
        weights[is_unlabelled] = max(int(missing_count), 0) / max(int(is_unlabelled.sum()), 1)
        return self._graph.fit_to_labels(self._prior, targets, weights)


def select_confident_rows(probabilities: FloatArray, fraction: float) -> BoolArray:
    """Return a mask of the `fraction` of each label's rows that lead by the widest margin.

    A fraction of each label, unlike one threshold, leaves the labels' frequencies as they are.
    """
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    classes = probabilities.argmax(axis=1)
    mask = np.zeros(len(classes), dtype=bool)
    for label_index in np.unique(classes):
        indices = np.flatnonzero(classes == label_index)
        widest_first = indices[np.argsort(second[indices] - first[indices], kind="stable")]
        mask[widest_first[: int(np.ceil(fraction * len(indices)))]] = True
    return mask
