"""JSON Lines: one JSON object on each line."""

import json
import re
from collections.abc import Iterable, Iterator

from slugline.tables.content import Content, Record
from slugline.tables.json_values import JsonNumber
from slugline.tables.options import ReadOptions
from slugline.tables.rows import SkippedRow
from slugline.tables.sources.source import Source

NAME = "JSON Lines"
SUFFIXES = (".jsonl", ".ndjson")
DECODER = json.JSONDecoder(
    parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=lambda _: None, strict=False
)
# This looks past the bracket, because a headline may start with one: "{Opinion} Vote now".
OBJECT_START = re.compile(r'\{\s*("|$)')


def can_parse(source: Source) -> bool:
    """Return whether `source` is not blank, and has a JSON Lines suffix or starts like JSON."""
    return bool(source.head) and (
        source.suffix in SUFFIXES or any(map(OBJECT_START.match, get_first_lines(source)))
    )


def parse_source(source: Source, options: ReadOptions) -> Content:
    """Return a record for each non-blank line."""
    return _iter_records(source.iter_lines())


def get_first_lines(source: Source) -> list[str]:
    """Return the first two non-blank lines, stripped."""
    return [line.strip() for line in re.split(r"\n\s*", source.head, maxsplit=2)[:2] if line]


def decode_object(line: str) -> dict[str, object] | None:
    """Return the JSON object that fills `line`, apart from a final comma, or None."""
    line = line.strip()
    try:
        value, end_index = DECODER.raw_decode(line)
    except (ValueError, RecursionError):
        return None
    return value if type(value) is dict and line[end_index:] in ("", ",") else None


def _iter_records(lines: Iterable[str]) -> Iterator[Record | SkippedRow]:
    for line_number, line in enumerate(lines, start=1):
        fields = decode_object(line)
        if fields is not None:
            yield Record(line_number, fields)
        elif line.strip():
            yield SkippedRow(line_number, "it is not a JSON object on one line")
