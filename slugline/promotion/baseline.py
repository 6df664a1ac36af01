"""The baseline version as the gate sees it: under the candidate's names for its labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.classifier.classifier import Classifier
from slugline.evaluation.metrics import build_target_matrix, list_column_labels
from slugline.evaluation.result import EvaluationResult
from slugline.evaluation.scoring import score_rows
from slugline.progress import Progress
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline.taxonomy.aliases import AliasResolver
from slugline_schemas.manifest import ModelSpec


class RenamedBaseline:
    """Applies the aliases of `candidate` to what `classifier` predicts, and to labelled rows."""

    def __init__(self, classifier: Classifier, candidate: ModelSpec) -> None:
        self.classifier = classifier
        self._candidate_keys = set(map(get_label_key, candidate.labels))
        self._candidate_resolver = AliasResolver(candidate.taxonomy)
        self._own_resolver = AliasResolver(classifier.manifest.taxonomy)
        self._columns_by_label: dict[str, list[int]] = {}
        for column, label in enumerate(classifier.labels):
            self._columns_by_label.setdefault(self._resolve_label(label), []).append(column)
        self.labels = list(self._columns_by_label)
        """The baseline's labels after renaming and merging."""

    def resolve_rows(self, rows: Sequence[Row]) -> list[Row]:
        """Return `rows` with the aliases of both versions resolved."""
        cells = {row.labels for row in rows}
        labels = {cell: tuple(dict.fromkeys(map(self._resolve_label, cell))) for cell in cells}
        return [row._replace(labels=labels[row.labels]) for row in rows]

    def evaluate_rows(self, rows: Sequence[Row], progress: Progress) -> EvaluationResult:
        """Score the resolved `rows`, and return the result with a column for each of `labels`.

        A merged label has the highest of its parts' probabilities, so that each row's prediction
        is the one that the baseline serves.
        """
        scores = score_rows(self.classifier, rows, progress)
        groups = self._columns_by_label.values()

        def merge_masks(mask: BoolArray | None) -> BoolArray | None:
            if mask is None:
                return None
            return np.column_stack([mask[:, columns].any(axis=1) for columns in groups])

        probabilities = [scores.probabilities[:, columns].max(axis=1) for columns in groups]
        row_labels = [row.labels for row in rows]
        return EvaluationResult(
            manifest=self.classifier.manifest,
            engine=self.classifier.engine_name,
            rows=rows,
            column_labels=list_column_labels(self.labels, row_labels),
            targets=build_target_matrix(self.labels, row_labels),
            scores=replace(
                scores,
                probabilities=np.column_stack(probabilities),
                selected_labels=merge_masks(scores.selected_labels),
                confident_labels=merge_masks(scores.confident_labels),
            ),
        )

    def _resolve_label(self, name: str) -> str:
        if get_label_key(name) not in self._candidate_keys:
            name = self._candidate_resolver.find_label(name) or self._own_resolver.resolve_label(
                name
            )
        return self._candidate_resolver.resolve_label(name)
