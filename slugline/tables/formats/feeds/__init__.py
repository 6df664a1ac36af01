"""News feeds: RSS, Atom, JSON Feed and news sitemaps."""

import re

import structlog

from slugline.errors import SluglineError
from slugline.tables.content import Content, Record
from slugline.tables.formats.feeds import json_feed, rss, sitemap
from slugline.tables.formats.feeds.items import ParsedFeed, build_feed
from slugline.tables.options import ReadOptions
from slugline.tables.sources.encodings import UNDECODABLE
from slugline.tables.sources.source import Source

NAME = "a news feed"
SUFFIXES = (".xml", ".rss", ".atom")
MAX_FEED_CHARS = 64 * 2**20
# These name the tags, because a plain headline may also start with `<`, as in `<IBM> rises`.
_FEED_START = re.compile(r"<(\?xml|(rss|feed|rdf:RDF|urlset|sitemapindex)[\s>])")
_HTML_START = re.compile(r"(?i)<(!--|!doctype\s|html[\s>])")

log = structlog.get_logger()


def can_parse(source: Source) -> bool:
    """Return whether `source` has a feed's suffix, or starts like a feed or a web page."""
    head = source.head
    is_markup = source.suffix in SUFFIXES or _FEED_START.match(head) or _HTML_START.match(head)
    return bool(is_markup) or json_feed.is_json_feed(head)


def parse_source(source: Source, options: ReadOptions) -> Content:
    """Return a record for each item of the feed, and log a warning about any that are missing."""
    feed = parse_feed(source, oldest_first=options.oldest_first)
    for warning in feed.warnings:
        log.warning(warning)
    return (Record(row.line, row.fields or {}) for row in feed.rows_by_key.values())


def parse_feed(source: Source, *, oldest_first: bool) -> ParsedFeed:
    """Parse the whole of `source`. Raise `SluglineError` if it is not a feed."""
    text = source.read_text(MAX_FEED_CHARS).lstrip().replace(UNDECODABLE, "\ufffd")
    warnings: list[str] = []
    if text.startswith("{"):
        items = json_feed.parse_items(text)
    elif sitemap.is_sitemap(text):
        items = sitemap.parse_items(text)
    else:
        items = rss.parse_items(text, warnings)
    if items is None:
        raise SluglineError(
            "It is not RSS or Atom, a JSON Feed or a news sitemap. If it is a web page, use its "
            "feed link."
        )
    return build_feed(items, warnings, oldest_first=oldest_first)
