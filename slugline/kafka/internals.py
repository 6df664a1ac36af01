"""Every use of kafka-python's private API, each with the reason why the public API will not do.

`tests/kafka/test_internals.py` has a contract test for each use, which fails if the library
changes. Run it before raising the library's version bound.
"""

import base64
import logging
import re
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from logging.handlers import BufferingHandler
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import (
    CorruptRecordError,
    IllegalStateError,
    KafkaError,
    KafkaTimeoutError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.producer_batch import ProducerBatch
from kafka.protocol.consumer import JoinGroupRequest
from kafka.record.memory_records import MemoryRecordsBuilder

from slugline.kafka.record_format import BatchDecoder
from slugline.kafka.records import RecordColumns, RecordSource

# Connecting

_BOOTSTRAP_FAILURE_PATTERN = re.compile(
    r"Bootstrap \w+ to \S+ failed: (?P<cause>.*) \(backoff .*\)", re.DOTALL
)


def close_failed_client(client: Any) -> None:
    """Stop the network thread of a client whose `__init__` raised.

    The consumer and the admin client start that thread before they bootstrap, and their public
    `close()` needs a fully constructed object, so the thread and its sockets would leak.
    """
    network_client = getattr(client, "_client", None)
    if network_client is not None:
        network_client.close()


@contextmanager
def capture_bootstrap_errors() -> Iterator[list[str]]:
    """Yield a list that, once the block ends, holds the cause of each failed bootstrap attempt.

    A client that cannot bootstrap raises only a timeout, and writes the cause to its log.
    """
    causes: list[str] = []
    logger = logging.getLogger("kafka.net.manager")
    handler = BufferingHandler(capacity=10_000)
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    try:
        yield causes
    finally:
        logger.removeHandler(handler)
        for log_record in handler.buffer:
            match = _BOOTSTRAP_FAILURE_PATTERN.fullmatch(log_record.getMessage())
            if match:
                causes.append(match["cause"])


def get_broker_addresses(admin_client: KafkaAdminClient) -> list[tuple[str, int]]:
    """Return the advertised host and port of each broker, from the bootstrap's metadata.

    The public `describe_cluster()` sends a request, which may go to an advertised address, so it
    fails just when that address is the fault to report.
    """
    return [(broker.host, broker.port) for broker in admin_client._manager.cluster.brokers()]


def prefer_connected_broker(admin_client: KafkaAdminClient) -> None:
    """Make `admin_client` send to a broker that it is connected to, even while that one is busy.

    During a metadata refresh, the library would choose another broker, which may have failed.
    """
    manager = admin_client._manager
    choose_least_loaded = manager.least_loaded_node

    def choose_node() -> Any:
        for broker in manager.cluster.brokers():
            connection = manager._conns.get(broker.node_id)
            if connection is not None and connection.connected:
                return broker.node_id
        return choose_least_loaded()

    manager.least_loaded_node = choose_node


def send_unknown_member_join(
    admin_client: KafkaAdminClient, group: str, session_timeout_ms: int
) -> type[KafkaError]:
    """Ask to join `group` with a member id that it never issued, and return the broker's error.

    The broker checks the ACLs and the session timeout before the member id, and starts no
    rebalance. The public API can only join in earnest, which would interrupt the workers.
    """
    manager = admin_client._manager
    request = JoinGroupRequest(
        group_id=group,
        session_timeout_ms=session_timeout_ms,
        rebalance_timeout_ms=session_timeout_ms,
        member_id="slugline-doctor",
        group_instance_id=None,
        protocol_type="consumer",
        protocols=[("range", b"")],
        max_version=7,
    )

    async def send_request() -> Any:
        return await manager.send(request, node_id=await admin_client._find_coordinator_id(group))

    error_class: type[KafkaError] = for_code(manager.run(send_request).error_code)
    return error_class


# Consuming


def subscribe_to_matching_topics(consumer: KafkaConsumer, is_match: Callable[[str], bool]) -> None:
    """Subscribe to every topic, present or future, whose name passes `is_match`.

    The public `subscribe()` takes only a regular expression, which it matches as a prefix. The
    library calls `is_match` on its network thread, after each metadata update.
    """
    consumer.subscribe(pattern="(?!)")  # matches nothing
    consumer._subscription.subscribed_pattern = SimpleNamespace(match=is_match)


class GroupCoordinator:
    """Takes control of when a consumer joins its group.

    The public `poll()` joins by itself: before the caller has committed its offsets, and a short
    poll can abandon the join halfway. Once this is constructed only `join_group` joins, and a poll
    that needs a join sleeps for `poll_delay_seconds` and returns no records.
    """

    def __init__(self, consumer: KafkaConsumer, poll_delay_seconds: float) -> None:
        self._coordinator = consumer._coordinator
        self._ensure_active_group = self._coordinator.ensure_active_group
        self._coordinator.ensure_active_group = lambda **_: time.sleep(poll_delay_seconds)

    def is_rejoin_pending(self) -> bool:
        """Return True if a join has been requested, or has begun and is not complete."""
        return bool(self._coordinator.need_rejoin() or self._coordinator.rejoining)

    def request_rejoin(self) -> None:
        """Mark the membership as stale, as a heartbeat does when the group rebalances."""
        self._coordinator.request_rejoin()

    def join_group(self, timeout_ms: int) -> bool:
        """Start or continue a join, blocking up to `timeout_ms`. Return True if it is complete."""
        return bool(self._ensure_active_group(timeout_ms=timeout_ms))

    def discard_offset_requests(self) -> None:
        """Forget the requests for committed offsets that timed out.

        The public `committed()` would reuse such a request, and return its stale response.
        """
        self._coordinator._offset_fetch_futures.clear()

    def filter_committed_offsets(self, is_valid: Callable[[str, str | None], bool]) -> None:
        """Make the consumer ignore each committed offset whose topic and metadata fail `is_valid`.

        The public `poll()` seeks to the committed offsets by itself, whatever their metadata.
        """
        handle_response = self._coordinator._handle_offset_fetch_response
        self._coordinator._handle_offset_fetch_response = lambda response: {
            partition: offset
            for partition, offset in handle_response(response).items()
            if is_valid(partition.topic, offset.metadata)
        }


class FetchMonitor:
    """Observes two events that the library handles silently, on its network thread."""

    def __init__(self, consumer: KafkaConsumer, max_interval_seconds: float) -> None:
        self.offset_resets: deque[tuple[TopicPartition, int, int]] = deque()
        """The partition, old offset and new offset of each position that was out of range."""
        self.was_interrupted = False
        """Set by a reset, and by a fetch response over `max_interval_seconds` after the last."""
        self._max_interval_seconds = max_interval_seconds
        self._response_times: dict[int, float] = {}
        self._abandoned_offsets: dict[TopicPartition, int] = {}
        self._subscription = subscription = consumer._subscription
        fetcher = consumer._fetcher
        fetcher._handle_fetch_response = partial(
            self._handle_response, fetcher._handle_fetch_response
        )
        subscription.request_offset_reset = partial(
            self._handle_reset, subscription.request_offset_reset
        )
        subscription.seek = partial(self._handle_seek, subscription.seek)

    def _handle_response(
        self, handle_response: Callable[..., None], node_id: int, *args: Any
    ) -> None:
        now = time.monotonic()
        if now - self._response_times.get(node_id, float("-inf")) > self._max_interval_seconds:
            self.was_interrupted = True
        self._response_times[node_id] = now
        handle_response(node_id, *args)

    def _handle_reset(
        self, request_reset: Callable[..., None], partition: TopicPartition, strategy: Any = None
    ) -> None:
        position = self._subscription.assignment[partition].position
        if strategy is None and position:  # only an explicit seek names a strategy
            self._abandoned_offsets[partition] = position.offset
            self.was_interrupted = True
        request_reset(partition, strategy)

    def _handle_seek(
        self, seek: Callable[..., None], partition: TopicPartition, offset: Any
    ) -> None:
        old_offset = self._abandoned_offsets.pop(partition, None)
        if old_offset is not None and self._subscription.is_offset_reset_needed(partition):
            self.offset_resets.append((partition, old_offset, offset))
        seek(partition, offset)


def get_cluster_id(consumer: KafkaConsumer) -> str:
    """Return the cluster's id from the cached metadata, or "" if the broker reports none."""
    return consumer._cluster.cluster_id or ""


def get_topic_id(consumer: KafkaConsumer, topic: str) -> str | None:
    """Return the id of `topic` from the cached metadata, as Kafka's tools print it, or None."""
    topic_id = consumer._cluster.topic_id(topic)
    return base64.urlsafe_b64encode(topic_id.bytes).decode().rstrip("=") if topic_id else None


def refresh_metadata(consumer: KafkaConsumer, timeout_ms: int) -> None:
    """Block until metadata that was requested after this call is cached, or raise `KafkaError`.

    The public `topics()` requests every topic of the cluster, and has no timeout.
    """
    cluster = consumer._cluster
    for _ in range(2 if cluster.metadata_refresh_in_progress else 1):
        consumer._net.run(consumer._manager.wait_for, cluster.request_update(), timeout_ms)


def get_positions(consumer: KafkaConsumer) -> dict[TopicPartition, int]:
    """Return each known position. The public `position()` blocks for one that is not known."""
    states = list(consumer._subscription.assignment.items())
    return {
        partition: position.offset for partition, state in states if (position := state.position)
    }


def count_unread_records(consumer: KafkaConsumer) -> int:
    """Return how many records of the assigned partitions are not yet polled, as of the last fetch.

    Any thread may call this. The public `position()` can block, and is not thread-safe.
    """
    unread_count = 0
    for state in list(consumer._subscription.assignment.values()):
        position, high_watermark = state.position, state.highwater
        if position and high_watermark:
            unread_count += max(0, high_watermark - position.offset)
    return unread_count


class CorruptBatch(NamedTuple):
    """A fetched batch that fails its checksum or cannot be decoded."""

    partition: TopicPartition
    offset: int
    """The first offset that cannot be read."""
    cause: str

    def __str__(self) -> str:
        topic, partition = self.partition
        return f"topic {topic}, partition {partition}, offset {self.offset}: {self.cause}"


class RecordReader:
    """Takes over the decoding of a consumer's records, which it returns as columns.

    The public `poll()` creates several objects for each record, and has no limit in bytes. Once
    this is constructed, poll only through it. While `may_read` returns False for a topic, its
    fetched records stay in the consumer.

    A corrupt batch makes `poll` raise `CorruptRecordError`; close the consumer then. If
    `on_corrupt_batch` is given, it is called instead, and the position stays before that batch.
    """

    def __init__(
        self,
        consumer: KafkaConsumer,
        may_read: Callable[[str], bool] = lambda _: True,
        on_corrupt_batch: Callable[[CorruptBatch], None] | None = None,
    ) -> None:
        self._consumer = consumer
        self._topic_ids: dict[str, str | None] = {}
        self.may_read = may_read
        self.on_corrupt_batch = on_corrupt_batch
        self.records = RecordColumns()
        """The result of the poll in progress."""
        self.max_records = 0
        consumer._fetcher.PartitionRecords = partial(_FetchedPartition, self)

    def poll(
        self, max_records: int, timeout_ms: float, records: RecordColumns | None = None
    ) -> RecordColumns:
        """Return up to `max_records` records, blocking up to `timeout_ms` while there are no new.

        The result is also bounded by `MAX_BATCH_BYTES`, and extends `records` if that is given.
        """
        self.records = records = RecordColumns() if records is None else records
        self.max_records = max_records
        try:
            self._consumer.poll(timeout_ms, max_records=max(1, max_records - len(records)))
        finally:
            self.records = RecordColumns()
        return records

    def get_source(self, partition: TopicPartition) -> RecordSource:
        """Return `partition` with its topic's id."""
        if not self._topic_ids.get(partition.topic):
            self._topic_ids[partition.topic] = get_topic_id(self._consumer, partition.topic)
        return RecordSource(partition.topic, partition.partition, self._topic_ids[partition.topic])


class _FetchedPartition(Fetcher.PartitionRecords):  # type: ignore[misc]
    """One partition of a fetch response, which is decoded into the columns of `reader`."""

    def __init__(
        self,
        reader: RecordReader,
        fetch_offset: int,
        partition: TopicPartition,
        batches: Any,
        **options: Any,
    ) -> None:
        super().__init__(fetch_offset, partition, batches, **options)
        self._reader = reader
        self._source = reader.get_source(partition)
        self._batches = batches
        self._decoder: BatchDecoder | None = None
        self._batch_next_offset = fetch_offset

    def take(self, max_count: int) -> list[None]:
        """Decode records until the poll is full, and return a placeholder for each.

        The library only counts them, and ends its poll when it has `max_count`.
        """
        reader, records = self._reader, self._reader.records
        start_count = len(records)
        if not reader.may_read(self._source.topic):
            return [None] * max_count
        valid_count = start_count
        try:
            while self and not records.is_full(reader.max_records):
                self._decode_next_records(records)
                valid_count = len(records)
        except Exception as error:  # each decompressor has its own exceptions
            batch = CorruptBatch(self.topic_partition, self.next_fetch_offset, str(error))
            self.drain()  # another call would continue with the batch after this one
            if reader.on_corrupt_batch is None:
                records.delete_rows(start_count)
                raise CorruptRecordError(str(batch)) from error
            records.delete_rows(valid_count)
            reader.on_corrupt_batch(batch)
        is_full = records.is_full(reader.max_records)
        return [None] * (max_count if is_full else len(records) - start_count)

    def _decode_next_records(self, records: RecordColumns) -> None:
        """Decode one batch or what fits of it, and advance `next_fetch_offset` past that."""
        start_count = len(records)
        if self._decoder is None:
            self._start_next_batch(records)
        if self._decoder:
            self._decoder.decode_records(records, self._reader.max_records)
        # A response starts with the whole batch that contains the requested offset.
        first_index = bisect_left(records.offsets, self.fetch_offset, start_count)
        records.sources += [self._source] * (len(records) - start_count)
        records.delete_rows(start_count, first_index)
        if len(records) > start_count:
            self.next_fetch_offset = records.offsets[-1] + 1
        if not (self._decoder and self._decoder.remaining_count):
            # Compaction may have removed the batch's last records.
            self.next_fetch_offset = max(self.next_fetch_offset, self._batch_next_offset)
            self._decoder = None
            if not self._batches.has_next():
                self.drain()

    def _start_next_batch(self, records: RecordColumns) -> None:
        """Set `_decoder` if the next batch has visible records, or append a legacy batch."""
        batch = self._batches.next_batch()
        if batch is None:
            return
        if self.check_crcs and not batch.validate_crc():
            raise ValueError(f"the batch at offset {batch.base_offset} fails its CRC check")
        self.bytes_read += batch.size_in_bytes
        if batch.magic < 2:
            for record in batch:
                records.offsets.append(record.offset)
                records.timestamps.append(-1 if record.timestamp is None else record.timestamp)
                records.keys.append(record.key)
                records.values.append(record.value)
                records.headers.append(())
                records.byte_count += len(record.value or b"")
            return
        self.leader_epoch, self._batch_next_offset = batch.leader_epoch, batch.next_offset
        # A response lists aborted transactions only for a consumer that reads committed records.
        self._consume_aborted_transactions_up_to(batch.last_offset)
        # Compaction may have emptied a control batch, on which the library fails.
        if batch.records_count and self._contains_abort_marker(batch):
            self.aborted_producer_ids.discard(batch.producer_id)
        if not (batch.is_control_batch or self._is_batch_aborted(batch)):
            payload = bytes(memoryview(batch._buffer)[batch.HEADER_STRUCT.size :])
            self._decoder = BatchDecoder(batch, payload)


# Producing


class ProducerMetadata:
    """A producer's cached metadata.

    The public `partitions_for()` sends a request for each topic, and blocks for a missing one.
    """

    def __init__(self, producer: KafkaProducer) -> None:
        self._cluster = producer._metadata
        self._sender = producer._sender

    def request_topics(self, topics: Iterable[str]) -> None:
        """Include `topics` in every later metadata request."""
        self._sender._topics_to_add.update(topics)
        self._sender.wakeup()

    def wait_for_update(self, timeout_seconds: float) -> bool:
        """Request metadata, and block up to `timeout_seconds`. Return True on a response."""
        is_done = threading.Event()
        future = self._cluster.request_update()
        future.add_both(lambda _: is_done.set())
        self._sender.wakeup()
        is_done.wait(timeout_seconds)
        # If the only topic is missing, the future fails although a broker has responded.
        return bool(
            future.succeeded() or isinstance(future.exception, UnknownTopicOrPartitionError)
        )

    def count_partitions(self, topic: str) -> int:
        """Return the number of partitions of `topic`, or 0 if it is unavailable."""
        return len(self._cluster.partitions_for_topic(topic) or ())

    def get_error(self, topic: str) -> KafkaError | None:
        """Return why `topic` is unavailable, or None."""
        if self.count_partitions(topic):
            return None
        if topic in self._cluster.unauthorized_topics:
            return TopicAuthorizationFailedError(topic)
        return UnknownTopicOrPartitionError(topic)


class QueuedBatch:
    """A batch of encoded records in a producer's queue, which is sent after `wake_sender`.

    The public `send()` encodes one record at a time, and creates a future for each. Here the
    records share one future, unless the library splits a batch that the broker found too large.
    """

    def __init__(
        self, producer: KafkaProducer, partition: TopicPartition, payload: bytes, record_count: int
    ) -> None:
        """Queue the `record_count` records in `payload`, which is from `encode_records`."""
        accumulator = producer._accumulator
        # With a size limit of 0 the batch is full, so it does not linger.
        records = MemoryRecordsBuilder(2, accumulator.config["compression_attrs"], batch_size=0)
        builder = records._builder
        builder._buffer += payload
        builder._first_timestamp = builder._max_timestamp = int(time.time() * 1000)
        builder._num_records, builder._last_offset = record_count, record_count - 1
        records.skip(record_count)
        batch = ProducerBatch(partition, records)
        self._future = batch.produce_future
        self._record_futures = batch._record_futures = _RecordFutures(self._future, record_count)
        with accumulator._tp_lock(partition):
            if accumulator._closed:
                raise IllegalStateError("the producer is closed")
            accumulator._batches[partition].append(batch)
            accumulator._incomplete.add(batch)

    def wait(self, timeout_seconds: float) -> bool:
        """Block up to `timeout_seconds`. Return True if every record has succeeded or failed."""
        deadline = time.monotonic() + timeout_seconds
        if not self._future.wait(timeout_seconds):
            return False
        if self._future.is_done:
            return True
        for future in self._record_futures.futures:  # a split wakes the future, and abandons it
            with suppress(KafkaError):
                future.get(max(0, deadline - time.monotonic()))
            if not future.is_done:
                return False
        return True

    def get_errors(self) -> dict[int, BaseException]:
        """Return, by its index, the error of each record that is not acknowledged."""
        indices = range(len(self._record_futures))
        if self._future.is_done:
            _, _, get_error = self._future.value
            return {index: get_error(index) for index in indices} if get_error else {}
        if not self._future.wait(0):
            return dict.fromkeys(indices, KafkaTimeoutError("no response"))
        return {
            index: future.exception or KafkaTimeoutError("no response")
            for index, future in enumerate(self._record_futures.futures)
            if not future.succeeded()
        }


class _RecordFutures:
    """The sequence of a batch's record futures, which are created when one is first read."""

    def __init__(self, batch_future: Any, record_count: int) -> None:
        self._batch_future = batch_future
        self._record_count = record_count

    def __len__(self) -> int:
        return self._record_count

    def __getitem__(self, index: int) -> Any:
        return self.futures[index]

    @cached_property
    def futures(self) -> list[Any]:
        """The future of each record."""
        return [
            FutureRecordMetadata(self._batch_future, index, -1, None, -1, -1, -1)
            for index in range(self._record_count)
        ]


def has_producer_id(producer: KafkaProducer) -> bool:
    """Return True once the broker has issued the id for idempotent writes. Raise its refusal.

    The public API reports a refusal only as the error of a record.
    """
    manager = producer._transaction_manager
    if manager.has_fatal_error():
        raise unwrap_broker_error(manager.last_error)
    return bool(manager.has_producer_id())


def unwrap_broker_error(error: KafkaError) -> KafkaError:
    """Return the broker's error that `error` quotes, or else `error`.

    The library reports most refusals of a producer id only in the text of a plain `KafkaError`.
    """
    match = re.search(r"InitProducerIdResponse: \[Error ([0-9]+)\]", str(error))
    return for_code(int(match[1]))() if match else error


def wake_sender(producer: KafkaProducer) -> None:
    """Make the producer's sender thread send the queued batches now."""
    producer._sender.wakeup()


def stop_sender(producer: KafkaProducer) -> None:
    """Tell the producer's sender thread to fail its pending records and exit, without blocking.

    With records pending, the public `close()` raises before it stops that thread.
    """
    producer._sender.force_close()


# Transactions. The public calls to send offsets and to commit wait with no timeout, and none of
# the waits can be cancelled. These functions start the same requests and return at once.


class TransactionRequest(Protocol):
    """A request to the transaction coordinator that is in progress."""

    def wait(self, timeout_ms: int) -> bool:
        """Block up to `timeout_ms`. Return True on success, False on timeout; raise on failure."""


def start_init_transactions(producer: KafkaProducer) -> TransactionRequest:
    """Start what `KafkaProducer.init_transactions` does, without blocking."""
    request: TransactionRequest = producer._transaction_manager.initialize_transactions()
    producer._sender.wakeup()
    return request


def start_send_offsets(
    producer: KafkaProducer, offsets: dict[TopicPartition, OffsetAndMetadata], group: Any
) -> TransactionRequest:
    """Start what `KafkaProducer.send_offsets_to_transaction` does, without blocking."""
    manager = producer._transaction_manager
    request: TransactionRequest = manager.send_offsets_to_transaction(offsets, group)
    producer._sender.wakeup()
    return request


def start_commit_transaction(producer: KafkaProducer) -> TransactionRequest:
    """Start what `KafkaProducer.commit_transaction` does, without blocking."""
    request: TransactionRequest = producer._transaction_manager.begin_commit()
    producer._sender.wakeup()
    return request


def add_partitions_to_transaction(
    producer: KafkaProducer, partitions: Iterable[TopicPartition]
) -> None:
    """Register `partitions` with the open transaction, which must precede any write to them.

    The public `send()` does this for each record, but `QueuedBatch` bypasses it.
    """
    for partition in set(partitions):
        producer._transaction_manager.maybe_add_partition_to_transaction(partition)
