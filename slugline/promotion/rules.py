"""The rules that can refuse a version, with their thresholds. Two other modules have more.

To add a gate rule, write a `check_*` function that takes `GateEvidence` and returns a list of
refusal reasons (empty if the candidate passes), and add it to `GATE_RULES`. A reason refuses the
candidate, and sets aside the corrections that it was retrained on.

The `require_*` functions below `GATE_RULES` hold a promotion for an operator's decision without
showing that it labels worse. They raise `GateRefusedError`, and corrections keep waiting.
Each is called where its inputs are known, in `gate.py`, `promotion.py` or the trainer's jobs.

A statistical rule refuses only a drop that is both large and significant. The significance levels
of all rules share the 5% of equally good candidates that may be refused, which
`tests/promotion/test_error_rates.py` checks by simulation. A new rule uses `SIGNIFICANCE_LEVEL`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slugline.classifier.arrays import BoolArray, IntArray
from slugline.errors import GateRefusedError, SluglineError
from slugline.evaluation.comparison import format_comparison
from slugline.evaluation.label_outcomes import (
    LabelOutcomes,
    collect_label_outcomes,
    get_significant_loss_mask,
)
from slugline.evaluation.result import EvaluationResult
from slugline.promotion.label_change import LabelChange
from slugline_schemas.gate import Comparison
from slugline_schemas.jobs import Job
from slugline_schemas.releases import Release

# Two trainings that differ only in their seed can differ in accuracy by this much.
ACCURACY_TOLERANCE = 0.005
# The interval covers only the sampling of rows, so it must clear zero by this much.
ACCURACY_INTERVAL_MARGIN = 0.002
LARGE_ACCURACY_DROP = 0.1
MIN_LARGE_DROP_ROW_COUNT = 4
VERY_LARGE_ACCURACY_DROP = 0.25
MAX_DELIVERY_DROP = 0.05
MAX_LABEL_RECALL_DROP = 0.1
MAX_LABEL_DELIVERY_DROP = 0.15
MAX_LABEL_NET_DELIVERY_DROP = 0.25
# The fractions of the baseline's true positives of one label that the candidate must retain.
MIN_RETAINED_RECALL_FRACTION = 0.5
MIN_RETAINED_FRACTION_WITH_HIGHER_F1 = 0.75
MAX_SLOWDOWN = 3
MAX_UNDONE_CORRECTION_FRACTION = 0.1
RECALL_SIGNIFICANCE_LEVEL = 0.015
SIGNIFICANCE_LEVEL = 0.005
MAX_NEW_LABEL_OVERPREDICTION_FRACTION = 0.1
MIN_NEW_LABEL_ROW_COUNT = 5
MIN_CONTRADICTED_COUNT = 10
CONTRADICTED_FRACTION_MARGIN = 0.1
MIN_SHARED_LABEL_COUNT = 2
MIN_EVALUATION_ROW_COUNT = 100

EVALUATION_DATA_REMEDY = (
    "Pass labelled rows that neither version was trained on with --data FILE, or use --force."
)


@dataclass(frozen=True)
class GateEvidence:
    """The evaluation results that the gate passes to each rule."""

    candidate: EvaluationResult
    baseline: EvaluationResult
    """The result of the version to be replaced, on the same rows as `candidate`."""
    comparison: Comparison
    shared_labels: Sequence[str]
    new_labels: Sequence[str] = ()
    candidate_on_new_labels: EvaluationResult | None = None
    """The candidate's result on its own held-out rows of `new_labels`, if it has any."""
    baseline_on_corrections: EvaluationResult | None = None
    """The baseline's result on a retraining's new corrections, unless the gain is significant."""

    @cached_property
    def predictions(self) -> LabelOutcomes:
        """The labels that each model predicts, whether or not the result is uncertain."""
        return self._collect_outcomes(routed=False)

    @cached_property
    def deliveries(self) -> LabelOutcomes:
        """The label topics that each model's results reach."""
        return self._collect_outcomes(routed=True)

    def _collect_outcomes(self, *, routed: bool) -> LabelOutcomes:
        """Return the outcomes of the rows on which both models' top labels are shared labels.

        The other rows show a category being split or merged, which is not a loss.
        """
        candidate, baseline, labels = self.candidate, self.baseline, self.shared_labels
        row_mask = candidate.get_top_label_within_mask(labels)
        row_mask &= baseline.get_top_label_within_mask(labels)
        outcomes = collect_label_outcomes(candidate, baseline, labels, routed=routed)
        return outcomes.select_rows(row_mask)


def check_accuracy_drop(evidence: GateEvidence) -> list[str]:
    """Refuse an accuracy drop that exceeds `ACCURACY_TOLERANCE` and is significant at 95%."""
    comparison = evidence.comparison
    accuracy_drop = comparison.against_accuracy - comparison.accuracy
    if accuracy_drop > ACCURACY_TOLERANCE and comparison.high < -ACCURACY_INTERVAL_MARGIN:
        return ["it is less accurate"]
    return []


def check_delivery_drop(evidence: GateEvidence) -> list[str]:
    """Refuse a significant drop in what the label topics get, over all labels.

    Neither the correct deliveries, nor the correct minus the incorrect ones, may fall by more than
    `MAX_DELIVERY_DROP` of the targets.
    """
    deliveries = evidence.deliveries
    max_drop = MAX_DELIVERY_DROP * deliveries.targets.sum()
    for changes in (deliveries.compute_recall_changes(), deliveries.compute_net_changes()):
        row_changes = changes.sum(axis=1, keepdims=True)
        if -changes.sum() > max_drop and get_significant_loss_mask(row_changes, SIGNIFICANCE_LEVEL):
            correct, baseline_correct = map(np.sum, deliveries.count_true_positives())
            incorrect, baseline_incorrect = map(np.sum, deliveries.count_false_positives())
            return [
                f"label topics would get {correct:,} correct and {incorrect:,} incorrect results "
                f"instead of {baseline_correct:,} and {baseline_incorrect:,}"
            ]
    return []


def check_label_loss(evidence: GateEvidence) -> list[str]:
    """Refuse each label with a large and significant loss, even if overall accuracy improves.

    The loss may be in the label's recall, in the correct results that its topic gets, or in those
    minus the incorrect ones.
    """
    predictions, deliveries = evidence.predictions, evidence.deliveries
    row_counts = predictions.targets.sum(axis=0)
    recall_mask = _get_recall_loss_mask(
        predictions, MAX_LABEL_RECALL_DROP, RECALL_SIGNIFICANCE_LEVEL
    )
    delivery_mask = _get_recall_loss_mask(deliveries, MAX_LABEL_DELIVERY_DROP, SIGNIFICANCE_LEVEL)
    net_changes = deliveries.compute_net_changes()
    large_mask = -net_changes.sum(axis=0) > MAX_LABEL_NET_DELIVERY_DROP * row_counts
    delivery_mask |= large_mask & get_significant_loss_mask(net_changes, SIGNIFICANCE_LEVEL)

    labels = evidence.shared_labels
    found, baseline_found = predictions.count_true_positives()
    correct, baseline_correct = deliveries.count_true_positives()
    incorrect, baseline_incorrect = deliveries.count_false_positives()
    reasons = [
        f"{labels[column]!r} loses recall, from {baseline_found[column]:,} of its "
        f"{row_counts[column]:,} rows to {found[column]:,}"
        for column in np.flatnonzero(recall_mask).tolist()
    ]
    return reasons + [
        f"the topic of {labels[column]!r} would get {correct[column]:,} correct and "
        f"{incorrect[column]:,} incorrect results instead of {baseline_correct[column]:,} and "
        f"{baseline_incorrect[column]:,}"
        for column in np.flatnonzero(delivery_mask & ~recall_mask).tolist()
    ]


def _get_recall_loss_mask(
    outcomes: LabelOutcomes, max_drop: float, significance_level: float
) -> BoolArray:
    """Return a mask of the labels whose recall falls significantly, by over `max_drop` or by half.

    A moderate drop that raises the label's F1 is not a loss: the baseline overpredicted it.
    """
    row_counts = outcomes.targets.sum(axis=0)
    found, baseline_found = outcomes.count_true_positives()
    large_mask = baseline_found - found > max_drop * row_counts
    large_mask |= found < MIN_RETAINED_RECALL_FRACTION * baseline_found
    f1 = 2 * found / np.maximum(1, row_counts + outcomes.candidate.sum(axis=0))
    baseline_f1 = 2 * baseline_found / np.maximum(1, row_counts + outcomes.baseline.sum(axis=0))
    large_mask &= (f1 < baseline_f1) | (
        found < MIN_RETAINED_FRACTION_WITH_HIGHER_F1 * baseline_found
    )
    return large_mask & get_significant_loss_mask(
        outcomes.compute_recall_changes(), significance_level
    )


def check_label_replacement(evidence: GateEvidence) -> list[str]:
    """Refuse each shared label whose rows mostly go to the candidate's new labels.

    Over half of the label's rows that the baseline finds must go, and the loss be significant.
    """
    candidate, labels = evidence.candidate, evidence.shared_labels
    new_label_mask = ~candidate.get_top_label_within_mask(labels)
    if not new_label_mask.any():
        return []
    outcomes = collect_label_outcomes(candidate, evidence.baseline, labels, routed=False)
    changes = outcomes.compute_recall_changes()
    replaced_counts = (changes[new_label_mask] < 0).sum(axis=0)
    _, baseline_found = outcomes.count_true_positives()
    mask = baseline_found - replaced_counts < MIN_RETAINED_RECALL_FRACTION * baseline_found
    return [
        f"{labels[column]!r} loses {replaced_counts[column]:,} of its "
        f"{outcomes.targets[:, column].sum():,} rows to new labels"
        for column in np.flatnonzero(
            mask & get_significant_loss_mask(changes, SIGNIFICANCE_LEVEL)
        ).tolist()
    ]


def check_new_label_overprediction(evidence: GateEvidence) -> list[str]:
    """Refuse new labels that are predicted for too many rows of the shared labels.

    A new label may have been split from one shared label, so the rows of its most frequent target
    do not count towards `MAX_NEW_LABEL_OVERPREDICTION_FRACTION`.
    """
    candidate = evidence.candidate
    shared_columns = candidate.get_columns(evidence.shared_labels)
    predicted_columns = candidate.scores.probabilities.argmax(axis=1)
    new_label_mask = ~np.isin(predicted_columns, shared_columns)
    split_row_count = 0
    for new_column in set(predicted_columns[new_label_mask]):
        targets = candidate.targets[predicted_columns == new_column]
        split_row_count += targets[:, shared_columns].sum(axis=0).max()
    new_label_fraction = new_label_mask.mean()
    if (
        new_label_fraction - split_row_count / len(new_label_mask)
        > MAX_NEW_LABEL_OVERPREDICTION_FRACTION
    ):
        return [f"its new labels take {new_label_fraction:.0%} of the rows, from many old labels"]
    return []


def check_new_label_recall(evidence: GateEvidence) -> list[str]:
    """Refuse each new label with zero recall on at least `MIN_NEW_LABEL_ROW_COUNT` rows."""
    if evidence.candidate_on_new_labels is None:
        return []
    reasons = []
    for label in evidence.new_labels:
        mask = evidence.candidate_on_new_labels.get_true_positive_mask(label)
        if len(mask) >= MIN_NEW_LABEL_ROW_COUNT and not mask.any():
            reasons.append(
                f"it predicts the new label {label!r} for none of its {len(mask):,} rows"
            )
    return reasons


def check_correction_plausibility(evidence: GateEvidence) -> list[str]:
    """Refuse a retraining whose corrections overrule too many confident baseline predictions.

    A few hundred wrong corrections lower accuracy by less than a few hundred evaluation rows can
    detect. But they contradict confident predictions (those at or above the median confidence)
    far more often than the baseline's real errors are confident.
    """
    baseline, corrections = evidence.baseline, evidence.baseline_on_corrections
    if corrections is None:
        return []
    median_confidence = np.median(baseline.confidences)
    contradicted_mask = ~corrections.correct_mask & (corrections.confidences >= median_confidence)
    confident_error_mask = ~baseline.correct_mask & (baseline.confidences >= median_confidence)
    # Laplace smoothing keeps the fraction defined when the baseline makes no errors.
    error_count = (~baseline.correct_mask).sum() + 2
    expected_fraction = (confident_error_mask.sum() + 1) / error_count
    standard_error = np.sqrt(
        expected_fraction * (1 - expected_fraction) * (1 / error_count + 1 / len(contradicted_mask))
    )
    max_fraction = expected_fraction + 2 * standard_error + CONTRADICTED_FRACTION_MARGIN
    if contradicted_mask.sum() < MIN_CONTRADICTED_COUNT or contradicted_mask.mean() <= max_fraction:
        return []
    return [
        f"{contradicted_mask.mean():.0%} of its {len(contradicted_mask):,} new corrections "
        "overrule confident predictions of the live version, "
        f"where {expected_fraction:.0%} is expected"
    ]


GATE_RULES: tuple[Callable[[GateEvidence], list[str]], ...] = (
    check_accuracy_drop,
    check_delivery_drop,
    check_label_loss,
    check_label_replacement,
    check_new_label_overprediction,
    check_new_label_recall,
    check_correction_plausibility,
)


def collect_refusal_reasons(evidence: GateEvidence) -> list[str]:
    """Apply each of `GATE_RULES` in order, and return all of their refusal reasons."""
    return [reason for rule in GATE_RULES for reason in rule(evidence)]


def require_unchanged_labels(version: str, change: LabelChange) -> None:
    """Raise `GateRefusedError` if `version` changes the labels that subscribers receive."""
    if change.description:
        raise GateRefusedError(
            f"Version {version} changes the labels: {change.description}. Once subscribers are "
            f"ready, run `slugline promote {version} --accept-labels`."
        )


def require_shared_labels(version: str, baseline_version: str, shared_label_count: int) -> None:
    """Raise `GateRefusedError` if two versions share fewer than `MIN_SHARED_LABEL_COUNT` labels."""
    if shared_label_count < MIN_SHARED_LABEL_COUNT:
        raise GateRefusedError(
            f"{version} and {baseline_version} share too few labels to be compared: "
            f"{shared_label_count}, and the minimum is {MIN_SHARED_LABEL_COUNT}. "
            "To replace the live version anyway, use --force."
        )


def require_unseen_rows(
    version: str, unseen_count: int, total_count: int, unknown_version: str | None
) -> None:
    """Raise `GateRefusedError` if `version` was trained on too many of the evaluation rows.

    At least `MIN_EVALUATION_ROW_COUNT` rows, or else half of `total_count`, must be unseen. If
    the training rows of `unknown_version` are unknown, half must be: a file that is mostly one
    version's training data is likely to be the other's too.
    """
    min_count = total_count / 2
    if not unknown_version:
        min_count = min(MIN_EVALUATION_ROW_COUNT, min_count)
    if unseen_count < min_count:
        leakage_clause = f", and {unknown_version} may have seen those" if unknown_version else ""
        raise GateRefusedError(
            f"{version} was trained on the evaluation rows: only {unseen_count:,} of "
            f"{total_count:,} are unseen{leakage_clause}. {EVALUATION_DATA_REMEDY}"
        )


def require_conclusive_comparison(version: str, comparison: Comparison) -> None:
    """Raise `GateRefusedError` if accuracy fell by a large amount, even if possibly by chance.

    The drop is large at `LARGE_ACCURACY_DROP` of the rows or `MIN_LARGE_DROP_ROW_COUNT` rows,
    whichever is more, and always at `VERY_LARGE_ACCURACY_DROP`.
    """
    row_count = comparison.rows
    lost_count = round((comparison.against_accuracy - comparison.accuracy) * row_count)
    large_count = max(MIN_LARGE_DROP_ROW_COUNT, LARGE_ACCURACY_DROP * row_count)
    if lost_count >= min(large_count, VERY_LARGE_ACCURACY_DROP * row_count):
        raise GateRefusedError(
            f"{version} may be far worse: it has {format_comparison(comparison)}. "
            f"{EVALUATION_DATA_REMEDY}"
        )


def require_retained_corrections(
    version: str, comparison: Comparison, correction_changes: IntArray
) -> None:
    """Raise `GateRefusedError` if `version` undoes accepted corrections, and gains nothing for it.

    `correction_changes` covers the baseline's corrections that the candidate was not trained on:
    -1 where only the baseline is correct, 1 where only the candidate is, and otherwise 0.
    """
    is_large = -correction_changes.sum() > MAX_UNDONE_CORRECTION_FRACTION * len(correction_changes)
    is_significant = get_significant_loss_mask(correction_changes[:, None], SIGNIFICANCE_LEVEL)
    if is_large and is_significant and comparison.low <= 0:
        raise GateRefusedError(
            f"{version} undoes {comparison.undone_corrections:,} accepted corrections, of "
            f"{len(correction_changes):,} that it was not trained on, and is not significantly "
            f"more accurate: it has {format_comparison(comparison)}. Add the output of `slugline "
            "corrections --show accepted` to its training data, or use --force."
        )


def require_comparable_speed(version: str, comparison: Comparison) -> None:
    """Raise `GateRefusedError` if `version` is over `MAX_SLOWDOWN` times slower for no gain."""
    if (comparison.slowdown or 1) > MAX_SLOWDOWN and comparison.low <= 0:
        raise GateRefusedError(
            f"{version} is much slower, and not significantly more accurate: it has "
            f"{format_comparison(comparison)}. It passes every other rule, so if the workers have "
            "the capacity, promote it with --force."
        )


def compute_cumulative_drop(live: Release, comparison: Comparison) -> float:
    """Return the total accuracy drop of consecutive retrainings since the best of them."""
    return max(0, live.slipped + comparison.against_accuracy - comparison.accuracy)


def require_small_cumulative_drop(version: str, live: Release, comparison: Comparison) -> None:
    """Raise `GateRefusedError` if a retraining's cumulative drop exceeds `ACCURACY_TOLERANCE`.

    This prevents drops that are each too small to be significant from accumulating.
    """
    if compute_cumulative_drop(live, comparison) > ACCURACY_TOLERANCE:
        raise GateRefusedError(
            f"{version} is not promoted, as it may be worse: it has "
            f"{format_comparison(comparison)}. Its corrections wait for the next retraining. "
            f"To release it anyway, run `slugline promote {version}`."
        )


def require_no_conflicting_release(version: str, job: Job, releases: Sequence[Release]) -> None:
    """Raise `SluglineError` if promoting `job`'s result, `version`, would undo a newer release.

    `releases` are those made since the job was queued. No job may undo a rollback, and a
    retraining job may replace only its parent version.
    """
    for release in releases:
        replaced_parent = job.parent is not None and release.version != job.parent
        if release.action == "rollback" or replaced_parent:
            raise SluglineError(
                f"{version} is published but not promoted, because {release.by} released "
                f"{release.version} after the job was queued. To release it anyway, run "
                f"`slugline promote {version}`."
            )
