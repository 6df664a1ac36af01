"""Writes records to a file, in the format that its suffix names."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import orjson

from slugline.atomic_write import write_atomically
from slugline.tables import spreadsheets

JSON_SUFFIX = ".jsonl"
SUFFIXES = (".csv", ".tsv", ".xlsx", JSON_SUFFIX)


def write_records(path: Path, names: Sequence[str], records: Iterable[dict[str, Any]]) -> None:
    """Replace `path` atomically with `records`. Its suffix must be one of `SUFFIXES`.

    A table has a column for each of `names`, and JSON Lines have each record's own keys.
    """
    suffix = path.suffix.lower()
    with write_atomically(path) as temporary_path:
        if suffix == JSON_SUFFIX:
            with temporary_path.open("wb") as file:
                file.writelines(orjson.dumps(record) + b"\n" for record in records)
        else:
            batch: list[spreadsheets.OutputRow] = [
                ({}, [record.get(name) for name in names]) for record in records
            ]
            spreadsheets.write_spreadsheet(temporary_path, suffix, names, [batch])
