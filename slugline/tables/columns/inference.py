"""Inferring the text and label columns from their values, in a table with no known header."""

import re
from collections.abc import Sequence

MIN_SAMPLE_ROWS = 20
# In UTF-8 bytes, a headline is about as long in any script. Names and dates are shorter.
MIN_HEADLINE_BYTES = 24
MIN_DISTINCT_HEADLINE_FRACTION = 0.8
MIN_ROWS_PER_LABEL = 3
MIN_ROWS_PER_LABEL_TO_DETECT_HEADER = 20
MAX_COLUMN_NAME_CHARS = 12
_DATE = re.compile(r"(19|20)[0-9]{2}\W?[01][0-9]|[0-9]{1,4}[-/.年][0-9]{1,2}[-/.月]")

_IDENTIFIER = re.compile(r"[\W\d_]*|(?=.*(?:[0-9]|://))[!-~]*")


def infer_text_column(columns: Sequence[Sequence[str]], label_index: int | None) -> int | None:
    """Return the index of the column that holds the headlines, or None if that is unclear.

    With two non-empty columns, it is the one whose distinct values have more characters. With more,
    it is the first whose values look like headlines. It never holds ids, nor the labels.
    """
    non_empty_indexes = [index for index, values in enumerate(columns) if any(values)]
    candidates = [
        index
        for index in non_empty_indexes
        # The first value may be a header, so it counts only if it is the only one.
        if index != label_index and _looks_like_text(columns[index][1:] or columns[index])
    ]
    if len(non_empty_indexes) <= 2:
        char_counts = {index: sum(map(len, set(columns[index]))) for index in non_empty_indexes}
        longest_index = max(char_counts, key=char_counts.__getitem__, default=None)
        # Beside longer ids or URLs, short and repeating values are labels.
        text_indexes = [
            index
            for index in candidates
            if index == longest_index or _has_distinct_sentences(columns[index])
        ]
        return max(text_indexes, key=char_counts.__getitem__, default=None)
    return next((index for index in candidates if _looks_like_headlines(columns[index])), None)


def infer_label_column(columns: Sequence[Sequence[str]], text_index: int) -> int | None:
    """Return the index of the column that holds the labels, or None if that is unclear.

    With two non-empty columns, it is the one that is not `text_index`. With more, it is the one
    whose values repeat. If a numeric code and a name group the rows identically, it is the name.
    """
    other_indexes = [
        index for index, values in enumerate(columns) if any(values) and index != text_index
    ]
    if len(other_indexes) == 1:
        return other_indexes[0]
    if len(columns[text_index]) < MIN_SAMPLE_ROWS:
        return None
    candidates = [index for index in other_indexes if _looks_like_labels(columns[index])]
    combinations = set(zip(*(columns[index] for index in candidates), strict=True))
    if any(len(set(columns[index])) != len(combinations) for index in candidates):
        return None  # The candidates group the rows in different ways.
    non_numeric_candidates = [index for index in candidates if not _is_numeric(columns[index][1:])]
    preferred_candidates = non_numeric_candidates or candidates
    return preferred_candidates[0] if len(preferred_candidates) == 1 else None


def has_unrecognized_header(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether the first row has a short text and a label that never recurs, as others do."""
    labels_recur = len(labels) >= MIN_ROWS_PER_LABEL_TO_DETECT_HEADER * len(set(labels))
    return labels_recur and labels.count(labels[0]) == 1 and len(texts[0]) <= MAX_COLUMN_NAME_CHARS


def could_be_column_name(cell: str) -> bool:
    """Return whether `cell` is too short for a headline, or is an ASCII identifier."""
    is_short = len(cell.encode(errors="replace")) < MIN_HEADLINE_BYTES / 2
    return is_short or (cell.isidentifier() and cell.isascii())


def _is_numeric(values: Sequence[str]) -> bool:
    return all(value.isdecimal() for value in values)


def _looks_like_text(values: Sequence[str]) -> bool:
    """Return whether most of the filled `values` are words, as opposed to ids, dates or URLs."""
    filled_values = [value for value in values if value]
    identifier_count = sum(bool(_IDENTIFIER.fullmatch(value[:200])) for value in filled_values)
    return identifier_count < len(filled_values) / 2


def _has_distinct_sentences(values: Sequence[str]) -> bool:
    return (
        len({value for value in values if " " in value or not value.isascii()}) >= len(values) / 2
    )


def _looks_like_labels(values: Sequence[str]) -> bool:
    """Return whether `values` are all filled in, repeat often, and are not dates."""
    repeats_often = 1 < len(set(values)) <= len(values) / MIN_ROWS_PER_LABEL
    return all(values) and repeats_often and not _DATE.match(values[-1])


def _looks_like_headlines(values: Sequence[str]) -> bool:
    """Return whether `values` are mostly distinct, long enough, and not URLs or ids."""
    sentences = {value for value in values if " " in value or not value.isascii()}
    mean_bytes = sum(len(value.encode(errors="replace")) for value in sentences) / len(values)
    min_count = max(MIN_DISTINCT_HEADLINE_FRACTION * len(values), MIN_SAMPLE_ROWS)
    return len(sentences) >= min_count and mean_bytes >= MIN_HEADLINE_BYTES
