"""The report's tables: per-label metrics, the confusion matrix and misclassified rows."""

from typing import NamedTuple

import numpy as np

from slugline.classifier.arrays import BoolArray, IntArray
from slugline.evaluation.result import EvaluationResult

MAX_MATRIX_LABEL_COUNT = 30
MAX_MISCLASSIFICATION_COUNT = 30


class LabelMetrics(NamedTuple):
    """One label's metrics. Precision and recall are None where their denominator is zero."""

    row_count: int
    precision: float | None
    recall: float | None
    f1: float
    predicted_count: int


class ConfusionMatrix(NamedTuple):
    """Row counts, indexed by target label and then by predicted label."""

    target_labels: list[str]
    predicted_labels: list[str]
    counts: list[list[int]]


class Misclassification(NamedTuple):
    """A row whose most probable label is not one of its targets."""

    line: int
    text: str
    targets: tuple[str, ...]
    prediction: str
    confidence: float


def compute_label_metrics(result: EvaluationResult) -> dict[str, LabelMetrics]:
    """Return the metrics of each label that is a target or a prediction, most frequent first."""
    target_counts = result.targets.sum(axis=0).tolist()
    predicted_counts = result.predictions.sum(axis=0).tolist()
    true_positive_counts = (result.targets & result.predictions).sum(axis=0).tolist()
    metrics_by_label = {}
    for label, target_count, predicted_count, true_positive_count in zip(
        result.column_labels, target_counts, predicted_counts, true_positive_counts, strict=True
    ):
        if target_count or predicted_count:
            metrics_by_label[label] = LabelMetrics(
                row_count=target_count,
                precision=true_positive_count / predicted_count if predicted_count else None,
                recall=true_positive_count / target_count if target_count else None,
                f1=2 * true_positive_count / (target_count + predicted_count),
                predicted_count=predicted_count,
            )
    return dict(sorted(metrics_by_label.items(), key=lambda item: -item[1].row_count))


def get_target_columns(result: EvaluationResult) -> IntArray:
    """Return one target column per row: the predicted one if it is correct, or else the first."""
    predicted_columns = result.scores.probabilities.argmax(axis=1)
    first_target_columns = result.targets.argmax(axis=1)
    columns: IntArray = np.where(result.correct_mask, predicted_columns, first_target_columns)
    return columns


def build_confusion_matrix(result: EvaluationResult) -> ConfusionMatrix:
    """Return the confusion matrix of the `MAX_MATRIX_LABEL_COUNT` most frequent labels.

    Any rarer labels are merged into one row and two columns: their correct predictions stay on
    the diagonal, and their incorrect predictions go in the last column.
    """
    labels = list(compute_label_metrics(result))
    shown_labels = labels[:MAX_MATRIX_LABEL_COUNT]
    target_labels = predicted_labels = shown_labels
    if len(labels) > len(shown_labels):
        target_labels = [*shown_labels, "(rarer labels)"]
        predicted_labels = [*shown_labels, "(rarer, right)", "(rarer, wrong)"]

    rare_index = MAX_MATRIX_LABEL_COUNT
    matrix_indices = np.full(len(result.column_labels), rare_index)
    for matrix_index, label in enumerate(shown_labels):
        matrix_indices[result.column_labels.index(label)] = matrix_index
    matrix_rows = matrix_indices[get_target_columns(result)]
    matrix_columns = matrix_indices[result.scores.probabilities.argmax(axis=1)]
    matrix_columns[(matrix_columns == rare_index) & ~result.correct_mask] = rare_index + 1

    counts = np.zeros((len(target_labels), len(predicted_labels)), dtype=int)
    np.add.at(counts, (matrix_rows, matrix_columns), 1)
    return ConfusionMatrix(target_labels, predicted_labels, counts.tolist())


def list_confident_misclassifications(
    result: EvaluationResult, row_mask: BoolArray | None = None
) -> list[Misclassification]:
    """Return up to `MAX_MISCLASSIFICATION_COUNT` misclassified rows, most confident first.

    `row_mask`, if given, limits the search to the rows where it is True.
    """
    incorrect_mask = ~result.correct_mask
    if row_mask is not None:
        incorrect_mask &= row_mask
    confidences = result.confidences
    row_indices = np.flatnonzero(incorrect_mask)
    row_indices = row_indices[np.argsort(-confidences[row_indices], kind="stable")]
    misclassifications = []
    for index in row_indices[:MAX_MISCLASSIFICATION_COUNT].tolist():
        row = result.rows[index]
        prediction = result.column_labels[result.scores.probabilities[index].argmax()]
        misclassifications.append(
            Misclassification(row.line, row.text, row.labels, prediction, float(confidences[index]))
        )
    return misclassifications
