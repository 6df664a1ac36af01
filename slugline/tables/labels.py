"""The reader's fourth step: parse one label cell, which may hold a list or an object."""

import ast
import json
import re
import unicodedata
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any

MAX_LABEL_CHARS = 200
MAX_CACHED_CELL_CHARS = 4096
MIN_POSITIVE_SCORE = 0.5
FASTTEXT_PREFIX = "__label__"
# The keys under which an object holds a label, or a list of labels.
NAME_KEYS = ("choices", "labels", "taxonomy", "label", "name", "displayName", "term", "category")
NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0*")
_EXPONENT_FORM = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+0?[0-9]")
# Joiners (U+200C, U+200D) are kept, because they shape Persian text and emoji.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e"
    "\u2060-\u2069\ufeff]"
)
_INVISIBLE_IN_KEY = re.compile("[\u034f\u200c\u200d\ufe00-\ufe0f]")
_VERTICAL_BAR = re.compile("[|｜]")
_CONSTRUCTOR = re.compile(r"(?s)(?:array|tensor|list|set|c)\((.*?)(?:, dtype=[^()]*)?\)")
# NumPy 2 writes np.int64(1) for a scalar, and Python 2 wrote u'a' for a string.
_SCALAR_WRAPPER = re.compile(
    r"""np\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)|np\.(True|False)_|(?<=[\[ ])u(?=['"])"""
)
_BRACKETED = re.compile(r"\[([^][]*)\]|\(([^()]*)\)|\{([^{}]*)\}")
_QUOTED_STRING = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
_QUOTED_STRINGS = re.compile(rf"\s*+(?:(?:{_QUOTED_STRING})[\s,]*+)*+")
_STRUCTURE_START = re.compile(r"""[\[{(]\s*(["'\[{]|[0-9.]+,)""")
_BOOLEANS = {"true": "1", "false": "0"}


class InvalidLabelError(ValueError):
    """A label cell names no usable labels. The message is a clause for `SkippedRow.reason`."""


@lru_cache(maxsize=4096)
def get_label_key(label: str) -> str:
    """Return the key for comparing labels. It ignores case, width and invisible characters."""
    key = clean_label(_INVISIBLE_IN_KEY.sub("", unicodedata.normalize("NFKC", label)))
    return key.casefold()


def clean_label(label: str) -> str:
    """Return `label` without invisible characters or extra spaces, and `1.0` as `1`."""
    label = " ".join(_INVISIBLE.sub("", label).split())
    if _EXPONENT_FORM.fullmatch(label):  # NumPy saves the label 1 as 1.000000e+00.
        label = str(float(label))
    match = _WHOLE_FLOAT.fullmatch(label)
    return match[1] if match else label


def parse_labels(cell: Any) -> tuple[str, ...]:
    """Return the distinct labels in `cell`, in order. An invalid cell has none."""
    try:
        return tuple(dict.fromkeys(parse_label_cell(cell)))
    except InvalidLabelError:
        return ()


def parse_label_cell(cell: Any) -> tuple[str, ...]:
    """Return the items of `cell` in order. Repeats are kept, because it may be a vector.

    `cell` is a label, labels joined by `|`, a list, an object of scores, or such a list or object
    written as text. Raise `InvalidLabelError` for any other structure, or an invalid label.
    """
    if isinstance(cell, str) and len(cell) <= MAX_CACHED_CELL_CHARS:
        return _parse_cached_cell(cell)
    return _parse_cell(cell)


def _parse_cell(cell: Any) -> tuple[str, ...]:
    if isinstance(cell, bool):
        return (str(cell),)
    try:
        items = _parse_text(cell) if isinstance(cell, str) else _parse_value(cell)
    except RecursionError:
        raise _build_structure_error() from None
    labels = tuple(filter(None, map(clean_label, items)))
    for label in labels:
        if len(label) > MAX_LABEL_CHARS:
            raise InvalidLabelError(f"its label is longer than {MAX_LABEL_CHARS} characters")
        if not label.isascii() and any("\ud800" <= character <= "\udfff" for character in label):
            raise InvalidLabelError("it has undecodable characters (see --encoding)")
    return labels


_parse_cached_cell = lru_cache(maxsize=4096)(_parse_cell)


def _parse_value(value: Any) -> list[str]:
    """Return the items of a JSON value, or of the equivalent Python literal."""
    if value is None:
        return []
    if isinstance(value, str):
        return _parse_text(value) if _STRUCTURE_START.match(value) else [value]
    if isinstance(value, int | float):
        return [str(value + 0)]  # The addition turns True into 1.
    if isinstance(value, dict):
        return _parse_object(value)
    if not isinstance(value, list | tuple | set):
        raise _build_structure_error()
    children = sorted(value, key=str) if isinstance(value, set) else value
    if any(isinstance(child, list | tuple) for child in children):
        # A taxonomy's paths are lists of names. Spans, such as [0, 5, "ORG"], are not labels.
        items = [item for child in children for item in _parse_value(child)]
        if len({bool(NUMBER.fullmatch(item)) for item in items}) > 1:
            raise _build_structure_error()
        return items
    if len(children) > 1:
        children = [child for child in children if not _has_low_score(child)]
    return [item for child in children for item in _parse_value(child)]


def _parse_object(fields: dict[Any, Any]) -> list[str]:
    """Return the names that score at least `MIN_POSITIVE_SCORE`, or the value of a name key."""
    scores = {str(name): _parse_score(value) for name, value in fields.items()}
    if None not in scores.values():
        return [name for name, score in scores.items() if (score or 0) >= MIN_POSITIVE_SCORE]
    name_key = next((key for key in NAME_KEYS if key in fields), None)
    if name_key is None or "start" in fields:  # A span's label is not the text's.
        raise _build_structure_error()
    return _parse_value(fields[name_key])


def _parse_score(value: Any) -> float | None:
    """Return `value` as a number from 0 to 1, or None if it is not one. Null scores 0."""
    text = str(value or 0)
    text = _BOOLEANS.get(text.lower(), text)
    return float(text) if NUMBER.fullmatch(text) and 0 <= float(text) <= 1 else None


def _has_low_score(value: Any) -> bool:
    score = _parse_score(value["score"]) if isinstance(value, dict) and "score" in value else None
    return score is not None and score < MIN_POSITIVE_SCORE


def _parse_text(text: str) -> list[str]:
    """Return the items of a text cell, in which any program may have written a list or object."""
    text = _INVISIBLE.sub("", text).strip()
    if text.startswith(FASTTEXT_PREFIX):
        return [item.strip(" ,|") for item in text.split(FASTTEXT_PREFIX)]
    if "np." in text or text.startswith(("[u'", '[u"')):
        text = _SCALAR_WRAPPER.sub(r"\1\2", text)
    if match := _CONSTRUCTOR.fullmatch(text):
        text = match[1] if match[1].startswith(("[", "{")) else f"[{match[1]}]"
    if not text.startswith(("[", "(", "{")):
        return _VERTICAL_BAR.split(text)
    with suppress(json.JSONDecodeError):
        return _parse_value(json.loads(text, parse_int=str))
    if text.endswith(("]", ")", "}")) and _QUOTED_STRINGS.fullmatch(text[1:-1]):
        # NumPy writes no commas, and Python would concatenate its strings.
        matches = re.findall(_QUOTED_STRING, text[1:-1])
        return [re.sub(r"""\\(["'])""", r"\1", single or double) for single, double in matches]
    if _STRUCTURE_START.match(text) or (text.startswith("{") and re.search("[:=]", text)):
        return _parse_python_literal(text)
    if not _BRACKETED.fullmatch(text):
        return _VERTICAL_BAR.split(text)
    words = [_BOOLEANS.get(word.lower(), word) for word in text[1:-1].replace(",", " ").split()]
    if all(map(NUMBER.fullmatch, words)):
        return words
    names = re.split("[,;|，、]", text[1:-1])
    # A single name in brackets, such as "[Opinion]", is resolved with the file's other labels.
    return [name.strip().strip('"') for name in names] if len(names) > 1 else [text]


def _parse_python_literal(text: str) -> list[str]:
    if len(text) > 16 * MAX_CACHED_CELL_CHARS:
        raise _build_structure_error()
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError):
        raise _build_structure_error() from None
    return _parse_value(value)


def _build_structure_error() -> InvalidLabelError:
    return InvalidLabelError(
        "its label is a list or an object of an unknown form (see --label-column)"
    )
