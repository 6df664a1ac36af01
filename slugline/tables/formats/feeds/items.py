"""The items of a feed in any syntax: their order, their identity, and their conversion to rows."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from html.parser import HTMLParser
from typing import Any, NamedTuple

from slugline.tables.record_keys import parse_publisher
from slugline.tables.rows import SURROGATE, Row
from slugline_schemas.messages import MAX_BODY_CHARS, MAX_ID_CHARS, MAX_TITLE_CHARS

_BLOCK_TAG = re.compile(r"blockquote|br|d[dt]|div|figcaption|h[1-6r]|li|p|pre|t[dhr]")


class FeedItem(NamedTuple):
    """One item, with its title and body as plain text. A missing value is empty or None."""

    title: str
    body: str
    guid: str | None
    link: str | None
    published_at: datetime | None
    publisher: str | None
    categories: list[str]


class ParsedFeed(NamedTuple):
    """The items of one feed document, and warnings about any that could not be read."""

    rows_by_key: dict[str, Row]
    """An item keeps its key unless its guid starts or stops being shared."""
    warnings: list[str]
    aliases_by_key: dict[str, str]
    """A second key for each item with a guid, which holds when other items share that guid."""


def build_feed(items: Sequence[FeedItem], warnings: list[str], *, oldest_first: bool) -> ParsedFeed:
    """Return a row for each distinct item that has a text, in document order or oldest first."""
    # News flashes often have only a summary.
    titled_items = [
        item if item.title else item._replace(title=item.body[:MAX_TITLE_CHARS], body="")
        for item in items
        if item.title or item.body
    ]
    if len(titled_items) < len(items):
        warnings = [*warnings, f"Skipped {len(items) - len(titled_items):,} items with no text"]
    if oldest_first:
        titled_items.reverse()  # Without dates, the newest is assumed to be listed first.
        if all(item.published_at for item in titled_items):
            titled_items.sort(key=lambda item: item.published_at or 0)
    titles_by_guid = defaultdict(set)
    for item in titled_items:
        titles_by_guid[item.guid].add(item.title)
    rows_by_key, aliases_by_key = {}, {}
    for number, item in enumerate(titled_items, start=1):
        # Some feeds give every item one guid, or link every item to the home page.
        guid = item.guid if len(titles_by_guid[item.guid]) == 1 else None
        content = f"{item.link or item.body}\n{item.title}"
        key = _hash_identity(guid or content)
        if item.guid:
            aliases_by_key[key] = _hash_identity(f"{item.guid}\n{content}")
        row_id = guid or item.link or key
        rows_by_key[key] = _build_row(number, item, row_id if len(row_id) <= MAX_ID_CHARS else key)
    return ParsedFeed(rows_by_key, warnings, aliases_by_key)


def _hash_identity(identity: str) -> str:
    return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]


def _build_row(number: int, item: FeedItem, row_id: str) -> Row:
    body = item.body[:MAX_BODY_CHARS] or None
    publisher = parse_publisher(item.publisher)
    fields = {
        "id": row_id,
        "title": item.title,
        "body": body,
        "source": publisher,
        "link": item.link,
        "published": item.published_at and item.published_at.isoformat(),
        "categories": item.categories,
    }
    present_fields = {key: value for key, value in fields.items() if value}
    return Row(number, item.title, (), row_id, body, publisher, present_fields)


def parse_timestamp(value: Any) -> datetime | None:
    """Return an ISO 8601 date or time, in UTC if it has no offset, or None if it is invalid."""
    try:
        timestamp = datetime.fromisoformat(value.strip())
    except (AttributeError, ValueError):
        return None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def extract_text(value: Any, *, is_html: bool = False) -> str:
    """Return the string `value` with whitespace collapsed, and with `is_html` without markup."""
    if not isinstance(value, str):
        return ""
    if is_html:
        extractor = _HtmlTextExtractor()
        extractor.feed(value)
        extractor.close()
        value = "".join(extractor.fragments)
    return " ".join(SURROGATE.sub("", value).split())


class _HtmlTextExtractor(HTMLParser):
    """Collects text outside scripts and styles, with a space at each block tag."""

    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self._is_in_code = False

    def handle_data(self, data: str) -> None:
        if not self._is_in_code:
            self.fragments.append(data)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self._is_in_code = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self._is_in_code = False
        if _BLOCK_TAG.fullmatch(tag):
            self.fragments.append(" ")
