"""The n-gram vocabulary, and the linear model that is fitted over it."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.inputs.ngram_hashing import SCRIPTS, hash_ngrams
from slugline.classifier.ngram_model import (
    NgramFeatures,
    NgramModel,
    NgramVocabulary,
    get_hash_slots,
)
from slugline.classifier.tasks import Task
from slugline.progress import Progress
from slugline_trainer.data.splits import Examples

CHUNK_ROWS = 8192
MAX_NGRAMS = 1_000_000
MAX_WEIGHTS = 40_000_000
# With fewer rows than this, even an n-gram that occurs once is kept.
MIN_ROWS_FOR_PRUNING = 5000
FOLD_COUNT = 4
SVM_COST = 0.4
COUNT_PRIOR = 0.3
MASS_PRIOR = 0.02
BAYES_WEIGHT = 0.08
# A script that has a smaller fraction of the training texts is unfamiliar to the model.
MIN_SCRIPT_FRACTION = 0.01
# The fraction of valid headlines that may be marked as unfamiliar.
FALSE_POSITIVE_RATE = 0.005


class NgramFitter:
    """Extracts the features of the training texts once, so that several models can be fitted."""

    def __init__(self, examples: Examples, task: Task, seed: int, progress: Progress) -> None:
        self._targets = examples.targets
        self._label_count = examples.targets.shape[1]
        self._row_count = len(examples.rows)
        self._seed = seed
        self._progress = progress
        # Naive Bayes ranks the labels against each other, and cannot tell how many apply.
        self._bayes_weight = 0 if task.is_multi_label else BAYES_WEIGHT
        self._vocabulary = build_vocabulary(examples.texts, self._label_count)
        self._matrix, self._script_indices = extract_feature_matrix(
            self._vocabulary, examples.texts, progress
        )

    def fit_model(self) -> NgramModel:
        """Return a model fitted on all the training rows."""
        self._progress.report("Fitting the n-gram tier")
        weights, bias = self._fit_weights(np.arange(len(self._targets)))
        return NgramModel(self._vocabulary, weights, bias)

    def compute_out_of_fold_logits(self, stage: str = "Finding the hard rows") -> FloatArray:
        """Return, for each training row, the logits of a model that was fitted without it."""
        logits = np.zeros((len(self._targets), self._label_count), dtype=np.float32)
        # Folds are contiguous and duplicate texts are adjacent, so duplicates share a fold. Bare
        # titles follow the articles in the same order, so nearly all share their article's fold.
        sizes = (self._row_count, len(logits) - self._row_count)
        folds = np.concatenate([np.arange(size) * FOLD_COUNT // max(size, 1) for size in sizes])
        for fold in range(FOLD_COUNT):
            self._progress.report(stage, fold, FOLD_COUNT)
            weights, bias = self._fit_weights(np.flatnonzero(folds != fold))
            logits[folds == fold] = self._matrix[folds == fold] @ weights + bias
        return logits

    def fit_familiarity_thresholds(self, dev_features: NgramFeatures) -> dict[str, float]:
        """Return, for each script of the training texts, the minimum fraction of known n-grams.

        A text that is below its script's threshold, or in another script, is unfamiliar.
        """
        thresholds = {}
        for script_index, script in enumerate(SCRIPTS):
            if (self._script_indices == script_index).mean() >= MIN_SCRIPT_FRACTION:
                in_script = dev_features.script_indices == script_index
                thresholds[script] = _choose_threshold(dev_features.known_fractions[in_script])
        return thresholds

    def _fit_weights(self, row_indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the weights and the bias of a linear model fitted on the given rows.

        Each label has an SVM over features scaled by their log-count ratio for that label, plus
        a small naive Bayes term. On dev data this beats a plain SVM in accuracy, and its
        confidence separates right from wrong predictions better.
        """
        matrix = self._matrix[row_indices]
        targets = self._targets[row_indices].astype(np.float32)
        counts = matrix.sign().T @ targets + COUNT_PRIOR
        total_counts = counts.sum(axis=1)
        masses = matrix.T @ targets + MASS_PRIOR
        log_likelihoods = np.log(masses / masses.sum(axis=0))
        weights = self._bayes_weight * (
            log_likelihoods - log_likelihoods.mean(axis=1, keepdims=True)
        )
        bias = np.where(targets.all(axis=0), 1, -1).astype(np.float32)
        for label_index in range(self._label_count):
            label_targets = targets[:, label_index]
            if label_targets.all() or not label_targets.any():
                continue
            positive = counts[:, label_index]
            negative = total_counts - positive
            scales = np.sqrt(np.abs(np.log(positive / positive.sum() * negative.sum() / negative)))
            scaled_values = matrix.data * scales[matrix.indices]
            scaled = sparse.csr_array((scaled_values, matrix.indices, matrix.indptr), matrix.shape)
            svm = LinearSVC(C=SVM_COST, dual=True, tol=0.05, random_state=self._seed)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                svm.fit(scaled, label_targets)
            weights[:, label_index] += svm.coef_[0] * scales
            bias[label_index] = svm.intercept_[0]
        return weights, bias


def _choose_threshold(known_fractions: FloatArray) -> float:
    """Return the `FALSE_POSITIVE_RATE` quantile of `known_fractions`, or less if they are few."""
    if len(known_fractions) <= 20:
        return 0
    rank = int(len(known_fractions) * FALSE_POSITIVE_RATE)
    if rank == 0:
        # The minimum of a small sample is too strict a threshold.
        return float(known_fractions.min() * 0.5)
    return float(np.sort(known_fractions)[rank])


def extract_feature_matrix(
    vocabulary: NgramVocabulary, texts: Sequence[str], progress: Progress
) -> tuple[sparse.csr_array, IntArray]:
    """Return the TF-IDF features of `texts`, and the index of each text's script."""
    matrices, script_indices = [], []
    for chunk in progress.iterate_slices("Counting n-grams", len(texts), CHUNK_ROWS):
        features = vocabulary.extract_features(texts[chunk])
        matrix = features.matrix.tocsr()
        # liblinear accepts only 32-bit indices.
        matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
        matrices.append(matrix)
        script_indices.append(features.script_indices)
    return sparse.vstack(matrices, format="csr"), np.concatenate(script_indices)


def build_vocabulary(texts: Sequence[str], label_count: int) -> NgramVocabulary:
    """Return the most frequent n-grams of `texts`, with their inverse document frequencies."""
    max_ngrams = min(MAX_NGRAMS, MAX_WEIGHTS // label_count)
    chunk_hashes, chunk_counts = [], []
    for start in range(0, len(texts), CHUNK_ROWS):
        ngrams = hash_ngrams(texts[start : start + CHUNK_ROWS])
        unique_hashes, unique_counts = np.unique(ngrams.hashes, return_counts=True)
        chunk_hashes.append(unique_hashes)
        chunk_counts.append(unique_counts)
    hashes, hash_indices = np.unique(np.concatenate(chunk_hashes), return_inverse=True)
    counts = np.bincount(hash_indices, np.concatenate(chunk_counts))
    by_frequency = np.argsort(-counts, kind="stable")
    if len(texts) >= MIN_ROWS_FOR_PRUNING:
        by_frequency = by_frequency[: (counts > 1).sum()]
    # Of two n-grams that collide in one hash slot, the more frequent is kept.
    _, first_in_slot = np.unique(get_hash_slots(hashes[by_frequency]), return_index=True)
    kept = by_frequency[np.sort(first_in_slot)[:max_ngrams]]
    idf = np.log((len(texts) + 1) / (np.minimum(counts[kept], len(texts)) + 1)) + 1
    return NgramVocabulary(hashes[kept], idf.astype(np.float32))
