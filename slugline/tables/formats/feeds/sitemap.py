"""News sitemaps, which list a site's recent articles with their titles."""

import re
from xml.etree import ElementTree

from slugline.errors import SluglineError
from slugline.tables.formats.feeds.items import FeedItem, extract_text, parse_timestamp

_FIRST_ELEMENT = re.compile(r"<(?:[\w.-]+:)?([A-Za-z][\w.-]*)")


def is_sitemap(text: str) -> bool:
    """Return whether the root element of the XML `text` is a sitemap's."""
    match = _FIRST_ELEMENT.search(text)
    return bool(match and match[1] in ("urlset", "sitemapindex"))


def parse_items(text: str) -> list[FeedItem]:
    """Return the articles in order. Raise `SluglineError` if the sitemap has no news entries."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise SluglineError(f"Its XML is malformed ({error}).") from None
    items = [_convert_entry(entry) for entry in root if entry.find("{*}news") is not None]
    if len(root) and not items:
        raise SluglineError(
            "It is a sitemap or a sitemap index with no titles. Use the site's news sitemap."
        )
    return items


def _convert_entry(entry: ElementTree.Element) -> FeedItem:
    link = extract_text(entry.findtext("{*}loc"))
    return FeedItem(
        title=extract_text(entry.findtext("{*}news/{*}title")),
        body="",
        guid=link,
        link=link,
        published_at=parse_timestamp(entry.findtext("{*}news/{*}publication_date")),
        publisher=extract_text(entry.findtext("{*}news/{*}publication/{*}name")),
        categories=[],
    )
