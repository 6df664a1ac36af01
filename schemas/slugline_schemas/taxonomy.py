"""The schema of a taxonomy: labels with their descriptions, parents and earlier names."""

from collections import Counter
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, model_validator

from slugline_schemas.fields import Contract, Label


class TaxonomyEntry(Contract):
    """One row of a taxonomy."""

    label: Label
    description: str = ""
    parent: Label | None = None
    aliases: tuple[Label, ...] = Field(default=(), description="The label's earlier names.")


class Taxonomy(Contract):
    """A forest of labels. Each label and alias occurs once, and each parent is a label."""

    format: Literal[1] = 1
    entries: tuple[TaxonomyEntry, ...] = Field(min_length=2)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        names = Counter(name for entry in self.entries for name in (entry.label, *entry.aliases))
        name, count = names.most_common(1)[0]
        if count > 1:
            raise ValueError(f"{name!r} occurs {count} times as a label or an alias")
        for entry in self.entries:
            if entry.parent and entry.parent not in self._parents:
                raise ValueError(f"the parent {entry.parent!r} of {entry.label!r} is not a label")
            self.get_path(entry.label)
        return self

    @cached_property
    def _parents(self) -> dict[str, str | None]:
        return {entry.label: entry.parent for entry in self.entries}

    @property
    def has_hierarchy(self) -> bool:
        """Whether any label has a parent."""
        return any(self._parents.values())

    def get_path(self, label: str) -> tuple[str, ...]:
        """Return the labels from the root to `label`; only `label` if it is not in the taxonomy."""
        path = [label]
        while parent := self._parents.get(path[0]):
            if parent in path:
                raise ValueError(f"{parent!r} is its own ancestor")
            path.insert(0, parent)
        return tuple(path)
