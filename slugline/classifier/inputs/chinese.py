"""Makes Chinese text independent of its script, traditional or simplified, and of its spacing."""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from slugline.classifier.inputs.words import HAN_RANGE, SPACED_WORD
from slugline_schemas.manifest import ScriptConversion

_HAN = re.compile(f"[{HAN_RANGE}]+")
# Japanese and Korean also use Han characters, which OpenCC's tables do not apply to.
_KANA_OR_HANGUL = re.compile("[\u3041-\u3096\u30a1-\u30fa\uac00-\ud7a3]+")
# The lookup tables cover the Basic Multilingual Plane. Their last entry stands for other planes.
_TABLE_SIZE = 0x10000
_CODE_DTYPE = np.dtype("<u4")
_HAN_FLAG, _KANA_OR_HANGUL_FLAG, _SPACED_LETTER_FLAG, _TRIGGER_FLAG = 1, 2, 4, 8
_OPENCC_CONFIGURATIONS = ("t2s", "tw2s", "hk2s")
# A model has learned both scripts if the rarer one has this fraction of the other's frequency.
_MIN_SCRIPT_RATIO = 0.1
_COMMON_KANA = "のにをがはで"

# Returns the relative frequency of each of the given characters in a model's training texts.
type FrequencyLookup = Callable[[Sequence[str]], Sequence[float]]


class ChineseNormalizer:
    """Applies a script conversion, if there is one, and removes spaces if `removes_spaces`."""

    def __init__(self, conversion: ScriptConversion | None, *, removes_spaces: bool) -> None:
        self._removes_spaces = removes_spaces
        self._flags = _build_character_flags().copy()
        # The replacement for each code point, or 0.
        self._replacements = np.zeros(_TABLE_SIZE, dtype=_CODE_DTYPE)
        if conversion:
            self._replacements[_encode_text(conversion.sources)] = _encode_text(conversion.targets)
            self._flags[_encode_text(conversion.triggers or conversion.sources)] |= _TRIGGER_FLAG

    def normalize_texts(self, texts: list[str]) -> list[str]:
        """Return `texts` with the Chinese ones converted and without spaces.

        A space between two words of another script stays, as in "iPhone 4". Each text must have
        single spaces between words, and no other whitespace.
        """
        joined = "\n".join(texts)
        if joined.isascii():
            return texts
        codes = _encode_text(f"{joined}\n")
        flags = self._flags.take(codes, mode="clip")
        lengths = np.fromiter(map(len, texts), np.intp, len(texts)) + 1
        starts = np.cumsum(lengths) - lengths
        text_flags = np.bitwise_or.reduceat(flags, starts)
        is_chinese = text_flags & (_HAN_FLAG | _KANA_OR_HANGUL_FLAG) == _HAN_FLAG
        if not is_chinese.any():
            return texts
        needs_conversion = is_chinese & (text_flags & _TRIGGER_FLAG > 0)
        if needs_conversion.any():
            replacements = self._replacements.take(codes, mode="clip")
            is_replaced = np.repeat(needs_conversion, lengths) & (replacements > 0)
            codes = np.where(is_replaced, replacements, codes)
        if self._removes_spaces:
            offsets = np.flatnonzero(codes == ord(" "))
            rows = np.searchsorted(starts, offsets) - 1
            is_between_words = flags[offsets - 1] & flags[offsets + 1] & _SPACED_LETTER_FLAG > 0
            # Some corpora have a space after every character, as in "N B A".
            is_fully_spaced = 2 * np.bincount(rows, minlength=len(texts)) + 2 == lengths
            is_removed = is_chinese[rows] & (is_fully_spaced[rows] | ~is_between_words)
            codes = np.delete(codes, offsets[is_removed])
        return codes[:-1].tobytes().decode("utf-32-le").split("\n")


def build_training_conversion(texts: Sequence[str]) -> ScriptConversion | None:
    """Return the conversion to simplified characters, or None if `texts` are Japanese or Korean.

    Some of their headlines have only Han characters, and so cannot be told from Chinese.
    """
    other_count = sum(1 for text in texts if _KANA_OR_HANGUL.search(text))
    chinese_count = sum(
        1 for text in texts if _HAN.search(text) and not _KANA_OR_HANGUL.search(text)
    )
    if other_count > chinese_count:
        return None
    simplified = _load_simplified_characters()
    return ScriptConversion(sources="".join(simplified), targets="".join(simplified.values()))


def infer_conversion(get_frequencies: FrequencyLookup) -> ScriptConversion | None:
    """Return the conversion to the one script that an already trained model has learned.

    It applies only to a text with a character that the model's script lacks, so the model's results
    in its own script do not change. Returns None if it learned neither script, both, or Japanese.
    """
    simplified = _load_simplified_characters()
    characters = sorted({*simplified, *simplified.values(), *_COMMON_KANA})
    frequencies = dict(zip(characters, get_frequencies(characters), strict=True))
    only_traditional = [
        character for character in simplified if not character.encode("gb2312", "ignore")
    ]
    only_simplified = sorted({c for c in simplified.values() if not c.encode("big5", "ignore")})
    traditional_total, simplified_total, kana_total = (
        sum(frequencies[character] for character in group)
        for group in (only_traditional, only_simplified, _COMMON_KANA)
    )
    rarer_total, main_total = sorted((traditional_total, simplified_total))
    if rarer_total + kana_total >= _MIN_SCRIPT_RATIO * main_total:
        return None
    if simplified_total > traditional_total:
        table, foreign_characters = simplified, only_traditional
    else:
        # A simplified character becomes the most frequent of its traditional forms and itself.
        table, foreign_characters = {}, only_simplified
        for traditional, character in simplified.items():
            if frequencies[traditional] > frequencies[table.get(character, character)]:
                table[character] = traditional
    return ScriptConversion(
        sources="".join(table),
        targets="".join(table.values()),
        triggers="".join(
            character for character in foreign_characters if not frequencies[character]
        ),
    )


def _encode_text(text: str) -> NDArray[np.uint32]:
    """Return the code points of `text` as a read-only array."""
    return np.frombuffer(text.encode("utf-32-le"), _CODE_DTYPE)


@cache
def _build_character_flags() -> NDArray[np.uint8]:
    """Return the script flags of each code point below `_TABLE_SIZE`."""
    characters = "".join(map(chr, range(_TABLE_SIZE)))
    flags = np.zeros(_TABLE_SIZE, dtype=np.uint8)
    for pattern, flag in (
        (_HAN, _HAN_FLAG),
        (_KANA_OR_HANGUL, _KANA_OR_HANGUL_FLAG),
        (SPACED_WORD, _SPACED_LETTER_FLAG),
    ):
        for run in pattern.finditer(characters):
            flags[run.start() : run.end()] |= flag
    return flags


@cache
def _load_simplified_characters() -> dict[str, str]:
    """Return the simplified form of each traditional character, from OpenCC's tables."""
    from opencc import OpenCC

    characters = [chr(code) for code in range(0x3400, 0xA000)]
    table: dict[str, str] = {}
    for configuration in _OPENCC_CONFIGURATIONS:
        # One character a line, so that no phrase rule applies.
        converted = OpenCC(configuration).convert("\n".join(characters)).split("\n")
        # A regional table may treat a simplified character, such as "么", as a variant.
        targets = set(table.values())
        for source, target in zip(characters, converted, strict=True):
            if (
                source != target
                and source not in targets
                and len(target) == 1
                and _HAN.match(target)
            ):
                table.setdefault(source, target)
    return {source: table.get(target, target) for source, target in sorted(table.items())}
