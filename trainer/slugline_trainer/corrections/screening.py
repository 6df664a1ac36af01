"""Detection of groups of corrections that contradict the trusted training rows.

A hundred corrections can move every headline about one name to a wrong label, while accuracy falls
by less than the gate can measure. Such a group shares a phrase and a label, and the trusted rows
that contain the phrase seldom have that label. Valid corrections are like that too, because they
are of the model's errors, so a group is suspect only if it is also too large to be such errors.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, product
from typing import NamedTuple

from scipy.special import bdtrc, betaincinv

from slugline.evaluation.fingerprints import prepare_row_texts
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline_schemas.manifest import TextPreparation

MAX_SCREENED_CHARS = 200
MIN_GROUP_SIZE = 10
MIN_CONTRADICTED_ROWS = 5
# At most this fraction of the trusted rows that contain the phrase have the group's label.
MAX_AGREEING_FRACTION = 0.2
# A group that is smaller than this fraction of the contradicted rows cannot move them.
MIN_GROUP_FRACTION = 0.02
# The odds of a phrase may be this many times higher in a label's errors than in all its rows.
MAX_ERROR_ODDS_RATIO = 10
RATE_QUANTILE = 0.99
SIGNIFICANCE_LEVEL = 1e-4
# A group is about a new subject if this fraction of it shares a phrase that no trusted row has.
NEW_SUBJECT_FRACTION = 0.8

_WORD_PATTERN = re.compile(r"[^\W\u2e80-\U0010ffff]+")
_UNSPACED_RUN_PATTERN = re.compile(r"[^\W\x00-\u2e7f]{2,}")


class SuspectGroup(NamedTuple):
    """New corrections that give `label_key` to headlines that contain `phrase`."""

    phrase: str
    label_key: str
    positions: list[int]
    """The positions of its corrections in `new_rows`."""
    trusted_row_count: int
    contradicted_row_count: int


class _Document(NamedTuple):
    phrases: set[str]
    label_keys: set[str]


@dataclass(frozen=True)
class _TrustedCounts:
    """The number of trusted rows with each label, with each phrase, and with both."""

    by_label: Counter[str]
    by_phrase: Counter[str]
    by_phrase_and_label: dict[str, Counter[str]]


def find_suspect_groups(
    new_rows: Sequence[Row],
    earlier_rows: Sequence[Row],
    trusted_rows: Sequence[Row],
    *,
    with_bodies: bool = False,
) -> list[SuspectGroup]:
    """Return disjoint groups of the corrections `new_rows` that contradict `trusted_rows`.

    The new rows are tested alone, and then together with the corrections `earlier_rows`, so that
    a group is also found if it arrives over several rounds.
    """
    preparation = TextPreparation(max_chars=MAX_SCREENED_CHARS, body=with_bodies)
    new_documents = list(_iterate_documents(new_rows, preparation))
    new_pairs = {pair for document in new_documents for pair in _iterate_pairs(document)}
    members: dict[tuple[str, str], set[int]] = defaultdict(set)
    label_members: dict[str, set[int]] = defaultdict(set)
    earlier_documents = _iterate_documents(earlier_rows, preparation)
    for position, document in enumerate(chain(new_documents, earlier_documents)):
        for label_key in document.label_keys:
            label_members[label_key].add(position)
        for pair in new_pairs.intersection(_iterate_pairs(document)):
            members[pair].add(position)
    members = {pair: group for pair, group in members.items() if len(group) >= MIN_GROUP_SIZE}
    if not members:
        return []
    counts = _count_trusted_rows(trusted_rows, {phrase for phrase, _ in members}, preparation)
    new_subjects = [
        (label_key, group)
        for (phrase, label_key), group in members.items()
        if counts.by_phrase[phrase] < MIN_CONTRADICTED_ROWS
    ]

    groups = []
    new_positions = set(range(len(new_rows)))
    held_positions: set[int] = set()
    # The largest group and then the longest phrase come first, because they describe it best.
    for pair in sorted(members, key=lambda pair: (-len(members[pair]), -len(pair[0]), pair)):
        phrase, label_key = pair
        group, population = members[pair] - held_positions, label_members[label_key]
        new_group = group & new_positions
        sizes = [(len(group), len(population))]
        if len(new_group) >= MIN_GROUP_SIZE:
            sizes.append((len(new_group), len(population & new_positions)))
        if not new_group or not any(_is_excessive(pair, *size, counts) for size in sizes):
            continue
        # "World Cup" contradicts nothing, although rows of every label contain "world".
        row_count, label_counts = counts.by_phrase[phrase], counts.by_phrase_and_label[phrase]
        if max(label_counts.values()) <= row_count / 2 and any(
            key == label_key and len(new_group & subject) >= NEW_SUBJECT_FRACTION * len(new_group)
            for key, subject in new_subjects
        ):
            continue
        held_positions |= new_group
        contradicted_count = row_count - label_counts[label_key]
        groups.append(SuspectGroup(*pair, sorted(new_group), row_count, contradicted_count))
    return groups


def _is_excessive(
    pair: tuple[str, str], group_size: int, label_correction_count: int, counts: _TrustedCounts
) -> bool:
    """Return whether a phrase and label contradict the trusted rows, too often for chance.

    `group_size` of the `label_correction_count` corrections with that label contain the phrase.
    The null hypothesis is the highest rate of the phrase that the label's trusted rows allow.
    """
    phrase, label_key = pair
    agreeing_count = counts.by_phrase_and_label[phrase][label_key]
    contradicted_count = counts.by_phrase[phrase] - agreeing_count
    other_row_count = counts.by_label[label_key] - agreeing_count
    if (
        contradicted_count < MIN_CONTRADICTED_ROWS
        or agreeing_count > MAX_AGREEING_FRACTION * counts.by_phrase[phrase]
        or group_size < max(MIN_GROUP_SIZE, MIN_GROUP_FRACTION * contradicted_count)
        or other_row_count == 0
    ):
        return False
    max_rate = betaincinv(agreeing_count + 1, other_row_count, RATE_QUANTILE)
    max_odds = MAX_ERROR_ODDS_RATIO * max_rate / (1 - max_rate)
    p_value = bdtrc(group_size - 1, label_correction_count, max_odds / (1 + max_odds))
    return bool(p_value < SIGNIFICANCE_LEVEL)


def _count_trusted_rows(
    rows: Sequence[Row], phrases: set[str], preparation: TextPreparation
) -> _TrustedCounts:
    """Count `rows` by label, and by each of `phrases` that they contain."""
    counts = _TrustedCounts(Counter(), Counter(), defaultdict(Counter))
    for document in _iterate_documents(rows, preparation):
        counts.by_label.update(document.label_keys)
        for phrase in document.phrases & phrases:
            counts.by_phrase[phrase] += 1
            for label_key in document.label_keys:
                counts.by_phrase_and_label[phrase][label_key] += 1
    return counts


def _iterate_documents(rows: Sequence[Row], preparation: TextPreparation) -> Iterator[_Document]:
    """Yield the phrases and the label keys of each of `rows`."""
    for row, text in zip(rows, prepare_row_texts(rows, preparation), strict=True):
        yield _Document(_extract_phrases(text.casefold()), set(map(get_label_key, row.labels)))


def _iterate_pairs(document: _Document) -> Iterator[tuple[str, str]]:
    """Yield each `(phrase, label key)` of `document`."""
    return product(document.phrases, document.label_keys)


def _extract_phrases(text: str) -> set[str]:
    """Return the words and word pairs of `text`, and 2-grams and 3-grams of unspaced scripts."""
    words = _WORD_PATTERN.findall(text)
    phrases = {*words, *map(" ".join, pairwise(words))}
    for run in _UNSPACED_RUN_PATTERN.findall(text):
        for size in (2, 3):
            phrases.update(run[start : start + size] for start in range(len(run) - size + 1))
    return phrases
