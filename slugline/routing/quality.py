"""The precision, recall and coverage of routed results, for each label and each language."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.classifier.inputs.ngram_hashing import SCRIPTS, hash_ngrams
from slugline.evaluation.result import EvaluationResult
from slugline.evaluation.scoring import BATCH_SIZE
from slugline.tables.rows import Row

LANGUAGE_COLUMNS = ("language", "lang", "语言")
# A row with no language column is assigned by its main script, which cannot tell more than this.
LANGUAGES_BY_SCRIPT = {"han": "zh", "latin": "latin", "other": "other"}


@dataclass(frozen=True)
class RoutingQuality:
    """What subscribers get from some rows. A fraction is None if its denominator is 0."""

    rows: int
    routed: int
    """The number of results that reach a label's threshold, counted once for each such label."""
    precision: float | None
    """The fraction of `routed` whose label is right."""
    recall: float | None
    """The fraction of the true labels that are routed."""
    coverage: float | None
    """The fraction of the model's results that are routed."""


def compute_label_quality(result: EvaluationResult) -> dict[str, RoutingQuality]:
    """Return the quality of each label. `rows` counts the rows whose targets include it."""
    routed = _get_routed_matrix(result)
    return {
        label: _compute_quality(
            result.targets[:, column],
            routed[:, column],
            row_count=int(result.targets[:, column].sum()),
            is_covered=routed[result.predictions[:, column], column],
        )
        for column, label in enumerate(result.column_labels)
    }


def compute_language_quality(result: EvaluationResult) -> dict[str, RoutingQuality]:
    """Return the quality of the rows of each language that occurs."""
    languages = np.array(_detect_languages(result.rows))
    return {
        language: compute_overall_quality(result, languages == language)
        for language in np.unique(languages).tolist()
    }


def compute_overall_quality(
    result: EvaluationResult, row_mask: BoolArray | slice = slice(None)
) -> RoutingQuality:
    """Return the quality over all labels of the rows in `row_mask`, by default all rows."""
    targets, routed = result.targets[row_mask], _get_routed_matrix(result)[row_mask]
    return _compute_quality(targets, routed, len(targets), np.asarray(routed.any(axis=1)))


def _get_routed_matrix(result: EvaluationResult) -> BoolArray:
    """Return the labels that each row is routed to, with the shape of `result.targets`."""
    routed = result.scores.routed_labels
    return np.pad(routed, ((0, 0), (0, result.targets.shape[1] - routed.shape[1])))


def _compute_quality(
    targets: BoolArray, routed: BoolArray, row_count: int, is_covered: BoolArray
) -> RoutingQuality:
    """Return the quality of `routed`. `is_covered` says, for each result, whether it is routed."""

    def compute_mean(mask: BoolArray) -> float | None:
        return float(mask.mean()) if mask.size else None

    return RoutingQuality(
        rows=row_count,
        routed=int(routed.sum()),
        precision=compute_mean(targets[routed]),
        recall=compute_mean(routed[targets]),
        coverage=compute_mean(is_covered),
    )


def _detect_languages(rows: Sequence[Row]) -> list[str]:
    """Return each row's value in one of `LANGUAGE_COLUMNS`, or else its script's language."""
    languages = []
    for start in range(0, len(rows), BATCH_SIZE):
        batch = rows[start : start + BATCH_SIZE]
        script_indices = hash_ngrams([row.text for row in batch]).script_indices.tolist()
        for row, script_index in zip(batch, script_indices, strict=True):
            declared = (
                str(value).strip()
                for name, value in (row.fields or {}).items()
                if name.lower() in LANGUAGE_COLUMNS and value
            )
            languages.append(next(declared, "") or LANGUAGES_BY_SCRIPT[SCRIPTS[script_index]])
    return languages
