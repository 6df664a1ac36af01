"""Wire markers: the words before or after a headline that give its status or its format."""

import re
from collections.abc import Callable
from enum import Enum


class MarkerKind(Enum):
    """What a marker says. Each value is the name of a group in the patterns below."""

    REVISION = "revision"
    """Which version of a story this is, such as "UPDATE 2-"."""
    URGENCY = "urgency"
    """How a story is being sent, such as "BREAKING:". One story may come with and without it."""
    FORMAT = "format"
    """What form a story has, such as "组图:" (photo gallery)."""


_WORDS = {
    MarkerKind.REVISION: (
        "update|updated|updates|wrapup|wrap-up|corrected|correction|refile|refiled|rpt|repeat|recast|writethru"
        "|更新|更正|重发|续报|详讯"
    ),
    MarkerKind.URGENCY: (
        "breaking news|breaking|urgent|newsflash|news flash|flash|news alert|alert|bulletin|just in"
        "|developing story|developing|live updates|live|latest|the latest|exclusive|scoop|brief"
        "|top news|confirmed|embargoed"
        "|快讯|简讯|急电|速报|快报|即时|突发新闻|突发|最新消息|最新|独家报道|独家|重磅|刚刚|紧急"
        "|滚动|要闻|头条|热点|直播|首发|原创|快新闻"
    ),
    MarkerKind.FORMAT: (
        "analysis|factbox|explainer|timeline|insight|feature|interview|preview|column|opinion"
        "|special report|instant view|snapshot|highlights|advisory|graphic|watch live|watch|listen"
        "|video|photo|photos|pictures|in pictures|gallery|podcast"
        "|组图|图文|图集|多图|图解|高清|视频|音频|专访|特写|综述|评论|深度|解读|聚焦|关注|现场|直击"
        "|早报|晚报"
    ),
}
_ANY_WORD = "|".join(f"(?P<{kind.value}>{words})" for kind, words in _WORDS.items())
_NUMBER = r"(?: ?#?\d{1,2})?"
_SEPARATOR = r"[:：|｜丨!！/·–—]"
_ALERT_SYMBOLS = "🚨🔴⚡❗📢⚠"
_PREFIX = re.compile(
    rf"(?:[{_ALERT_SYMBOLS}]\ufe0f? ?){{0,3}}"
    rf"(?P<bracket>[(（\[【〖「*]{{1,3}} ?)?(?i:{_ANY_WORD}){_NUMBER}"
    rf"(?(bracket) ?[)）\]】〗」*]{{1,3}}(?: ?(?:{_SEPARATOR}|-))?"
    # A hyphen with no space after it needs upper case, a digit or Han: "Live-action" is a word.
    rf"|(?: ?{_SEPARATOR}{{1,3}}| ?--| -| ?- |(?<![a-z])-"
    # Upper case before a capitalized word needs no separator, and neither does "…讯" (dispatch).
    r"|(?<=[A-Z]{3})(?= [A-Z][a-z])|(?<=讯),?|(?<=刚刚),)) ?"
)
_SUFFIX = re.compile(rf"[(（\[【] ?(?i:{_WORDS[MarkerKind.REVISION]}){_NUMBER} ?[)）\]】]$")
_SUFFIX_ENDINGS = frozenset(")）]】")
_MAX_SUFFIX_CHARS = 20
_MAX_PREFIX_COUNT = 4
_LEADING_SYMBOLS = frozenset("(（[【〖「*" + _ALERT_SYMBOLS)


def _index_words() -> dict[str, tuple[str, ...]]:
    """Return the marker words by their first two characters, in each letter case."""
    index: dict[str, tuple[str, ...]] = {}
    for word in "|".join(_WORDS.values()).split("|"):
        for start in {word[:2], word[:2].upper(), word[:2].title()}:
            index[start] = (*index.get(start, ()), word)
    return index


_WORDS_BY_START = _index_words()


def remove_markers(texts: list[str], is_kept: Callable[[str], bool]) -> list[str]:
    """Return `texts` without each wire marker for which `is_kept(marker)` is false.

    `marker` includes its brackets or separator. A text that is only a marker is unchanged.
    """
    # The condition is inline because it rules out most headlines faster than a call.
    return [
        _remove_text_markers(text, is_kept)
        if text
        and (
            ((words := _WORDS_BY_START.get(text[:2])) and text.lower().startswith(words))
            or text[0] in _LEADING_SYMBOLS
            or (text[-1] in _SUFFIX_ENDINGS and _SUFFIX.search(text[-_MAX_SUFFIX_CHARS:]))
        )
        else text
        for text in texts
    ]


def find_prefixes(text: str) -> list[tuple[str, MarkerKind]]:
    """Return the key and the kind of each wire marker at the start of `text`."""
    return [
        (get_marker_key(prefix[0]), kind)
        for prefix in _match_prefixes(text)
        for kind in MarkerKind
        if prefix[kind.value]
    ]


def get_marker_key(marker: str) -> str:
    """Return `marker` in lower case with no spaces, as `TextPreparation.kept_markers` has it."""
    return marker.lower().replace(" ", "")


def _remove_text_markers(text: str, is_kept: Callable[[str], bool]) -> str:
    suffix = _SUFFIX.search(text, max(1, len(text) - _MAX_SUFFIX_CHARS))
    if suffix and not is_kept(suffix[0]):
        text = text[: suffix.start()].rstrip()
    prefixes = _match_prefixes(text)
    kept_prefixes = [prefix[0] for prefix in prefixes if is_kept(prefix[0].strip())]
    return "".join(kept_prefixes) + text[prefixes[-1].end() :] if prefixes else text


def _match_prefixes(text: str) -> list[re.Match[str]]:
    """Return the consecutive markers at the start of `text` that are followed by other text."""
    prefixes: list[re.Match[str]] = []
    offset = 0
    while len(prefixes) < _MAX_PREFIX_COUNT:
        prefix = _PREFIX.match(text, offset)
        if not prefix or prefix.end() == len(text):
            break
        prefixes.append(prefix)
        offset = prefix.end()
    return prefixes
