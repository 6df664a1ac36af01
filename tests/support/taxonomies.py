"""Taxonomies of the invented headlines, and rows without their labels."""

from slugline_schemas.taxonomy import Taxonomy, TaxonomyEntry
from tests.support.news import KEYWORDS


def make_taxonomy(described_as=None, term_count=6):
    """Return a taxonomy that describes each label by the first `term_count` of its keywords.

    `described_as` maps a label to the label whose keywords it gets instead.
    """
    entries = []
    for label in KEYWORDS:
        keywords = KEYWORDS[(described_as or {}).get(label, label)]
        entries.append(TaxonomyEntry(label=label, description="、".join(keywords[:term_count])))
    return Taxonomy(entries=entries)


def remove_labels(rows, kept_count=0):
    """Return `rows` with labels on only the first `kept_count`."""
    return [*rows[:kept_count], *(row._replace(labels=()) for row in rows[kept_count:])]
