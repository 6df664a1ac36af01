"""Parsing news feeds, and recognizing them."""

import json

import pytest

from slugline.errors import SluglineError
from slugline.tables.formats.feeds import can_parse, parse_feed
from slugline.tables.sources.source import Source
from tests.support.feeds import make_item, make_numbered_feed, make_rss
from tests.support.tables import read_text

TITLE = "朱镕基谈银行利率与股票市场"  # GBK has 镕, and GB2312 does not.
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom">
<entry><id>urn:b</id><updated>2027-01-02T09:00:00+08:00</updated>
  <title type="html">&lt;b&gt;AT&amp;amp;T&lt;/b&gt; rises</title>
  <content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>One</p><p>two</p></div>
  </content></entry>
<entry><id>urn:a</id><updated>2027-01-02T02:00:00Z</updated>
  <title>Why &lt;b&gt; is bold</title><summary>Short</summary><content>Long</content></entry>
</feed>"""


def parse_document(document, http_charset=None):
    content = document.encode() if isinstance(document, str) else document
    return parse_feed(Source.from_bytes(content, None, http_charset), oldest_first=True)


def parse_rows(document, http_charset=None):
    return list(parse_document(document, http_charset).rows_by_key.values())


def test_atom_entries_are_sorted_by_date_and_the_body_is_the_summary_or_else_the_content():
    assert [(row.id, row.text, row.body) for row in parse_rows(ATOM)] == [
        ("urn:b", "AT&T rises", "One two"),
        ("urn:a", "Why <b> is bold", "Short"),
    ]


def test_undated_items_are_read_in_reverse_order_without_duplicates():
    assert [row.id for row in parse_rows(make_numbered_feed(1, 2, 2, 3))] == ["n1", "n2", "n3"]


@pytest.mark.parametrize(
    ("declared_encoding", "actual_encoding"),
    [
        ("gb2312", "gbk"),
        ("GBK", "gbk"),
        ("gb2312", "utf-8"),
        ("utf-8", "utf-8-sig"),
        ("utf-16", "utf-16"),
    ],
)
def test_chinese_is_decoded_in_the_declared_encoding_or_utf_8(declared_encoding, actual_encoding):
    document = make_rss(make_item(title=TITLE), declared_encoding=declared_encoding)
    assert [row.text for row in parse_rows(document.encode(actual_encoding))] == [TITLE]


@pytest.mark.parametrize(
    ("http_charset", "declared_encoding", "title_bytes", "expected"),
    [
        ("GBK", None, "央行".encode("gbk"), "央行"),
        ("gbk", "utf-8", "央行".encode("gbk"), "央行"),
        ("utf-8", "gbk", "央行".encode("gbk"), "央行"),
        ("iso-8859-1", "gbk", "央行".encode("gbk"), "央行"),
        ("iso-8859-1", None, "央行".encode(), "央行"),
        ("no-such-charset", "utf-8", TITLE.encode("gbk"), TITLE),
        (None, "GBK", b"\x805 " + "涨😀".encode("gb18030"), "€5 涨😀"),
        (None, "Big5", "宏碁€".encode("cp950") + "嘅".encode("big5hkscs"), "宏碁€嘅"),
        (None, "iso-8859-1", "“Café”".encode("cp1252"), "“Café”"),
        (None, "gb2312", TITLE.encode("gbk") + b"\xce", f"{TITLE}\ufffd"),
    ],
)
def test_a_feed_is_decoded_as_a_browser_would(
    http_charset, declared_encoding, title_bytes, expected
):
    content = make_rss(make_item(title="TITLE"), declared_encoding=declared_encoding).encode()
    rows = parse_rows(content.replace(b"TITLE", title_bytes), http_charset)
    assert [row.text for row in rows] == [expected]


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("<![CDATA[<font color=red>国足</font>&nbsp;取胜]]>", "国足 取胜"),
        ("&lt;b&gt;R&amp;amp;D&lt;/b&gt;\n  cut", "R&D cut"),
        ("&lt;IBM&gt; says 1 &lt; 2", "<IBM> says 1 < 2"),
        ("Marks & Spencer", "Marks & Spencer"),
        ("&lt;![CDATA[R&amp;amp;D &amp;#8211; cut]]&gt;", "R&D – cut"),
        ("A&nbsp;win&ZeroWidthSpace; &CounterClockwiseContourIntegral;", "A win\u200b ∳"),
        ("Goal &#55357;&#56832;", "Goal"),
    ],
)
def test_markup_is_removed_from_a_title_and_text_is_kept(title, expected):
    assert [row.text for row in parse_rows(make_rss(make_item(title=title)))] == [expected]


def test_markup_and_scripts_are_removed_from_a_body():
    summary = "<![CDATA[<p>One<br>t<i>w</i>o</p><script>x()</script><img src='a.png'>three]]>"
    (row,) = parse_rows(make_rss(make_item(title="A", description=summary)))
    assert row.body == "One two three"


def test_items_with_no_guid_stay_distinct_when_they_share_a_link():
    link = "https://news.example/"
    unlinked_item = make_item(title="C")
    rows = parse_rows(
        make_rss(unlinked_item, make_item(title="B", link=link), make_item(title="A", link=link))
    )
    assert [(row.text, row.id) for row in rows[:2]] == [("A", link), ("B", link)]
    assert rows[2].id == parse_rows(make_rss(unlinked_item))[0].id


def test_an_id_too_long_for_the_worker_is_replaced_by_the_key():
    (row,) = parse_rows(make_rss(make_item(title="A", guid="x" * 2000)))
    assert len(row.id) == 16


def test_the_summary_replaces_a_missing_title_and_an_item_with_neither_is_reported():
    document = make_rss(make_item(description="快讯"), make_item(guid="empty"))
    feed = parse_document(document)
    assert [(row.text, row.body) for row in feed.rows_by_key.values()] == [("快讯", None)]
    assert "Skipped 1 " in feed.warnings[0]


def test_a_truncated_feed_gives_its_complete_items_and_a_warning():
    truncated_content = make_numbered_feed(1, 2).partition("第1".encode())[0]
    feed = parse_document(truncated_content)
    assert [row.id for row in feed.rows_by_key.values()] == ["n2"]
    assert "truncated" in feed.warnings[0]


@pytest.mark.parametrize(
    "content", [b"", b"<!DOCTYPE html><html><title>News</title></html>", b"\xff"]
)
def test_content_that_is_not_a_feed_is_rejected(content):
    with pytest.raises(SluglineError, match="not RSS or Atom"):
        parse_rows(content)


def test_content_is_never_opened_as_a_path(tmp_path):
    path = tmp_path / "private.xml"
    path.write_bytes(make_numbered_feed(1))
    with pytest.raises(SluglineError, match="not RSS or Atom"):
        parse_rows(bytes(path))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_numbered_feed(1), True),
        (ATOM.encode("utf-16"), True),
        (b"\n<!doctype html>", True),
        (b"<IBM> rises\n", False),
        (b"<RSS> falls\n", False),
        (b"<b>Bold</b> move\n", False),
    ],
)
def test_markup_is_recognized_by_its_first_tag_and_a_ticker_is_not(content, expected):
    assert can_parse(Source.from_bytes(content)) == expected


def test_items_that_share_a_guid_are_distinct_and_have_distinct_ids():
    items = [
        make_item(guid="N/A", title=title, link=f"https://a.example/{title}") for title in "CBA"
    ]
    rows = parse_rows(make_rss(*items))
    assert [(row.text, row.id[-1]) for row in rows] == [("A", "A"), ("B", "B"), ("C", "C")]


@pytest.mark.parametrize(
    "caption",
    [
        "<image><title>Apples</title><link>https://a.example/apples</link></image>",
        "<source>Daily</source><media:content><media:title>Apples</media:title></media:content>",
        "<thumbnail><title>Apples</title></thumbnail>",
    ],
)
@pytest.mark.parametrize("template", ["<item>{0}{1}</item>", "<item>{1}{0}</item>"])
def test_a_caption_is_never_the_title(caption, template):
    item = template.format("<link>https://a.example/1</link><title>A win</title>", caption)
    assert [(row.text, row.id) for row in parse_rows(make_rss(item))] == [
        ("A win", "https://a.example/1")
    ]


def test_a_json_feed_gives_its_items_in_document_order(tmp_path):
    items = [
        {"id": 1, "title": "A win", "content_html": "<p>Late</p><script>x()</script>"},
        {"id": "b", "content_text": "A flash"},
    ]
    document = {"version": "https://jsonfeed.org/version/1.1", "title": "Wire", "items": items}
    rows = read_text(tmp_path, json.dumps(document), labelled=False)
    assert [(row.id, row.text, row.body, row.publisher) for row in rows] == [
        ("1", "A win", "Late", "Wire"),
        ("b", "A flash", None, "Wire"),
    ]


def test_a_news_sitemap_gives_its_titles_and_another_sitemap_is_refused():
    template = """<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"
      xmlns:n="http://www.google.com/schemas/sitemap-news/0.9" xmlns:i="urn:image">
      <url><loc>https://a.example/1</loc><i:image><i:title>Apples</i:title></i:image>{}</url>
      </urlset>"""
    news = """<n:news><n:publication><n:name>Wire</n:name></n:publication>
      <n:publication_date>2027-01-05</n:publication_date><n:title>A win</n:title></n:news>"""
    (row,) = parse_rows(template.format(news))
    assert (row.id, row.text, row.publisher) == ("https://a.example/1", "A win", "Wire")
    with pytest.raises(SluglineError, match="no titles"):
        parse_rows(template.format(""))
