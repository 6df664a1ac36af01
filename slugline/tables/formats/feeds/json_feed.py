"""JSON Feed, as specified at jsonfeed.org."""

import json
import re
from typing import Any

from slugline.errors import SluglineError, describe_error
from slugline.tables.formats.feeds.items import FeedItem, extract_text, parse_timestamp

_VERSION = re.compile(r'"version"\s*:\s*"https?:[\\/]+jsonfeed\.org')


def is_json_feed(text: str) -> bool:
    """Return whether `text`, which may be only the start of a document, is a JSON Feed."""
    return text.startswith("{") and bool(_VERSION.search(text))


def parse_items(text: str) -> list[FeedItem] | None:
    """Return the items of the JSON object `text` in order, or None if it has no list of them."""
    try:
        document = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise SluglineError(f"It is not valid JSON ({describe_error(error)}).") from None
    items = document.get("items")
    if not isinstance(items, list):
        return None
    publisher = extract_text(document.get("title"))
    return [_convert_item(item if isinstance(item, dict) else {}, publisher) for item in items]


def _convert_item(item: dict[str, Any], publisher: str) -> FeedItem:
    tags = item.get("tags")
    return FeedItem(
        title=extract_text(item.get("title")),
        body=extract_text(item.get("summary"))
        or extract_text(item.get("content_text"))
        or extract_text(item.get("content_html"), is_html=True),
        guid=extract_text(item.get("id")),
        link=extract_text(item.get("url")),
        published_at=parse_timestamp(item.get("date_published") or item.get("date_modified")),
        publisher=publisher,
        categories=list(map(extract_text, tags)) if isinstance(tags, list) else [],
    )
