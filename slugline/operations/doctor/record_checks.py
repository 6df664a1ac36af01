"""Checks that a worker, with these settings, can use the schema registry and read its input."""

import socket
import ssl
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import orjson

from slugline.errors import ServiceUnavailableError
from slugline.kafka.dead_letters import InvalidRecordError
from slugline.kafka.login import CredentialsError
from slugline.kafka.records import Record
from slugline.kafka.topic_reader import TopicReader
from slugline.operations.doctor.findings import FaultKind, Finding
from slugline.serving.decoding.registry_client import (
    SchemaRegistryClient,
    SchemaRegistryError,
    UnknownSchemaError,
)
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import KafkaSettings, Settings
from slugline.tables.json_paths import iter_string_fields

RECORDS_PER_PARTITION = 5
# No registry has reached this id, so no access rule applies to it.
UNUSED_SCHEMA_ID = 2**31 - 1
# For these reasons the field mapping is not the cause, and the error has its own remedy.
NON_MAPPING_REASONS = ("unknown_schema", "undecodable", "too_large")


def check_schema_registry(settings: Settings) -> Iterator[Finding]:
    """Request a schema as a worker does, if a registry is set."""
    if not settings.kafka.schema_registry_url:
        return
    registry = SchemaRegistryClient(settings.kafka)
    try:
        with suppress(UnknownSchemaError):
            registry.fetch_schema(UNUSED_SCHEMA_ID)
    except SchemaRegistryError as error:
        yield Finding("schema registry", str(error), _classify_failure(error))
    else:
        yield Finding("schema registry", f"{registry.url} answers requests for schemas.")


def read_latest_records(kafka: KafkaSettings, topics: Sequence[str]) -> list[Record]:
    """Return the last `RECORDS_PER_PARTITION` records of each partition of `topics`."""
    records: list[Record] = []
    for topic in topics:
        with closing(TopicReader(kafka, topic)) as reader:
            latest_ranges = {
                partition: offsets[-RECORDS_PER_PARTITION:]
                for partition, offsets in reader.offset_ranges.items()
            }
            records += reader.read_records(latest_ranges)
    return records


def check_field_mapping(settings: Settings, records: list[Record]) -> Iterator[Finding]:
    """Deserialize `records` as a worker does, and yield the findings for each of their topics."""
    deserializer = RecordDeserializer(settings.worker, settings.kafka)
    topics = list(dict.fromkeys(record.topic for record in records))
    findings: list[Finding] = []
    for topic in topics:
        subject = f"record in {topic}" if len(topics) > 1 else "record"
        topic_records = [record for record in records if record.topic == topic]
        try:
            findings += _check_records(deserializer, topic_records, subject)
        except ServiceUnavailableError as error:
            findings.append(
                Finding(subject, f"Workers would pause. {error}", _classify_failure(error))
            )
    yield from findings or [
        Finding("record", "The input topic has no record to test the field mapping on.")
    ]


def _check_records(
    deserializer: RecordDeserializer, records: list[Record], subject: str
) -> Iterator[Finding]:
    """Yield examples of `records`, and a finding for each reason of rejection.

    The rejections count as a fault only if more than half of the records would be dead letters.
    """
    batch = deserializer.deserialize_batch(records)
    for index, title in enumerate(batch.titles[:3]):
        body = batch.bodies[index] if batch.bodies else None
        body_note = f", a body of {len(body):,} characters" if body else ""
        yield Finding(subject, f"id {batch.ids[index]!r}, title {title[:60]!r}{body_note}")
    record_count = len(batch) + len(batch.rejects)
    # The details of one reason differ in sizes and positions, so only the latest is shown.
    latest_rejects = {error.reason: (record, error) for record, error in batch.rejects}
    for reason, count in Counter(error.reason for _, error in batch.rejects).most_common():
        record, error = latest_rejects[reason]
        detail = (
            f"{count} of the latest {record_count} would be dead letters ({reason}: "
            f"{str(error).rstrip('.')})."
        )
        if reason not in NON_MAPPING_REASONS:
            detail += " See worker.text_field and worker.plain_text."
            detail += _suggest_text_fields(deserializer, record)
        yield Finding(subject, detail, "mapping" if len(batch.rejects) > len(batch) else None)


def _suggest_text_fields(deserializer: RecordDeserializer, record: Record) -> str:
    """Return a sentence that names the paths of the record's longest strings, or ''."""
    with suppress(ValueError, InvalidRecordError):
        value = deserializer.convert_to_json(record.value or b"", record.headers)
        string_fields = iter_string_fields(orjson.loads(value))
        longest_fields = sorted(string_fields, key=lambda field: len(field[1]), reverse=True)[:4]
        paths = [path[:80] for path, _ in longest_fields if path]
        if paths:
            return f" One record has text at {', '.join(paths)}."
    return ""


def _classify_failure(error: ServiceUnavailableError) -> FaultKind:
    """Return the kind of fault that kept a schema from loading."""
    if not isinstance(error, SchemaRegistryError):
        return "settings"
    if isinstance(error.__cause__, CredentialsError):
        return "login"
    if isinstance(error.__cause__, socket.gaierror):
        return "dns"
    if isinstance(error.__cause__, ssl.SSLError):
        return "tls"
    if error.status is None or error.status == 429 or error.status >= 500:
        return "network"
    if error.status == 401:
        return "login"
    return "rights" if error.status == 403 else "settings"
