"""CSV, TSV and other delimited text, and plain lines with one headline on each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from slugline.tables.content import (
    CellRow,
    Content,
    Table,
    compute_regularity,
    get_most_common_width,
)
from slugline.tables.formats.quoting import QUOTED_CELL, QuotedSplitter
from slugline.tables.formulas import unescape_formula
from slugline.tables.options import ReadOptions
from slugline.tables.sources.source import Source

NAME = "delimited text"
# Headlines contain commas, semicolons and bars of their own, but not these.
UNAMBIGUOUS_SEPARATORS = ("\t", "_!_")
PUNCTUATION_SEPARATORS = (",", ";", "|")
_QUOTED_HEADER_START = re.compile(r'"[^"\n]*"[,\t]"')


@dataclass(frozen=True)
class LiteralSplitter:
    """Splits each line into one row, so that a title may start with a quotation mark.

    With no `separator`, each row is a single cell.
    """

    separator: str | None

    def split_lines(self, lines: Iterable[str]) -> Iterator[CellRow]:
        """Yield the non-empty rows of `lines`, lazily."""
        separator = self.separator
        for line_number, line in enumerate(lines, start=1):
            cells = list(map(str.strip, line.split(separator))) if separator else [line.strip()]
            if separator and '"' in line:
                cells = list(map(_unquote_cell, cells))
            if any(cells):
                yield CellRow(line_number, cells)


type Splitter = LiteralSplitter | QuotedSplitter


def can_parse(source: Source) -> bool:
    """Return True: any text can be read as plain lines."""
    return True


def parse_source(source: Source, options: ReadOptions) -> Content:
    """Return a candidate table for each separator that splits the sample, then one of whole lines.

    The candidates with the most regular row widths come first.
    """
    sample, lines = source.get_sample_lines(), source.iter_lines()
    if not source.head:
        return []
    is_csv_file = source.suffix == ".csv"
    splitters = _rank_splitters(sample, options.multiline)
    splitters.append(
        QuotedSplitter(None, options.multiline) if is_csv_file else LiteralSplitter(None)
    )
    # Files that escape formulas, such as those of `sample` and `classify`, quote every cell.
    has_escapes = bool(_QUOTED_HEADER_START.match(source.head))

    def split_lines(splitter: Splitter, text_lines: Iterable[str]) -> Iterator[CellRow]:
        rows = splitter.split_lines(text_lines)
        return map(_unescape_row, rows) if has_escapes else rows

    return [
        Table(
            sample=list(split_lines(splitter, sample)),
            rows=split_lines(splitter, lines),
            is_single_column=splitter.separator is None,
            has_reliable_columns=is_csv_file or splitter.separator in UNAMBIGUOUS_SEPARATORS,
            is_one_row_per_line=isinstance(splitter, LiteralSplitter),
        )
        for splitter in splitters
    ]


def _unescape_row(row: CellRow) -> CellRow:
    """Return `row` without the apostrophes that kept its cells from being formulas."""
    if "'" not in "".join(row.cells):
        return row
    return row._replace(cells=list(map(unescape_formula, row.cells)))


def _rank_splitters(sample: list[str], multiline: bool | None) -> list[Splitter]:
    """Return the splitters that divide `sample` into several columns, the most regular first."""
    splitters = [_choose_tab_splitter(sample, multiline), LiteralSplitter("_!_")]
    splitters += [
        _fit_quoted_splitter(separator, sample, multiline) for separator in PUNCTUATION_SEPARATORS
    ]
    scores = {splitter: _score_splitter(splitter, sample) for splitter in splitters}
    usable_splitters = [splitter for splitter in splitters if scores[splitter] > 0]
    return sorted(usable_splitters, key=scores.__getitem__, reverse=True)


def _fit_quoted_splitter(separator: str, sample: list[str], multiline: bool | None) -> Splitter:
    """Return a splitter that knows what the rows of `sample` look like."""
    # A stray quotation mark may swallow most of the sample, so unquoted lines count by themselves.
    unquoted_lines = (line for line in sample if '"' not in line)
    unquoted_rows = list(LiteralSplitter(separator).split_lines(unquoted_lines))
    parsed_rows = list(QuotedSplitter(separator, multiline=True).split_lines(sample))
    rows = max(parsed_rows, unquoted_rows, key=lambda rows: sum(len(row.cells) > 1 for row in rows))
    cell_counts = Counter(item for row in rows for item in enumerate(row.cells) if item[1])
    first_line = next((line for line in sample if separator in line), "")
    return QuotedSplitter(
        separator,
        multiline,
        width=get_most_common_width(parsed_rows if compute_regularity(parsed_rows) else rows),
        repeated_cells=frozenset(item for item, count in cell_counts.items() if count > 1),
        is_padded=first_line.count(f"{separator} ") == first_line.count(separator),
    )


def _choose_tab_splitter(sample: list[str], multiline: bool | None) -> Splitter:
    """Return TSV with quoting if the first row is all quoted or quoting evens the row widths."""
    literal, quoted = LiteralSplitter("\t"), _fit_quoted_splitter("\t", sample, multiline)
    first_cells = next((line for line in sample if "\t" in line), "").strip().split("\t")
    if multiline or all(QUOTED_CELL.fullmatch(cell) for cell in first_cells):
        return quoted
    return quoted if _score_splitter(quoted, sample) > _score_splitter(literal, sample) else literal


def _score_splitter(splitter: Splitter, sample: list[str]) -> float:
    return compute_regularity(list(splitter.split_lines(sample)))


def _unquote_cell(cell: str) -> str:
    """Remove the quoting that a spreadsheet adds to a TSV cell that contains `"`, `,` or `;`.

    Any other quotation marks belong to the headline, and are kept.
    """
    if cell.startswith('"') and QUOTED_CELL.fullmatch(cell) and re.search('[",;]', cell[1:-1]):
        return cell[1:-1].replace('""', '"')
    return cell
