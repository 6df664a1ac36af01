"""Escaping the cells of a CSV file that a spreadsheet program would run as formulas."""

import re

from slugline.tables.labels import NUMBER

# Leading apostrophes are matched too, which makes the escaping reversible.
_FORMULA_START = re.compile(r"'*(\s*[-=+@＝＋－＠]|[\t\r])")
# A quotation in single marks, as in the headline: '+1' button is retired
_QUOTATION_START = re.compile(r"'[-=+@＝＋－＠](?:[^']|(?<=\w)'(?=\w))*(?<=[\w.,!?%])'(?![\w!])")


def escape_formula(text: str) -> str:
    """Return `text`, after an apostrophe if it starts like a formula and is not a number.

    A quotation is unchanged. A text that one apostrophe would turn into a quotation gets two.
    """
    if not _FORMULA_START.match(text) or NUMBER.fullmatch(text) or _QUOTATION_START.match(text):
        return text
    return f"''{text}" if _QUOTATION_START.match(f"'{text}") else f"'{text}"


def unescape_formula(text: str) -> str:
    """Return the text for which `escape_formula` returns `text`."""
    if not (text.startswith("'") and _FORMULA_START.match(text)) or _QUOTATION_START.match(text):
        return text
    return text[2:] if _QUOTATION_START.match(text, 1) else text[1:]
