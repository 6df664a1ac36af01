"""Accuracy, F1 and calibration error, computed from a model's scores and a target matrix.

A target matrix is a boolean array with one row per text and one column per label.
"""

from collections.abc import Sequence

import numpy as np

from slugline.classifier.arrays import BoolArray, IntArray
from slugline.classifier.cascade import Scores
from slugline.classifier.tasks import get_top_label_mask
from slugline.tables.labels import get_label_key
from slugline_schemas.manifest import Metrics

CALIBRATION_BIN_COUNT = 15


def list_column_labels(
    model_labels: Sequence[str], row_labels: Sequence[Sequence[str]]
) -> list[str]:
    """Return the target matrix's column labels: `model_labels`, then those only in `row_labels`."""
    model_keys = {get_label_key(label) for label in model_labels}
    distinct_labels = sorted({label for labels in row_labels for label in labels})
    labels_by_key = {get_label_key(label): label for label in distinct_labels}
    unknown_keys = sorted(labels_by_key.keys() - model_keys)
    return [*model_labels, *(labels_by_key[key] for key in unknown_keys)]


def build_target_matrix(
    model_labels: Sequence[str], row_labels: Sequence[Sequence[str]]
) -> BoolArray:
    """Return the target matrix of `row_labels`, with the columns of `list_column_labels`."""
    column_labels = list_column_labels(model_labels, row_labels)
    columns_by_key = {get_label_key(label): column for column, label in enumerate(column_labels)}
    targets = np.zeros((len(row_labels), len(column_labels)), dtype=bool)
    for row_index, labels in enumerate(row_labels):
        targets[row_index, [columns_by_key[get_label_key(label)] for label in labels]] = True
    return targets


def get_correct_mask(scores: Scores, targets: BoolArray) -> BoolArray:
    """Return a mask over the rows; True where the most probable label is one of the targets."""
    correct_mask: BoolArray = targets[np.arange(len(targets)), scores.probabilities.argmax(axis=1)]
    return correct_mask


def build_prediction_matrix(scores: Scores, targets: BoolArray) -> BoolArray:
    """Return the predicted labels as a boolean matrix, padded with False to the `targets` shape."""
    predictions = scores.selected_labels
    if predictions is None:
        predictions = get_top_label_mask(scores.probabilities)
    unknown_label_count = targets.shape[1] - predictions.shape[1]
    return np.pad(predictions, ((0, 0), (0, unknown_label_count)))


def get_confidence_bins(scores: Scores) -> IntArray:
    """Return each row's index among `CALIBRATION_BIN_COUNT` equal-width confidence bins."""
    scaled_confidence = scores.probabilities.max(axis=1) * CALIBRATION_BIN_COUNT
    bins: IntArray = np.minimum(scaled_confidence, CALIBRATION_BIN_COUNT - 1).astype(int)
    return bins


def compute_top_k_accuracy(scores: Scores, targets: BoolArray, k: int) -> float:
    """Return the fraction of rows that have a target among their `k` most probable labels."""
    top_columns = np.argsort(-scores.probabilities, axis=1, kind="stable")[:, :k]
    return float(np.take_along_axis(targets, top_columns, axis=1).any(axis=1).mean())


def compute_metrics(scores: Scores, targets: BoolArray) -> Metrics:
    """Return the accuracy, F1 and expected calibration error of `scores` against `targets`.

    Macro-F1 averages over the labels that are a target of at least one row, so that every model
    is averaged over the same labels on the same rows.
    Micro-F1 and Hamming loss are None unless the model or the data is multi-label.
    """
    correct_mask = get_correct_mask(scores, targets)
    predictions = build_prediction_matrix(scores, targets)
    true_positive_counts = (targets & predictions).sum(axis=0)
    f1_denominators = targets.sum(axis=0) + predictions.sum(axis=0)
    used_mask = targets.any(axis=0)
    overconfidence_by_bin = np.bincount(
        get_confidence_bins(scores), weights=scores.probabilities.max(axis=1) - correct_mask
    )
    micro_f1 = hamming_loss = None
    if scores.selected_labels is not None or targets.sum() > len(targets):
        micro_f1 = float(2 * true_positive_counts.sum() / f1_denominators.sum())
        hamming_loss = float((predictions != targets).mean())
    return Metrics(
        rows=len(targets),
        accuracy=float(correct_mask.mean()),
        macro_f1=float((2 * true_positive_counts[used_mask] / f1_denominators[used_mask]).mean()),
        top3_accuracy=compute_top_k_accuracy(scores, targets, 3),
        calibration_error=float(np.abs(overconfidence_by_bin).sum() / len(targets)),
        escalated=float(scores.escalated.mean()),
        micro_f1=micro_f1,
        hamming_loss=hamming_loss,
    )
