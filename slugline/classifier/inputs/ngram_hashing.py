"""Hashes the n-grams of a batch of texts, with no Python loop over characters.

The hashes are part of the checkpoint format: changing them requires a new format version.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slugline.classifier.arrays import BoolArray, IntArray

SCRIPTS = ("han", "latin", "other")

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Code points from this one up are treated as scripts that have no spaces between words.
_FIRST_UNSPACED_CODE = 0x2E80
_LAST_LATIN_CODE = 0x24F
_HAN_RANGES = ((0x3400, 0x9FFF),)
_KANA_AND_HANGUL_RANGES = ((0x3040, 0x30FA), (0xAC00, 0xD7AF))
# A word's hash weights each character by its offset. The weights repeat in longer words.
_WORD_WEIGHT_COUNT = 24
_WORD_WEIGHTS = np.cumprod(np.full(_WORD_WEIGHT_COUNT, _HASH_MULTIPLIER))
# Lookup tables by code point. The last entry stands for all the unspaced scripts.
_IS_ALPHANUMERIC = np.array([chr(code).isalnum() for code in range(_FIRST_UNSPACED_CODE)] + [False])
_IS_LETTER = np.array([chr(code).isalpha() for code in range(_FIRST_UNSPACED_CODE)] + [False])


@dataclass(frozen=True)
class HashedNgrams:
    """The n-grams of a batch. The first three arrays have one entry for each occurrence.

    The order of a text's entries does not depend on the other texts of the batch.
    """

    hashes: NDArray[np.uint64]
    text_indices: IntArray
    """The index of the text in which the n-gram occurs."""
    is_informative: BoolArray
    """True for 2-grams of Han, kana or Hangul, and for 4-grams of letters.

    These are long enough to be rare in random text, and short enough to be known in real text, so
    they measure how familiar a text is.
    """
    script_indices: IntArray
    """For each text, the index of its main script in `SCRIPTS`."""


def hash_ngrams(texts: Sequence[str]) -> HashedNgrams:
    """Return the hashes of the n-grams of `texts`, ignoring case.

    Every script gives character 1-grams to 3-grams. Scripts with spaces between words also give
    character 4-grams and 5-grams, words, and pairs of adjacent words.
    """
    padded_texts = [f" {text} ".lower() for text in texts]
    # Each of these arrays has one entry for each character of the whole batch.
    codes = np.frombuffer("".join(padded_texts).encode("utf-32-le"), dtype="<u4")
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), [len(text) for text in padded_texts])
    wide_codes = codes.astype(np.uint64)
    table_indices = np.minimum(codes, _FIRST_UNSPACED_CODE)
    is_spaced = codes < _FIRST_UNSPACED_CODE
    is_letter = _IS_LETTER[table_indices]
    is_han = _get_range_mask(codes, _HAN_RANGES)
    is_syllable = _get_range_mask(codes, _KANA_AND_HANGUL_RANGES)
    is_cjk = is_han | is_syllable

    # Each part holds the hashes, text indices and informative mask of one kind of n-gram.
    parts: list[tuple[NDArray[np.uint64], IntArray, BoolArray]] = []
    rolling_hashes = wide_codes * _HASH_MULTIPLIER
    parts.append((rolling_hashes, rows, np.zeros(len(rows), dtype=bool)))
    all_spaced, all_cjk, all_letters = is_spaced, is_cjk, is_letter
    for size in range(2, 6):
        last_characters = slice(size - 1, None)
        rolling_hashes = _extend_hashes(rolling_hashes[:-1], wide_codes[last_characters])
        all_spaced = all_spaced[:-1] & is_spaced[last_characters]
        all_cjk = all_cjk[:-1] & is_cjk[last_characters]
        all_letters = all_letters[:-1] & is_letter[last_characters]
        keep = rows[: len(rolling_hashes)] == rows[last_characters]  # within one text
        if size > 3:
            keep &= all_spaced
        if size == 2:
            is_informative = all_cjk
        elif size == 4:
            is_informative = all_letters
        else:
            is_informative = np.zeros(len(keep), dtype=bool)
        parts.append((rolling_hashes[keep], rows[last_characters][keep], is_informative[keep]))

    word_hashes, word_rows = _hash_words(wide_codes, _IS_ALPHANUMERIC[table_indices], rows)
    in_same_text = word_rows[:-1] == word_rows[1:]
    pair_hashes = _extend_hashes(word_hashes[:-1], word_hashes[1:])[in_same_text]
    parts.append((word_hashes, word_rows, np.zeros(len(word_hashes), dtype=bool)))
    parts.append((pair_hashes, word_rows[1:][in_same_text], np.zeros(len(pair_hashes), dtype=bool)))

    han_counts, syllable_counts, latin_counts, letter_counts = (
        np.bincount(rows[mask], minlength=len(texts))
        for mask in (is_han, is_syllable, is_letter & (codes <= _LAST_LATIN_CODE), is_letter)
    )
    # A Han character carries about as much as a short word, and Chinese headlines name Latin
    # brands. Japanese has more Han than kana, but Chinese has almost no kana. The 0.5 gives a text
    # with no letters to "other".
    other_scores = letter_counts - latin_counts + syllable_counts * 32 + 0.5
    script_indices = np.stack([han_counts * 8, latin_counts, other_scores]).argmax(axis=0)

    hashes, text_indices, informative_masks = zip(*parts, strict=True)
    return HashedNgrams(
        np.concatenate(hashes),
        np.concatenate(text_indices),
        np.concatenate(informative_masks),
        script_indices,
    )


def hash_characters(characters: Sequence[str]) -> NDArray[np.uint64]:
    """Return the hash that `hash_ngrams` gives to each of `characters` as a 1-gram."""
    codes = np.array([ord(character) for character in characters], dtype=np.uint64)
    return codes * _HASH_MULTIPLIER


def _get_range_mask(codes: NDArray[np.uint32], ranges: Sequence[tuple[int, int]]) -> BoolArray:
    """Return a mask of the `codes` that lie in any of the inclusive `ranges`."""
    mask: BoolArray = np.any([(codes >= first) & (codes <= last) for first, last in ranges], axis=0)
    return mask


def _extend_hashes(hashes: NDArray[np.uint64], values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return each of `hashes` with the corresponding element of `values` mixed in."""
    return ((hashes ^ (hashes >> np.uint64(29))) + values) * _HASH_MULTIPLIER


def _hash_words(
    codes: NDArray[np.uint64], is_in_word: BoolArray, rows: IntArray
) -> tuple[NDArray[np.uint64], IntArray]:
    """Return the hash and the text index of each word: a run of characters where `is_in_word`."""
    positions = np.flatnonzero(is_in_word)
    is_word_start = np.diff(positions, prepend=-2) > 1
    word_starts = np.flatnonzero(is_word_start)
    offsets_in_word = np.arange(len(positions)) - word_starts[np.cumsum(is_word_start) - 1]
    weighted_codes = codes[positions] * _WORD_WEIGHTS[offsets_in_word % _WORD_WEIGHT_COUNT]
    sums = np.add.reduceat(weighted_codes, word_starts)
    return _extend_hashes(sums, np.zeros_like(sums)), rows[positions[word_starts]]
