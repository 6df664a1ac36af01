"""The reader's second step: the registry of input formats.

To add a format, write a module here with the members of `InputFormat`, and list it in `FORMATS`.
`fasttext.py` is the shortest example. Every command that reads a file then accepts it.
"""

from typing import Protocol

from slugline.tables.content import Content
from slugline.tables.formats import (
    delimited,
    fasttext,
    feeds,
    json_document,
    json_lines,
    parquet,
    workbook,
)
from slugline.tables.options import ReadOptions
from slugline.tables.sources.source import Source


class InputFormat(Protocol):
    """The members that a format's module defines."""

    NAME: str

    def can_parse(self, source: Source) -> bool:
        """Return whether `source` is in this format, without consuming its rows."""

    def parse_source(self, source: Source, options: ReadOptions) -> Content:
        """Return the lazily parsed content. Raise `SluglineError` if the source is unusable."""


# The first match wins. Binary formats come first, because the text formats decode the source to
# recognize it. `delimited` comes last, because it accepts any text.
BINARY_FORMATS: tuple[InputFormat, ...] = (parquet, workbook)
FORMATS: tuple[InputFormat, ...] = (
    *BINARY_FORMATS,
    feeds,
    json_document,
    json_lines,
    fasttext,
    delimited,
)


def detect_format(source: Source) -> InputFormat:
    """Return the first of `FORMATS` that can parse `source`."""
    return next(input_format for input_format in FORMATS if input_format.can_parse(source))
