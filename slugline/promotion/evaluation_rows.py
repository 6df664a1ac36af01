"""Selection of the labelled rows on which the gate evaluates two versions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import structlog

from slugline.classifier.arrays import FloatArray
from slugline.errors import GateRefusedError
from slugline.evaluation.training_data import TrainingData, compute_row_keys
from slugline.promotion.rules import EVALUATION_DATA_REMEDY, require_unseen_rows
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row

MAX_SAMPLED_ROWS_PER_LABEL = 50
MAX_CORRECTION_ROWS = 10_000

log = structlog.get_logger()


def select_evaluation_rows(
    candidate: TrainingData,
    baseline: TrainingData,
    shared_labels: Sequence[str],
    user_rows: Sequence[Row],
) -> list[Row]:
    """Return the rows that have one of `shared_labels` and that neither version was trained on.

    The rows come from `user_rows`, or if that is empty, from held-out rows. Raise
    `GateRefusedError` if too few remain.
    """
    source_rows = user_rows or _select_held_out_rows(candidate, baseline)
    eligible_rows = filter_rows_by_labels(source_rows, shared_labels)
    if not eligible_rows:
        raise GateRefusedError(
            f"No evaluation row has a label that both versions have. {EVALUATION_DATA_REMEDY}"
        )
    unknown_versions = [
        data.manifest.version for data in (candidate, baseline) if not data.is_known
    ]
    unknown_version = next(iter(unknown_versions), None)
    unseen_rows = eligible_rows
    for data in (candidate, baseline):
        unseen_rows = data.exclude_trained_rows(unseen_rows)
        require_unseen_rows(
            data.manifest.version, len(unseen_rows), len(eligible_rows), unknown_version
        )
    if excluded_count := len(eligible_rows) - len(unseen_rows):
        log.info("Excluded rows that a version was trained on", rows=excluded_count)
    return unseen_rows


def _select_held_out_rows(candidate: TrainingData, baseline: TrainingData) -> list[Row]:
    """Return the held-out rows that no version with unknown training rows can have seen.

    The baseline's rows are preferred, because a candidate's own rows share any error in its labels.
    But a version with unknown training rows is known not to have seen only its own held-out rows.
    """
    owner = baseline if candidate.is_known else candidate
    rows = owner.held_out_rows
    if not rows:
        cause = "" if owner.is_known else ", and does not record which rows it was trained on"
        raise GateRefusedError(
            f"The store has none of {owner.manifest.version}'s held-out rows{cause}. "
            f"{EVALUATION_DATA_REMEDY}"
        )
    if not (candidate.is_known or baseline.is_known):
        baseline_keys = set(compute_row_keys(baseline.held_out_rows))
        keys = compute_row_keys(rows)
        rows = [row for row, key in zip(rows, keys, strict=True) if key in baseline_keys]
        if not rows:
            raise GateRefusedError(
                "The training rows of both versions are unknown, and they have no held-out row "
                f"in common. {EVALUATION_DATA_REMEDY}"
            )
    return rows


def select_scarce_true_rows(
    candidate: TrainingData,
    baseline: TrainingData,
    shared_labels: Sequence[str],
    corrections: Sequence[Row],
) -> tuple[list[Row], int]:
    """Return every true label that neither version was trained on, and how many are corrections.

    The rows come from both versions' held-out rows and from `corrections`, which are oldest first.
    Each title occurs once, and at most `MAX_CORRECTION_ROWS` of the corrections are used.
    """
    held_out_rows = [*candidate.held_out_rows, *baseline.held_out_rows]
    rows_by_key = dict(zip(compute_row_keys(corrections), corrections, strict=True))
    held_out_by_key = dict(zip(compute_row_keys(held_out_rows), held_out_rows, strict=True))
    corrected_rows = [row for key, row in rows_by_key.items() if key not in held_out_by_key]

    def select_usable_rows(rows: list[Row]) -> list[Row]:
        rows = filter_rows_by_labels(rows, shared_labels)
        return baseline.exclude_trained_rows(candidate.exclude_trained_rows(rows))

    corrected_rows = select_usable_rows(corrected_rows)[-MAX_CORRECTION_ROWS:]
    return select_usable_rows(list(held_out_by_key.values())) + corrected_rows, len(corrected_rows)


def list_new_corrections(candidate: TrainingData, baseline: TrainingData) -> list[Row]:
    """Return the corrections that `candidate` was trained on and `baseline` was not."""
    baseline_keys = {(row.text, row.labels) for row in baseline.corrections}
    return [row for row in candidate.corrections if (row.text, row.labels) not in baseline_keys]


def list_omitted_corrections(candidate: TrainingData, baseline: TrainingData) -> list[Row]:
    """Return the baseline's latest correction of each title that the candidate has none of."""
    candidate_keys = set(compute_row_keys(candidate.corrections))
    latest = dict(zip(compute_row_keys(baseline.corrections), baseline.corrections, strict=True))
    return [row for key, row in latest.items() if key not in candidate_keys]


def filter_rows_by_labels(rows: Sequence[Row], labels: Sequence[str]) -> list[Row]:
    """Return the rows that have at least one of `labels`."""
    label_keys = {get_label_key(label) for label in labels}
    return [row for row in rows if not label_keys.isdisjoint(map(get_label_key, row.labels))]


def sample_rows_by_label(rows: Sequence[Row], labels: Sequence[str]) -> list[Row]:
    """Return the last `MAX_SAMPLED_ROWS_PER_LABEL` of `rows` that have each of `labels`."""
    remaining_counts = Counter(
        dict.fromkeys(map(get_label_key, labels), MAX_SAMPLED_ROWS_PER_LABEL)
    )
    sample = []
    for row in reversed(rows):
        keys = [get_label_key(label) for label in row.labels]
        if any(remaining_counts[key] > 0 for key in keys):
            remaining_counts.subtract(keys)
            sample.append(row)
    return sample


def compute_label_fractions(rows: Sequence[Row], labels: Sequence[str]) -> FloatArray:
    """Return the fraction of `rows` that have each of `labels`. `rows` must not be empty."""
    counts = Counter(get_label_key(label) for row in rows for label in row.labels)
    return np.array([counts[get_label_key(label)] / len(rows) for label in labels])
