"""Evaluation of one model on labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray
from slugline.classifier.cascade import Scores
from slugline.classifier.classifier import Classifier
from slugline.errors import SluglineError
from slugline.evaluation.metrics import (
    build_prediction_matrix,
    build_target_matrix,
    compute_metrics,
    get_correct_mask,
    list_column_labels,
)
from slugline.evaluation.scoring import score_rows
from slugline.progress import Progress
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline.taxonomy.aliases import AliasResolver
from slugline_schemas.manifest import Manifest, Metrics


@dataclass(frozen=True)
class EvaluationResult:
    """One model's scores on labelled rows, together with the rows' targets."""

    manifest: Manifest
    engine: str
    rows: Sequence[Row]
    column_labels: list[str]
    """The label of each column of `targets`: the model's labels, then those only in `rows`."""
    targets: BoolArray
    scores: Scores

    @cached_property
    def metrics(self) -> Metrics:
        """The accuracy, F1 and calibration error over all rows."""
        return compute_metrics(self.scores, self.targets)

    @cached_property
    def correct_mask(self) -> BoolArray:
        """A mask over the rows; True where the most probable label is one of the targets."""
        return get_correct_mask(self.scores, self.targets)

    @cached_property
    def predictions(self) -> BoolArray:
        """The predicted labels, as a boolean matrix with the shape of `targets`."""
        return build_prediction_matrix(self.scores, self.targets)

    @property
    def confidences(self) -> FloatArray:
        """The probability of each row's most probable label."""
        confidences: FloatArray = self.scores.probabilities.max(axis=1)
        return confidences

    def get_columns(self, labels: Sequence[str]) -> list[int]:
        """Return the column index of each of `labels`, which are matched by `get_label_key`."""
        columns = {get_label_key(label): index for index, label in enumerate(self.column_labels)}
        return [columns[get_label_key(label)] for label in labels]

    def get_top_label_within_mask(self, labels: Sequence[str]) -> BoolArray:
        """Return a mask over the rows; True where the most probable label is one of `labels`."""
        return np.isin(self.scores.probabilities.argmax(axis=1), self.get_columns(labels))

    def get_true_positive_mask(self, label: str) -> BoolArray:
        """Return a mask over the rows whose targets include `label`; True where it is predicted."""
        (column,) = self.get_columns([label])
        true_positive_mask: BoolArray = self.predictions[self.targets[:, column], column]
        return true_positive_mask


def require_matching_labels(model_labels: Sequence[str], rows: Sequence[Row]) -> None:
    """Raise `SluglineError` if none of `rows` has one of `model_labels`."""
    row_keys = (get_label_key(label) for row in rows for label in row.labels)
    if set(map(get_label_key, model_labels)).isdisjoint(row_keys):
        raise SluglineError(
            f"The file's labels (such as {rows[0].labels[0]!r}) match none of the model's "
            f"({', '.join(map(repr, model_labels[:5]))}). Check --label-column and the model."
        )


def evaluate_model(
    classifier: Classifier, rows: Sequence[Row], progress: Progress
) -> EvaluationResult:
    """Score the labelled `rows` with `classifier`, and return the scores with the targets.

    An alias counts as its label. A row whose labels the model lacks counts as incorrect. Raise
    `SluglineError` if no row has one of the model's labels.
    """
    rows = AliasResolver(classifier.manifest.taxonomy).resolve_rows(rows)
    require_matching_labels(classifier.labels, rows)
    row_labels = [row.labels for row in rows]
    return EvaluationResult(
        manifest=classifier.manifest,
        engine=classifier.engine_name,
        rows=rows,
        column_labels=list_column_labels(classifier.labels, row_labels),
        targets=build_target_matrix(classifier.labels, row_labels),
        scores=score_rows(classifier, rows, progress),
    )
