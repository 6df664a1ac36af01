"""What a format parses a source into: tables of cells, or records with keys."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from slugline.tables.rows import SkippedRow


class CellRow(NamedTuple):
    """The stripped cells of one row, or in `error` why it could not be parsed."""

    line: int
    cells: list[str]
    error: SkippedRow | None = None
    values: Sequence[Any] | None = None
    """The cells before their conversion to text, in a format that has types."""


@dataclass(frozen=True)
class Table:
    """One way of splitting a source into rows of cells. Empty rows are left out."""

    sample: list[CellRow]
    """The first rows, for finding the header and the columns."""
    rows: Iterator[CellRow]
    """Every row from the start, including the sample. It can be iterated once."""
    is_single_column: bool = False
    has_reliable_columns: bool = True
    """False if the separator may only be punctuation in a list of headlines."""
    is_one_row_per_line: bool = False
    """True if a line break ends a row even inside quotation marks."""
    has_header: bool = False
    """True if the format says that the first row is a header."""


class Record(NamedTuple):
    """One row as a mapping from keys to values, which may be nested."""

    line: int
    fields: dict[str, Any]


# A list holds the candidate tables for one source, the likeliest first, of which the reader
# iterates one. It is empty if the source is.
type Content = list[Table] | Iterator[Record | SkippedRow]


def get_most_common_width(rows: Iterable[CellRow]) -> int:
    """Return the most common cell count among rows with several cells, or 1 if there are none."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def compute_regularity(rows: Sequence[CellRow]) -> float:
    """Return the fraction of `rows` that have the most common width, or 0 if that width is 1."""
    width = get_most_common_width(rows)
    if width == 1:
        return 0
    return sum(len(row.cells) == width for row in rows) / len(rows)
