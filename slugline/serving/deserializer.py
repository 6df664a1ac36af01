"""Deserialization of Kafka records into a batch of headlines, as columns."""

import codecs
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from slugline.classifier.arrays import IntArray
from slugline.kafka.dead_letters import InvalidRecordError
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.records import InputHeaders, PartialValue, Record, RecordColumns, select_items
from slugline.serving.decoding.framing import split_frame
from slugline.serving.decoding.value_decoder import ValueDecoder
from slugline.serving.enrichment import Enricher, EnrichmentTemplate
from slugline.serving.loop_guard import ORIGIN_KEY, LoopGuard
from slugline.settings import KafkaSettings, WorkerSettings
from slugline.tables.json_paths import get_value_at_path
from slugline.tables.record_keys import HeadlineLookup
from slugline_schemas.messages import (
    MAX_CARRIED_BYTES,
    MAX_ID_CHARS,
    MAX_KEY_BYTES,
    MAX_RECORD_BYTES,
    TEXT_FIELDS,
)

# An older timestamp is not the time at which the record arrived. It may be in seconds, or unset.
MAX_TIMESTAMP_AGE_SECONDS = 365 * 24 * 3600


@dataclass
class RecordBatch:
    """The records of one poll. Each is a headline, a reject or a tombstone (a deletion).

    The headlines are columns, from `records` to `templates`, and the length is their number.
    """

    records: RecordColumns = field(default_factory=RecordColumns)
    ids: list[str | None] = field(default_factory=list)
    titles: list[str] = field(default_factory=list)
    bodies: list[str | None] = field(default_factory=list)
    publishers: list[str | None] | None = None
    """None if no headline names its publisher."""
    carried: list[bytes] | None = None
    """The fields named in `worker.carry_fields` as a JSON object. None without that setting."""
    templates: list[EnrichmentTemplate] | None = None
    """What each enriched record has beside its result. None unless `worker.output` is enriched."""
    rejects: list[tuple[Record, InvalidRecordError]] = field(default_factory=list)
    """The invalid records, which become dead letters, each with its error."""
    tombstone_count: int = 0
    timestamps: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """The Kafka timestamps, in milliseconds, of the records that have a plausible one."""
    next_offsets: NextOffsets = field(default_factory=dict)
    """The offsets to commit once the batch is delivered."""
    group_metadata: Any = None
    """The group member and generation that polled the batch, which a transaction must name."""

    def __len__(self) -> int:
        return len(self.titles)

    @property
    def record_count(self) -> int:
        """The number of headlines, rejects and tombstones."""
        return len(self.titles) + len(self.rejects) + self.tombstone_count

    def select_rows(self, indices: Sequence[int]) -> "RecordBatch":
        """Return a copy that has only the headlines at `indices`."""
        return replace(
            self,
            records=self.records.select_rows(indices),
            ids=select_items(self.ids, indices),
            titles=select_items(self.titles, indices),
            bodies=select_items(self.bodies, indices),
            publishers=self.publishers and select_items(self.publishers, indices),
            carried=self.carried and select_items(self.carried, indices),
            templates=self.templates and select_items(self.templates, indices),
        )


class _Headline(NamedTuple):
    """One row of a `RecordBatch`."""

    id: str | None
    title: str
    body: str | None
    publisher: str | None
    carried: bytes
    template: EnrichmentTemplate | None


class RecordDeserializer:
    """Extracts headlines from records, by the field mapping in `settings`.

    A value is JSON or plain text, or is Avro or Protobuf if `kafka` names a schema registry.
    """

    def __init__(self, settings: WorkerSettings, kafka: KafkaSettings | None = None) -> None:
        self._value_decoder = ValueDecoder(kafka)
        self._enricher = Enricher(settings.enrich_field) if settings.output == "enriched" else None
        self._loop_guard = LoopGuard(kafka, settings) if kafka and kafka.input_pattern else None
        self._is_plain_text = settings.plain_text
        # Plain text is read as the object {"title": text}.
        text_field = None if settings.plain_text else settings.text_field
        body_field = None if settings.plain_text else settings.body_field
        self._lookup = HeadlineLookup(text_field, body_field)
        self._missing_text_message = (
            "The record value is blank."
            if settings.plain_text
            else f"The record has no text in field {text_field or ' or '.join(TEXT_FIELDS)}."
        )
        self._id_field = "id" if settings.plain_text else settings.id_field
        self._carried_fields = () if settings.plain_text else settings.carry_fields

    def deserialize_batch(
        self, records: Sequence[Record], *, may_block: bool = True
    ) -> RecordBatch:
        """Return `records` as a batch. An invalid record goes to `rejects` and never raises.

        For a schema that is not loaded yet, it blocks on the registry, and raises
        `ServiceUnavailableError` if that fails. Unless it `may_block`, it raises
        `SchemaNotLoadedError` instead.
        """
        columns = RecordColumns.from_records(records)
        batch = self._deserialize_columns(columns, may_block)
        batch = batch or self._deserialize_each_record(columns, may_block)
        if batch.publishers is not None and not any(batch.publishers):
            batch.publishers = None
        batch.timestamps = select_plausible_timestamps(columns)
        return batch

    def convert_to_json(self, value: bytes, headers: InputHeaders, may_block: bool = True) -> bytes:
        """Return a record's value as JSON, which is not checked. Raises as `decode_value` does."""
        decoded = self._value_decoder.decode_value(value, headers, may_block)
        if not self._is_plain_text:
            return _serialize_decoded_value(decoded).removeprefix(codecs.BOM_UTF8)
        if split_frame(value, headers)[0] is None:
            decoded = _decode_utf8(value.removeprefix(codecs.BOM_UTF8))
        return _serialize_decoded_value({"title": decoded} if type(decoded) is str else decoded)

    def _deserialize_columns(self, records: RecordColumns, may_block: bool) -> RecordBatch | None:
        """Return the batch that `_deserialize_each_record` would, working a column at a time.

        Returns None if any record is invalid, or needs more than a lookup of its fields.
        """
        values: list[Any] = records.values
        if (
            self._carried_fields
            or "." in self._id_field
            or set(map(type, values)) != {bytes}
            or max(map(len, values)) > MAX_RECORD_BYTES
            or _get_max_length(records.keys) > MAX_KEY_BYTES
        ):
            return None
        if self._is_plain_text:
            return None if self._enricher else _deserialize_plain_text(records)
        try:
            documents = list(map(orjson.loads, values))
        except orjson.JSONDecodeError:
            try:
                values = self._value_decoder.decode_values(values, records.headers, may_block)
                documents = [orjson.loads(item) if type(item) is bytes else item for item in values]
            except (InvalidRecordError, orjson.JSONDecodeError):
                return None
        if set(map(type, documents)) != {dict} or self._has_returned_record(values, documents):
            return None
        ids: list[Any] = list(map(dict.get, documents, repeat(self._id_field)))
        id_types = set(map(type, ids))
        if id_types == {int}:
            ids = list(map(str, ids))
        elif not id_types <= {str, type(None)} or _get_max_length(ids) > MAX_ID_CHARS:
            return None
        titles, bodies, publishers = self._lookup.extract_columns(documents)
        if not all(titles):
            return None
        batch = RecordBatch(records, ids, titles, bodies, publishers)
        if self._enricher:
            json_values = map(_serialize_decoded_value, values)
            try:
                batch.templates = list(map(self._enricher.build_template, json_values, documents))
            except InvalidRecordError:
                return None
        return batch

    def _has_returned_record(self, values: list[Any], documents: list[dict[str, Any]]) -> bool:
        """Return True if any of `documents`, which are `values` parsed, has come back in a loop."""
        guard = self._loop_guard
        return guard is not None and any(
            type(value) is bytes and ORIGIN_KEY in value and guard.is_returned_record(document)
            for value, document in zip(values, documents, strict=True)
        )

    def _deserialize_each_record(self, records: RecordColumns, may_block: bool) -> RecordBatch:
        """Return `records` as a batch, with a reject for each invalid one."""
        batch = RecordBatch()
        headlines: dict[int, _Headline] = {}
        rows = zip(records.keys, records.values, records.headers, strict=True)
        for index, (key, value, headers) in enumerate(rows):
            headline = None
            try:
                if value is not None:
                    _check_size(key, value)
                    headline = self._parse_headline(self.convert_to_json(value, headers, may_block))
            except InvalidRecordError as error:
                # A new error has no traceback or context, which would keep frames alive.
                batch.rejects.append((records[index], InvalidRecordError(error.reason, str(error))))
                continue
            if headline is None:
                batch.tombstone_count += 1
            else:
                headlines[index] = headline
        batch.records = records.select_rows(list(headlines))
        if headlines:
            columns: list[Any] = list(map(list, zip(*headlines.values(), strict=True)))
            batch.ids, batch.titles, batch.bodies, batch.publishers, carried, templates = columns
            batch.carried = carried if self._carried_fields else None
            batch.templates = templates if self._enricher else None
        return batch

    def _parse_headline(self, value: bytes) -> _Headline | None:
        """Return the headline in the JSON `value`, or None if it is a deletion or in a loop.

        Raises `InvalidRecordError` for any other value with no headline.
        """
        fields = _parse_object(value)
        if self._has_returned_record([value], [fields]):
            return None
        title, body, publisher = self._lookup.extract_fields(fields)
        if title is None:
            if _is_deletion_event(fields):
                return None
            raise InvalidRecordError("no_text", self._missing_text_message)
        title = title.strip() if self._is_plain_text else title
        headline_id = self._extract_id(fields, value)
        carried = self._serialize_carried_fields(value) if self._carried_fields else b""
        template = self._enricher.build_template(value, fields, carried) if self._enricher else None
        return _Headline(headline_id, title, body, publisher, carried, template)

    def _extract_id(self, fields: dict[str, Any], value: bytes) -> str | None:
        """Return the id field as a string, exactly as `value` spells it, or None if it is absent.

        `fields` is `value` parsed. Raises `InvalidRecordError` for a wrong type or length.
        """
        headline_id = get_value_at_path(fields, self._id_field)
        if type(headline_id) is int:
            return str(headline_id)
        if type(headline_id) is float:  # orjson also rounds an integer over 64 bits to a float
            try:
                exact_fields = json.loads(value, parse_int=str, parse_float=str)
            except RecursionError:
                raise InvalidRecordError("not_json", "The JSON is nested too deeply.") from None
            headline_id = get_value_at_path(exact_fields, self._id_field)
        if headline_id is None:
            return None
        if not isinstance(headline_id, str):
            actual = f"a value of type {type(headline_id).__name__}"
        elif len(headline_id) > MAX_ID_CHARS:
            actual = f"{len(headline_id)} characters"
        else:
            return headline_id
        raise InvalidRecordError(
            "bad_id",
            f"Field {self._id_field!r} must be a number or a string of at most {MAX_ID_CHARS} "
            f"characters; got {actual}.",
        )

    def _serialize_carried_fields(self, value: bytes) -> bytes:
        """Return the `worker.carry_fields` of `value` as a JSON object, keyed by path.

        `value` is parsed again with the standard library, which does not round large integers.
        Raises `InvalidRecordError` if that fails or the object exceeds `MAX_CARRIED_BYTES`.
        """
        try:
            fields = json.loads(value)
            carried = {path: get_value_at_path(fields, path) for path in self._carried_fields}
            serialized = json.dumps(carried, ensure_ascii=False, separators=(",", ":")).encode()
        except (RecursionError, ValueError):
            raise InvalidRecordError(
                "not_json", "The JSON is nested too deeply, or has a number with too many digits."
            ) from None
        if len(serialized) > MAX_CARRIED_BYTES:
            raise InvalidRecordError(
                "too_large",
                f"The fields in worker.carry_fields may total {MAX_CARRIED_BYTES} bytes at most; "
                f"got {len(serialized)}.",
            )
        return serialized


def select_plausible_timestamps(records: RecordColumns) -> IntArray:
    """Return the timestamps, in milliseconds, that can be the times at which `records` arrived."""
    timestamps = np.array(records.timestamps, dtype=np.int64)
    plausible: IntArray = timestamps[timestamps > (time.time() - MAX_TIMESTAMP_AGE_SECONDS) * 1000]
    return plausible


def _deserialize_plain_text(records: RecordColumns) -> RecordBatch | None:
    """Return a headline for each of `records`, or None unless all are text that is not blank."""
    values: list[Any] = records.values
    try:
        if any(frame for frame, _ in map(split_frame, values, records.headers)):
            return None
        titles = [value.removeprefix(codecs.BOM_UTF8).decode().strip() for value in values]
    except (InvalidRecordError, UnicodeDecodeError):
        return None
    nulls: list[str | None] = [None] * len(titles)
    return RecordBatch(records, nulls, titles, nulls.copy()) if all(titles) else None


def _serialize_decoded_value(decoded: Any) -> bytes:
    """Return the JSON of a result of `decode_value`, or raise `InvalidRecordError`."""
    try:
        return decoded if type(decoded) is bytes else orjson.dumps(decoded)
    except orjson.JSONEncodeError as error:
        raise InvalidRecordError("undecodable", f"The value has no JSON form ({error}).") from None


def _parse_object(value: bytes) -> dict[str, Any]:
    """Return the JSON object in `value`, or raise `InvalidRecordError`."""
    try:
        fields = orjson.loads(value)
    except orjson.JSONDecodeError as error:
        _decode_utf8(value)  # raises the more specific error if the encoding is the cause
        raise InvalidRecordError("not_json", str(error)) from None
    if isinstance(fields, dict):
        return fields
    if isinstance(fields, str) and fields.lstrip().startswith("{"):
        detail = (
            "The record value is a string that contains JSON, so it was encoded twice (double "
            "encoding). Make the producer serialize the object once."
        )
    else:
        detail = 'The record value must be a JSON object, such as {"title": "..."}.'
    raise InvalidRecordError("not_an_object", detail)


def _is_deletion_event(fields: dict[str, Any]) -> bool:
    """Return True for Debezium's event of a deleted row or a truncated table.

    Kafka Connect may wrap the event, or the null value after it, in `schema` and `payload`.
    """
    event = fields["payload"] if fields.keys() == {"schema", "payload"} else fields
    if not isinstance(event, dict):
        return event is None
    is_envelope = "before" in event or "source" in event
    return is_envelope and event.get("op") in ("d", "t") and event.get("after") is None


def _decode_utf8(value: bytes) -> str:
    """Return `value` decoded as UTF-8, or raise `InvalidRecordError`."""
    try:
        return value.decode()
    except UnicodeDecodeError as error:
        raise InvalidRecordError(
            "not_utf8", f"The record value is not UTF-8 at byte {error.start}."
        ) from None


def _check_size(key: bytes | None, value: bytes) -> None:
    """Raise `InvalidRecordError` if `key` or `value` is too large, or `value` is incomplete."""
    if isinstance(value, PartialValue):
        actual = f"{value.record_size} bytes in all"
    elif len(value) > MAX_RECORD_BYTES or len(key or b"") > MAX_KEY_BYTES:
        actual = f"{len(value)} and {len(key or b'')}"
    else:
        return
    raise InvalidRecordError(
        "too_large",
        f"A record may have a value of {MAX_RECORD_BYTES} bytes and a key of {MAX_KEY_BYTES} bytes "
        f"at most; got {actual}.",
    )


def _get_max_length(items: Sequence[bytes | str | None]) -> int:
    """Return the length of the longest of `items` that is not None, or 0."""
    return max(map(len, filter(None, items)), default=0)
