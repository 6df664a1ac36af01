"""The records that `feed` sends for the rows of a file."""

import json
from datetime import date
from decimal import Decimal

import pytest

from slugline.feeds.encoder import RecordEncoder
from slugline.settings import WorkerSettings
from slugline.tables.record_keys import HeadlineLookup
from slugline.tables.rows import Row
from tests.support.feeds import make_item, make_rss
from tests.support.tables import read_text


def encode_text(directory, text, settings=None, **options):
    encoder = RecordEncoder(settings or WorkerSettings())
    rows = read_text(directory, text, labelled=False, keep_fields=True, **options)
    return [encoder.encode_row(row) for row in rows]


def test_every_field_of_a_json_record_is_sent_with_its_type_and_digits(tmp_path):
    text = '{"title":"a","id":"7","n":123456789012345678901234,"x":1.50,"meta":{"ok":[true,null]}}'
    assert encode_text(tmp_path, text) == [text.encode()]


def test_every_column_of_a_table_is_sent(tmp_path):
    (value,) = encode_text(tmp_path, "article_id,Headline,content,desk,,desk\n7,a,b,c,d,e\n")
    assert json.loads(value) == {
        "id": "7",
        "title": "a",
        "article_id": "7",
        "Headline": "a",
        "content": "b",
        "desk": "c",
        "column_5": "d",
        "desk_6": "e",
    }


def test_an_item_has_its_own_publisher_or_else_that_of_its_feed(tmp_path):
    items = [make_item(title="A - Daily", source="Daily"), make_item(title="B - Wire")]
    records = map(json.loads, encode_text(tmp_path, make_rss(*items)))
    assert [(record["title"], record["source"]) for record in records] == [
        ("A - Daily", "Daily"),
        ("B - Wire", "Wire"),
    ]


@pytest.mark.parametrize("text_field", [None, "headlines.0.value"])
def test_workers_find_the_chosen_text_whatever_else_the_row_has(tmp_path, text_field):
    fields = {"uri": "u", "title": "a", "headlines": [{"value": "b"}], "blurb": "c", "more": "d"}
    settings = WorkerSettings(text_field=text_field)
    options = {"text_column": "blurb", "body_column": "more"}
    (value,) = encode_text(tmp_path, json.dumps(fields), settings, **options)
    assert HeadlineLookup(text_field).extract_fields(json.loads(value)) == ("c", "d", None)


def test_a_large_row_is_neither_cut_nor_stripped_of_fields():
    fields = {"id": "3", "title": "a" * 200_000, "html": "x" * 1_000_000}
    value = RecordEncoder(WorkerSettings()).encode_row(Row(3, fields["title"], fields=fields))
    assert json.loads(value) == fields


def test_values_that_json_lacks_become_text():
    fields = {"day": date(2027, 1, 2), "price": Decimal("1.10"), "cut": "x\ud83d"}
    value = RecordEncoder(WorkerSettings()).encode_row(Row(1, "a", fields=fields))
    expected = {"day": "2027-01-02", "price": "1.10", "cut": "x\ufffd"}
    assert json.loads(value) == {"id": "1", "title": "a"} | expected
