"""Writing rows as CSV, TSV or xlsx for a spreadsheet program, in which text must stay text."""

import csv
import math
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from itertools import chain
from pathlib import Path
from typing import IO, Any

import structlog

from slugline.errors import SluglineError
from slugline.tables.columns.names import build_field_names
from slugline.tables.formats.typed_cells import format_value
from slugline.tables.formulas import escape_formula
from slugline.tables.json_values import JsonNumber, serialize_json

type OutputRow = tuple[dict[str, Any], Sequence[Any]]
"""The input's fields by name, and the values of the added columns."""

SUFFIXES = (".csv", ".xlsx")
# Excel's limits.
MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARS = 32_767
MAX_EXACT_NUMBER = 10**15
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

log = structlog.get_logger()


def write_spreadsheet(
    path: Path, suffix: str, added_names: Sequence[str], batches: Iterable[list[OutputRow]]
) -> None:
    """Write the rows of `batches` to `path`, in the format of `suffix`, with a header.

    The input's columns come first, then `added_names`, renamed if the input has the same names.
    Raise `SluglineError` if the rows do not fit in a sheet.
    """
    # The header is known only after the last row, because JSON records may differ in their keys.
    input_names: dict[str, Any] = {}
    with tempfile.TemporaryFile() as spool:
        for batch in batches:
            for fields, _ in batch:
                input_names.update(fields)
            pickle.dump(batch, spool)
        spool.seek(0)
        header = build_field_names([*input_names, *added_names])
        rows = (
            [*map(fields.get, input_names), *added_values]
            for batch in _iter_spooled_batches(spool)
            for fields, added_values in batch
        )
        if suffix == ".xlsx":
            _write_workbook(path, header, rows)
        else:
            _write_csv(path, header, rows, "\t" if suffix == ".tsv" else ",")


def _iter_spooled_batches(spool: IO[bytes]) -> Iterator[list[OutputRow]]:
    with suppress(EOFError):
        while True:
            yield pickle.load(spool)


def _format_text(value: Any) -> str:
    """Return `value` as text, with control characters other than tabs and line breaks escaped."""
    text = value
    if type(value) is not str:
        is_nested = isinstance(value, list | dict)
        text = serialize_json(value).decode() if is_nested else format_value(value)
    if text.isprintable():
        return str(text)
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


def _write_csv(path: Path, header: list[str], rows: Iterable[list[Any]], delimiter: str) -> None:
    # Excel assumes a legacy encoding unless there is a byte order mark. Every cell is quoted,
    # because in some locales it splits at semicolons.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        writer.writerow(map(_format_csv_cell, header))
        writer.writerows(map(_format_csv_cell, row) for row in rows)


def _format_csv_cell(value: Any) -> str:
    return escape_formula(_format_text(value))


def _write_workbook(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    from xlsxwriter import Workbook

    options = {
        "constant_memory": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
        "use_zip64": True,
    }
    truncated_count = 0
    with path.open("wb") as file, Workbook(file, options) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        for row_index, row in enumerate(chain([header], rows)):
            if row_index >= MAX_SHEET_ROWS or len(row) > MAX_SHEET_COLUMNS:
                raise SluglineError(
                    f"A sheet holds {MAX_SHEET_ROWS:,} rows of {MAX_SHEET_COLUMNS:,} columns at "
                    "most. Give --out a name that ends in .csv."
                )
            for column_index, value in enumerate(row):
                if type(value) is not str and _is_exact_in_workbook(value):
                    native_value = float(value) if type(value) is JsonNumber else value
                    sheet.write(row_index, column_index, native_value)
                elif text := _format_text(value):
                    truncated_count += len(text) > MAX_CELL_CHARS
                    sheet.write_string(row_index, column_index, text[:MAX_CELL_CHARS])
    if truncated_count:
        log.warning(
            f"Truncated {truncated_count:,} cells to a workbook's limit of {MAX_CELL_CHARS:,} "
            "characters. A CSV file keeps them whole."
        )


def _is_exact_in_workbook(value: Any) -> bool:
    """Return whether a workbook has a type, other than text, that holds `value` without loss."""
    if isinstance(value, JsonNumber):
        return len(value) <= 15 and math.isfinite(float(value))
    if isinstance(value, int | float):
        return abs(value) < MAX_EXACT_NUMBER
    if isinstance(value, datetime | time) and value.tzinfo is not None:
        return False
    return isinstance(value, time) or (isinstance(value, date) and value.year >= 1900)
