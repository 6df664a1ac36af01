"""Building the dead letter for an invalid record, and copying headers from input to output."""

import base64

import orjson

from slugline.kafka.record_format import decode_headers
from slugline.kafka.records import (
    KEY_SCHEMA_ID_HEADER,
    VALUE_SCHEMA_ID_HEADER,
    InputHeaders,
    OutgoingColumns,
    OutgoingRecord,
    PartialValue,
    Record,
    get_headers,
)
from slugline_schemas.fields import get_utc_now
from slugline_schemas.messages import (
    MAX_DEAD_LETTER_BYTES,
    MAX_HEADER_BYTES,
    MAX_KEY_BYTES,
    DeadLetter,
    Origin,
    Reason,
)
from slugline_schemas.results import parse_result

# An input record cannot set these. Slugline writes the first three, and its values have no schema.
RESERVED_HEADERS = {"label", "model_version", "reason", VALUE_SCHEMA_ID_HEADER}
# Added to each header's size, so that a great number of empty headers also exceeds the limit.
HEADER_OVERHEAD_BYTES = 8

Headers = tuple[tuple[str, bytes], ...]


class InvalidRecordError(Exception):
    """A record cannot be processed. Send it to the dead-letter topic, and continue."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def get_origin(record: Record) -> Origin:
    """Return the position that identifies `record`."""
    return Origin(
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        topic_id=record.topic_id,
    )


def select_carried_headers(input_headers: InputHeaders, names: frozenset[str]) -> Headers:
    """Return the `input_headers` that are in `names`, to be copied to the output record.

    The id of the key's schema is always copied, as the key is. A repeated name has its last value.
    `RESERVED_HEADERS`, and values longer than `MAX_HEADER_BYTES`, are omitted.
    """
    allowed_names = (names - RESERVED_HEADERS) | {KEY_SCHEMA_ID_HEADER}
    headers = {name: value or b"" for name, value in input_headers if name in allowed_names}
    return tuple((name, value) for name, value in headers.items() if len(value) <= MAX_HEADER_BYTES)


def build_dead_letter(
    record: Record,
    error: InvalidRecordError,
    topic: str,
    carried_header_names: frozenset[str] = frozenset(),
) -> OutgoingRecord:
    """Return the record for the dead-letter `topic` that holds `record` and its `error`.

    So that the broker accepts it, an oversized value is truncated, and an oversized key or set of
    headers is omitted. The dead letter is then marked as `truncated`.
    """
    value = record.value or b""
    key = record.key if len(record.key or b"") <= MAX_KEY_BYTES else None
    input_headers = get_headers(record)
    headers_size = sum(
        HEADER_OVERHEAD_BYTES + len(name) + len(data) for name, data in input_headers
    )
    headers_fit = headers_size <= MAX_HEADER_BYTES
    stored_headers = input_headers if headers_fit else []
    is_value_truncated = len(value) > MAX_DEAD_LETTER_BYTES or isinstance(
        record.value, PartialValue
    )
    dead_letter = DeadLetter(
        reason=error.reason,
        detail=str(error),
        origin=get_origin(record),
        value_base64=_encode_base64(value[:MAX_DEAD_LETTER_BYTES]),
        headers_base64=[(name, _encode_base64(data)) for name, data in stored_headers],
        truncated=is_value_truncated or key != record.key or not headers_fit,
        failed_at=get_utc_now(),
    )
    carried_names = carried_header_names if headers_fit else frozenset()
    output_headers: Headers = (("reason", error.reason.encode()),)
    output_headers += select_carried_headers(record.headers, carried_names)
    output_value = orjson.dumps(dead_letter.model_dump(mode="json"))
    return OutgoingRecord(topic, output_value, key, output_headers, record.partition)


def build_label_topic_dead_letters(
    results: OutgoingColumns, cause: str, topic: str
) -> list[OutgoingRecord]:
    """Return a record for the dead-letter `topic` for each of `results`.

    `cause` is why their label topic cannot take them. An oversized result is truncated.
    """
    dead_letters = []
    rows = zip(results.values, results.keys, results.encoded_headers, strict=True)
    for value, key, encoded_headers in rows:
        result_headers = decode_headers(encoded_headers)
        dead_letter = DeadLetter(
            reason="no_label_topic",
            detail=cause,
            origin=get_result_origin(value),
            destination=results.topic,
            value_base64=_encode_base64(value[:MAX_DEAD_LETTER_BYTES]),
            headers_base64=[(name, _encode_base64(data or b"")) for name, data in result_headers],
            truncated=len(value) > MAX_DEAD_LETTER_BYTES,
            failed_at=get_utc_now(),
        )
        output_value = orjson.dumps(dead_letter.model_dump(mode="json"))
        headers: Headers = (("reason", dead_letter.reason.encode()),)
        headers += select_carried_headers(result_headers, frozenset())
        dead_letters.append(
            OutgoingRecord(topic, output_value, key, headers, dead_letter.origin.partition)
        )
    return dead_letters


def get_result_origin(value: bytes) -> Origin:
    """Return the origin in `value`, an output record that a worker has serialized."""
    result = parse_result(value)
    assert result is not None
    return Origin.model_validate(result["origin"])


def remove_dead_letter_value(value: bytes) -> bytes:
    """Return the dead letter `value` without its record, which `replay` reads from its origin."""
    changes = {"value_base64": "", "headers_base64": [], "truncated": True}
    return orjson.dumps(orjson.loads(value) | changes)


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
