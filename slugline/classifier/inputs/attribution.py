"""Removes what says where a text came from: links, addresses, handles and a publisher's name."""

import re
from functools import lru_cache

from slugline.classifier.inputs.markup import clean_text
from slugline_schemas.manifest import TextPreparation

_SEPARATORS = "-‐–—―|｜丨_·•:：/~»>"
_OPENING_BRACKETS = "(（[【<"
_CLOSING_BRACKETS = ")）]】>"

# A URL ends at the first non-ASCII character, because Chinese has no space after a link. Only a
# path segment or a parameter value may be in another script.
_URL_TAIL = r"(?:[!-~]|(?<=[/=#])\w{1,40}|…)*+"
_HOST = r"(?:[a-z0-9-]{1,63}+\.){1,5}"
_COMMON_DOMAIN = r"(?:com|net|org|edu|gov|info|news|cn|uk|tw|hk|jp|au|ca|de|fr|in|io|co|tv|me|ly)"
# The lookbehinds and the bounded repeats keep the search linear.
_ADDRESS = re.compile(
    rf"(?:(?i:(?:https?|ftp)://){_URL_TAIL}"
    r"|(?<![A-Za-z0-9.+_-])(?:"
    rf"(?i:www\.)[A-Za-z0-9]{_URL_TAIL}"
    r"|(?:mailto:)?[A-Za-z0-9.+_-]{1,64}+@(?:[A-Za-z0-9-]{1,63}+\.){1,5}[A-Za-z]{2,24}"
    rf"|{_HOST}[a-z]{{2,24}}+(?::\d{{1,5}})?/{_URL_TAIL}"
    # Elsewhere in a headline, a bare domain is usually the name of a company.
    rf"|(?<=[ _|]){_HOST}{_COMMON_DOMAIN}$"
    r")"
    r"|(?<![A-Za-z0-9])@(?:[A-Za-z_][A-Za-z0-9_]*+(?:[.@-][A-Za-z0-9_]++)*+"
    # Chinese has no space after a handle, so without a delimiter only a short one is removed.
    r"(?:\w{1,6}+$)?|\w[\w-]{0,29}+(?=[ :：)）\]】])|(?<!^@)\w[\w-]{0,9}+(?![\w-]))"
    r")[)）\]】:：]?"
)
# A dot that may be in a link or start a bare domain's last part.
_DOMAIN_DOT = re.compile(r"\.(?:(?<=(?i:www)\.)|[a-z]{2,24}+(?:[:/]|$))")
_ADDRESS_LEAD_IN = re.compile(
    r"(?i:\b(?:via|rt|cc|h/t|read more|full story)|详情|详见|原文链接|网页链接|来源|分享自"
    r"|\b(?:more|link|source|contact|e-?mail|details)(?= ?:))[ :：]*$"
)
_MAX_LEAD_IN_CHARS = 16

_NAME_PART_SEPARATOR = re.compile(r" [-–—>»] |: | ?[|_] ?|(?<![ -~])[-–—]")
_MAX_NAME_CHARS = 200
# What may stand between a title and the publisher's name after it. It matches the reversed text,
# so that the match is anchored. "手机" (mobile) is an example of the prefix of a Chinese name.
_REVERSED_SUFFIX_SEPARATOR = re.compile(
    rf"(?: eht|[\u3400-\u9fff]{{0,3}})(?: ?[:：]?(?:源来|ecruos)| aiv)?"
    rf" ?[{re.escape(_SEPARATORS + _OPENING_BRACKETS)}]{{1,3}} ?| aiv "
)
_SUFFIX_END = re.compile(rf"(?:\.[a-z]{{2,3}}){{0,2}} ?[{re.escape(_CLOSING_BRACKETS)}]?")
# Chinese sites put the channel before their name, as in "标题_财经频道_某某网".
_CHANNELS = re.compile(r"(?:_[^_ ]{1,8}){1,3}$")
_PREFIX_START = re.compile(rf"[{re.escape(_OPENING_BRACKETS)}]?(?:the )?")
_PREFIX_SEPARATOR = re.compile(
    rf" ?[{re.escape(_CLOSING_BRACKETS)}][ {re.escape(_SEPARATORS)}]*"
    r"| ?[:：|｜丨_–—]+ ?| -+ |(?<![ -~])-"
)


def remove_addresses(texts: list[str]) -> list[str]:
    """Return `texts` without links, email addresses and handles, or the words that introduce them.

    Each text must have single spaces between words.
    """
    # The condition is inline because it rules out most headlines faster than a call.
    return [
        _remove_text_addresses(text)
        if "@" in text or "://" in text or ("." in text and _DOMAIN_DOT.search(text))
        else text
        for text in texts
    ]


def remove_publisher(text: str, publisher: str, nfkc: bool) -> str:
    """Return `text` without the name of `publisher` at its start or its end, ignoring case.

    A separator or brackets must set the name apart, so a name that is the subject of the headline
    is kept. `nfkc` is the option that `text` was cleaned with. A title that is only the name is
    returned unchanged.
    """
    lowered = _convert_to_lower_case(text)
    for name in _list_names(publisher[:_MAX_NAME_CHARS], nfkc):
        if name in lowered:
            start, end = _find_title_start(lowered, name), _find_title_end(lowered, name)
            if start < end:
                text, lowered = text[start:end].strip(), lowered[start:end].strip()
    return text


def _remove_text_addresses(text: str) -> str:
    *leading_parts, last_part = _ADDRESS.split(text)
    if not leading_parts:
        return text
    parts = [*map(_remove_lead_in, leading_parts), last_part.lstrip(" " + _SEPARATORS)]
    return " ".join(" ".join(parts).split())


def _remove_lead_in(part: str) -> str:
    """Return the text before an address, without a trailing "via", separator or bracket."""
    if lead_in := _ADDRESS_LEAD_IN.search(part, max(0, len(part) - _MAX_LEAD_IN_CHARS)):
        part = part[: lead_in.start()]
    return part.rstrip(" " + _SEPARATORS + _OPENING_BRACKETS)


@lru_cache(maxsize=4096)
def _list_names(publisher: str, nfkc: bool) -> tuple[str, ...]:
    """Return the lower-case names by which a title may credit `publisher`, longest first.

    A feed's title is often a name and a section, such as "Example News - World".
    """
    name = _convert_to_lower_case(clean_text(publisher, TextPreparation(nfkc=nfkc)))
    names = {name, *_NAME_PART_SEPARATOR.split(name)}
    names = {name.removeprefix("the ").removeprefix("www.") for name in names}
    return tuple(sorted((name for name in names if len(name) > 1), key=lambda n: (-len(n), n)))


def _convert_to_lower_case(text: str) -> str:
    """Return `text` in lower case, at the same length. Only U+0130 would become longer."""
    return text.replace("İ", "i").lower()


def _find_title_start(lowered: str, name: str) -> int:
    """Return the offset after a leading `name` and its separator, or 0 if there is none."""
    offset = lowered.find(name)
    if not _PREFIX_START.fullmatch(lowered, 0, offset):
        return 0
    separator = _PREFIX_SEPARATOR.match(lowered, offset + len(name))
    return separator.end() if separator else 0


def _find_title_end(lowered: str, name: str) -> int:
    """Return the offset of the separator before a trailing `name`, or the length if none."""
    offset = lowered.rfind(name)
    if not _SUFFIX_END.fullmatch(lowered, offset + len(name)):
        return len(lowered)
    head = lowered[:offset]
    separator = _REVERSED_SUFFIX_SEPARATOR.match(head[::-1])
    if not separator:
        # In a script with no spaces between words, a space is a separator.
        return offset - 1 if head.endswith(" ") and name[0] >= "\u3400" else len(lowered)
    end = offset - separator.end()
    channels = _CHANNELS.search(lowered, 0, end) if "_" in separator[0] else None
    return channels.start() if channels else end
