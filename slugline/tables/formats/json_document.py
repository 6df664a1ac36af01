"""A JSON document: an array of rows, an object that wraps one, or a data frame."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from slugline.errors import SluglineError
from slugline.tables.columns.names import TEXT_NAMES
from slugline.tables.columns.records import RecordMapper
from slugline.tables.content import Content, Record
from slugline.tables.formats import json_lines
from slugline.tables.formats.typed_cells import build_tables
from slugline.tables.options import ReadOptions
from slugline.tables.record_keys import find_keys
from slugline.tables.rows import SkippedRow
from slugline.tables.sources.source import MAX_LINE_CHARS, Source

NAME = "JSON"
MAX_WRAPPER_DEPTH = 3
PROBED_ROWS = 20
# Under these keys, a list holds the rows even if the object around it has a title of its own.
LIST_KEYS = frozenset({"items", "articles", "entries", "data", "results", "records", "rows"})
# This looks past the bracket, because a headline may start with one: "[Video] Goal of the year".
_ARRAY_START = re.compile(r'\[\s*(\{\s*["}]|\[\s*["0-9]|"(?:[^"\\]|\\.)*+"\s*(,|\]\s*$)|\]\s*$|$)')
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")
_BETWEEN_VALUES = re.compile(r"\s*")


def can_parse(source: Source) -> bool:
    """Return whether `source` is JSON, other than objects on one line each that are the rows."""
    first_lines = json_lines.get_first_lines(source)
    if _ARRAY_START.match(source.head):
        return True
    if not json_lines.OBJECT_START.match(source.head):
        return source.suffix == ".json" and bool(source.head) and not json_lines.can_parse(source)
    if len(first_lines[0]) > MAX_LINE_CHARS // 2:
        return source.suffix not in json_lines.SUFFIXES
    objects = [json_lines.decode_object(line) for line in first_lines]
    if objects[0] is None:
        # The first object spans lines, unless a whole one follows: then the first is broken.
        return objects[1:] == [None] or first_lines[0].endswith(("{", "["))
    if len(objects) == 1 and source.stream.seekable():
        return True
    mapper = RecordMapper(ReadOptions())
    has_text = mapper.has_text(mapper.expand_fields(objects[0]))
    # A pipe of rows must not be read whole, so one row with a title and a list counts as a row.
    return not has_text and bool(_find_row_lists(objects[0], mapper))


def parse_source(source: Source, options: ReadOptions) -> Content:
    """Read the whole text, and return its rows with their positions from 1 as line numbers."""
    text = source.read_text()
    stripped_start = source.head[:1000]
    is_object_array = re.match(r"\[\s*\{", stripped_start)
    if is_object_array and not text[-1000:].rstrip().endswith("]"):
        raise SluglineError("Its JSON array has no closing bracket, so it is incomplete.")
    values = _iter_values(text, _BETWEEN_OBJECTS if is_object_array else _BETWEEN_VALUES)
    if stripped_start.startswith("{"):
        first_values = list(islice(values, 2))
        if len(first_values) == 1 and _is_split_data_frame(frame := first_values[0]):
            return build_tables([frame["columns"], *frame["data"]], has_header=True)
        mapper = RecordMapper(options)
        is_only_value = len(first_values) == 1
        values = (
            row
            for value in chain(first_values, values)
            for row in _unwrap_rows(value, mapper, options, is_only_value)
        )
    elif not is_object_array:
        arrays = list(values)
        rows = arrays[0] if len(arrays) == 1 else arrays
        if rows and all(isinstance(row, list) for row in rows):
            return build_tables(rows)
        values = ({"title": row} if isinstance(row, str) else row for row in rows)
    return _iter_records(values)


def _iter_values(text: str, separator: re.Pattern[str]) -> Iterator[Any]:
    """Decode one value at a time, so that a large array's objects are not all held at once."""
    index = 0
    while (match := separator.match(text, index)) and match.end() < len(text):
        try:
            value, index = json_lines.DECODER.raw_decode(text, match.end())
        except json.JSONDecodeError as error:
            raise SluglineError(
                f"It is not valid JSON on line {error.lineno}, column {error.colno} ({error.msg})."
            ) from None
        except RecursionError:
            raise SluglineError("Its JSON is nested too deeply.") from None
        yield value


def _iter_records(values: Iterable[Any]) -> Iterator[Record | SkippedRow]:
    for number, value in enumerate(values, start=1):
        if isinstance(value, dict):
            yield Record(number, value)
        else:
            yield SkippedRow(number, "it is not a JSON object")


def _is_split_data_frame(document: dict[str, Any]) -> bool:
    """Return whether `document` has the form of pandas' `orient="split"`."""
    columns, rows = document.get("columns"), document.get("data")
    return isinstance(rows, list) and all(isinstance(row, list) for row in [columns, *rows])


def _unwrap_rows(
    value: Any, mapper: RecordMapper, options: ReadOptions, is_only_value: bool
) -> Iterable[Any]:
    """Return the rows that a top-level `value` holds, which may be only `value` itself."""
    if not isinstance(value, dict):
        return [value]
    has_text = mapper.has_text(mapper.expand_fields(value))
    if has_text and (not is_only_value or "." in (options.text_column or "") or options.aliases):
        return [value]
    lists_by_key = _find_row_lists(value, mapper, options.text_column)
    if has_text:
        lists_by_key = {key: rows for key, rows in lists_by_key.items() if key in LIST_KEYS}
    if options.sheet in lists_by_key:
        return lists_by_key[options.sheet]
    if len(lists_by_key) > 1:
        listing = ", ".join(map(repr, lists_by_key))
        raise SluglineError(f"It has the lists {listing}. Choose one with --sheet.")
    return next(iter(lists_by_key.values()), [value])


def _find_row_lists(
    fields: dict[str, Any], mapper: RecordMapper, text_column: str | None = None, depth: int = 1
) -> dict[str, Iterable[Any]]:
    """Return each collection of rows with texts in `fields`, by its dotted path."""

    def has_texts(values: Iterable[Any]) -> bool:
        objects = (value for value in islice(values, PROBED_ROWS) if isinstance(value, dict))
        return any(mapper.has_text(mapper.expand_fields(value)) for value in objects)

    if all(isinstance(value, dict) for value in fields.values()):
        if len(fields) > 1 and has_texts(fields.values()):  # Rows by id.
            return {"": ({"id": key} | row for key, row in fields.items())}
        if find_keys(tuple(fields), text_column, TEXT_NAMES):  # Columns, each by row index.
            indexes = dict.fromkeys(index for column in fields.values() for index in column)
            if not any(index.isidentifier() for index in islice(indexes, 1)):
                return {"": ({key: fields[key].get(index) for key in fields} for index in indexes)}
    if all(isinstance(value, list) for value in fields.values()):  # Columns as lists.
        text_keys = find_keys(tuple(fields), text_column, TEXT_NAMES)
        if text_keys and all(isinstance(item, str) for item in fields.get(text_keys[0], [0])[:1]):
            value_rows = zip_longest(*fields.values())
            return {"": (dict(zip(fields, row, strict=True)) for row in value_rows)}
    lists_by_key: dict[str, Iterable[Any]] = {}
    for key, value in fields.items():
        if isinstance(value, list) and has_texts(value):
            lists_by_key[key] = value
        elif isinstance(value, dict) and value and depth < MAX_WRAPPER_DEPTH:
            for path, rows in _find_row_lists(value, mapper, text_column, depth + 1).items():
                lists_by_key[f"{key}.{path}".rstrip(".")] = rows
    return lists_by_key
