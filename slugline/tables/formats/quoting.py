"""Splitting CSV lines into cells, where a stray quotation mark must not swallow other rows."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from slugline.tables.content import CellRow
from slugline.tables.rows import SkipKind, SkippedRow
from slugline.tables.sources.source import MAX_LINE_CHARS

MIN_ROW_LIKE_FRACTION = 0.8
# A quoted cell of up to this many lines may resemble rows by chance.
MAX_SHORT_CELL_LINES = 3
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')

csv.field_size_limit(MAX_LINE_CHARS)


@dataclass(frozen=True)
class QuotedSplitter:
    """Splits lines by CSV's quoting rules. With no `separator`, each row is a single cell."""

    separator: str | None
    multiline: bool | None = None
    """Whether a quoted cell may span lines. If None, it may unless those lines look like rows."""
    width: int = 1
    """The table's usual cell count."""
    repeated_cells: Collection[tuple[int, str]] = ()
    """The column index and the value of each cell that recurs in its column, as labels do."""
    is_padded: bool = False
    """Whether a space follows each separator. If not, one with a space is punctuation."""

    def split_lines(self, lines: Iterable[str]) -> Iterator[CellRow]:
        """Yield the non-empty rows of `lines`, lazily."""
        separator = self.separator
        unread_lines = iter(lines)
        returned_lines: deque[str] = deque()

        def read_line() -> str | None:
            return returned_lines.popleft() if returned_lines else next(unread_lines, None)

        line_number = 0
        while (line := read_line()) is not None:
            line_number += 1
            cells: list[str] | None
            if '"' not in line:
                cells = line.split(separator) if separator else [line]
            elif (cells := self._parse_row((line,))) is None:
                row, used_lines, other_lines = self._split_irregular_row(
                    line_number, line, iter(read_line, None)
                )
                returned_lines.extendleft(reversed(other_lines))
                line_number += len(used_lines) - 1
                yield row
                continue
            cells = list(map(str.strip, cells))
            if any(cells):
                yield CellRow(line_number, cells)

    def _parse_row(self, lines: Iterable[str], escape: str | None = None) -> list[str] | None:
        """Return the cells of the first row of `lines`, or None if it is not valid CSV."""
        reader = csv.reader(
            lines,
            delimiter=self.separator or "\0",
            escapechar=escape,
            strict=True,
            skipinitialspace=True,
        )
        try:
            return next(reader)
        except csv.Error:
            return None

    def _split_irregular_row(
        self, line_number: int, line: str, later_lines: Iterator[str]
    ) -> tuple[CellRow, list[str], list[str]]:
        """Parse the row that starts with `line`, which is not valid CSV by itself.

        Return the row, its lines, and the lines that were read ahead but belong to later rows.
        """
        lines = [line]

        def iter_recorded_lines() -> Iterator[str]:
            yield line
            for later_line in later_lines if self.multiline is not False else ():
                lines.append(later_line)
                yield later_line

        cells = self._parse_row(iter_recorded_lines())
        last_line_number = line_number + len(lines) - 1
        if len(lines) > 1 and (self.multiline or not self._look_like_rows(lines, cells)):
            if cells is not None:
                return CellRow(line_number, list(map(str.strip, cells))), lines, []
            reason = (
                f"a quotation mark on line {line_number} is not closed properly by line "
                f"{last_line_number}, or its cell is over the limit of {MAX_LINE_CHARS:,} "
                "characters (if each line is one row, use --no-multiline)"
            )
            return _build_error_row(line_number, reason, SkipKind.AMBIGUOUS), lines, []
        if cells is not None:
            reason = (
                f"a quotation mark opens on line {line_number} and closes on line "
                f"{last_line_number}, and those lines look like rows (use --no-multiline if they "
                "are, and --multiline if they are one cell)"
            )
            return _build_error_row(line_number, reason, SkipKind.AMBIGUOUS), [line], lines[1:]
        return self._split_invalid_line(line_number, line), [line], lines[1:]

    def _split_invalid_line(self, line_number: int, line: str) -> CellRow:
        """Return the first reading of `line` that has the table's width, or else an error."""
        separator = re.escape(self.separator or "\0")
        # A cell is well quoted, with any padding, or else its quotation marks are text.
        matches = re.findall(
            rf'(?:^|{separator})(?: *"((?:[^"]|"")*+)" *(?={separator}|$)|([^{separator}]*))',
            line.rstrip("\n"),
        )
        lenient_cells = [quoted.replace('""', '"') or plain for quoted, plain in matches]
        escaped_cells = self._parse_row((line,), "\\") if '\\"' in line else None
        for cells in (escaped_cells, lenient_cells):
            if cells is not None and len(cells) == self.width:
                return CellRow(line_number, list(map(str.strip, cells)))
        return _build_error_row(line_number, "it has a stray quotation mark", SkipKind.UNREADABLE)

    def _look_like_rows(self, lines: list[str], cells: list[str] | None) -> bool:
        """Return whether `lines`, which one quoted cell spans, are likelier to be a row each.

        `cells` is their parse as one row, or None if that is not valid CSV.
        """
        separator = re.escape(self.separator or "\0")
        delimiter = re.compile(separator if self.is_padded else f"{separator}(?! )")
        is_row_like = [
            len(delimiter.findall(line)) >= self.width - 1 for line in lines if line.strip()
        ]
        if not is_row_like[0] or sum(is_row_like) < MIN_ROW_LIKE_FRACTION * len(is_row_like):
            return False
        if cells is None or len(is_row_like) > MAX_SHORT_CELL_LINES:
            return True
        # A few swallowed rows are recognized by an id, or by a label of another column.
        for index, cell in enumerate(cells):
            if "\n" in cell:
                pieces = set(map(str.strip, re.split(f"{separator}|\n", cell)))
                labels = (value for column, value in self.repeated_cells if column != index)
                if any(map(str.isdecimal, pieces)) or not pieces.isdisjoint(labels):
                    return True
        return False


def _build_error_row(line_number: int, reason: str, kind: SkipKind) -> CellRow:
    return CellRow(line_number, [], SkippedRow(line_number, reason, kind))
