"""fastText's format: a text on each line, with its labels as words that start with `__label__`."""

import re
from collections.abc import Iterator

from slugline.tables.content import Content, Record
from slugline.tables.labels import FASTTEXT_PREFIX
from slugline.tables.options import ReadOptions
from slugline.tables.sources.source import Source

NAME = "fastText"
_LABEL = re.compile(rf"(?<!\S){FASTTEXT_PREFIX}([^\s,]+)(?: ?,)?(?!\S)")


def can_parse(source: Source) -> bool:
    """Return whether the first line has a label, and is not a row of a wider table."""
    first_line = source.head.partition("\n")[0]
    text, label_count = _LABEL.subn("", first_line)
    return label_count > 0 and "\t" not in text.strip()


def parse_source(source: Source, options: ReadOptions) -> Content:
    """Return a record for each non-blank line."""
    return _iter_records(source)


def _iter_records(source: Source) -> Iterator[Record]:
    for line_number, line in enumerate(source.iter_lines(), start=1):
        if line.strip():
            parts = _LABEL.split(line)  # Text and labels alternate.
            fields = {"text": "".join(parts[::2]).strip(), "labels": "|".join(parts[1::2])}
            yield Record(line_number, fields)
