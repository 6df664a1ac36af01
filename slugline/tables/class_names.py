"""Class files (`--classes`), which give names to numeric labels."""

import json
import re
from collections.abc import Collection
from pathlib import Path

from slugline.errors import SluglineError
from slugline.tables.formats import BINARY_FORMATS
from slugline.tables.labels import clean_label
from slugline.tables.sources.source import Source

NO_LABEL_NUMBER = "-1"
_INTEGER = re.compile("-?[0-9]+")
_NUMBER_FIRST = re.compile(r"(?P<number>-?[0-9]+)\s*[\s,;:]\s*(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)\s*[\t,;:]\s*(?P<number>-?[0-9]+)")
_JSON_START = re.compile(r'[\[{]\s*"')


def read_class_names(path: Path, labels: Collection[str]) -> dict[str, str]:
    """Map each of the numeric `labels` to its name in the class file at `path`.

    The file has one name on each line, optionally with its number before or after it. The label
    -1 is left out unless the file names it. Raise `SluglineError` if another label is not a number
    or has no name, or if the numbering is ambiguous.
    """
    non_numeric_labels = [label for label in labels if not _INTEGER.fullmatch(label)]
    if non_numeric_labels:
        raise SluglineError(
            f"The label {min(non_numeric_labels)!r} is not a number. Leave out --classes."
        )
    lines = _read_lines(path)
    numbers = {int(label) for label in labels if label != NO_LABEL_NUMBER}
    names = _parse_numbered_lines(lines)
    if names is None:
        names = dict(enumerate(lines, start=_infer_first_number(path, numbers, len(lines))))
    unnamed_numbers = numbers - names.keys()
    if unnamed_numbers:
        raise SluglineError(f"{path} has no name for the label {min(unnamed_numbers)}. Add it.")
    return {label: clean_label(names[int(label)]) for label in labels if int(label) in names}


def read_position_names(path: Path, position_count: int) -> list[str]:
    """Return the name of each position of a label vector, from the class file at `path`."""
    lines = _read_lines(path)
    names = _parse_numbered_lines(lines) or dict(enumerate(lines))
    if len(names) != position_count:
        raise SluglineError(
            f"{path} has {len(names)} names, and the label vectors have {position_count} "
            "positions. Give --classes one name for each position."
        )
    return [clean_label(names[number]) for number in sorted(names)]


def _read_lines(path: Path) -> list[str]:
    """Return the non-blank lines of a class file. A JSON list or mapping gives equivalent lines."""
    source = Source.from_bytes(path.read_bytes())
    if any(input_format.can_parse(source) for input_format in BINARY_FORMATS):
        raise SluglineError(f"--classes takes a text file with one name on each line; got {path}.")
    try:
        text = source.read_text().strip()
        document = json.loads(text) if _JSON_START.match(text) else text.splitlines()
    except (SluglineError, ValueError) as error:
        raise SluglineError(f"Cannot read {path}: {error}") from None
    if isinstance(document, dict):
        return [f"{key}\t{value}" for key, value in document.items()]
    return [line for line in map(str.strip, map(str, document)) if line]


def _parse_numbered_lines(lines: list[str]) -> dict[int, str] | None:
    """Return the names by number, or None if the lines do not state their numbers."""
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for match in map(pattern.fullmatch, lines) if match]
        if len(matches) >= max(2, len(lines) - 1):  # One line may be a header.
            return {int(match["number"]): match["name"].strip('"') for match in matches}
    return None


def _infer_first_number(path: Path, numbers: set[int], line_count: int) -> int:
    """Return whether an unnumbered class file counts from 0 or 1, given the `numbers` in use."""
    if 0 in numbers or not numbers:
        return 0
    if max(numbers) < line_count:
        raise SluglineError(
            f"It is unclear whether {path} counts from 0 or from 1. Number its lines."
        )
    return 1
