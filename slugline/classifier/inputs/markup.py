"""The first step of normalization: HTML, character width and invisible characters."""

import html
import re
import unicodedata
from html.entities import html5

from slugline_schemas.manifest import TextPreparation
from slugline_schemas.messages import MAX_BODY_CHARS

# Only these HTML tags are removed, because `<IBM>` and `<A>` in a headline are stock tickers. An
# upper-case name counts as a tag only if it is a closing tag, has attributes or is closed later.
_TAG_NAMES = (
    "a|abbr|b|big|blockquote|br|cite|code|del|div|em|font|h[1-6]|hr|i|img|ins|li|mark|ol|p|q|s"
    "|small|span|strike|strong|sub|sup|u|ul|wbr"
)
_TAG = re.compile(
    rf"<(?:{_TAG_NAMES})\s*/?>|(?i:</(?:{_TAG_NAMES})>"
    rf"|<(?:{_TAG_NAMES})\s+[\w-]+\s*=[^<>]*>|<br\s*/?>|<(?P<ticker>{_TAG_NAMES})>)"
)
_CLOSING_TAG = re.compile(r"</(\w+)>")
# Page-level HTML around an article's body. It matches lower case only, because `<TD>` is a ticker.
_PAGE_MARKUP = re.compile(
    r"<!--.*?(?:-->|$)|<(script|style)\b.*?(?:</\1>|$)|</?(?:article|aside|body|figcaption|figure"
    r"|footer|header|html|iframe|main|picture|section|source|table|tbody|td|th|thead|tr|video)"
    r"\b[^<>]*>",
    re.DOTALL,
)
_LINE_BREAK_TAG = re.compile(r"</?(?:blockquote|br|div|h[1-6]|hr|li|p)\b", re.IGNORECASE)
# The semicolon is required, so that `R&D` and `print&copy` are not treated as entities.
_SHORT_ENTITY = r"#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,9}"
_CONTROL_CHARACTERS = "\x00-\x08\x0e-\x1b\x7f\xad\u200b-\u200f\u2060\ufeff\ud800-\udfff"
# The keys of these two dicts are values of `TextPreparation.version`.
_ENTITY = {
    1: re.compile(rf"&(?:{_SHORT_ENTITY});"),
    2: re.compile(rf"&(?:{_SHORT_ENTITY}|(?P<long_name>[A-Za-z]{{11,31}}));"),
}
_INVISIBLE_CHARACTER = {
    1: re.compile(f"[{_CONTROL_CHARACTERS}]"),
    2: re.compile(f"[{_CONTROL_CHARACTERS}\u061c\u180e\u202a-\u202e\u2061-\u206f]"),
}
# NFKC takes quadratic time on a run of combining marks, so a run of symbols is cut to 32.
_SYMBOL = r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f])"
_LONG_SYMBOL_RUN = re.compile(rf"({_SYMBOL}{{32}}){_SYMBOL}+")
_MAX_UNCHECKED_CHARS = 256
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(128) if chr(code).isalnum()}
_COMMON_FULL_WIDTH_PAIRS = tuple(zip("：，？！（）", ":,?!()", strict=True))
# Normalization shortens a text, so this many times `max_chars` characters are read.
_RAW_LENGTH_FACTOR = 8


def clean_text(text: str, options: TextPreparation) -> str:
    """Return `text` without HTML, full-width forms, invisible characters or extra whitespace.

    The input is truncated first, which bounds the time taken. The result may be longer than
    `options.max_chars`.
    """
    version = options.version
    text = text.strip()
    if len(text) > options.max_chars * _RAW_LENGTH_FACTOR:
        has_markup = version > 1 and ("<" in text or "&" in text)
        text = text[: MAX_BODY_CHARS if has_markup else options.max_chars * _RAW_LENGTH_FACTOR]
    if "&" in text:
        # Twice, because feeds often escape text that is already escaped.
        entity = _ENTITY[version]
        text = entity.sub(_unescape_entity, entity.sub(_unescape_entity, text))
    if not text.isascii():
        if len(text) > _MAX_UNCHECKED_CHARS and version > 1:
            text = _LONG_SYMBOL_RUN.sub(r"\1", text)
        if not options.nfkc:
            text = text.translate(_FULL_WIDTH_TO_ASCII)
        elif not unicodedata.is_normalized("NFKC", text):
            # NFKC is several times faster if it finds nothing to change.
            for full_width, narrow in _COMMON_FULL_WIDTH_PAIRS:
                text = text.replace(full_width, narrow)
            text = unicodedata.normalize("NFKC", text)
    if "<" in text:
        if version > 1:
            text = text.replace("<![CDATA[", "").replace("]]>", "")
        text = _remove_tags(text)
    if not text.isprintable():
        text = _INVISIBLE_CHARACTER[version].sub("", text)
    elif "  " not in text:  # the only printable whitespace is the space
        return text.strip()
    return " ".join(text.split())


def remove_page_markup(body: str) -> str:
    """Return the first `MAX_BODY_CHARS` of `body` without comments, scripts and page-level tags."""
    return _PAGE_MARKUP.sub(" ", body[:MAX_BODY_CHARS])


def _remove_tags(text: str) -> str:
    """Return `text` with each line-breaking tag replaced by a space, and without the other tags."""
    closing_offsets = {tag[1].lower(): tag.start() for tag in _CLOSING_TAG.finditer(text)}

    def replace_tag(tag: re.Match[str]) -> str:
        if tag["ticker"] and closing_offsets.get(tag["ticker"].lower(), 0) < tag.end():
            return tag[0]
        return " " if _LINE_BREAK_TAG.match(tag[0]) else ""

    return _TAG.sub(replace_tag, text)


def _unescape_entity(entity: re.Match[str]) -> str:
    """Return the character that a matched HTML entity stands for."""
    if entity.lastgroup == "long_name":
        # `html.unescape` would decode a known prefix of an unknown name.
        return html5.get(entity[0][1:], entity[0])
    return html.unescape(entity[0])
