"""Deserialization of valid and invalid record values."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import WorkerSettings
from slugline_schemas.messages import Headline
from tests.support.records import make_records


def deserialize_values(*values, key=None, **settings):
    records = make_records(values, key=key)
    return RecordDeserializer(WorkerSettings(**settings)).deserialize_batch(records)


@pytest.mark.parametrize("id_literal", ["0", "-5", '"007"', "1" * 30, "1.50", "1e3"])
def test_an_id_is_echoed_exactly(id_literal):
    batch = deserialize_values(f'{{"id": {id_literal}, "title": "x"}}'.encode())
    assert batch.ids == [id_literal.strip('"')]


@pytest.mark.parametrize("field", ["title", "headline", "text"])
def test_the_deserializer_and_the_schema_read_the_same_fields(field):
    value = json.dumps({field: "新闻"}).encode()
    batch = deserialize_values(b"\xef\xbb\xbf" + value)
    assert (batch.ids, batch.titles) == ([None], [Headline.model_validate_json(value).title])


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"", "not_json"),
        (b'{"title": "cut', "not_json"),
        (b'{"title": "half \\ud83d"}', "not_json"),
        (b"[" * 100_000, "not_json"),
        ('{"title": "新闻"}'.encode("gbk"), "not_utf8"),
        (b"[]", "not_an_object"),
        (b'{"title": " \\u3000"}', "no_text"),
        (b'{"title": 5}', "no_text"),
        (b'{"title": "x", "id": true}', "bad_id"),
        (b'{"title": "x", "id": "' + b"9" * 2000 + b'"}', "bad_id"),
        (b" " * 1_100_000, "too_large"),
    ],
    ids=lambda value: str(value[:16]),
)
def test_an_invalid_record_is_rejected_with_its_reason(value, reason):
    assert [error.reason for _, error in deserialize_values(value).rejects] == [reason]


def test_double_encoding_is_named_as_the_cause():
    [(_, error)] = deserialize_values(json.dumps(json.dumps({"title": "x"})).encode()).rejects
    assert (error.reason, "encoded twice" in str(error)) == ("not_an_object", True)


@pytest.mark.parametrize("has_envelope", [False, True])
def test_a_debezium_delete_is_a_tombstone(has_envelope):
    events = [
        {"before": None, "after": {"title": "x"}, "op": "c"},
        {"before": {"title": "x"}, "after": None, "op": "d"},
        {"source": {"table": "stories"}, "op": "t"},
        {"before": {"title": "x"}, "after": {"title": ""}, "op": "u"},
    ]
    if has_envelope:
        events = [{"schema": {}, "payload": event} for event in events]
    values = [json.dumps(event).encode() for event in events]
    batch = deserialize_values(*values, text_field="payload." * has_envelope + "after.title")
    assert (batch.titles, batch.tombstone_count) == (["x"], 2)
    assert [error.reason for _, error in batch.rejects] == ["no_text"]


def test_a_configured_path_reaches_nested_fields():
    value = json.dumps({"meta": {"uri": 7}, "headlines": [{"value": "x"}]}).encode()
    batch = deserialize_values(value, text_field="headlines.0.value", id_field="meta.uri")
    assert (batch.ids, batch.titles) == (["7"], ["x"])


def test_plain_text_records_are_not_parsed_as_json():
    batch = deserialize_values("{新闻}\n".encode(), b" ", plain_text=True)
    assert batch.titles == ["{新闻}"]
    assert len(batch.rejects) == 1
    assert deserialize_values("\ufeff{新闻}\n".encode(), plain_text=True).titles == ["{新闻}"]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["id", "title", "0"]), inner),
    max_leaves=6,
)


@given(
    st.lists(st.none() | st.binary() | JSON_VALUES.map(lambda value: json.dumps(value).encode())),
    st.sampled_from([None, "title.0", "id.title.²"]),
)
def test_every_record_is_exactly_one_of_headline_reject_and_tombstone(values, path):
    batch = deserialize_values(*values, text_field=path)
    assert batch.record_count == len(values)
    assert batch.tombstone_count == values.count(None)


@pytest.mark.parametrize(
    ("fields", "settings", "body"),
    [
        ({"title": "t", "content": "b"}, {}, "b"),
        ({"headline": "t", "text": "b", "body": None}, {}, "b"),
        ({"text": "the title"}, {}, None),
        ({"title": "t", "body": ["b"]}, {}, None),
        (
            {"title": "t", "body": "x", "bodies": [{"value": "b"}]},
            {"body_field": "bodies.0.value"},
            "b",
        ),
    ],
)
def test_the_body_is_read_from_the_same_fields_as_in_files(fields, settings, body):
    assert deserialize_values(json.dumps(fields).encode(), **settings).bodies == [body]


HEADLINE_FIELDS = st.fixed_dictionaries(
    {"title": st.sampled_from(["a", "新闻", "b", " ", ""])},
    optional={
        "id": st.sampled_from([1, 2**70, "x", "", None, True, 1.5]),
        "source": st.sampled_from(["Wire", {"name": "Daily"}, 3]),
        "text": st.just("body"),
    },
)


@given(st.lists(HEADLINE_FIELDS, max_size=4))
def test_a_record_is_read_the_same_in_any_batch(documents):
    def list_rows(batch):
        publishers = batch.publishers or [None] * len(batch)
        columns = (batch.records.values, batch.ids, batch.titles, batch.bodies, publishers)
        return list(zip(*columns, strict=True))

    values = [json.dumps(fields).encode() for fields in documents]
    # A tombstone makes the deserializer read one record at a time.
    expected = list_rows(deserialize_values(*values, None))
    assert list_rows(deserialize_values(*values)) == expected
    assert [row for value in values for row in list_rows(deserialize_values(value))] == expected


def test_the_publisher_is_read_from_either_field():
    documents = [{"source": "Wire"}, {"publisher": {"name": "Daily"}}, {}]
    values = [json.dumps({"title": "t"} | fields).encode() for fields in documents]
    assert deserialize_values(*values).publishers == ["Wire", "Daily", None]
