"""Explains a label by occlusion: a span's weight is how far the label's score falls without it.

Occlusion needs only the model's output, so it works for every tier and engine. The spans are cut
from the title before normalization, so their offsets refer to the text that the user wrote.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import batched, chain, compress, islice
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.inputs.words import HAN_RANGE
from slugline_schemas.messages import MAX_TITLE_CHARS

if TYPE_CHECKING:
    from slugline.classifier.classifier import Classifier

MAX_ATTRIBUTIONS = 5
# The most spans that are scored for one title. In a longer title, a span has several words.
MAX_CANDIDATE_SPANS = 64
# A span is left out if its weight is below this fraction of the highest weight.
MIN_RELATIVE_WEIGHT = 0.2
# If no removal lowers a transformer's log-odds by this much, they have saturated.
SATURATED_WEIGHT = 0.5
# An unspaced word grows by each neighbour that has this fraction of its highest weight.
MIN_NEIGHBOUR_WEIGHT = 0.5
MAX_WORD_CHARS = 4
WEIGHT_DECIMALS = 3
# The number of titles whose variants are scored together.
EXPLANATION_BATCH_SIZE = 64

# Han characters and kana, which have no spaces between words.
_UNSPACED_CHARACTER = re.compile(f"[{HAN_RANGE}\u3041-\u30fa\u30fc\U00020000-\U0003ffff]")
# A word, or one unspaced character, in a string of `_get_character_class` codes.
_WORD_CLASSES = re.compile("w+(?:jw+)*|u")

type Span = tuple[int, int]


class Attribution(TypedDict):
    """A span of a title that supports its label. `start` and `end` count code points."""

    start: int
    end: int
    text: str
    weight: float
    """How much the span adds to the log-odds of the label. It is positive."""


class _Subject(NamedTuple):
    """A title with its prediction. Its variants are scored by the same tier.

    A weight therefore never reflects a change of tier.
    """

    title: str
    body: str | None
    publisher: str | None
    label_index: int
    is_escalated: bool


def explain_titles(
    classifier: "Classifier", rows: Sequence[tuple[str, str | None, str | None]]
) -> list[list[Attribution]]:
    """Return the disjoint spans of each title that most support its top label, strongest first.

    A row is a title, a body and a publisher. Only the first `MAX_TITLE_CHARS` characters of a title
    are explained, which are those that a result shows.
    """
    scores = classifier.score_texts(*zip(*rows, strict=True))
    label_indices = scores.probabilities.argmax(axis=1).tolist()
    subjects = [
        _Subject(title[:MAX_TITLE_CHARS], body, publisher, label_index, is_escalated)
        for (title, body, publisher), label_index, is_escalated in zip(
            rows, label_indices, scores.escalated.tolist(), strict=True
        )
    ]
    occlusion = _Occlusion(classifier, is_multi_label=scores.selected_labels is not None)
    # Equal rows are scored once.
    weights = occlusion.compute_weights(
        {subject: list_candidate_spans(subject.title) for subject in subjects}
    )
    spans = {subject: _select_spans(subject.title, weights[subject]) for subject in weights}
    joined_weights = occlusion.compute_weights(
        {key: spans[key] for key in spans if not weights[key].keys() >= set(spans[key])}
    )
    weights |= joined_weights
    spans |= {key: _list_strongest_spans(joined_weights[key]) for key in joined_weights}
    return [
        [
            Attribution(
                start=start,
                end=end,
                text=subject.title[start:end],
                weight=weights[subject][start, end],
            )
            for start, end in spans[subject]
        ]
        for subject in subjects
    ]


class _Occlusion:
    """Scores the variants of many titles in one batch for each tier."""

    def __init__(self, classifier: "Classifier", *, is_multi_label: bool) -> None:
        self._classifier = classifier
        self._is_multi_label = is_multi_label

    def compute_weights(
        self, spans: Mapping[_Subject, Sequence[Span]]
    ) -> dict[_Subject, dict[Span, float]]:
        """Return the weight of each of a subject's `spans` that is part of the model's input."""
        variants = self._prepare_variants(
            {
                subject: [
                    subject.title,
                    *(subject.title[:start] + subject.title[end:] for start, end in spans[subject]),
                ]
                for subject in spans
            }
        )
        used_spans = {}
        for subject, (original, *texts) in variants.items():
            # Normalization removes links, markup and the publisher's name. Cutting into one of
            # those leaves the input as it was, or lets the rest of it through.
            is_truncated = len(original) >= self._classifier.manifest.text.max_chars - 1
            is_used = [
                text != original and (is_truncated or len(text) < len(original)) for text in texts
            ]
            used_spans[subject] = list(compress(spans[subject], is_used))
            variants[subject] = [original, *compress(texts, is_used)]
        weights = {key: -changes for key, changes in self._compute_changes(variants).items()}
        # A transformer's logits level off when several words each imply the label, so that no
        # single removal matters. Each span is then scored alone, against an empty title.
        lone_spans = {
            subject: ["", *(subject.title[start:end] for start, end in used_spans[subject])]
            for subject in spans
            if subject.is_escalated and weights[subject].max(initial=0) < SATURATED_WEIGHT
        }
        weights |= self._compute_changes(self._prepare_variants(lone_spans))
        return {
            key: dict(
                zip(used_spans[key], weights[key].round(WEIGHT_DECIMALS).tolist(), strict=True)
            )
            for key in spans
        }

    def _prepare_variants(self, titles: Mapping[_Subject, list[str]]) -> dict[_Subject, list[str]]:
        """Return the model's input for each of a subject's `titles`."""
        subjects = [subject for subject in titles for _ in titles[subject]]
        texts = self._classifier.normalizer.prepare_texts(
            list(chain.from_iterable(titles.values())),
            [subject.body for subject in subjects],
            [subject.publisher for subject in subjects],
        )
        remaining_texts = iter(texts)
        return {key: list(islice(remaining_texts, len(titles[key]))) for key in titles}

    def _compute_changes(self, texts: Mapping[_Subject, list[str]]) -> dict[_Subject, FloatArray]:
        """Return the label's log-odds for each of a subject's texts, minus those for its first."""
        changes: dict[_Subject, FloatArray] = {}
        for is_escalated in {subject.is_escalated for subject in texts}:
            subjects = [subject for subject in texts if subject.is_escalated == is_escalated]
            counts = [len(texts[subject]) for subject in subjects]
            probabilities = self._classifier.compute_tier_probabilities(
                [text for subject in subjects for text in texts[subject]], escalated=is_escalated
            )
            label_indices = np.repeat([subject.label_index for subject in subjects], counts)
            log_odds = _compute_log_odds(
                probabilities, label_indices, is_multi_label=self._is_multi_label
            )
            parts = np.split(log_odds, np.cumsum(counts)[:-1])
            changes |= {key: part[1:] - part[0] for key, part in zip(subjects, parts, strict=True)}
        return changes


def list_candidate_spans(title: str) -> list[Span]:
    """Return at most `MAX_CANDIDATE_SPANS` spans that cover the words of `title`, in order.

    In Chinese and Japanese, each character is a span.
    """
    classes = "".join(map(_get_character_class, title))
    spans = [match.span() for match in _WORD_CLASSES.finditer(classes)]
    group_size = max(1, math.ceil(len(spans) / MAX_CANDIDATE_SPANS))
    return [(group[0][0], group[-1][1]) for group in batched(spans, group_size)]


def _get_character_class(character: str) -> str:
    """Return "u" if unspaced, "w" in another word or an emoji, "j" for a joiner, or else " "."""
    if _UNSPACED_CHARACTER.match(character):
        return "u"
    if unicodedata.category(character).startswith(("L", "M", "N", "So")):
        return "w"
    return "j" if character in "'’.&\xad\u200c\u200d" else " "


def _compute_log_odds(
    probabilities: FloatArray, label_indices: IntArray, *, is_multi_label: bool
) -> FloatArray:
    """Return the log-odds of one label in each row. Unlike a probability, they do not saturate."""
    is_label = np.arange(probabilities.shape[1]) == label_indices[:, None]
    label_probabilities = probabilities[is_label]
    if is_multi_label:
        complements = 1 - label_probabilities
    else:
        complements = probabilities.sum(axis=1, where=~is_label)
    positive, negative = np.log(
        np.maximum([label_probabilities, complements], np.finfo(float).tiny)
    )
    log_odds: FloatArray = positive - negative
    return log_odds


def _list_strongest_spans(weights: dict[Span, float]) -> list[Span]:
    """Return the spans whose weight is positive and reaches `MIN_RELATIVE_WEIGHT`, best first."""
    min_weight = MIN_RELATIVE_WEIGHT * max(weights.values(), default=0)
    spans = [span for span, weight in weights.items() if weight > 0 and weight >= min_weight]
    return sorted(spans, key=lambda span: -weights[span])


def _select_spans(title: str, weights: dict[Span, float]) -> list[Span]:
    """Return up to `MAX_ATTRIBUTIONS` disjoint spans, with unspaced characters joined to words."""
    character_weights = {
        start: weight
        for (start, end), weight in weights.items()
        if weight > 0 and _UNSPACED_CHARACTER.fullmatch(title, start, end)
    }
    spans: list[Span] = []
    for start, end in _list_strongest_spans(weights):
        if not any(other_start <= start < other_end for other_start, other_end in spans):
            is_unspaced = start in character_weights
            spans.append(_extract_word(start, character_weights) if is_unspaced else (start, end))
    return spans[:MAX_ATTRIBUTIONS]


def _extract_word(offset: int, character_weights: dict[int, float]) -> Span:
    """Return the word around the character at `offset`, and remove it from `character_weights`.

    Removing any character of a word destroys the word, so its characters have similar weights.
    That finds the words without a segmenter. Most words have two characters or more, so the
    stronger neighbour is always joined.
    """
    start, end = offset, offset + 1
    min_weight = MIN_NEIGHBOUR_WEIGHT * character_weights.pop(offset)
    while end - start < MAX_WORD_CHARS:
        weight, neighbour = max((character_weights.get(at, 0), at) for at in (start - 1, end))
        if not weight or (end - start > 1 and weight < min_weight):
            break
        del character_weights[neighbour]
        start, end = min(start, neighbour), max(end, neighbour + 1)
    return start, end
