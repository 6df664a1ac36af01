"""The texts that describe each label: its description, and the terms that the description lists."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.classifier.inputs.normalization import prepare_texts
from slugline_schemas.manifest import TextPreparation
from slugline_schemas.taxonomy import Taxonomy

_TERM_SEPARATOR = re.compile(r"[,:;()|、。，：；（）]|\.(?:\s|$)")


class Description(NamedTuple):
    """One label's normalized description and terms. Neither is empty."""

    text: str
    terms: list[str]


def build_descriptions(
    taxonomy: Taxonomy, labels: Sequence[str], preparation: TextPreparation
) -> list[Description]:
    """Return the description of each of `labels`. A label that has none is described by name."""
    texts_by_label = {entry.label: entry.description for entry in taxonomy.entries}
    descriptions = []
    for label in labels:
        name = label.replace("_", " ").strip() or label
        text = texts_by_label.get(label) or name
        terms = [term.strip() for term in _TERM_SEPARATOR.split(text)]
        # A name with a digit, or in another script, is more likely a code than a term.
        is_term = name.isascii() == text.isascii() and not re.search(r"\d", name)
        if is_term and name.casefold() not in text.casefold():
            terms.append(name)
        text, *terms = prepare_texts([text, *filter(None, terms)], None, preparation)
        descriptions.append(Description(text, list(dict.fromkeys(terms)) or [text]))
    return descriptions


def find_terms(texts: Sequence[str], descriptions: Sequence[Description]) -> BoolArray:
    """Return a (texts, labels) mask that is True where the text has one of the label's terms."""
    folded_texts = [text.casefold() for text in texts]
    mask = np.zeros((len(texts), len(descriptions)), dtype=bool)
    for column, description in enumerate(descriptions):
        pattern = re.compile("|".join(_build_term_pattern(term) for term in description.terms))
        mask[:, column] = [pattern.search(text) is not None for text in folded_texts]
    return mask


def _build_term_pattern(term: str) -> str:
    """Return a pattern that finds "war" in "wars" and in "反war", but not in "software"."""
    pattern = re.escape(term.casefold())
    return f"(?<![a-z]){pattern}(?![a-z]{{2}})" if term.isascii() else pattern
