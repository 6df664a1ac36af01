"""Finds the rows of a labelled file whose labels are probably wrong.

A row is scored only by a model that was not trained on it, because a model repeats the labels that
it has memorized, wrong ones included. For the given model's own training rows, that is a
cross-validated n-gram model.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray
from slugline.classifier.classifier import Classifier
from slugline.classifier.tasks import EPSILON, Task, create_task, get_top_label_mask
from slugline.evaluation.fingerprints import prepare_row_texts
from slugline.evaluation.metrics import build_target_matrix, list_column_labels
from slugline.evaluation.result import require_matching_labels
from slugline.evaluation.scoring import BATCH_SIZE, score_rows
from slugline.evaluation.training_data import TrainingData, compute_row_keys
from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline.tables.writer import write_records
from slugline.taxonomy.aliases import AliasResolver
from slugline_schemas.manifest import TextPreparation
from slugline_trainer.data.splits import Examples, collect_labels
from slugline_trainer.export.calibration import fit_temperature
from slugline_trainer.export.checkpoint_builder import SVM_TEMPERATURE
from slugline_trainer.ngram.fitting import NgramFitter

# At this score, the suggested label is three times as probable as the row's own.
MIN_SCORE = 0.75
# A cascade runs both tiers on this many rows: those that its n-gram tier doubts most.
MAX_CASCADE_ROWS = 2000
# A file with more rows than this, and than an n-gram model was trained on, is cross-validated.
MIN_LARGE_FILE_ROWS = 2000
# The most training rows of the given model that are added to the file's rows for cross-validation.
MAX_ADDED_ROWS = 100_000
COLUMNS = ("text", "label", "suggested_label", "score", "line")
SCORE_DECIMALS = 6


class LabelError(NamedTuple):
    """A row whose labels are probably wrong."""

    row: Row
    suggested_labels: tuple[str, ...]
    score: float
    """The probability of `suggested_labels` against the row's labels alone, up to 1."""


def find_label_errors(
    classifier: Classifier, training_data: TrainingData, rows: Sequence[Row], progress: Progress
) -> list[LabelError]:
    """Return those of `rows` that score at least `MIN_SCORE`, worst first, with aliases resolved.

    `training_data` is that of `classifier`. Raises `SluglineError` if no row has one of the
    model's labels, or if there are too many labels to train on.
    """
    resolver = AliasResolver(classifier.manifest.taxonomy)
    rows = resolver.resolve_rows(rows)
    require_matching_labels(classifier.labels, rows)
    task = create_task(is_multi_label=classifier.manifest.thresholds is not None)
    row_labels = [row.labels for row in rows]
    labels = list_column_labels(classifier.labels, row_labels)
    if len(labels) > len(classifier.labels):
        collect_labels(rows)  # raises if there are too many
    targets = build_target_matrix(classifier.labels, row_labels)
    trained_rows = resolver.resolve_rows(training_data.trained_rows)

    is_scored_by_model = _get_unseen_mask(training_data, rows)
    is_scored_by_model &= ~targets[:, len(classifier.labels) :].any(axis=1)
    is_large_file = len(rows) > max(MIN_LARGE_FILE_ROWS, len(trained_rows))
    if is_large_file and classifier.manifest.transformer is None:
        is_scored_by_model[:] = False
    # A model that does not record its training rows may have memorized any row, so both score it.
    is_cross_validated = ~is_scored_by_model | (not training_data.is_known)

    estimates: list[tuple[IntArray, FloatArray]] = []
    if is_cross_validated.any():
        probabilities = _cross_validate_rows(
            rows, trained_rows, labels, task, classifier.manifest.text, progress
        )
        estimates.append((np.flatnonzero(is_cross_validated), probabilities[is_cross_validated]))
    if is_scored_by_model.any():
        probabilities = _score_unseen_rows(
            classifier, list(compress(rows, is_scored_by_model)), task, progress
        )
        estimates.append((np.flatnonzero(is_scored_by_model), probabilities))

    errors_by_index: dict[int, LabelError] = {}
    suspects = (
        suspect
        for indices, probabilities in estimates
        for suspect in _iterate_suspects(indices, probabilities, targets, task)
    )
    for score, index, columns in sorted(suspects, key=lambda suspect: (-suspect[0], suspect[1])):
        suggested_labels = tuple(labels[column] for column in columns)
        errors_by_index.setdefault(index, LabelError(rows[index], suggested_labels, score))
    return list(errors_by_index.values())


def write_label_errors(path: Path, errors: Sequence[LabelError]) -> None:
    """Replace `path` with a record for each of `errors`. It has `id` and `body` if any row does."""
    optional_names = [
        name for name in ("id", "body") if any(getattr(error.row, name) for error in errors)
    ]
    names = [*COLUMNS, *optional_names]
    records = []
    for row, suggested_labels, score in errors:
        label_cells = ("|".join(row.labels), "|".join(suggested_labels))
        values = [row.text, *label_cells, round(score, SCORE_DECIMALS), row.line]
        values += [getattr(row, name) for name in optional_names]
        records.append(dict(zip(names, values, strict=True)))
    write_records(path, names, records)


def _compute_error_scores(probabilities: FloatArray, targets: BoolArray, task: Task) -> FloatArray:
    """Return each row's `LabelError.score`, which is 0.5 if the prediction agrees with `targets`.

    For a single-label `task`, a row with several labels is scored by the most probable of them.
    """
    probabilities = probabilities.astype(float).clip(EPSILON, 1 - EPSILON)
    if not task.is_multi_label:
        targets = get_top_label_mask(probabilities * targets)
    confidences = task.compute_confidence(probabilities)
    scores: FloatArray = confidences / (
        confidences + task.compute_likelihood(probabilities, targets)
    )
    return scores


def _get_unseen_mask(training_data: TrainingData, rows: Sequence[Row]) -> BoolArray:
    """Return a mask of the `rows` that the model is not known to have been trained on."""
    indexed_rows = [row._replace(line=index) for index, row in enumerate(rows)]
    mask = np.zeros(len(rows), dtype=bool)
    mask[[row.line for row in training_data.exclude_trained_rows(indexed_rows)]] = True
    return mask


def _iterate_suspects(
    indices: IntArray, probabilities: FloatArray, targets: BoolArray, task: Task
) -> Iterator[tuple[float, int, list[int]]]:
    """Yield the score, row index and suggested columns of each row that reaches `MIN_SCORE`.

    `probabilities` has a row for each of `indices`, and the first columns of `targets`.
    """
    scores = _compute_error_scores(probabilities, targets[indices, : probabilities.shape[1]], task)
    predictions = task.predict_labels(probabilities)
    for position in np.flatnonzero(scores >= MIN_SCORE):
        columns = np.flatnonzero(predictions[position]).tolist()
        yield float(scores[position]), int(indices[position]), columns


def _cross_validate_rows(
    rows: Sequence[Row],
    trained_rows: Sequence[Row],
    labels: Sequence[str],
    task: Task,
    preparation: TextPreparation,
    progress: Progress,
) -> FloatArray:
    """Return each row's probabilities of `labels`, from an n-gram model that was fitted without it.

    The models also learn from the `trained_rows` that `rows` lacks, so that a small extract of a
    training file is scored as accurately as the whole file.
    """
    keys = compute_row_keys(rows)
    key_set = set(keys)
    added = [
        (key, row)
        for key, row in zip(compute_row_keys(trained_rows), trained_rows, strict=True)
        if key not in key_set
    ]
    added = random.Random(0).sample(added, min(len(added), MAX_ADDED_ROWS))
    keyed_rows = [*zip(keys, rows, strict=True), *added]
    # The fitter's folds are contiguous, so this order keeps the copies of a title in one fold.
    order = sorted(range(len(keyed_rows)), key=lambda index: keyed_rows[index][0])
    sorted_rows = [keyed_rows[index][1] for index in order]
    row_labels = [row.labels if task.is_multi_label else row.labels[:1] for row in sorted_rows]
    targets = build_target_matrix(labels, row_labels)[:, : len(labels)]
    examples = Examples(prepare_row_texts(sorted_rows, preparation), targets, sorted_rows)
    logits = NgramFitter(examples, task, 0, progress).compute_out_of_fold_logits("Cross-validating")
    temperature = fit_temperature(logits, targets, task, SVM_TEMPERATURE)
    return task.compute_probabilities(logits[np.argsort(order)[: len(rows)]] / temperature)


def _score_unseen_rows(
    classifier: Classifier, rows: Sequence[Row], task: Task, progress: Progress
) -> FloatArray:
    """Return the model's probabilities. A cascade escalates at most `MAX_CASCADE_ROWS` rows."""
    if classifier.manifest.cascade is None or len(rows) <= MAX_CASCADE_ROWS:
        return score_rows(classifier, rows, progress).probabilities
    batches = []
    for batch_slice in progress.iterate_slices("Screening", len(rows), BATCH_SIZE):
        batch = rows[batch_slice]
        texts = classifier.normalizer.prepare_texts(
            [row.text for row in batch],
            [row.body for row in batch],
            [row.publisher for row in batch],
        )
        batches.append(classifier.compute_tier_probabilities(texts, escalated=False))
    probabilities = np.concatenate(batches)
    targets = build_target_matrix(classifier.labels, [row.labels for row in rows])
    scores = _compute_error_scores(probabilities, targets, task)
    indices = np.argsort(-scores, kind="stable")[: min(MAX_CASCADE_ROWS, int((scores > 0.5).sum()))]
    if len(indices):
        doubted_rows = [rows[index] for index in indices]
        probabilities[indices] = score_rows(classifier, doubted_rows, progress).probabilities
    return probabilities
