"""One open input stream, and its text."""

import io
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from pathlib import PurePath

from slugline.errors import SluglineError
from slugline.tables.sources.encodings import (
    ERROR_HANDLER,
    detect_encoding,
    find_codec,
    find_xml_encoding,
)

SAMPLE_BYTES = 256 * 1024
SAMPLE_ROWS = 200
MAX_SAMPLE_LINES = 5000
MAX_LINE_CHARS = 1024 * 1024
MAX_SAMPLE_CHARS = 4 * MAX_LINE_CHARS
BYTE_ORDER_MARK = "\ufeff"


class Source:
    """An open input. Creating one blocks until its first bytes arrive.

    `first_bytes`, `suffix` and `head` identify its format. Then one call of `iter_lines` or
    `read_text`, or the use of `stream`, consumes it. Undecodable bytes become lone surrogates.
    `encoding` overrides detection, and `http_charset` is a web server's claim.
    """

    def __init__(
        self,
        stream: io.BufferedReader,
        name: str = "",
        encoding: str | None = None,
        http_charset: str | None = None,
    ) -> None:
        self.stream = stream
        self.name = name
        self.suffix = PurePath(name).suffix.lower()
        self.first_bytes = stream.peek()
        self.codec: str | None = None
        """The codec in use, once the source has been decoded."""
        self._requested_codec = require_codec(encoding)
        self._http_charset = http_charset

    @classmethod
    def from_bytes(
        cls, data: bytes, encoding: str | None = None, http_charset: str | None = None
    ) -> "Source":
        """Return a source with no name that reads `data`."""
        return cls(io.BufferedReader(io.BytesIO(data), SAMPLE_BYTES), "", encoding, http_charset)

    @cached_property
    def head(self) -> str:
        """The start of the text, from its first non-blank character. It is empty if the text is."""
        return "".join(self._sample).lstrip()

    def get_sample_lines(self) -> list[str]:
        """Return the first lines, or for a pipe those received so far. Raise as `iter_lines`."""
        return list(_validate_lines(self._sample))

    def iter_lines(self) -> Iterator[str]:
        """Yield every line. Raise `SluglineError` at one longer than `MAX_LINE_CHARS`."""
        return _validate_lines(chain(self._sample, self._line_pieces))

    def read_text(self, max_chars: int | None = None) -> str:
        """Return the whole text. Raise `SluglineError` if it is longer than `max_chars`."""
        text = "".join(self._sample) + self._text_stream.read(max_chars)
        if max_chars is not None and len(text) > max_chars:
            raise SluglineError(f"It is longer than the limit of {max_chars:,} characters.")
        return text

    @cached_property
    def _text_stream(self) -> io.TextIOWrapper:
        declared_names = (self._http_charset, find_xml_encoding(self.first_bytes))
        self.codec = self._requested_codec or detect_encoding(
            self._read_encoding_sample(), declared_names
        )
        return io.TextIOWrapper(self.stream, self.codec, ERROR_HANDLER)

    @cached_property
    def _line_pieces(self) -> Iterator[str]:
        """The unread lines. One over the limit comes in pieces, so that memory stays bounded."""
        return iter(partial(self._text_stream.readline, MAX_LINE_CHARS + 1), "")

    @cached_property
    def _sample(self) -> list[str]:
        max_lines = MAX_SAMPLE_LINES
        if not self.stream.seekable():
            # A larger sample would block until the pipe's writer sends more.
            max_lines = min(max_lines, _count_lines(self.first_bytes))
        try:
            return _read_sample(self._line_pieces, max_lines)
        except UnicodeError as error:  # The UTF-16 and UTF-32 codecs need a byte order mark.
            raise SluglineError(f"It is not in {self.codec} ({error}). Check --encoding.") from None

    def _read_encoding_sample(self) -> bytes:
        """Return the first block that is not ASCII, or else the first, without consuming it."""
        if not self.first_bytes.isascii() or not self.stream.seekable():
            return self.first_bytes
        start_offset = self.stream.tell()
        blocks = iter(partial(self.stream.read, SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii()), self.first_bytes)
        self.stream.seek(start_offset)
        return sample


def require_codec(encoding: str | None) -> str | None:
    """Return the codec for the value of `--encoding`. Raise `SluglineError` if it is unknown."""
    codec = find_codec(encoding) if encoding else None
    if encoding and codec is None:
        raise SluglineError(
            f"--encoding must name an encoding, such as utf-8, gb18030 or big5; got {encoding!r}."
        )
    return codec


def _count_lines(data: bytes) -> int:
    """Return the number of lines in undecoded `data`, including an unterminated last line."""
    line_count = data.count(b"\n")
    ends_with_newline = data.endswith((b"\n", b"\n\0"))  # The second form is UTF-16-LE.
    return line_count if ends_with_newline else line_count + 1


def _read_sample(lines: Iterator[str], max_lines: int) -> list[str]:
    """Consume and return the first lines, without a byte order mark.

    The sample ends at `SAMPLE_ROWS` rows, `max_lines` lines or `MAX_SAMPLE_CHARS` characters, but
    not before the first non-blank line.
    """
    sample: list[str] = []
    has_content = False
    row_count = quote_count = char_count = 0
    for line in lines:
        sample.append(line if sample else line.removeprefix(BYTE_ORDER_MARK))
        has_content = has_content or bool(sample[-1].strip())
        quote_count += line.count('"')
        char_count += len(line)
        if has_content and quote_count % 2 == 0:  # A quoted line break does not end a row.
            row_count += 1
        is_full = row_count >= SAMPLE_ROWS or len(sample) >= max_lines
        if (has_content and is_full) or char_count > MAX_SAMPLE_CHARS:
            break
    return sample


def _validate_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yield `lines` without the byte order marks of concatenated files, enforcing the limit."""
    for line_number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_CHARS:
            raise SluglineError(
                f"Line {line_number} is longer than the limit of {MAX_LINE_CHARS:,} characters. "
                "Put one headline on each line."
            )
        yield line.removeprefix(BYTE_ORDER_MARK)
