"""Finding a column, or a record's key, by its name."""

import re
import unicodedata
from collections.abc import Sequence

from slugline.errors import SluglineError
from slugline_schemas.messages import BODY_FIELDS

# The names that are recognized without an option: normalized, and in order of preference.
# fmt: off
TEXT_NAMES = (
    "title", "headline", "text", "headlinetext", "newstitle", "titles", "headlines",
    "sentence", "raw", "content", "标题", "新闻标题", "標題", "文本", "句子", "内容", "內容",
)
LABEL_NAMES = (
    "labeldesc", "labelname", "label", "labels", "category", "class", "topic", "section",
    "classindex", "标签", "类别", "分类", "栏目", "標籤", "類別", "分類",
    "categories", "classes", "topics", "cats", "target",
)
# Columns that describe a text, and are never the text.
METADATA_NAMES = (
    "id", "编号", "編號", "序号", "index", "uuid", "guid", "url", "uri", "link", "file", "path",
    "date", "time", "timestamp", "日期", "时间", "author", "source", "publisher",
)
# fmt: on
TITLE_NAMES = ("title", "headline", "headlinetext", "newstitle", "标题", "新闻标题", "標題")
ID_NAMES = ("id", "编号", "編號")
PUBLISHER_NAMES = ("source", "publisher", "来源", "來源")
# Words that leave a name's meaning as it is: `news_headline`, `articleId`, `category_name`.
_QUALIFIED_NAME = re.compile(
    "(?:news|article|story|post|item|document|doc|main|primary|新闻|新聞|文章)?"
    "(.+?)(?:name|text|名称|名稱)?"
)
# The last word of any other identifier, such as `gold_label`, unless the first changes its meaning.
_LAST_WORD = re.compile(
    r"(?!(?i:sub|image|img|photo|job|author|source|site|feed|pred|is_|has_|num_|n_))"
    r"\w+?(?:[_.]([A-Za-z]+)|(?<=[a-z])([A-Z][a-z]+))"
)


def normalize_name(name: str) -> str:
    """Return `name` without differences of case, character width, spacing or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def rank_names(
    names: Sequence[str], known_names: Sequence[str], *, by_last_word: bool = False
) -> list[tuple[tuple[int, ...], int]]:
    """Return (rank, index) for each of `names` that means one of `known_names`, the best first.

    With `by_last_word`, an identifier that merely ends in a known name is the last resort.
    """
    ranked_indexes = []
    for index, name in enumerate(names):
        normalized_name = normalize_name(name[:100])
        qualified_match = _QUALIFIED_NAME.fullmatch(normalized_name)
        word_match = _LAST_WORD.fullmatch(name[:100]) if by_last_word else None
        meanings = (
            normalized_name,
            qualified_match and qualified_match[1],
            word_match and (word_match[1] or word_match[2]).lower(),
        )
        for distance, meaning in enumerate(meanings):
            if meaning and meaning in known_names:
                # `news_headline` is a better text than `content`.
                tier = 0 if distance == 1 and meaning in TITLE_NAMES else distance
                ranked_indexes.append(((tier, known_names.index(meaning), distance), index))
                break
    return sorted(ranked_indexes)


def find_column(
    names: Sequence[str], requested: str | None, known_names: Sequence[str]
) -> int | None:
    """Return the index in `names` of the text or label column, or None if there is none.

    `requested` is a name or a number from 1. If it is None, the best match of `known_names` is
    used. Raise `SluglineError` if two columns match equally well.
    """
    if requested:
        indexes = [index for index, name in enumerate(names) if name == requested] or [
            index
            for index, name in enumerate(names)
            if normalize_name(name) == (normalize_name(requested) or requested)
        ]
        if not indexes and requested.isdecimal() and 0 < int(requested) <= len(names):
            return int(requested) - 1
    else:
        ranked_indexes = rank_names(names, known_names, by_last_word=True)
        indexes = [index for rank, index in ranked_indexes if rank == ranked_indexes[0][0]]
    if len(indexes) > 1:
        first, second = indexes[:2]
        raise SluglineError(
            f"Two columns could be meant: {first + 1} {names[first]!r} and {second + 1} "
            f"{names[second]!r}. Choose by number, with --text-column or --label-column."
        )
    return indexes[0] if indexes else None


def find_optional_column(names: Sequence[str], known_names: Sequence[str]) -> int | None:
    """Return the index of the best match of `known_names` that has no equal, or None."""
    ranked_indexes = rank_names(names, known_names)
    ranks = [rank for rank, _ in ranked_indexes]
    return next((index for rank, index in ranked_indexes if ranks.count(rank) == 1), None)


def get_body_names(text_name: str) -> Sequence[str]:
    """Return the names of a body column. Most count only if the text column is named as a title."""
    is_title = rank_names([text_name], TITLE_NAMES, by_last_word=True)
    return BODY_FIELDS if is_title else BODY_FIELDS[:1]


def build_field_names(names: Sequence[str]) -> list[str]:
    """Return distinct, non-empty names for columns, keeping each of `names` where possible."""
    field_names: dict[str, None] = {}
    for number, name in enumerate(names, start=1):
        field_name = name or f"column_{number}"
        while field_name in field_names:
            field_name += f"_{number}"
        field_names[field_name] = None
    return list(field_names)
