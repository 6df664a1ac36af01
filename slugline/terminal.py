"""Printing to a terminal or a pipe, where users' text must stay text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TextIO

import orjson

# Wide enough that rich never wraps or truncates a cell.
_UNLIMITED_WIDTH = 1_000_000
_TITLE_WIDTH = 80
# JSON requires an escape only below U+0020, but terminals also act on DEL and the C1 controls.
_UNESCAPED_CONTROL = re.compile("[\x7f-\x9f]")
_ENCODED_C1_CONTROL = re.compile(b"\xc2[\x80-\x9f]")


def escape_control_characters(text: str) -> str:
    """Return `text` with whitespace as spaces, and other unprintable characters as escapes."""
    if text.isprintable():
        return text
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    """Return `character` in a form that a terminal only displays."""
    if character.isprintable():
        return character
    return " " if character.isspace() else repr(character)[1:-1]


def print_lines(lines: Iterable[str], output: TextIO | None = None) -> None:
    """Print `lines` to `output` or else standard output, with control characters escaped."""
    escaped_lines = (escape_control_characters(line.rstrip()) for line in lines)
    print("\n".join(escaped_lines).rstrip(), file=output, flush=True)


def escape_json_controls(json_text: str) -> str:
    """Return equivalent JSON in which DEL and the C1 control characters are `\\u` escapes."""
    return _UNESCAPED_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)


def escape_encoded_json_controls(json_bytes: bytes) -> bytes:
    """Apply `escape_json_controls` to UTF-8, at almost no cost if there is nothing to escape."""
    if b"\x7f" in json_bytes or _ENCODED_C1_CONTROL.search(json_bytes):
        return escape_json_controls(json_bytes.decode()).encode()
    return json_bytes


def print_json(value: Any) -> None:
    """Print `value` to standard output as one line of JSON."""
    print(escape_json_controls(orjson.dumps(value).decode()), flush=True)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Return the lines of a table with aligned columns. No cell is interpreted as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in (header, *rows):
        table.add_row(*(Text(escape_control_characters(str(cell))) for cell in row))
    console = Console(width=_UNLIMITED_WIDTH, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return [line.rstrip() for line in capture.get().splitlines()]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `header` to standard output, in aligned columns."""
    print_lines(format_table(header, rows))


def format_timestamp(timestamp: datetime) -> str:
    """Return `timestamp` in UTC, in the ISO 8601 form that `relabel --since` accepts."""
    return f"{timestamp.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def format_result(result: Mapping[str, Any]) -> str:
    """Return one line with a result's labels, confidence, title and alternatives."""
    labels = result.get("labels", [result["label"]])
    uncertain_mark = "?" if result["uncertain"] else " "
    title = result["title"][:_TITLE_WIDTH]
    line = f"{' + '.join(labels):<14}{result['confidence']:4.0%}{uncertain_mark} {title}"
    alternatives = [item["label"] for item in result["alternatives"] if item["label"] not in labels]
    if alternatives:
        line += f"  (or {', '.join(alternatives)})"
    return escape_control_characters(line)
