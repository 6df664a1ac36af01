"""The reader's fourth step, continued: what label cells mean, judged over the whole file."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from slugline.tables.class_names import NO_LABEL_NUMBER, read_class_names, read_position_names
from slugline.tables.labels import MIN_POSITIVE_SCORE, NUMBER, clean_label, get_label_key

type Labels = tuple[str, ...]
type Replacements = dict[str, Labels]

MIN_SPLITTABLE_FRACTION = 0.25
# What pandas, R, SQL clients and spreadsheets write for a missing value.
MISSING_VALUES = frozenset({"nan", "NaN", "null", "NULL", "NA", "N/A", "#N/A", "<NA>", "\\N"})
_PUNCTUATION = re.compile("[,;，；、]")
_HASH_SEPARATOR = re.compile(r"(?<=\S)#(?=[^\s#])")  # As doccano joins labels. `C#` is whole.
_DECIMAL_COMMA = re.compile("(-?[0-9]+),0")
_BRACKETED_NAME = re.compile(r"\[(.*)\]|\{(.*)\}")


def resolve_labels(
    cell_counts: Mapping[Labels, int], classes_file: Path | None
) -> dict[Labels, Labels | None]:
    """Map each distinct parsed label cell of a file to its labels, which may be none.

    `cell_counts` has each cell's row count. A cell maps to None if the file has label vectors and
    the cell is not one of them. Raise `SluglineError` if `classes_file` does not fit the labels.
    """
    labels_by_cell = {cell: cell for cell in cell_counts}

    def apply_rule(find_replacements: Callable[[set[str]], Replacements]) -> None:
        labels = {label for items in labels_by_cell.values() for label in items}
        replacements = find_replacements(labels)
        for cell, items in labels_by_cell.items():
            labels_by_cell[cell] = tuple(
                new for old in items for new in replacements.get(old, (old,))
            )

    apply_rule(_find_missing_values)
    apply_rule(_find_number_lists)
    item_counts: Counter[Labels] = Counter()
    for cell, count in cell_counts.items():
        item_counts[labels_by_cell[cell]] += count
    width = _find_vector_width(item_counts)
    if width:
        names = [str(position) for position in range(width)]
        if classes_file:
            names = read_position_names(classes_file, width)
        return {cell: _name_positions(items, names) for cell, items in labels_by_cell.items()}

    apply_rule(lambda labels: _find_bracketed_names(labels, cell_counts))
    apply_rule(_find_final_periods)
    apply_rule(_find_hash_compounds)
    apply_rule(_find_punctuation_compounds)
    if classes_file:
        apply_rule(lambda labels: _find_class_names(labels, classes_file))
    else:
        apply_rule(_find_no_label_number)
    return {cell: tuple(dict.fromkeys(items)) for cell, items in labels_by_cell.items()}


def _find_missing_values(labels: set[str]) -> Replacements:
    missing_values = labels & MISSING_VALUES
    if any(len(label) <= 4 and label.isupper() for label in labels - MISSING_VALUES):
        missing_values -= {"NA"}  # Beside EU or APAC, it is North America.
    return dict.fromkeys(missing_values, ())


def _find_number_lists(labels: set[str]) -> Replacements:
    """If every label is made of numbers, such as "3 7" or "1,0,0", map each to its numbers."""
    numbers_by_label = {label: re.split("[,; ]+", label) for label in labels}
    if not all(NUMBER.fullmatch(item) for items in numbers_by_label.values() for item in items):
        return {}
    if all(map(_DECIMAL_COMMA.fullmatch, labels)):
        return {label: (items[0],) for label, items in numbers_by_label.items()}
    return {label: tuple(map(clean_label, items)) for label, items in numbers_by_label.items()}


def _find_vector_width(cell_counts: Mapping[Labels, int]) -> int | None:
    """Return the length of the label vectors if most rows have one, as opposed to class numbers."""
    vectors = [cell for cell in cell_counts if len(cell) > 1 and _is_vector(cell)]
    row_counts: Counter[int] = Counter()
    for vector in vectors:
        row_counts[len(vector)] += cell_counts[vector]
    labelled_count = sum(count for cell, count in cell_counts.items() if cell)
    if row_counts.total() <= labelled_count / 2:
        return None
    if vectors == [("0", "1")] and len(cell_counts) > 1:  # The classes 0 and 1, beside others.
        return None
    return row_counts.most_common(1)[0][0]


def _is_vector(items: Labels) -> bool:
    return all(NUMBER.fullmatch(item) and 0 <= float(item) <= 1 for item in items)


def _name_positions(items: Labels, names: list[str]) -> Labels | None:
    if items and (len(items) != len(names) or not _is_vector(items)):
        return None
    scores = zip(names, map(float, items), strict=False)
    return tuple(dict.fromkeys(name for name, score in scores if score >= MIN_POSITIVE_SCORE))


def _find_bracketed_names(labels: set[str], cells: Collection[Labels]) -> Replacements:
    """Map "[sport]" to "sport" where it is a list of one, judging by the other cells."""
    single_labels = labels.intersection(cell[0] for cell in cells if len(cell) == 1)
    names = {
        label: clean_label(label[1:-1]) for label in labels if _BRACKETED_NAME.fullmatch(label)
    }
    are_all_lists = single_labels <= names.keys()
    return {label: (name,) for label, name in names.items() if are_all_lists or name in labels}


def _find_final_periods(labels: set[str]) -> Replacements:
    """Map "sport." to "sport" if the file has both."""
    return {
        label: (label[:-1],)
        for label in labels
        if label.endswith((".", "。")) and label[:-1] in labels
    }


def _find_hash_compounds(labels: set[str]) -> Replacements:
    """Map each label such as "sport#business" to its parts, if the parts recur in the file."""
    parts_by_label = {label: _split_label(label, _HASH_SEPARATOR) for label in labels}
    counts = Counter(get_label_key(part) for parts in parts_by_label.values() for part in parts)
    recurring_keys = {key for key, count in counts.items() if count > 1}
    return _select_compounds(parts_by_label, recurring_keys)


def _find_punctuation_compounds(labels: set[str]) -> Replacements:
    """Map each label such as "sport, business" to its parts, if the parts also occur alone."""
    parts_by_label = {label: _split_label(label, _PUNCTUATION) for label in labels}
    return _select_compounds(parts_by_label, set(map(get_label_key, labels)))


def _split_label(label: str, separator: re.Pattern[str]) -> Labels:
    return tuple(filter(None, map(clean_label, separator.split(label))))


def _select_compounds(parts_by_label: Replacements, known_keys: set[str]) -> Replacements:
    """Return the labels that have parts, if `MIN_SPLITTABLE_FRACTION` of them have only known ones.

    Otherwise the separator belongs to the names, as in "Arts, Books and Film".
    """
    compounds = {label: parts for label, parts in parts_by_label.items() if parts != (label,)}
    splittable_count = sum(
        known_keys.issuperset(map(get_label_key, parts)) for parts in compounds.values()
    )
    return compounds if splittable_count >= MIN_SPLITTABLE_FRACTION * len(compounds) else {}


def _find_class_names(labels: set[str], classes_file: Path) -> Replacements:
    names = read_class_names(classes_file, labels)
    return {label: (names[label],) if label in names else () for label in labels}


def _find_no_label_number(labels: set[str]) -> Replacements:
    """Map -1 to no label, unless it is a point of a scale such as -1, 0, 1."""
    other_labels = labels - {NO_LABEL_NUMBER}
    is_scale = "-2" in labels or ("1" in labels and other_labels <= {"0", "1"})
    return {} if is_scale else {NO_LABEL_NUMBER: ()}
