"""Paired comparison of a candidate model with a baseline model on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.classifier.tasks import get_top_label_mask
from slugline.evaluation.intervals import MIN_ACCURACY_ROW_COUNT, Z_SCORE_95, format_row_count
from slugline.evaluation.label_outcomes import LabelOutcomes, collect_label_outcomes
from slugline.evaluation.result import EvaluationResult
from slugline_schemas.gate import Agreement, Comparison, LabelComparison

# A label with fewer evaluation rows is scarce: they cannot show even that it is never predicted.
MIN_LABEL_ROW_COUNT = 10
MAX_SHOWN_LABEL_COUNT = 5
MIN_SHOWN_SLOWDOWN = 1.5


@dataclass(frozen=True)
class AccuracyDifference:
    """The candidate's accuracy minus the baseline's, with the bounds of its 95% interval."""

    accuracy: float
    low: float
    high: float


def compute_paired_difference(
    candidate_correct: BoolArray, baseline_correct: BoolArray
) -> AccuracyDifference:
    """Return the accuracy difference of two models, given their correct masks on the same rows.

    The interval is Agresti and Min's for matched pairs. It adds 0.5 to each cell of the 2x2
    contingency table, so it remains valid when the models differ on few rows.
    """
    row_count = len(candidate_correct) + 2
    candidate_only_count = (candidate_correct & ~baseline_correct).sum() + 0.5
    baseline_only_count = (baseline_correct & ~candidate_correct).sum() + 0.5
    center = (candidate_only_count - baseline_only_count) / row_count
    variance = (
        candidate_only_count
        + baseline_only_count
        - (candidate_only_count - baseline_only_count) ** 2 / row_count
    )
    margin = Z_SCORE_95 * np.sqrt(variance) / row_count
    return AccuracyDifference(
        accuracy=float(candidate_correct.mean() - baseline_correct.mean()),
        low=max(-1, float(center - margin)),
        high=min(1, float(center + margin)),
    )


def compare_results(
    candidate: EvaluationResult, baseline: EvaluationResult, shared_labels: Sequence[str]
) -> Comparison:
    """Return both models' accuracy on `shared_labels`, and the interval of the difference.

    The comparison also has the uncertain fractions, the worst label and the scarce labels.
    Both results must be for the same rows, and each row must have one of `shared_labels`. If both
    models are multi-label, a row is correct only if its whole set of shared labels matches.
    """
    exact_match = (
        candidate.scores.selected_labels is not None and baseline.scores.selected_labels is not None
    )
    candidate_correct = _get_restricted_correct_mask(candidate, shared_labels, exact_match)
    baseline_correct = _get_restricted_correct_mask(baseline, shared_labels, exact_match)
    difference = compute_paired_difference(candidate_correct, baseline_correct)
    outcomes = collect_label_outcomes(candidate, baseline, shared_labels, routed=False)
    scarce_mask = outcomes.targets.sum(axis=0) < MIN_LABEL_ROW_COUNT
    return Comparison(
        against=baseline.manifest.version,
        rows=len(candidate_correct),
        accuracy=candidate_correct.mean(),
        against_accuracy=baseline_correct.mean(),
        low=difference.low,
        high=difference.high,
        uncertain=candidate.scores.uncertain.mean(),
        against_uncertain=baseline.scores.uncertain.mean(),
        worst_label=_find_worst_label(outcomes, shared_labels),
        scarce_labels=list(compress(shared_labels, scarce_mask)),
    )


def format_comparison(comparison: Comparison) -> str:
    """Return a one-line summary of `comparison`, which completes "The candidate has ...".

    With fewer than `MIN_ACCURACY_ROW_COUNT` rows, it gives counts instead of percentages.
    """
    row_count = comparison.rows
    accuracy = _format_fraction(comparison.accuracy, row_count)
    against_accuracy = _format_fraction(comparison.against_accuracy, row_count)
    if row_count < MIN_ACCURACY_ROW_COUNT:
        clauses = [
            f"{accuracy} correct against {comparison.against}'s {against_accuracy} on "
            f"{format_row_count(row_count)}, too few for an accuracy"
        ]
    else:
        points = 100 * (comparison.accuracy - comparison.against_accuracy)
        clauses = [
            f"{accuracy} against {comparison.against}'s {against_accuracy} on {row_count:,} rows: "
            f"{points:+.2f} points "
            f"(95% interval {100 * comparison.low:+.2f} to {100 * comparison.high:+.2f})"
        ]
    if comparison.correction_rows:
        clauses.append(f"{comparison.correction_rows:,} of those are corrected or reviewed rows")
    if comparison.uncertain is not None and comparison.against_uncertain is not None:
        clauses.append(
            f"{_format_fraction(comparison.uncertain, row_count)} uncertain against "
            f"{_format_fraction(comparison.against_uncertain, row_count)}"
        )
    if worst := comparison.worst_label:
        clauses.append(
            f"worst label {worst.label!r}, from {worst.against_found:,} to {worst.found:,} found "
            f"of {format_row_count(worst.rows)}"
        )
    if comparison.scarce_labels:
        clauses.append(f"too few rows to measure {format_labels(comparison.scarce_labels)}")
    if comparison.slowdown and comparison.slowdown >= MIN_SHOWN_SLOWDOWN:
        clauses.append(f"at least {comparison.slowdown:.1f} times the CPU time")
    if comparison.undone_corrections:
        clauses.append(f"accepted corrections undone: {comparison.undone_corrections:,}")
    return "; ".join(clauses)


def format_agreement(agreement: Agreement) -> str:
    """Return a sentence, with no full stop, that gives `agreement` and says what it is not."""
    return (
        f"It agrees with {agreement.agreement:.1%} of {agreement.against}'s {agreement.rows:,} "
        f"model-labelled rows, and that version with {agreement.against_agreement:.1%}; those are "
        "not true labels, so this is not an accuracy"
    )


def format_labels(labels: Sequence[str]) -> str:
    """Return the first `MAX_SHOWN_LABEL_COUNT` of `labels` in quotes, and count the remainder."""
    shown_labels = ", ".join(map(repr, labels[:MAX_SHOWN_LABEL_COUNT]))
    omitted_count = len(labels) - MAX_SHOWN_LABEL_COUNT
    return f"{shown_labels} and {omitted_count:,} more" if omitted_count > 0 else shown_labels


def _format_fraction(fraction: float, row_count: int) -> str:
    """Return `fraction` of `row_count` rows as a percentage, or as a count if they are too few."""
    if row_count < MIN_ACCURACY_ROW_COUNT:
        return str(round(fraction * row_count))
    return f"{fraction:.2%}"


def _find_worst_label(outcomes: LabelOutcomes, labels: Sequence[str]) -> LabelComparison:
    """Return the label with the lowest change in recall, among those that are not scarce.

    If every label is scarce, each one that has a row is considered.
    """
    row_counts = outcomes.targets.sum(axis=0)
    min_row_count = MIN_LABEL_ROW_COUNT if row_counts.max() >= MIN_LABEL_ROW_COUNT else 1
    columns = np.flatnonzero(row_counts >= min_row_count)
    found_counts, baseline_counts = outcomes.count_true_positives()
    column = columns[np.argmin((found_counts - baseline_counts)[columns] / row_counts[columns])]
    return LabelComparison(
        label=labels[int(column)],
        rows=row_counts[column],
        found=found_counts[column],
        against_found=baseline_counts[column],
    )


def _get_restricted_correct_mask(
    result: EvaluationResult, labels: Sequence[str], exact_match: bool
) -> BoolArray:
    """Return a mask of the rows that would be correct if the model had only `labels`.

    The other labels are ignored so that splitting a category does not count as an accuracy drop.
    `exact_match` compares the whole predicted label set instead of the most probable label.
    """
    columns = result.get_columns(labels)
    targets = result.targets[:, columns]
    if exact_match:
        return np.asarray((result.predictions[:, columns] == targets).all(axis=1))
    top_label_mask = get_top_label_mask(result.scores.probabilities[:, columns])
    return np.asarray((top_label_mask & targets).any(axis=1))
