"""Labels that are not in one named column: indicator columns, and labelling tools' exports."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slugline.tables.columns.names import LABEL_NAMES, METADATA_NAMES, rank_names
from slugline.tables.rows import SkipKind, SkippedRow

TRUE_VALUES = frozenset({"1", "1.0", "true", "yes", "y", "x", "是"})
FALSE_VALUES = frozenset({"0", "0.0", "false", "no", "n", "否", "", "none"})
MIN_INDICATED_FRACTION = 0.25
# Prodigy's accept or reject decision for a row's label.
ANSWER_KEY = "answer"
UNACCEPTED_ANSWERS = ("reject", "ignore")
# The columns that Label Studio adds to its CSV and JSON-MIN exports.
LABEL_STUDIO_NAMES = frozenset(
    {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
)
_LABEL_PREFIX = re.compile(rf"(?i)({'|'.join(LABEL_NAMES)}|is)[_.: ]+(?=.)")


def find_indicator_columns(
    names: Sequence[str], sample: Sequence[Sequence[Any]], used_indexes: Collection[int | None]
) -> dict[int, str]:
    """Map the index of each column that says whether one label applies to that label.

    The result is empty unless there are two or more, and they label enough of the `sample` rows.
    """
    metadata_indexes = {index for _, index in rank_names(names, METADATA_NAMES)}
    values_by_index = {
        index: {str(row[index]).lower() for row in sample}
        for index, name in enumerate(names)
        if name and index not in used_indexes and index not in metadata_indexes
    }
    binary_values = {
        index: values
        for index, values in values_by_index.items()
        if values <= TRUE_VALUES | FALSE_VALUES
    }
    # In a sorted file, a label's column may be blank throughout the sample. So may one for notes.
    blank_values = {"", "none"}
    is_false_blank = all(values <= TRUE_VALUES | blank_values for values in binary_values.values())
    indexes = [
        index for index, values in binary_values.items() if is_false_blank or values - blank_values
    ]
    indicated_count = sum(
        any(str(row[index]).lower() in TRUE_VALUES for index in indexes) for row in sample
    )
    if len(indexes) < 2 or indicated_count <= MIN_INDICATED_FRACTION * len(sample):
        return {}
    prefix_matches = {index: _LABEL_PREFIX.match(names[index]) for index in indexes}
    if all(prefix_matches.values()):  # pandas.get_dummies writes `label_sport`.
        return {
            index: names[index][match.end() :] for index, match in prefix_matches.items() if match
        }
    return {index: names[index] for index in indexes}


def read_indicators(line: int, values_by_label: Mapping[str, Any]) -> list[str] | SkippedRow:
    """Return the labels whose indicator is true, or a `SkippedRow` if one is not a boolean."""
    labels = []
    for label, value in values_by_label.items():
        text = str(value).lower()
        if text in TRUE_VALUES:
            labels.append(label)
        elif text not in FALSE_VALUES:
            return SkippedRow(line, f"its value for the label {label!r} is neither 0 nor 1")
    return labels


def check_answer(line: int, answer: Any) -> SkippedRow | None:
    """Return a `SkippedRow` if `answer` says that the annotator did not accept the row's label."""
    if answer in UNACCEPTED_ANSWERS:
        return SkippedRow(line, f"the annotator's answer is {answer!r}", SkipKind.UNLABELLED)
    return None


def find_label_studio_column(
    names: Sequence[str], used_indexes: Collection[int | None]
) -> int | None:
    """Return the index of the label column, which has any name, in a flat Label Studio export."""
    indexes = [
        index
        for index, name in enumerate(names)
        if name not in LABEL_STUDIO_NAMES and index not in used_indexes
    ]
    if len(indexes) > 1:  # These are the names in its templates.
        indexes = [
            index for index in indexes if names[index] in ("sentiment", "choice", "taxonomy")
        ]
    return indexes[0] if "annotation_id" in names and len(indexes) == 1 else None


def get_annotated_labels(key: str, fields: dict[str, Any]) -> Any:
    """Return the label cell under Prodigy's key `accept`, or under Label Studio's `annotations`."""
    if key == "accept":
        texts_by_id = {
            str(option.get("id")): option.get("text")
            for option in _get_objects(fields.get("options"))
            if str(option.get("id")).isdecimal()
        }
        accepted_ids = fields.get(key)
        if not isinstance(accepted_ids, list):
            return accepted_ids
        return [texts_by_id.get(str(option_id)) or option_id for option_id in accepted_ids]
    annotations = [item for item in _get_objects(fields.get(key)) if not item.get("was_cancelled")]
    annotations.sort(key=lambda annotation: bool(annotation.get("ground_truth")))
    results = _get_objects(annotations[-1].get("result")) if annotations else []
    return [item.get("value") for item in results if item.get("type") in ("choices", "taxonomy")]


def find_annotation_key(records: Sequence[dict[str, Any]]) -> str | None:
    """Return the key under which a labelling tool keeps the labels of `records`, or None."""
    for fields in records:
        if isinstance(fields.get("accept"), list):
            return "accept"
        if isinstance(fields.get("data"), dict):
            for key in ("annotations", "completions"):
                if isinstance(fields.get(key), list):
                    return key
    return None


def _get_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
