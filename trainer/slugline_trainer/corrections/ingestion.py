"""Ingestion of corrections from their Kafka topic into the store."""

import codecs
import time
from contextlib import suppress
from datetime import UTC, datetime

import orjson
import structlog
from pydantic import ValidationError

from slugline.errors import ServiceUnavailableError, describe_error
from slugline.kafka import internals
from slugline.kafka.connection import translate_errors
from slugline.kafka.consumer import METADATA_TIMEOUT_MS, TRANSIENT_ERRORS, GroupConsumer
from slugline.kafka.dead_letters import InvalidRecordError, build_dead_letter
from slugline.kafka.groups import inherit_offsets
from slugline.kafka.offsets import get_next_offsets
from slugline.kafka.producer import Producer
from slugline.kafka.records import MAX_BATCH_BYTES, Record
from slugline.kafka.topics import require_topics
from slugline.registry.registry import Registry
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import KafkaSettings, WorkerSettings
from slugline.tables.columns.names import PUBLISHER_NAMES
from slugline.tables.labels import parse_labels
from slugline.tables.record_keys import find_keys, parse_publisher
from slugline_schemas.corrections import CorrectionBatch, StoredCorrection
from slugline_schemas.messages import MAX_BODY_CHARS, Correction
from slugline_trainer.corrections.ordering import SendTimeEstimator
from slugline_trainer.corrections.store_offsets import StoreOffsets

GROUP_SUFFIX = ".corrections"
MAX_BATCH_SIZE = 2000
BATCH_WINDOW_SECONDS = 1

log = structlog.get_logger()


class _EndOffsetConsumer(GroupConsumer):
    """A group consumer that can also ask where its partitions end, and seek in them."""

    def fetch_end_offsets(self) -> dict[int, int]:
        """Return each assigned partition's end offset, or nothing after a transient error."""
        with translate_errors(self._settings), suppress(*TRANSIENT_ERRORS):
            if partitions := list(self._consumer.assignment()):
                offsets = self._consumer.end_offsets(partitions, timeout_ms=METADATA_TIMEOUT_MS)
                return {partition: offset for (_, partition), offset in offsets.items()}
        return {}

    def get_positions(self) -> dict[int, int]:
        """Return the next offset to poll in each assigned partition for which it is known."""
        positions = internals.get_positions(self._consumer)
        return {partition: offset for (_, partition), offset in positions.items()}

    def seek_to_offsets(self, offsets: dict[int, int]) -> None:
        """Make the next poll of each partition in `offsets` start at its offset."""
        for assigned in self._consumer.assignment():
            if assigned.partition in offsets:
                self._consumer.seek(assigned, offsets[assigned.partition])


class CorrectionConsumer:
    """Consumes the corrections topic, in a consumer group that all trainers share.

    After any error, close the instance and create a new one.
    """

    def __init__(self, registry: Registry, kafka: KafkaSettings) -> None:
        self._deserializer = RecordDeserializer(WorkerSettings(), kafka)
        require_topics(kafka, [kafka.corrections_topic, kafka.dead_letter_topic])
        has_consumed = registry.corrections.get_last_number() > 0
        topic, group = kafka.corrections_topic, kafka.worker_group + GROUP_SUFFIX
        inherit_offsets(kafka, topic, has_consumed=has_consumed, group_suffix=GROUP_SUFFIX)
        overrides = {"input_topic": topic, "group": group}
        self._consumer = _EndOffsetConsumer(kafka.model_copy(update=overrides))
        self._send_times = SendTimeEstimator()
        self._producer = Producer(kafka)
        self._dead_letter_topic = kafka.dead_letter_topic
        self._registry = registry
        self._store_offsets = StoreOffsets(registry, self._consumer.get_offset_metadata(topic))

    def ingest_batch(self) -> bool:
        """Poll for up to `BATCH_WINDOW_SECONDS`, store the corrections, then commit the offsets.

        Return False if the topic had no new records. If the consumer must first join its group,
        do only that and return True, because records may be pending. Raise `StoreMismatchError`,
        and commit nothing, if the store lacks the release that Redis has.
        """
        if self._consumer.needs_join:
            self._consumer.join_group()
            self._store_offsets.reset_checks()
            return True
        request_time = time.time()
        self._send_times.record_end_offsets(self._consumer.fetch_end_offsets(), request_time)
        records: list[Record] = []
        byte_count = 0
        deadline = time.monotonic() + BATCH_WINDOW_SECONDS
        while len(records) < MAX_BATCH_SIZE and byte_count < MAX_BATCH_BYTES:
            polled = self._consumer.poll(MAX_BATCH_SIZE - len(records))
            records += polled
            byte_count += polled.byte_count
            if time.monotonic() >= deadline:
                break
        if records:
            # An unmounted store accepts writes, which are lost when it is mounted again. If this
            # check cannot tell, as while Redis is down, `_rewind_to_store` later reads them again.
            with suppress(ServiceUnavailableError):
                self._registry.require_matching_store()
        if self._rewind_to_store(records):
            return True
        if records:
            self._store_records(records)
            self._store_offsets.save_offsets(
                {record.partition: record.offset + 1 for record in records}
            )
            self._consumer.commit(get_next_offsets(records))
        return bool(records)

    def close(self) -> None:
        """Close the Kafka clients."""
        self._producer.close()
        self._consumer.close()

    def _rewind_to_store(self, records: list[Record]) -> bool:
        """Seek back if the store may lack earlier records, and return True to discard `records`."""
        first_offsets = {record.partition: record.offset for record in reversed(records)}
        positions = self._consumer.get_positions()
        rewind_offsets = self._store_offsets.find_rewind_offsets(positions, first_offsets)
        if rewind_offsets:
            self._consumer.seek_to_offsets(first_offsets | rewind_offsets)
        return bool(rewind_offsets)

    def _store_records(self, records: list[Record]) -> None:
        """Store the valid records as one batch, and send the invalid ones as dead letters."""
        corrections, dead_letters = [], []
        for send_time, record in self._send_times.order_records(records, time.time()):
            if record.value is None:  # a tombstone
                continue
            try:
                correction = parse_correction(
                    self._deserializer.convert_to_json(record.value, record.headers)
                )
            except InvalidRecordError as error:
                dead_letters.append(build_dead_letter(record, error, self._dead_letter_topic))
                continue
            sent_at = datetime.fromtimestamp(send_time, UTC)
            fields = {"partition": record.partition, "sent_at": sent_at}
            corrections.append(correction.model_copy(update=fields))
        self._producer.send(dead_letters)
        if corrections:
            self._registry.corrections.append_record(CorrectionBatch(corrections=corrections))
        log.info("Stored corrections", stored=len(corrections), dead_letters=len(dead_letters))


def parse_correction(value: bytes) -> StoredCorrection:
    """Parse a Kafka record's JSON value as a correction, or raise `InvalidRecordError`.

    The label is parsed into a list as it would be in a training file. The title and the body are
    truncated to `MAX_BODY_CHARS`, beyond which no model reads.
    """
    remedy = 'Send {"title": "...", "label": "..."}.'
    value = value.removeprefix(codecs.BOM_UTF8)
    try:
        correction = Correction.model_validate_json(value)
    except ValidationError as error:
        raise InvalidRecordError("bad_correction", f"{describe_error(error)}. {remedy}") from None
    labels = parse_labels(correction.label)
    title = correction.title.strip()
    if not labels or not title:
        blank_field = "label" if title else "title"
        raise InvalidRecordError("bad_correction", f"Field {blank_field!r} is blank. {remedy}")
    if correction.retracted and not correction.correction_id:
        raise InvalidRecordError("bad_correction", "Field 'retracted' requires 'correction_id'.")
    body = None if correction.body is None else correction.body[:MAX_BODY_CHARS]
    return StoredCorrection.model_construct(
        title=title[:MAX_BODY_CHARS],
        label=list(labels),
        body=body,
        editor=correction.editor,
        publisher=_find_publisher(value),
        correction_id=correction.correction_id,
        retracted=bool(correction.retracted),
    )


def _find_publisher(value: bytes) -> str | None:
    """Return the publisher that the JSON object `value` names, as a worker would read it."""
    with suppress(orjson.JSONDecodeError):  # pydantic accepts NaN in other fields; orjson does not
        fields = orjson.loads(value)
        for key in find_keys(list(fields), None, PUBLISHER_NAMES):
            if publisher := parse_publisher(fields[key]):
                return publisher
    return None
