"""The rows that the reader returns, and the validation of each row's fields."""

import re
from enum import Enum, auto
from typing import Any, NamedTuple

from slugline.tables.labels import InvalidLabelError, parse_label_cell
from slugline_schemas.messages import MAX_BODY_CHARS, MAX_ID_CHARS

MAX_TEXT_CHARS = 1024 * 1024
NO_LABEL_REASON = "it has no label (see --label-column)"
SURROGATE = re.compile("[\ud800-\udfff]")


class Row(NamedTuple):
    """One headline. `line` is its line number in the file, from 1."""

    line: int
    text: str
    labels: tuple[str, ...] = ()
    id: str | None = None
    body: str | None = None
    publisher: str | None = None
    """The publisher's name, which is not scored if the title ends in it."""
    fields: dict[str, Any] | None = None
    """Every field of the input row by name, if `ReadOptions.keep_fields` is set."""


class SkipKind(Enum):
    """What a skipped row says about its file."""

    UNLABELLED = auto()
    """The row is well formed and has no accepted label. A file may have any number of these."""
    UNREADABLE = auto()
    """The row is malformed. Many of these mean that the file was misread."""
    AMBIGUOUS = auto()
    """The file has two readings from here on, so none may be trained or evaluated on."""


class SkippedRow(NamedTuple):
    """A row that was left out: its line number, and the reason as a clause for a message."""

    line: int
    reason: str
    kind: SkipKind = SkipKind.UNREADABLE


def build_row(
    line: int,
    text: Any,
    label_cell: Any,
    row_id: Any,
    body: str | None,
    publisher: str | None,
    fields: dict[str, Any] | None,
    is_label_required: bool,
) -> Row | SkippedRow:
    """Validate the raw fields of one row. Return a `Row`, or a `SkippedRow` if one is invalid.

    `label_cell` is None if labels are not read. With `is_label_required`, it must hold a label.
    """
    if not text:
        return SkippedRow(line, "it has no text (see --text-column)")
    if len(text) > MAX_TEXT_CHARS:
        return SkippedRow(line, f"its text is longer than {MAX_TEXT_CHARS:,} characters")
    if row_id is not None:
        if not isinstance(row_id, str) or len(row_id) > MAX_ID_CHARS:
            reason = f"its id is not a number or a string of at most {MAX_ID_CHARS} characters"
            return SkippedRow(line, reason)
        row_id = str(row_id)
    if _has_surrogate(text) or (row_id and _has_surrogate(row_id)):
        return SkippedRow(line, "it has undecodable characters (see --encoding)")
    labels: tuple[str, ...] = ()
    if is_label_required or label_cell is not None:
        try:
            labels = parse_label_cell(label_cell)
        except InvalidLabelError as error:
            return SkippedRow(line, str(error))
        if is_label_required and not labels:
            return SkippedRow(line, NO_LABEL_REASON, SkipKind.UNLABELLED)
    # The label does not depend on these two, so an invalid one is cleaned and the row is kept.
    if body:
        body = SURROGATE.sub("", body[:MAX_BODY_CHARS]).strip()
    if publisher:
        publisher = SURROGATE.sub("", publisher)
    return Row(line, text, labels, row_id, body or None, publisher or None, fields)


def _has_surrogate(text: str) -> bool:
    return not text.isprintable() and SURROGATE.search(text) is not None
