"""The difference between two versions' label sets, as subscribers would see it."""

from typing import NamedTuple

from slugline.taxonomy.aliases import AliasResolver
from slugline_schemas.manifest import ModelSpec


class LabelChange(NamedTuple):
    """The labels that a candidate adds and removes, relative to the live version."""

    added: list[str]
    removed: list[str]
    description: str
    """A clause for error messages. It is empty if nothing changes for subscribers."""


def compute_label_change(live: ModelSpec, candidate: ModelSpec) -> LabelChange:
    """Return the added and removed labels, and describe those and any other change."""
    added = sorted(set(candidate.labels) - set(live.labels))
    removed = sorted(set(live.labels) - set(candidate.labels))
    clauses = []
    resolver = AliasResolver(candidate.taxonomy)
    renamed = {old: new for old in removed if (new := resolver.find_label(old)) in candidate.labels}
    if renamed:
        pairs = ", ".join(f"{old!r} to {new!r}" for old, new in renamed.items())
        clauses.append(f"it renames {pairs}")
    if other_added := [label for label in added if label not in renamed.values()]:
        clauses.append(f"it adds {other_added}")
    if other_removed := [label for label in removed if label not in renamed]:
        clauses.append(f"it removes {other_removed}")
    if candidate.thresholds and not live.thresholds:
        clauses.append("it gives a headline several labels instead of one")
    if live.thresholds and not candidate.thresholds:
        clauses.append("it gives a headline only one label instead of several")
    return LabelChange(added, removed, ", and ".join(clauses))
