"""Confluent's framings, which name the schema of a record's value.

A frame is byte 0 and a 4-byte id, or byte 1 and a 16-byte GUID. It is the value of the header
`__value_schema_id`, or else the start of the record's value. Protobuf's message indexes follow it.
"""

import uuid

from slugline.kafka.dead_letters import InvalidRecordError
from slugline.kafka.records import VALUE_SCHEMA_ID_HEADER, InputHeaders

# By the first byte. Neither JSON nor a headline starts with one of these.
FRAME_SIZES = {b"\x00": 5, b"\x01": 17}


def split_frame(value: bytes, headers: InputHeaders) -> tuple[bytes | None, bytes]:
    """Return the record's frame, or None if it has none, and the payload that follows it.

    Raises `InvalidRecordError` if the frame is truncated, or a header has one of an unknown kind.
    """
    header = None
    for name, data in headers:
        if name == VALUE_SCHEMA_ID_HEADER:
            header = data
    framed = header or value
    size = FRAME_SIZES.get(framed[:1])
    if size is None and not header:
        return None, value
    if size is None or len(framed) < size:
        raise InvalidRecordError(
            "undecodable",
            f"The {f'header {VALUE_SCHEMA_ID_HEADER}' if header else 'record value'} must start "
            f"with byte 0 and a 4-byte schema id, or byte 1 and a GUID; got 0x{framed[:17].hex()}.",
        )
    return framed[:size], header[size:] + value if header else value[size:]


def parse_schema_id(frame: bytes) -> int | uuid.UUID:
    """Return the id or the GUID in a `frame` from `split_frame`."""
    return uuid.UUID(bytes=frame[1:]) if frame[0] else int.from_bytes(frame[1:], signed=True)
