"""The encoder view: label probabilities from sentence vectors.

No step assumes that the labels are equally frequent. In particular, a label's scores are never
centred over the rows, which would take rows away from a label that most of them have.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import normalize

from slugline.classifier.arrays import FloatArray, IntArray

# The estimate of an offset is noisy, so only this fraction of it is applied.
OFFSET_WEIGHT = 0.6
OFFSET_STEP_COUNT = 5
TERM_PSEUDO_COUNT = 3
MAX_NEIGHBOUR_COUNT = 15
ROWS_PER_LABEL_PER_NEIGHBOUR = 4
# The weight of a row's neighbours against the row itself. It halves at so few rows for each label.
NEIGHBOUR_WEIGHT = 0.85
HALF_WEIGHT_ROWS_PER_LABEL = 10
PROPAGATION_STEP_COUNT = 10
SEARCH_CHUNK_ROWS = 1000
RIDGE_PENALTY = 1
# The penalty is doubled at this many targets, because a very few would otherwise mostly add noise.
DOUBLE_PENALTY_TARGET_COUNT = 25


class Prototypes(NamedTuple):
    """A linear classifier that is built from the descriptions."""

    directions: FloatArray
    """A unit vector for each label, which points away from what all the labels share."""
    offsets: FloatArray

    def score_vectors(self, vectors: FloatArray) -> FloatArray:
        """Return each vector's similarity to each label, less the label's offset."""
        scores: FloatArray = vectors @ self.directions.T - self.offsets
        return scores


def build_prototypes(
    description_vectors: FloatArray, term_vectors: Sequence[FloatArray], row_vectors: FloatArray
) -> Prototypes:
    """Return the labels' prototypes, with offsets for those that resemble all `row_vectors`.

    An offset is a mean similarity in which the rows of each label have equal weight, so that a
    label is not penalized for being frequent. The terms stand in for the rows of a rare label.
    """
    term_means = np.stack([vectors.mean(axis=0) for vectors in term_vectors])
    directions = normalize(center_vectors(description_vectors) + center_vectors(term_means))
    scores, term_scores = row_vectors @ directions.T, directions @ term_means.mean(axis=0)
    means = scores.mean(axis=0)
    for _ in range(OFFSET_STEP_COUNT):
        classes = (scores - means).argmax(axis=1)
        weights = 1 / (np.bincount(classes, minlength=len(directions)) + TERM_PSEUDO_COUNT)
        means = weights[classes] @ scores + TERM_PSEUDO_COUNT * weights.sum() * term_scores
        means /= len(directions)
    return Prototypes(directions, (OFFSET_WEIGHT * means).astype(np.float32))


def center_vectors(vectors: FloatArray) -> FloatArray:
    """Return `vectors` minus their mean, scaled to unit length."""
    centered: FloatArray = normalize(vectors - vectors.mean(axis=0))
    return centered


def standardize_scores(scores: FloatArray) -> FloatArray:
    """Return `scores` with a mean of 0 in each row, and a standard deviation of 1 overall."""
    centered = scores - scores.mean(axis=1, keepdims=True)
    standardized: FloatArray = centered / (centered.std() or 1)
    return standardized


class NeighbourGraph:
    """Links each row to the rows with the most similar vectors, which mostly share its label."""

    def __init__(self, vectors: FloatArray, label_count: int) -> None:
        centered = center_vectors(vectors)
        rows_per_label = len(vectors) / label_count
        neighbour_count = int(rows_per_label / ROWS_PER_LABEL_PER_NEIGHBOUR)
        self._adjacency = _link_neighbours(centered, min(neighbour_count, MAX_NEIGHBOUR_COUNT))
        self._neighbour_weight = (
            NEIGHBOUR_WEIGHT * rows_per_label / (rows_per_label + HALF_WEIGHT_ROWS_PER_LABEL)
        )
        # Smoothing removes what is particular to one row, so that a few labels generalize.
        self._features: FloatArray = normalize(self.propagate_values(centered))

    def propagate_values(self, values: FloatArray) -> FloatArray:
        """Return each row of `values` averaged with those of its near and further neighbours."""
        weight, result = self._neighbour_weight, values
        for _ in range(PROPAGATION_STEP_COUNT):
            result = weight * (self._adjacency @ result) + (1 - weight) * values
        return result

    def fit_to_labels(
        self, probabilities: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Return `probabilities`, plus a ridge regression of their errors against `targets`.

        `weights` has each row's weight in the regression, which is 0 if it has no target. With no
        targets nothing changes, and each further one refines the result around its row.
        """
        indices = np.flatnonzero(weights)
        features = self._features[indices].astype(float)
        weighted = features.T * weights[indices]
        penalty = RIDGE_PENALTY * (1 + DOUBLE_PENALTY_TARGET_COUNT / (weights.sum() + 1))
        gram = weighted @ features + penalty * np.eye(features.shape[1])
        coefficients = np.linalg.solve(gram, weighted @ (targets - probabilities)[indices])
        adjusted: FloatArray = normalize(
            np.maximum(probabilities + self._features @ coefficients, 1e-6), "l1"
        )
        return adjusted

    def rank_useful_rows(
        self, probabilities: FloatArray, candidates: IntArray, count: int, seed: int
    ) -> IntArray:
        """Return at most `count` of the row indices `candidates`, the most useful to label first.

        Each is drawn in proportion to its uncertainty and its distance from the earlier ones.
        """
        count = min(count, len(candidates))
        if count == 0:
            return candidates[:0]
        _, positions = kmeans_plusplus(
            self._features[candidates],
            count,
            sample_weight=1.001 - probabilities[candidates].max(axis=1),
            random_state=seed,
            n_local_trials=1,
        )
        ranked: IntArray = candidates[list(dict.fromkeys(positions))]
        return ranked


def _link_neighbours(vectors: FloatArray, neighbour_count: int) -> sparse.csr_array:
    """Return the symmetric nearest-neighbour graph of unit `vectors`, with rows that sum to 1."""
    row_count = len(vectors)
    if neighbour_count == 0:
        return sparse.eye_array(row_count, dtype=np.float32, format="csr")
    neighbours = np.empty((row_count, neighbour_count), dtype=np.int32)
    for start in range(0, row_count, SEARCH_CHUNK_ROWS):
        chunk = slice(start, start + SEARCH_CHUNK_ROWS)
        distances = -vectors[chunk] @ vectors.T
        np.fill_diagonal(distances[:, chunk], np.inf)
        neighbours[chunk] = np.argpartition(distances, neighbour_count)[:, :neighbour_count]
    sources = np.arange(row_count).repeat(neighbour_count)
    edges = sparse.csr_array(
        (np.ones(len(sources), np.float32), (sources, neighbours.ravel())), (row_count, row_count)
    )
    return sparse.csr_array(normalize(edges + edges.T, "l1"))
