"""The user's choices about how to read a file."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading one file. The reader detects whatever is None.

    A column is given by its name, by its number from 1, or in JSON by a dotted path.
    """

    text_column: str | None = None
    label_column: str | None = None
    body_column: str | None = None
    id_column: str | None = None
    sheet: str | None = None
    """The part to read: a workbook's sheet, an archive's file, or a JSON document's list."""
    encoding: str | None = None
    multiline: bool | None = None
    """Whether a quoted CSV cell may span lines."""
    classes_file: Path | None = None
    """A file that names numeric labels."""
    aliases: tuple[tuple[str, str], ...] = ()
    """Pairs of (key, JSON path). In a record that has the path, its value is read as that key's."""
    keep_fields: bool = False
    """Whether each row also carries all of its input fields, in `Row.fields`."""
    keep_unlabelled: bool = False
    """Whether a file that is read with labels may have rows without one, or no label column."""
    oldest_first: bool = False
    """Whether a feed's items are read in order of publication, instead of in document order."""
