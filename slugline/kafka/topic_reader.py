"""Reading offset ranges of a topic, without joining a consumer group or committing offsets."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from typing import NamedTuple

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError

from slugline.kafka.connection import create_client, translate_errors
from slugline.kafka.consumer import POLL_TIMEOUT_MS
from slugline.kafka.internals import RecordReader
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.records import MAX_BATCH_BYTES, Record, RecordColumns
from slugline.settings import KafkaSettings

TIMEOUT_SECONDS = 30
MAX_POLL_RECORDS = 2000


def take_batch[Item](
    items: Iterator[Item], max_count: int, get_value: Callable[[Item], bytes | None]
) -> list[Item]:
    """Return the next `items`, until they reach `max_count` or their values `MAX_BATCH_BYTES`."""
    batch, byte_count = [], 0
    for item in items:
        batch.append(item)
        byte_count += len(get_value(item) or b"")
        if len(batch) >= max_count or byte_count >= MAX_BATCH_BYTES:
            break
    return batch


class ReaderConnection(NamedTuple):
    """A consumer of committed records that joins no group, and the decoder of its polls."""

    consumer: KafkaConsumer
    record_reader: RecordReader


class TopicReader:
    """Reads the committed records that `topic` held when the reader was created.

    `group` is needed only by `get_committed_offsets`. Given another reader's `connection`, it
    uses that reader's group, and only one of them may read at a time. The constructor and methods
    block on the broker, and raise `ServiceUnavailableError` if it fails.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        group: str | None = None,
        *,
        connection: ReaderConnection | None = None,
    ) -> None:
        self._settings = settings
        self._topic = topic
        with translate_errors(settings):
            self.connection = connection or _open_connection(settings, group)
            self._consumer, self._record_reader = self.connection
            partitions = [
                TopicPartition(topic, partition)
                for partition in self._consumer.partitions_for_topic(topic)
            ]
            self.topic_id = self._record_reader.get_source(TopicPartition(topic, 0)).topic_id
            """The id that Kafka gave the topic at its creation. None if it reports no ids."""
            start_offsets = self._consumer.beginning_offsets(partitions)
            end_offsets = self._consumer.end_offsets(partitions)
        self.offset_ranges = {
            partition.partition: range(start_offsets[partition], end_offsets[partition])
            for partition in partitions
        }
        """The offsets that each partition held when the reader was created."""

    def get_committed_offsets(self) -> dict[int, int]:
        """Return the group's committed offset in each partition, or 0 where it has none."""
        offsets = {}
        with translate_errors(self._settings):
            for partition in self.offset_ranges:
                offset = self._consumer.committed(
                    TopicPartition(self._topic, partition), timeout_ms=1000 * TIMEOUT_SECONDS
                )
                offsets[partition] = offset or 0
        return offsets

    def build_next_offsets(self, offsets: Mapping[int, int]) -> NextOffsets:
        """Return `offsets`, which are keyed by partition number, in the form for a commit."""
        return {TopicPartition(self._topic, index): offset for index, offset in offsets.items()}

    def get_offsets_at(self, timestamp: datetime) -> dict[int, int]:
        """Return each partition's first offset at or after `timestamp`, or else its end offset."""
        timestamp_ms = max(0, int(timestamp.timestamp() * 1000))
        query = {
            TopicPartition(self._topic, partition): timestamp_ms for partition in self.offset_ranges
        }
        with translate_errors(self._settings):
            matches = self._consumer.offsets_for_times(query)
        return {
            partition: match.offset if match else self.offset_ranges[partition].stop
            for (_, partition), match in matches.items()
        }

    def read_records(self, offset_ranges: Mapping[int, range]) -> Iterator[Record]:
        """Yield the records in `offset_ranges`, one partition after another.

        Offsets and partitions that the topic does not have are skipped.
        """
        for records in self.read_batches(offset_ranges, lambda: MAX_POLL_RECORDS):
            yield from records

    def read_batches(
        self, offset_ranges: Mapping[int, range], get_batch_size: Callable[[], int]
    ) -> Iterator[RecordColumns]:
        """Yield what `read_records` does as columns, each of one partition and not empty.

        A batch has at most `get_batch_size()` records, and is bounded by `MAX_BATCH_BYTES`.
        """
        for partition, requested in offset_ranges.items():
            available = self.offset_ranges.get(partition, range(0))
            start = max(requested.start, available.start)
            stop = min(requested.stop, available.stop)
            if start < stop:
                with translate_errors(self._settings):
                    topic_partition = TopicPartition(self._topic, partition)
                    yield from self._read_range(topic_partition, start, stop, get_batch_size)

    def close(self) -> None:
        """Close the connection, committing nothing."""
        self._consumer.close(autocommit=False)

    def _read_range(
        self, partition: TopicPartition, start: int, stop: int, get_batch_size: Callable[[], int]
    ) -> Iterator[RecordColumns]:
        """Yield offsets `start` to `stop - 1`. Raise after `TIMEOUT_SECONDS` without progress."""
        self._consumer.assign([partition])
        self._consumer.seek(partition, start)
        position, last_progress_time = start, time.monotonic()
        while position < stop:
            records = self._record_reader.poll(get_batch_size(), POLL_TIMEOUT_MS)
            records.delete_rows(bisect_left(records.offsets, stop))
            if records:
                yield records
            new_position = self._consumer.position(partition, 1000 * TIMEOUT_SECONDS) or position
            if new_position > position:
                position, last_progress_time = new_position, time.monotonic()
            elif time.monotonic() - last_progress_time > TIMEOUT_SECONDS:
                raise KafkaTimeoutError(
                    f"no records from topic {partition.topic}, partition {partition.partition}, "
                    f"offset {position} for {TIMEOUT_SECONDS} s"
                )


@contextmanager
def open_topic_readers(
    settings: KafkaSettings, topics: Iterable[str], group: str | None = None
) -> Iterator[dict[str, TopicReader]]:
    """Yield a reader for each of `topics`. They share a connection, so use one at a time."""
    readers: dict[str, TopicReader] = {}
    connection = None
    with ExitStack() as cleanup:
        for topic in topics:
            readers[topic] = TopicReader(settings, topic, group, connection=connection)
            connection = connection or cleanup.enter_context(closing(readers[topic])).connection
        yield readers


def _open_connection(settings: KafkaSettings, group: str | None) -> ReaderConnection:
    """Connect to the broker. `group` is only for reading committed offsets."""
    consumer = create_client(
        KafkaConsumer,
        settings,
        group_id=group,
        enable_auto_commit=False,
        metrics_enabled=False,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        fetch_max_wait_ms=POLL_TIMEOUT_MS,
        # A poll with no fetch in flight sleeps this long, even if one has just completed.
        retry_backoff_ms=10,
    )
    return ReaderConnection(consumer, RecordReader(consumer))
