"""The JSON form of Avro values."""

import json
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from io import BytesIO

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slugline.serving.decoding.avro import AvroDecoder

UUID = uuid.UUID(int=2**100 + 5)
DECIMAL = {"logicalType": "decimal", "precision": 30, "scale": 2}
FIXED = {"type": "fixed", "name": "Block", "size": 16}
BIG_DECIMAL = "-1234567890123456789012345678.90"


def encode_value(schema, value):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ("long", -(2**63), -(2**63)),
        ("double", 0.1 + 0.2, 0.30000000000000004),
        ("float", 0.1, 0.1),
        (["null", "double"], float("nan"), "NaN"),
        ({"type": "array", "items": "float"}, [float("-inf")], ["-Infinity"]),
        ({"type": "map", "values": "bytes"}, {"a": b"\xff\x00"}, {"a": "/wA="}),
        ({"type": "enum", "name": "Desk", "symbols": ["CITY", "WORLD"]}, "WORLD", "WORLD"),
        (FIXED, b"\xff" * 16, "/////////////////////w=="),
        (FIXED | {"logicalType": "uuid"}, UUID.bytes, str(UUID)),
        ({"type": "string", "logicalType": "uuid"}, str(UUID), str(UUID)),
        ({"type": "bytes"} | DECIMAL, Decimal(BIG_DECIMAL), BIG_DECIMAL),
        (FIXED | DECIMAL, Decimal("1.50"), "1.50"),
        ({"type": "int", "logicalType": "date"}, date(1970, 1, 3), 2),
        (
            {"type": "long", "logicalType": "timestamp-micros"},
            datetime(1970, 1, 1, 0, 0, 1, 5, UTC),
            1_000_005,
        ),
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**63 - 1, 2**63 - 1),
    ],
)
def test_a_value_is_decoded_without_loss(schema, value, expected):
    decoder, payload = AvroDecoder(json.dumps(schema)), encode_value(schema, value)
    assert decoder.decode_payload(payload) == expected
    assert decoder.decode_payloads([payload] * 300) == [expected] * 300


@given(st.lists(st.tuples(st.text(max_size=20), st.integers(0, 25), st.binary(max_size=3))))
def test_payloads_are_decoded_together_only_if_each_is_valid_alone(corruptions):
    fields = [{"name": "title", "type": "string"}, {"name": "rank", "type": ["null", "int"]}]
    schema = {"type": "record", "name": "Story", "fields": fields}
    decoder = AvroDecoder(json.dumps(schema))
    payloads = [
        encode_value(schema, {"title": title, "rank": None})[:length] + suffix
        for title, length, suffix in corruptions
    ]

    def decode_or_get_none(decode_payloads):
        with suppress(Exception):
            return list(decode_payloads(payloads))

    expected = decode_or_get_none(partial(map, decoder.decode_payload))
    assert decode_or_get_none(decoder.decode_payloads) == expected


def test_a_truncated_payload_is_not_completed_by_the_next_one():
    decoder = AvroDecoder('"string"')
    for payloads in ([b"\x06ab", b"c\x02d"], [b"\x02a\x02", b"b"], [b"\x02a", b"\x04b"]):
        with pytest.raises((EOFError, ValueError)):
            decoder.decode_payloads(payloads)


def test_a_default_that_only_a_lenient_registry_accepts_is_ignored():
    fields = [{"name": "title", "type": "string", "default": None}]
    decoder = AvroDecoder(json.dumps({"type": "record", "name": "Story", "fields": fields}))
    assert decoder.decode_payload(b"\x02a") == {"title": "a"}


def test_a_union_of_referenced_types_is_decoded_as_its_branch():
    references = [
        json.dumps(FIXED | DECIMAL | {"namespace": "shared"}),
        json.dumps(
            {"type": "record", "name": "a.Price", "fields": [{"name": "x", "type": "shared.Block"}]}
        ),
    ]
    decoder = AvroDecoder('["string", "a.Price"]', references)
    payload = b"\x02" + (150).to_bytes(16)
    assert decoder.decode_payload(payload) == {"x": "1.50"}
    assert decoder.decode_payloads([b"\0\x02a", payload]) == ["a", {"x": "1.50"}]


def test_unbounded_nesting_is_an_error_and_not_a_crash():
    fields = [{"name": "next", "type": ["null", "Node"]}]
    decoder = AvroDecoder(json.dumps({"type": "record", "name": "Node", "fields": fields}))
    with pytest.raises(RecursionError):
        decoder.decode_payload(b"\x02" * 900_000 + b"\x00")
