"""Decoding a record's value by the schema that its frame names."""

import math
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import orjson

from slugline.errors import ServiceUnavailableError, describe_error
from slugline.kafka.dead_letters import InvalidRecordError
from slugline.kafka.records import InputHeaders
from slugline.serving.decoding.framing import parse_schema_id, split_frame
from slugline.serving.decoding.registry_client import (
    Schema,
    SchemaRegistryClient,
    SchemaRegistryError,
    UnknownSchemaError,
)
from slugline.settings import KafkaSettings
from slugline_schemas.messages import Reason

MAX_CACHED_SCHEMAS = 1000
# A schema that is missing or invalid is requested again after this time, so a replay can succeed.
REJECTION_CACHE_SECONDS = 5

PayloadDecoder = Callable[[bytes], Any]


class SchemaNotLoadedError(Exception):
    """Decoding needs a request to the registry. Call again where blocking is allowed."""


class _CacheEntry(NamedTuple):
    decode_payload: PayloadDecoder
    expires_at: float = math.inf
    decode_payloads: Callable[[Sequence[bytes]], list[Any]] | None = None
    """A faster way to decode several payloads, if the format has one."""


class ValueDecoder:
    """Decodes values with the schemas in the registry of `settings`, if it names one."""

    def __init__(self, settings: KafkaSettings | None) -> None:
        has_registry = settings and settings.schema_registry_url
        self._registry = SchemaRegistryClient(settings) if settings and has_registry else None
        self._cache: dict[bytes, _CacheEntry] = {}

    def decode_value(self, value: bytes, headers: InputHeaders, may_block: bool) -> Any:
        """Return the decoded Avro or Protobuf in `value`, or else its bytes without any frame.

        A decoded value has only JSON's types, so it is never `bytes`. Raises `InvalidRecordError`
        if no retry could decode it. For a new schema it raises `SchemaNotLoadedError`, unless it
        `may_block` on the registry, and then `ServiceUnavailableError` if that fails.
        """
        return self._decode_payload(*split_frame(value, headers), may_block)

    def decode_values(
        self, values: Sequence[bytes], headers: Sequence[InputHeaders], may_block: bool
    ) -> list[Any]:
        """Return `decode_value` of each of `values`, and raise as it does."""
        decoded = []
        for frame, run in groupby(map(split_frame, values, headers), itemgetter(0)):
            decoded += self._decode_payloads(frame, [payload for _, payload in run], may_block)
        return decoded

    def _decode_payloads(
        self, frame: bytes | None, payloads: list[bytes], may_block: bool
    ) -> list[Any]:
        """Return `_decode_payload` of each of `payloads`, which have the same `frame`."""
        entry = self._cache.get(frame or b"")
        decode_payloads = entry.decode_payloads if entry and len(payloads) > 1 else None
        if decode_payloads and b"{" not in {payload[:1] for payload in payloads}:
            with suppress(Exception):  # decoding them one by one finds the invalid payload
                return decode_payloads(payloads)
        return [self._decode_payload(frame, payload, may_block) for payload in payloads]

    def _decode_payload(self, frame: bytes | None, payload: bytes, may_block: bool) -> Any:
        """Return what `decode_value` does, for the `payload` that follows `frame`."""
        if frame is None or (payload[:1] == b"{" and _is_json(payload)):
            return payload
        entry = self._cache.get(frame)
        if entry is None or entry.expires_at < time.monotonic():
            if self._registry is None:
                return _require_json(payload, frame)
            if not may_block:
                raise SchemaNotLoadedError
            if len(self._cache) >= MAX_CACHED_SCHEMAS:
                self._cache.clear()
            entry = self._cache[frame] = _load_entry(self._registry, parse_schema_id(frame))
        try:
            return entry.decode_payload(payload)
        except InvalidRecordError:
            raise
        except Exception as error:  # the libraries have no common base class for invalid input
            raise InvalidRecordError(
                "undecodable",
                f"The record value does not match schema {parse_schema_id(frame)} "
                f"({describe_error(error)}).",
            ) from None


def _load_entry(registry: SchemaRegistryClient, schema_id: int | uuid.UUID) -> _CacheEntry:
    """Fetch a schema, and return its decoder, or else one that rejects every payload."""
    reason: Reason
    try:
        return _build_entry(registry, schema_id)
    except UnknownSchemaError as error:
        reason, detail = "unknown_schema", f"Schema {schema_id} is unknown: {error}."
    except ServiceUnavailableError:
        raise
    except (ImportError, MemoryError) as error:  # a fault of this host, and not of the schema
        raise ServiceUnavailableError(
            f"Cannot load schema {schema_id} ({describe_error(error)}). Check the installation."
        ) from error
    except Exception as error:
        reason, detail = "undecodable", f"Schema {schema_id} is invalid ({describe_error(error)})."
    expires_at = time.monotonic() + REJECTION_CACHE_SECONDS
    return _CacheEntry(partial(_reject_payload, reason, detail), expires_at)


def _build_entry(registry: SchemaRegistryClient, schema_id: int | uuid.UUID) -> _CacheEntry:
    """Return the decoders of a schema. Only its own format's library is imported."""
    schema = registry.fetch_schema(schema_id)
    if schema.type == "JSON":
        return _CacheEntry(bytes)
    if schema.type == "PROTOBUF":
        return _CacheEntry(_build_protobuf_decoder(registry, schema_id, schema))
    if schema.type not in (None, "AVRO"):
        raise ValueError(f"its type {schema.type} is not AVRO, PROTOBUF or JSON")
    from slugline.serving.decoding.avro import AvroDecoder

    references = _get_definitions(registry.fetch_references(schema))
    decoder = AvroDecoder(schema.definition, references.values())
    return _CacheEntry(decoder.decode_payload, decode_payloads=decoder.decode_payloads)


def _build_protobuf_decoder(
    registry: SchemaRegistryClient, schema_id: int | uuid.UUID, schema: Schema
) -> PayloadDecoder:
    """Return the decoder of a Protobuf `schema`, from the registry's descriptors if need be.

    Confluent's registry can print text that protoc refuses, such as an explicit map entry. The text
    is tried first all the same, because Apicurio fails to serialize a file that has a package.
    """
    from slugline.serving.decoding.protobuf import ProtobufDecoder

    references = _get_definitions(registry.fetch_references(schema))
    try:
        return ProtobufDecoder(schema.definition, references).decode_payload
    except ValueError as error:
        text_error = error
    try:
        schema = registry.fetch_schema(schema_id, serialized=True)
        references = _get_definitions(registry.fetch_references(schema, serialized=True))
    except SchemaRegistryError as error:
        if error.status in (400, 422, 500):
            raise text_error from None
        raise
    return ProtobufDecoder(schema.definition, references).decode_payload


def _get_definitions(schemas: dict[str, Schema]) -> dict[str, str]:
    return {name: schema.definition for name, schema in schemas.items()}


def _reject_payload(reason: Reason, detail: str, payload: bytes) -> NoReturn:
    raise InvalidRecordError(reason, detail)


def _require_json(payload: bytes, frame: bytes) -> bytes:
    """Return a `payload` that is JSON or starts like it. Any other needs a registry, so raise."""
    if payload.startswith(b'{"') or _is_json(payload):
        return payload
    raise InvalidRecordError(
        "unknown_schema",
        f"The record names schema {parse_schema_id(frame)}, and is not JSON. To read Avro or "
        "Protobuf, set kafka.schema_registry_url.",
    )


def _is_json(payload: bytes) -> bool:
    try:
        orjson.loads(payload)
    except orjson.JSONDecodeError:
        return False
    return True
