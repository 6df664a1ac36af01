"""Excel and OpenDocument workbooks."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import structlog

from slugline.errors import SluglineError
from slugline.tables.columns.inference import MIN_SAMPLE_ROWS
from slugline.tables.columns.layout import find_header_index
from slugline.tables.content import Content, Table
from slugline.tables.formats.typed_cells import build_tables, translate_library_errors
from slugline.tables.options import ReadOptions
from slugline.tables.sources.source import Source

NAME = "a workbook"
ZIP_SIGNATURE = b"PK\x03\x04"  # xlsx and ods
COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # xls, and password-protected xlsx
_NOTES_SHEET_NAME = re.compile(
    r"(?i)notes?|read ?me|about|info|instructions?|legend|(使用|填写|字段)?[说說]明|备注|備註"
)

log = structlog.get_logger()


def can_parse(source: Source) -> bool:
    """Return whether `source` starts with the signature of a workbook's container."""
    return source.first_bytes.startswith((ZIP_SIGNATURE, COMPOUND_FILE_SIGNATURE))


def parse_source(source: Source, options: ReadOptions) -> Content:
    """Load the workbook and return one sheet as a table, with its row numbers as line numbers.

    The sheet is `options.sheet`, or else the only visible one that holds data. Raise
    `SluglineError` if that does not identify one sheet.
    """
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with translate_library_errors():
        workbook = CalamineWorkbook.from_filelike(source.stream)
    requested_name = (options.sheet or "").lower()
    names = [name for name in workbook.sheet_names if name.lower() == requested_name]
    # The option may have chosen this workbook from an archive.
    if not names and requested_name in (
        "",
        source.name.lower(),
        PurePath(source.name).stem.lower(),
    ):
        names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        ]
    tables = {
        name: table for name in names for table in build_tables(_iter_value_rows(workbook, name))
    }
    data_tables = _exclude_notes(tables, options)
    if len(data_tables) > 1 or (options.sheet and not names):
        all_names = ", ".join(map(repr, workbook.sheet_names))
        raise SluglineError(f"It has the sheets {all_names}. Choose one with --sheet.")
    if len(tables) > 1:
        log.info(f"Reading the sheet {next(iter(data_tables))!r}. Choose another with --sheet.")
    return list(data_tables.values())


def _exclude_notes(tables: dict[str, Table], options: ReadOptions) -> dict[str, Table]:
    """Return the sheets that are likeliest to hold headlines."""

    def select_tables(is_selected: Callable[[str, Table], bool]) -> dict[str, Table]:
        return {name: table for name, table in tables.items() if is_selected(name, table)}

    tables = select_tables(lambda name, _: not _NOTES_SHEET_NAME.fullmatch(name)) or tables
    return (
        select_tables(lambda _, table: _has_header(table, options))
        or select_tables(lambda _, table: len(table.sample) >= MIN_SAMPLE_ROWS)
        or tables
    )


def _has_header(table: Table, options: ReadOptions) -> bool:
    """Return whether a header names the text column, as opposed to a row that describes it."""
    index = find_header_index(table, options, labelled=False)
    filled_counts = [sum(map(bool, row.cells)) for row in table.sample]
    return index is not None and all(
        count < filled_counts[index] for count in filled_counts[:index]
    )


def _iter_value_rows(workbook: Any, sheet_name: str) -> Iterator[Sequence[Any]]:
    """Yield a sheet's rows. A cell that is merged over several rows has its value in each."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        merged_ranges = []
    if not sheet.height:
        return
    first_column = sheet.start[1]
    merged_columns: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in merged_ranges:
        if 0 <= left - first_column < sheet.width:
            for row_index in range(top + 1, min(bottom, sheet.end[0]) + 1):
                merged_columns.setdefault(row_index, []).append(left - first_column)
    previous_values = [""] * sheet.width
    for row_index, values in enumerate(sheet.iter_rows()):
        if row_index in merged_columns:
            for column_index in merged_columns[row_index]:
                values[column_index] = previous_values[column_index]
        previous_values = values
        yield values
