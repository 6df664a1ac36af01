"""Following topics as records arrive, without joining a consumer group."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import UnknownTopicOrPartitionError

from slugline.kafka.connection import create_client, translate_errors
from slugline.kafka.consumer import POLL_TIMEOUT_MS
from slugline.kafka.internals import RecordReader
from slugline.kafka.records import Record, RecordColumns, RecordSource
from slugline.kafka.topic_reader import MAX_POLL_RECORDS
from slugline.kafka.topics import require_topics
from slugline.settings import KafkaSettings

BACKLOG_CHECK_SECONDS = 1
OFFSETS_TIMEOUT_MS = 5000


def tail_topics(
    settings: KafkaSettings, topics: list[str], last_count: int | None
) -> Iterator[list[Record]]:
    """Yield batches of the committed records of `topics`, indefinitely.

    Reading starts `last_count` offsets before the end of each partition, or at the beginning if
    that is None. While no records arrive, an empty list is yielded every `POLL_TIMEOUT_MS`.
    Raises `SluglineError` if a topic does not exist or the broker fails.
    """
    require_topics(settings, topics)
    options: dict[str, Any] = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    with (
        translate_errors(settings),
        closing(create_client(KafkaConsumer, settings, **options)) as consumer,
    ):
        reader = RecordReader(consumer)
        partitions = [
            TopicPartition(topic, partition)
            for topic in topics
            for partition in consumer.partitions_for_topic(topic)
        ]
        consumer.assign(partitions)
        if last_count is not None:
            for partition, end_offset in consumer.end_offsets(partitions).items():
                consumer.seek(partition, max(0, end_offset - last_count))
        while True:
            yield list(reader.poll(MAX_POLL_RECORDS, POLL_TIMEOUT_MS))


def follow_recent_records(
    settings: KafkaSettings, topic: str, positions: dict[RecordSource, int], max_backlog: int
) -> Generator[RecordColumns, None, None]:
    """Yield batches of the committed records of `topic`, indefinitely, skipping to stay current.

    Every `BACKLOG_CHECK_SECONDS`, the oldest unread records beyond `max_backlog` are skipped, and
    at most that many are read until the next check. `positions` holds each partition's next
    offset and is updated, so a later call with the same dict resumes. A batch may be empty.
    Raises `SluglineError` if the topic does not exist, or the broker fails.
    """
    require_topics(settings, [topic])
    options: dict[str, Any] = {
        "isolation_level": "read_committed",
        "auto_offset_reset": "earliest",
        "metadata_max_age_ms": OFFSETS_TIMEOUT_MS,
    }
    with (
        translate_errors(settings),
        closing(create_client(KafkaConsumer, settings, **options)) as consumer,
    ):
        reader = RecordReader(consumer)
        while True:
            deadline = time.monotonic() + BACKLOG_CHECK_SECONDS
            _seek_past_backlog(consumer, reader, topic, positions, max_backlog)
            remaining_count = max_backlog
            while remaining_count > 0 and time.monotonic() < deadline:
                records = reader.poll(min(remaining_count, MAX_POLL_RECORDS), POLL_TIMEOUT_MS)
                for source, offset in zip(records.sources, records.offsets, strict=True):
                    positions[source] = offset + 1
                remaining_count -= len(records)
                yield records
            time.sleep(max(0, deadline - time.monotonic()))


def trim_backlog[Key](backlog: Mapping[Key, range], max_count: int) -> dict[Key, range]:
    """Keep the same newest fraction of each offset range, so that about `max_count` remain."""
    total_count = sum(map(len, backlog.values()))
    if total_count <= max_count:
        return dict(backlog)
    return {
        key: offsets[len(offsets) * (total_count - max_count) // total_count :]
        for key, offsets in backlog.items()
    }


def _seek_past_backlog(
    consumer: KafkaConsumer,
    reader: RecordReader,
    topic: str,
    positions: dict[RecordSource, int],
    max_backlog: int,
) -> None:
    """Assign every partition of `topic`, and move each to its share of the last `max_backlog`."""
    partitions = {TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic)}
    if not partitions:
        raise UnknownTopicOrPartitionError(topic)
    is_new_assignment = partitions != consumer.assignment()
    if is_new_assignment:
        consumer.assign(list(partitions))
    start_offsets = consumer.beginning_offsets(list(partitions), OFFSETS_TIMEOUT_MS)
    end_offsets = consumer.end_offsets(list(partitions), OFFSETS_TIMEOUT_MS)
    backlog = {}
    for partition, end_offset in end_offsets.items():
        position = positions.get(reader.get_source(partition), 0)
        if not start_offsets[partition] <= position <= end_offset:  # deleted, or recreated
            position = start_offsets[partition]
        backlog[partition] = range(position, end_offset)
    for partition, offsets in trim_backlog(backlog, max_backlog).items():
        source = reader.get_source(partition)
        if is_new_assignment or offsets.start != positions.get(source):
            consumer.seek(partition, offsets.start)
            positions[source] = offsets.start
