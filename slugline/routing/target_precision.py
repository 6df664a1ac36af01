"""Choosing each label's threshold so that its routed results reach a target precision."""

import numpy as np
from scipy.special import bdtrc

from slugline.classifier.arrays import BoolArray, FloatArray
from slugline.classifier.cascade import Scores
from slugline.classifier.results import round_confidences
from slugline.classifier.thresholds import get_eligible_labels

SIGNIFICANCE_LEVEL = 0.05
# The threshold of a label that the rows cannot show to reach the target.
MAX_THRESHOLD = 1.0


def choose_thresholds(
    scores: Scores, targets: BoolArray, target_precision: float
) -> list[float | None]:
    """Return `choose_threshold` for each label of `scores`, over the rows that it could get."""
    confidences = round_confidences(scores.probabilities)
    return [
        choose_threshold(confidences[rows, column], targets[rows, column], target_precision)
        for column, rows in enumerate(get_eligible_labels(scores).T)
    ]


def choose_threshold(
    confidences: FloatArray, is_correct: BoolArray, target_precision: float
) -> float | None:
    """Return the lowest threshold whose precision exceeds the target significantly, or None.

    The test is exact, binomial and one-sided. The lowest threshold that only reaches the target on
    these rows would miss it on new rows more often than not.
    """
    order = np.argsort(-confidences, kind="stable")
    sorted_confidences = confidences[order]
    correct_counts = np.cumsum(is_correct[order])
    p_values = bdtrc(correct_counts - 1, np.arange(1, len(order) + 1), target_precision)
    # A threshold admits every row with its confidence, so only the last of equal rows counts.
    is_last_of_equals = np.diff(sorted_confidences, append=-1) < 0
    passing = sorted_confidences[is_last_of_equals & (p_values <= SIGNIFICANCE_LEVEL)]
    return float(passing[-1]) if len(passing) else None
