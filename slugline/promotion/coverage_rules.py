"""The rules for labels that the evaluation rows cannot judge. They raise `GateRefusedError`."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.special import bdtr, binom

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray
from slugline.errors import GateRefusedError
from slugline.evaluation.comparison import MIN_LABEL_ROW_COUNT, format_labels
from slugline.evaluation.label_outcomes import collect_label_outcomes, get_significant_loss_mask
from slugline.evaluation.result import EvaluationResult
from slugline.promotion.rules import (
    EVALUATION_DATA_REMEDY,
    MIN_RETAINED_RECALL_FRACTION,
    SIGNIFICANCE_LEVEL,
    GateEvidence,
)

COVERAGE_SIGNIFICANCE_LEVEL = 0.001
# The fraction of the baseline's true positives on its training rows that a candidate must retain.
MIN_RETAINED_TRAINING_FRACTION = 0.25


def require_representative_rows(
    version: str, evidence: GateEvidence, label_fractions: FloatArray
) -> None:
    """Raise `GateRefusedError` if the evaluation rows omit labels that are not rare.

    `label_fractions` has each shared label's fraction of the baseline's training file. A set of
    scarce labels is omitted if a random sample of that file would almost never have so few of
    their rows. The sets tested are the most common scarce label, the two most common, and so on.
    """
    labels = evidence.shared_labels
    targets = evidence.candidate.targets[:, evidence.candidate.get_columns(labels)]
    row_counts = targets.sum(axis=0)
    columns = np.flatnonzero(row_counts < MIN_LABEL_ROW_COUNT)
    columns = columns[np.argsort(-label_fractions[columns], kind="stable")]
    set_fractions = np.minimum(1, np.cumsum(label_fractions[columns]) / label_fractions.sum())
    p_values = bdtr(np.cumsum(row_counts[columns]), int(row_counts.sum()), set_fractions)
    # Each set was chosen for having few rows, from among all sets of its size.
    p_values *= binom(len(labels), np.arange(1, len(columns) + 1))
    if (p_values < COVERAGE_SIGNIFICANCE_LEVEL).any():
        raise _build_unevaluated_labels_error(
            version, [labels[column] for column in columns.tolist()]
        )


def list_unevaluated_labels(evidence: GateEvidence) -> list[str]:
    """Return the labels that are scarce, or that lose half of their rows, possibly by chance."""
    scarce_labels = set(evidence.comparison.scarce_labels)
    halved_mask = _get_halved_mask(*evidence.predictions.count_true_positives())
    return [
        label
        for label, is_halved in zip(evidence.shared_labels, halved_mask, strict=True)
        if is_halved or label in scarce_labels
    ]


def require_retained_labels(
    version: str,
    evidence: GateEvidence,
    training_results: tuple[EvaluationResult, EvaluationResult] | None,
) -> None:
    """Raise `GateRefusedError` unless the candidate still predicts each unevaluated label.

    `training_results` are the candidate's and the baseline's results on the baseline's training
    rows of those labels, if there are any. Such rows favour the baseline, so they show only a
    label that is swapped or almost never predicted. A label that has none of them fails if it has
    no evaluation row either, or loses half of those.
    """
    labels = evidence.shared_labels
    unevaluated_mask = np.isin(labels, list_unevaluated_labels(evidence))
    failed_mask = ~evidence.predictions.targets.any(axis=0)
    failed_mask |= _get_halved_mask(*evidence.predictions.count_true_positives())
    if training_results:
        lost_mask = np.zeros(len(labels), dtype=bool)
        for routed in (False, True):
            outcomes = collect_label_outcomes(*training_results, labels, routed=routed)
            found, baseline_found = outcomes.count_true_positives()
            changes = outcomes.compute_recall_changes()
            large_mask = found < MIN_RETAINED_TRAINING_FRACTION * baseline_found
            lost_mask |= large_mask & get_significant_loss_mask(changes, SIGNIFICANCE_LEVEL)
        if lost_labels := list(compress(labels, lost_mask & unevaluated_mask)):
            raise GateRefusedError(
                f"{version} misses most of {evidence.comparison.against}'s training rows of "
                f"{format_labels(lost_labels)}, and too few unseen rows have those labels to "
                f"judge them. {EVALUATION_DATA_REMEDY}"
            )
        failed_mask &= ~outcomes.targets.any(axis=0)
    if failed_labels := list(compress(labels, failed_mask & unevaluated_mask)):
        raise _build_unevaluated_labels_error(version, failed_labels)


def _get_halved_mask(found_counts: IntArray, baseline_counts: IntArray) -> BoolArray:
    return found_counts < MIN_RETAINED_RECALL_FRACTION * baseline_counts


def _build_unevaluated_labels_error(version: str, labels: Sequence[str]) -> GateRefusedError:
    return GateRefusedError(
        f"{version} cannot be judged on {format_labels(labels)}, because too few of the "
        f"evaluation rows have those labels. {EVALUATION_DATA_REMEDY}"
    )
