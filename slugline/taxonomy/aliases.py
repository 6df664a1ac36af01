"""Resolving a label's earlier names and other spellings to its name in a taxonomy."""

from collections.abc import Iterable

from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline_schemas.taxonomy import Taxonomy


class AliasResolver:
    """Maps names to the labels of a taxonomy. With no taxonomy, every name maps to itself."""

    def __init__(self, taxonomy: Taxonomy | None) -> None:
        self._labels_by_key = {
            get_label_key(name): entry.label
            for entry in (taxonomy.entries if taxonomy else ())
            for name in (entry.label, *entry.aliases)
        }

    def find_label(self, name: str) -> str | None:
        """Return the label that `name` spells or is an alias of, or None if there is none."""
        return self._labels_by_key.get(get_label_key(name))

    def resolve_label(self, name: str) -> str:
        """Return the label that `name` stands for, or `name` if the taxonomy lacks it."""
        return self.find_label(name) or name

    def resolve_labels(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the distinct labels that `names` stand for, in order."""
        return tuple(dict.fromkeys(map(self.resolve_label, names)))

    def resolve_rows(self, rows: Iterable[Row]) -> list[Row]:
        """Return `rows` with their labels resolved."""
        if not self._labels_by_key:
            return list(rows)
        return [row._replace(labels=self.resolve_labels(row.labels)) for row in rows]
