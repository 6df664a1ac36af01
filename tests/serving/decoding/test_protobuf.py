"""Compiling `.proto` text, and the JSON form of Protobuf values."""

import sys

import pytest

from slugline.errors import ServiceUnavailableError
from slugline.serving.decoding.protobuf import ProtobufDecoder
from tests.support.schema_registry import compile_message_classes

VALUES_PROTO = """
syntax = "proto3";
import "google/protobuf/any.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
// import "commented.proto";
message Values {
  enum Desk { CITY = 0; WORLD = 1; }
  uint64 big_count = 1 [json_name = "date of import"];
  int32 zero = 2 [json_name = "z"];
  optional string unset = 3;
  float ratio = 4;
  repeated double scores = 5;
  bytes data = 6;
  repeated Desk desks = 7;
  map<int32, Values> children = 8;
  google.protobuf.Timestamp at = 9;
  google.protobuf.Int64Value wrapped = 10;
  google.protobuf.Any extra = 11;
}
"""


def test_every_value_is_decoded_without_loss():
    message = compile_message_classes({"values.proto": VALUES_PROTO})("Values")(
        big_count=2**64 - 1,
        ratio=0.1,
        scores=[0.1 + 0.2, float("inf")],
        data=b"\xff",
        desks=[1, 7],
        children={5: {"unset": ""}},
        at={"seconds": 1, "nanos": 5},
        wrapped={"value": 2**60},
        extra={"type_url": "types/Unknown", "value": b"\x08\x01"},
    )
    fields = ProtobufDecoder(VALUES_PROTO, {}).decode_payload(b"\0" + message.SerializeToString())
    assert fields.pop("children")["5"]["unset"] == ""
    assert fields == {
        "big_count": 2**64 - 1,
        "zero": 0,
        "ratio": 0.1,
        "scores": [0.30000000000000004, "Infinity"],
        "data": "/w==",
        "desks": ["WORLD", 7],
        "at": "1970-01-01T00:00:01.000000005Z",
        "wrapped": 2**60,
        "extra": {"type_url": "types/Unknown", "value": "CAE="},
    }


def test_the_files_that_serializers_import_without_a_reference_are_built_in():
    text = """
        syntax = "proto3";
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        import "google/type/date.proto";
        message Quote {
          confluent.type.Decimal price = 1 [(confluent.field_meta) = { tags: ["money"] }];
          google.type.Date day = 2;
        }
    """
    payload = b"\0" + b"\x0a\x05\x0a\x01\x0f\x18\x02" + b"\x12\x02\x18\x07"
    fields = ProtobufDecoder(text, {}).decode_payload(payload)
    assert fields == {"price": "0.15", "day": {"year": 0, "month": 0, "day": 7}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [('syntax = "proto3"; message {', "Expected message name"), ('import "a.proto";', "a.proto")],
)
def test_an_invalid_schema_is_an_error_that_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        ProtobufDecoder(text, {})


def test_a_compiler_that_cannot_run_is_not_blamed_on_the_schema(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    with pytest.raises(ServiceUnavailableError, match="Cannot run protoc"):
        ProtobufDecoder(VALUES_PROTO, {})
