"""RSS and Atom."""

import io
import re
import time
from html.entities import html5
from typing import Any
from xml.sax import SAXException

from slugline.errors import SluglineError, describe_error
from slugline.tables.formats.feeds.items import FeedItem, extract_text, parse_timestamp

_XML_ENTITY_NAMES = ("amp", "lt", "gt", "quot", "apos")
_NAMED_ENTITY = re.compile(r"&([A-Za-z][A-Za-z0-9]{1,31});")
# What feedparser would misread, and is removed before parsing.
_MISREAD_MARKUP = re.compile(
    # The declaration, whose encoding no longer applies.
    r"\A<\?xml[^>]*>"
    # An emoji escaped as two UTF-16 surrogates, on which it raises.
    r"|(?i:&#(?:xd[89a-f][0-9a-f]{2}|5(?:5[3-9]|6[0-9]|7[0-3])[0-9]{2});)"
    # Escaped CDATA markers.
    r"|&(?:lt|#0*60|#x0*3[cC]);!\[CDATA\[|\]\]&(?:gt|#0*62|#x0*3[eE]);"
    # Captions, which it takes for the item's own title and link.
    r"|<(image|text[iI]nput|media:title)(?:\s[^<>]*)?(?<!/)>(?s:.{0,4096}?)</\1>"
)


def parse_items(text: str, warnings: list[str]) -> list[FeedItem] | None:
    """Return the items of `text` in order, or None if it is not RSS or Atom. Add to `warnings`."""
    import feedparser

    text = _NAMED_ENTITY.sub(_replace_html_entity, _MISREAD_MARKUP.sub("", text))
    try:
        # feedparser would try bytes or a string as a path or a URL, so it is given a stream.
        document = feedparser.parse(io.BytesIO(text.encode()), resolve_relative_uris=False)
    except Exception as error:  # Its parser of malformed XML raises many exception types.
        raise SluglineError(
            f"Its XML is malformed ({describe_error(error)}). Ask its publisher to correct it."
        ) from None
    if not document.get("version"):
        return None
    if isinstance(document.get("bozo_exception"), SAXException):
        warnings.append("The feed's XML is malformed or truncated, so items may be missing")
    feed_title = _extract_element_text(document.feed.get("title_detail"))
    return [_convert_entry(dict(entry), feed_title) for entry in document.entries]


def _replace_html_entity(match: re.Match[str]) -> str:
    """Return numeric references for an entity that HTML defines and XML does not."""
    characters = html5.get(f"{match[1]};")
    if characters is None or match[1] in _XML_ENTITY_NAMES:
        return match[0]
    return "".join(f"&#{ord(character)};" for character in characters)


def _convert_entry(entry: dict[str, Any], feed_title: str) -> FeedItem:
    body = _extract_element_text(entry.get("summary_detail"))
    time_fields = entry.get("published_parsed") or entry.get("updated_parsed")
    return FeedItem(
        title=_extract_element_text(entry.get("title_detail")),
        body=body or _extract_element_text(entry.get("content", [None])[0]),
        guid=entry.get("id"),
        link=entry.get("link"),
        published_at=time_fields and parse_timestamp(time.strftime("%FT%T", time_fields)),
        publisher=extract_text(entry.get("source", {}).get("title"))
        or extract_text(entry.get("publisher"))
        or feed_title,
        categories=[tag["term"] for tag in entry.get("tags", []) if tag.get("term")],
    )


def _extract_element_text(element: dict[str, str] | None) -> str:
    return extract_text(element["value"], is_html="html" in element["type"]) if element else ""
