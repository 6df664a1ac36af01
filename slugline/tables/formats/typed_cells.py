"""Building a table for formats whose cells hold typed values, such as numbers and lists."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from slugline.errors import SluglineError, describe_error
from slugline.tables.content import CellRow, Table, get_most_common_width
from slugline.tables.sources.source import SAMPLE_ROWS


def build_tables(value_rows: Iterable[Sequence[Any]], *, has_header: bool = False) -> list[Table]:
    """Return a list of one table of `value_rows`, or an empty list if all are empty.

    An exception from the library that produces `value_rows` is raised as a `SluglineError`, here
    or while the table's rows are iterated.
    """
    rows = _iter_cell_rows(value_rows)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return []
    is_single_column = get_most_common_width(sample) == 1
    return [Table(sample, chain(sample, rows), is_single_column, has_header=has_header)]


@contextmanager
def translate_library_errors() -> Iterator[None]:
    """Raise any exception of a library that parses a binary format as a `SluglineError`."""
    try:
        yield
    except (SluglineError, ModuleNotFoundError):  # A missing library is not a damaged file.
        raise
    except Exception as error:  # Each library has its own exception types.
        raise SluglineError(
            "It is damaged, password-protected, too large, or in another format "
            f"({describe_error(error)}). Save it again, as xlsx or CSV."
        ) from None


def format_value(value: Any) -> str:
    """Return a cell's value as text. A list or object is JSON, and None or NaN is empty."""
    if isinstance(value, str):
        return str(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # A workbook stores the label 3 as 3.0.
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=format_value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(value)


def _iter_cell_rows(value_rows: Iterable[Sequence[Any]]) -> Iterator[CellRow]:
    with translate_library_errors():
        for line, values in enumerate(value_rows, start=1):
            cells = [
                value.replace("\r", " ").replace("\n", " ").strip()
                if type(value) is str
                else format_value(value).strip()
                for value in values
            ]
            if any(cells):
                yield CellRow(line, cells, None, values)
