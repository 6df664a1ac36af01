"""Matching the tables of `worker.labels` with a model's labels, parents and aliases."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence

import structlog

from slugline.classifier.classifier import Classifier
from slugline.settings import LabelSettings
from slugline.tables.labels import get_label_key
from slugline_schemas.taxonomy import Taxonomy

# The name of an environment variable has `_` in place of these.
_ASCII_SEPARATORS = re.compile(r"[\x00-/:-@\[-`{-~]+")

log = structlog.get_logger()


class LabelTables:
    """The tables of `worker.labels`, by the name that each one refers to in one model.

    A name is one of `labels`, or a parent or an alias in `taxonomy`. If several keys of `tables`
    refer to one name, the later one overrides the earlier, as the environment overrides the file.
    """

    def __init__(
        self, labels: Sequence[str], taxonomy: Taxonomy | None, tables: Mapping[str, LabelSettings]
    ) -> None:
        self._labels = labels
        self._taxonomy = taxonomy
        entries = taxonomy.entries if taxonomy else ()
        self._aliases = {entry.label: entry.aliases for entry in entries}
        taxonomy_names = [name for entry in entries for name in (entry.label, *entry.aliases)]
        self._names = list(dict.fromkeys([*labels, *taxonomy_names]))
        self._tables: dict[str, LabelSettings] = {}
        self.unknown_keys: list[str] = []
        """The keys that refer to no name, and therefore have no effect."""
        for key, table in tables.items():
            name = _find_name(key, self._names)
            if name is None:
                self.unknown_keys.append(key)
            else:
                overrides = table.model_dump(exclude_none=True)
                self._tables[name] = self._get_table(name).model_copy(update=overrides)

    def list_names(self, label: str) -> list[tuple[str, ...]]:
        """Return the name and then the aliases of `label`, of its parent, and so on to the root."""
        path = self._taxonomy.get_path(label) if self._taxonomy else (label,)
        return [(name, *self._aliases.get(name, ())) for name in reversed(path)]

    def get_topic(self, name: str) -> str | None:
        """Return the `topic` in the table of `name`, or None if it is unset."""
        return self._get_table(name).topic

    def get_thresholds(self) -> dict[str, float]:
        """Return the `min_confidence` of each of the model's labels that has one.

        It is the label's own, or else the highest of its aliases', or else its parent's.
        """
        thresholds = {label: self._find_threshold(label) for label in self._labels}
        return {label: value for label, value in thresholds.items() if value is not None}

    def describe_unknown_keys(self) -> str | None:
        """Return a message that names `unknown_keys` and the closest names, or None."""
        if not self.unknown_keys:
            return None
        names_by_key = {get_label_key(name): name for name in self._names}
        descriptions = []
        for key in self.unknown_keys:
            matches = difflib.get_close_matches(get_label_key(key), names_by_key, n=1, cutoff=0.5)
            suggestion = f" (did you mean {names_by_key[matches[0]]!r}?)" if matches else ""
            descriptions.append(f"{key!r}{suggestion}")
        return f"worker.labels names labels that the model lacks: {', '.join(descriptions)}."

    def _get_table(self, name: str) -> LabelSettings:
        return self._tables.get(name) or LabelSettings()

    def _find_threshold(self, label: str) -> float | None:
        for names in self.list_names(label):
            own, *of_aliases = (self._get_table(name).min_confidence for name in names)
            if own is not None:
                return own
            if thresholds := [value for value in of_aliases if value is not None]:
                return max(thresholds)
        return None


def apply_label_tables(classifier: Classifier, tables: Mapping[str, LabelSettings]) -> Classifier:
    """Return `classifier` with the thresholds in `tables`, and log any key that it lacks.

    Such a key is not an error, because one setting must serve the versions on both sides of a swap.
    """
    if not tables:
        return classifier
    label_tables = LabelTables(classifier.labels, classifier.manifest.taxonomy, tables)
    if message := label_tables.describe_unknown_keys():
        log.warning(message, version=classifier.version)
    return classifier.copy_with_thresholds(label_tables.get_thresholds())


def _find_name(key: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` that `key` spells: exactly, in any case, or with any separators."""
    normalizers: tuple[Callable[[str], str], ...] = (str, get_label_key, _normalize_separators)
    for normalize in normalizers:
        matches = [name for name in names if normalize(name) == normalize(key)]
        if len(matches) == 1:
            return matches[0]
    return None


def _normalize_separators(name: str) -> str:
    """Return the key of `name`, with one `_` for each run of ASCII punctuation and spaces."""
    return _ASCII_SEPARATORS.sub("_", get_label_key(name)).strip("_")
