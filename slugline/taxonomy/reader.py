"""Reading a taxonomy from a table in any supported format, or by its built-in name."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from slugline.errors import SluglineError
from slugline.tables.columns.names import find_column
from slugline.tables.label_resolution import MISSING_VALUES
from slugline.tables.labels import InvalidLabelError, get_label_key, parse_label_cell
from slugline.tables.options import ReadOptions
from slugline.tables.reader import RowReader
from slugline.tables.rows import Row
from slugline_schemas.taxonomy import Taxonomy, TaxonomyEntry

BUILT_IN_DIRECTORY = Path(__file__).with_name("built_in")
LABEL_COLUMN = "label"
DESCRIPTION_NAMES = ("description", "descriptions", "definition", "desc", "描述")
PARENT_NAMES = ("parent", "parentlabel", "broader")
ALIAS_NAMES = ("aliases", "alias", "别名")


def list_built_in_taxonomies() -> list[str]:
    """Return the sorted names of the taxonomies that come with Slugline."""
    return sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.csv"))


def load_taxonomy(file_or_name: str) -> Taxonomy:
    """Return the built-in taxonomy that has this name, or else the one in this file.

    Raise `SluglineError` if there is neither, or if any row is invalid.
    """
    names = list_built_in_taxonomies()
    if file_or_name in names:
        return read_taxonomy(BUILT_IN_DIRECTORY / f"{file_or_name}.csv")
    if not Path(file_or_name).exists():
        choices = ", or ".join(["a file", *names])
        raise SluglineError(f"There is no taxonomy {file_or_name!r}. Give {choices}.")
    return read_taxonomy(Path(file_or_name))


def read_taxonomy(path: Path) -> Taxonomy:
    """Return the taxonomy in `path`. Raise `SluglineError` if any row is invalid."""
    options = ReadOptions(text_column=LABEL_COLUMN, keep_fields=True, multiline=True)
    reader = RowReader(path, options)
    try:
        rows = list(reader)
        reader.raise_if_rows_skipped()
    except SluglineError as error:
        # The reader's remedies are flags, which apply only to the file of headlines.
        cause = str(error).partition(" Choose by")[0].partition(" Give a text")[0]
        raise SluglineError(
            f"{cause.replace(' (see --text-column)', '')} A taxonomy needs the column "
            f"{LABEL_COLUMN!r}, and may have description, parent and aliases."
        ) from None
    try:
        return _build_taxonomy(rows)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
    except ValueError as error:
        cause = str(error)
    raise SluglineError(f"The taxonomy {reader.summary.source_name} is invalid: {cause}.")


def _build_taxonomy(rows: list[Row]) -> Taxonomy:
    """Return the taxonomy of `rows`, with each parent spelled as in its own row."""
    if len(rows) < 2:
        raise ValueError(f"it needs two or more labels; got {len(rows)}")
    entries = [_parse_entry(row) for row in rows]
    lines_by_key: dict[str, int] = {}
    for row, entry in zip(rows, entries, strict=True):
        for name in (entry.label, *entry.aliases):
            if (key := get_label_key(name)) in lines_by_key:
                raise ValueError(f"{name!r} is on both line {lines_by_key[key]} and {row.line}")
            lines_by_key[key] = row.line
    labels_by_key = {get_label_key(entry.label): entry.label for entry in entries}
    for index, entry in enumerate(entries):
        if entry.parent:
            parent = labels_by_key.get(get_label_key(entry.parent), entry.parent)
            entries[index] = entry.model_copy(update={"parent": parent})
    return Taxonomy(entries=tuple(entries))


def _parse_entry(row: Row) -> TaxonomyEntry:
    """Return the entry of `row`. Raise `ValueError` if one of its cells is invalid."""
    fields = row.fields or {}
    names = list(fields)

    def get_cell(known_names: tuple[str, ...]) -> Any:
        index = find_column(names, None, known_names)
        cell = None if index is None else fields[names[index]]
        return None if isinstance(cell, str) and cell in MISSING_VALUES - {"NA"} else cell

    try:
        labels, parents = parse_label_cell(row.text), parse_label_cell(get_cell(PARENT_NAMES))
        aliases = parse_label_cell(get_cell(ALIAS_NAMES))
    except InvalidLabelError as error:
        raise ValueError(f"on line {row.line}, {error}") from None
    if len(labels) != 1 or len(parents) > 1:
        raise ValueError(f"line {row.line} must have one label and at most one parent")
    if labels[0].startswith("```"):
        raise ValueError(f"line {row.line} is a Markdown code fence, not a label")
    aliases_by_key = {get_label_key(alias): alias for alias in aliases}
    aliases_by_key.pop(get_label_key(labels[0]), None)
    description = get_cell(DESCRIPTION_NAMES) or ""
    if isinstance(description, list):
        description = ", ".join(map(str, description))
    return TaxonomyEntry(
        label=labels[0],
        description=" ".join(str(description).split()),
        parent=parents[0] if parents else None,
        aliases=tuple(aliases_by_key.values()),
    )
