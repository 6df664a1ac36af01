"""The n-gram view: label scores from characters and words.

Scores are cross-fitted: a row's come from a model that was fitted without it, so that the view
never merely repeats the label that the row was given.
"""

from collections.abc import Sequence

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray
from slugline.classifier.tasks import create_task
from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline_trainer.data.splits import Examples
from slugline_trainer.ngram.fitting import (
    CHUNK_ROWS,
    MASS_PRIOR,
    NgramFitter,
    build_vocabulary,
    extract_feature_matrix,
)
from slugline_trainer.pseudo_labels.languages import group_rows_by_script

FOLD_COUNT = 5
# A label whose terms occur in fewer rows gets no score from them.
MIN_TERM_ROW_COUNT = 10


def score_by_terms(texts: Sequence[str], term_mask: BoolArray, progress: Progress) -> FloatArray:
    """Return how much each text resembles the texts that contain each label's terms.

    `term_mask` is the output of `find_terms`. The scores are those of naive Bayes, and each label's
    are standardized, because the frequency of its terms says little about that of the label.
    Each script is scored apart, because a term would otherwise attract every text in its script.
    """
    scores = np.zeros(term_mask.shape, dtype=np.float32)
    for rows in group_rows_by_script(texts):
        scores[rows] = _score_one_script([texts[row] for row in rows], term_mask[rows], progress)
    return scores


def _score_one_script(texts: Sequence[str], term_mask: BoolArray, progress: Progress) -> FloatArray:
    scores = np.zeros(term_mask.shape, dtype=np.float32)
    columns = np.flatnonzero(term_mask.sum(axis=0) >= MIN_TERM_ROW_COUNT)
    if len(columns) < 2:
        return scores
    matrix, _ = extract_feature_matrix(build_vocabulary(texts, len(columns)), texts, progress)
    targets = term_mask[:, columns].astype(np.float32)
    total_masses = matrix.T @ targets
    for fold in range(FOLD_COUNT):
        rows = slice(fold, None, FOLD_COUNT)
        masses = np.maximum(total_masses - matrix[rows].T @ targets[rows], 0)
        label_fractions = (masses.sum(axis=0) + 1) / (masses.sum() + len(columns))
        logits = matrix[rows] @ np.log(masses / label_fractions + MASS_PRIOR * len(columns))
        scores[rows, columns] = logits - logits.mean(axis=1, keepdims=True)
    standardized: FloatArray = (scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-6)
    return standardized


class NgramView:
    """The n-gram tier's model, fitted on the label indices `classes` of `texts`."""

    def __init__(
        self, texts: list[str], classes: IntArray, label_count: int, seed: int, progress: Progress
    ) -> None:
        targets = classes[:, None] == np.arange(label_count)
        examples = Examples(texts, targets, [Row(0, text) for text in texts])
        self._fitter = NgramFitter(examples, create_task(is_multi_label=False), seed, progress)
        self._progress = progress

    def score_own_texts(self) -> FloatArray:
        """Return cross-fitted logits for the texts that the view was given."""
        return self._fitter.compute_out_of_fold_logits("Cross-checking the pseudo-labels")

    def score_other_texts(self, texts: Sequence[str]) -> FloatArray:
        """Return logits for `texts`, of which there must be at least one."""
        model = self._fitter.fit_model()
        chunks = self._progress.iterate_slices("Labelling further rows", len(texts), CHUNK_ROWS)
        return np.concatenate(
            [
                model.compute_logits(model.vocabulary.extract_features(texts[chunk]))
                for chunk in chunks
            ]
        )
