"""What two models do with each label on the same rows, and a paired test of the difference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from slugline.classifier.arrays import BoolArray, IntArray
from slugline.classifier.tasks import get_top_label_mask
from slugline.evaluation.result import EvaluationResult


@dataclass(frozen=True)
class LabelOutcomes:
    """Three masks, each with a row for each evaluated row and a column for each shared label."""

    targets: BoolArray
    candidate: BoolArray
    """Where the candidate gives the label."""
    baseline: BoolArray

    def count_true_positives(self) -> tuple[IntArray, IntArray]:
        """Return, for the candidate and the baseline, how many of each label's rows it finds."""
        return (
            (self.candidate & self.targets).sum(axis=0),
            (self.baseline & self.targets).sum(axis=0),
        )

    def count_false_positives(self) -> tuple[IntArray, IntArray]:
        """Return, for the candidate and the baseline, how often it gives each label wrongly."""
        return (
            (self.candidate & ~self.targets).sum(axis=0),
            (self.baseline & ~self.targets).sum(axis=0),
        )

    def compute_recall_changes(self) -> IntArray:
        """Return 1 where only the candidate finds a target, -1 where only the baseline does."""
        changes: IntArray = (self.candidate.astype(np.int8) - self.baseline) * self.targets
        return changes

    def compute_net_changes(self) -> IntArray:
        """Return 1 where only the candidate is right about a label, -1 where only the baseline is.

        A label's sum is the change in its true positives minus the change in its false positives.
        """
        candidate_correct = (self.candidate == self.targets).astype(np.int8)
        changes: IntArray = candidate_correct - (self.baseline == self.targets)
        return changes

    def select_rows(self, row_mask: BoolArray) -> "LabelOutcomes":
        """Return the outcomes of the rows where `row_mask` is True."""
        return LabelOutcomes(
            self.targets[row_mask], self.candidate[row_mask], self.baseline[row_mask]
        )


def collect_label_outcomes(
    candidate: EvaluationResult,
    baseline: EvaluationResult,
    shared_labels: Sequence[str],
    *,
    routed: bool,
) -> LabelOutcomes:
    """Return the labels that each model predicts or, if `routed`, sends to their label topics.

    If only one model is multi-label, only each row's most probable label counts.
    """
    is_multi_label = all(
        result.scores.selected_labels is not None for result in (candidate, baseline)
    )

    def get_label_mask(result: EvaluationResult) -> BoolArray:
        scores = result.scores
        if is_multi_label:
            mask = scores.routed_labels if routed else result.predictions
        else:
            mask = get_top_label_mask(scores.probabilities)
            if routed:
                mask &= scores.routed_labels
        return mask[:, result.get_columns(shared_labels)]

    targets = candidate.targets[:, candidate.get_columns(shared_labels)]
    return LabelOutcomes(targets, get_label_mask(candidate), get_label_mask(baseline))


def get_significant_loss_mask(changes: IntArray, significance_level: float) -> BoolArray:
    """Return a mask of the columns of `changes` with more negative values than chance explains.

    This is an exact one-sided sign test. `significance_level` bounds the probability of any false
    positive: it is divided among the columns that have enough nonzero values to reach it.
    """
    change_counts = np.count_nonzero(changes, axis=0)
    p_values = bdtr((changes > 0).sum(axis=0), change_counts, 0.5)
    testable_count = int((change_counts >= -np.log2(significance_level)).sum())
    mask: BoolArray = p_values <= significance_level / max(1, testable_count)
    return mask
