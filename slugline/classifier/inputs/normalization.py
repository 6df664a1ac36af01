"""Text normalization, shared by training and serving so that both see the same input.

Its output is part of the checkpoint format: a change requires a new `NORMALIZATION_VERSION`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched

from slugline.classifier.inputs.attribution import remove_addresses, remove_publisher
from slugline.classifier.inputs.chinese import ChineseNormalizer, infer_conversion
from slugline.classifier.inputs.markup import clean_text, remove_page_markup
from slugline.classifier.inputs.wire_markers import (
    MarkerKind,
    find_prefixes,
    get_marker_key,
    remove_markers,
)
from slugline.classifier.ngram_model import NgramVocabulary
from slugline_schemas.manifest import NORMALIZATION_VERSION, ModelSpec, TextPreparation

# This many texts are normalized together, which bounds the size of the temporary arrays.
_CHUNK_TEXTS = 512

# One article body, or None, for each title of a batch. None if the batch has no bodies.
type Bodies = Iterable[str | None] | None
# One publisher's name, or None, for each title of a batch. None if the batch has no publishers.
type Publishers = Iterable[str | None] | None


@dataclass(frozen=True)
class Normalizer:
    """Turns titles and bodies into a model's input texts. Threads may share it."""

    options: TextPreparation
    chinese: ChineseNormalizer
    is_marker_kept: Callable[[str], bool]

    def prepare_texts(
        self, titles: Sequence[str], bodies: Bodies = None, publishers: Publishers = None
    ) -> list[str]:
        """Return the model's input text for each of `titles`.

        That is the normalized title, followed by the normalized body if `options.body` is set,
        and truncated to `options.max_chars`. Raises `ValueError` if `publishers`, or `bodies`
        that are read, do not have one item for each title.
        """
        publishers = [None] * len(titles) if publishers is None else publishers
        texts = self._normalize_texts(zip(titles, publishers, strict=True))
        if not self.options.body or bodies is None:
            return texts
        body_texts = self._normalize_texts(
            (remove_page_markup(body or ""), None) for body in bodies
        )
        return [
            f"{title} {body}"[: self.options.max_chars].strip() if body else title
            for title, body in zip(texts, body_texts, strict=True)
        ]

    def _normalize_texts(self, texts_and_publishers: Iterable[tuple[str, str | None]]) -> list[str]:
        """Return each text normalized and truncated, in time linear in its length."""
        options, max_chars = self.options, self.options.max_chars
        results: list[str] = []
        for chunk in batched(texts_and_publishers, _CHUNK_TEXTS):
            texts = [clean_text(text, options) for text, _ in chunk]
            if options.version > 1:
                texts = [
                    remove_publisher(text, publisher, options.nfkc) if publisher else text
                    for text, (_, publisher) in zip(remove_addresses(texts), chunk, strict=True)
                ]
                texts = remove_markers(self.chinese.normalize_texts(texts), self.is_marker_kept)
            results += [text[:max_chars] for text in texts]
        return results


def prepare_texts(
    titles: Sequence[str], bodies: Bodies, options: TextPreparation, publishers: Publishers = None
) -> list[str]:
    """Return `Normalizer.prepare_texts` for exactly the normalization that `options` describes."""
    return get_normalizer(options).prepare_texts(titles, bodies, publishers)


def normalize_text(text: str, options: TextPreparation) -> str:
    """Return `prepare_texts` of one title. For many titles, `prepare_texts` is much faster."""
    return prepare_texts([text], None, options)[0]


@lru_cache(maxsize=8)
def get_normalizer(options: TextPreparation) -> Normalizer:
    """Return the normalizer that a model with `options` was trained with."""
    kept_markers = frozenset(options.kept_markers)
    return Normalizer(
        options,
        ChineseNormalizer(options.script_conversion, removes_spaces=True),
        lambda marker: get_marker_key(marker) in kept_markers,
    )


def create_serving_normalizer(model: ModelSpec, vocabulary: NgramVocabulary | None) -> Normalizer:
    """Return the normalizer for `model`, whose n-gram tier has `vocabulary`.

    A model of version 1 gets each newer step that leaves clean text unchanged. Its `vocabulary`
    tells which wire markers and which Chinese script it learned.
    """
    if model.text.version == NORMALIZATION_VERSION:
        return get_normalizer(model.text)
    conversion = None
    is_marker_kept: Callable[[str], bool] = _is_format_marker
    if vocabulary and model.ngram:
        is_marker_kept = lru_cache(maxsize=1024)(vocabulary.contains_prefix)
        if "han" in model.ngram.familiarity:
            conversion = infer_conversion(vocabulary.get_character_frequencies)
    return Normalizer(
        model.text.model_copy(update={"version": NORMALIZATION_VERSION}),
        ChineseNormalizer(conversion, removes_spaces=False),
        is_marker_kept,
    )


def _is_format_marker(marker: str) -> bool:
    """Return whether `marker` gives a story's format, which may predict its label."""
    return any(kind is MarkerKind.FORMAT for _, kind in find_prefixes(f"{marker} Title"))
