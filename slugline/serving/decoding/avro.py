"""Decoding Avro with the writer's schema, into the values that JSON has."""

import secrets
import uuid
from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from itertools import batched
from typing import Any

import orjson
from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from slugline.kafka.record_format import encode_varint
from slugline.serving.decoding import scalars

# fastavro calls a registered function for each value of a logical type. This private type makes it
# convert only the values that JSON lacks, with no second pass over the record.
JSON_LOGICAL_TYPE = "slugline"
CONVERTED_TYPES = ("float", "double", "bytes", "fixed")
# The attributes that decoding needs. Registries accept defaults that fastavro would refuse.
RETAINED_ATTRIBUTES = ("type", "name", "namespace", "symbols", "size")
# The keys of the map as which several payloads are read. They are random, so no payload has one.
MAP_KEYS = [secrets.token_hex(8) for _ in range(256)]
ENCODED_MAP_KEYS = [encode_varint(len(key)) + key.encode() for key in MAP_KEYS]


class AvroDecoder:
    """Decodes payloads of the schema `definition`, which may use the types in `references`.

    The constructor and the methods raise errors of many types for invalid input.
    """

    def __init__(self, definition: str, references: Iterable[str] = ()) -> None:
        named_schemas: dict[str, Any] = {}
        for reference in references:
            parse_schema(_adapt_schema(orjson.loads(reference)), named_schemas)
        schema = _adapt_schema(orjson.loads(definition))
        self._schema = _parse_wrapper(schema, named_schemas)
        self._map_schema = _parse_wrapper({"type": "map", "values": schema}, named_schemas)

    def decode_payload(self, payload: bytes) -> Any:
        """Return the value in `payload`, all of whose bytes it must use.

        Avro has no checksum or tags, so only that shows a truncated record or a wrong schema.
        """
        return _read_wrapper(payload, self._schema)

    def decode_payloads(self, payloads: Sequence[bytes]) -> list[Any]:
        """Return `decode_payload` of each of `payloads`, or raise if any of them is invalid.

        Each call of fastavro has a fixed cost, so the payloads are read as the values of one map. A
        payload that is too short or too long shifts the next key or the end, which is detected.
        """
        values: list[Any] = []
        for chunk in batched(payloads, len(MAP_KEYS)):
            entries = b"".join(map(bytes.__add__, ENCODED_MAP_KEYS, chunk))
            decoded = _read_wrapper(encode_varint(len(chunk)) + entries + b"\0", self._map_schema)
            if list(decoded) != MAP_KEYS[: len(chunk)]:
                raise ValueError("a payload does not end with its last field")
            values += decoded.values()
        return values


def _parse_wrapper(schema: Any, named_schemas: dict[str, Any]) -> Any:
    """Return a parsed record whose one field has `schema`, as only a record keeps named types."""
    fields = [{"name": "value", "type": schema}]
    wrapper = {"type": "record", "name": "SluglineValue", "fields": fields}
    return parse_schema(wrapper, dict(named_schemas))


def _read_wrapper(data: bytes, wrapper_schema: Any) -> Any:
    """Return the field of the record in `data`, and raise `ValueError` if any byte is unused."""
    stream = BytesIO(data)
    wrapper: Any = schemaless_reader(stream, wrapper_schema)
    if stream.tell() != len(data):
        raise ValueError(f"{len(data) - stream.tell()} bytes follow the last field")
    return wrapper["value"]


def _adapt_schema(schema: Any) -> Any:
    """Return `schema` with the same encoding, and no logical type but `JSON_LOGICAL_TYPE`.

    A date or a time thus stays the integer that was written, which no time zone or range can alter.
    """
    if isinstance(schema, list):
        return list(map(_adapt_schema, schema))
    if not isinstance(schema, dict):
        return _adapt_schema({"type": schema}) if schema in CONVERTED_TYPES else schema
    adapted = {key: schema[key] for key in RETAINED_ATTRIBUTES if key in schema}
    if schema["type"] in CONVERTED_TYPES:
        adapted |= {"logicalType": JSON_LOGICAL_TYPE, "convert": _select_converter(schema)}
    elif schema["type"] in ("record", "error"):
        adapted["fields"] = [
            {"name": field["name"], "type": _adapt_schema(field["type"])}
            for field in schema["fields"]
        ]
    elif schema["type"] in ("array", "map"):
        key = "items" if schema["type"] == "array" else "values"
        adapted[key] = _adapt_schema(schema[key])
    elif schema["type"] != "enum":
        return _adapt_schema(schema["type"])
    return adapted


def _select_converter(schema: dict[str, Any]) -> Callable[[Any], Any]:
    """Return the function that gives the JSON form of a value of `schema`."""
    if schema["type"] == "float":
        return scalars.convert_float
    if schema["type"] == "double":
        return scalars.convert_double
    logical_type, scale = schema.get("logicalType"), schema.get("scale", 0)
    if logical_type == "decimal" and isinstance(scale, int):
        return lambda data: scalars.convert_decimal(data, scale)
    if logical_type == "uuid" and schema.get("size") == 16:
        return lambda data: str(uuid.UUID(bytes=data))
    return scalars.convert_bytes


def _convert_value(value: Any, writer_schema: Any, reader_schema: Any) -> Any:
    return writer_schema["convert"](value)


LOGICAL_READERS.update({f"{name}-{JSON_LOGICAL_TYPE}": _convert_value for name in CONVERTED_TYPES})
