"""Sending records, and finding out which of them the broker has acknowledged."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer, TopicPartition
from kafka.errors import (
    IllegalStateError,
    InvalidRecordError,
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)

from slugline.errors import ServiceUnavailableError, describe_error
from slugline.kafka.connection import create_client
from slugline.kafka.internals import ProducerMetadata, QueuedBatch, stop_sender, wake_sender
from slugline.kafka.partitioning import Outgoing, group_by_topic, split_by_partition, split_by_size
from slugline.kafka.record_format import encode_records
from slugline.kafka.records import OutgoingColumns
from slugline.kafka.records import OutgoingRecord as OutgoingRecord
from slugline.settings import KafkaSettings

METADATA_TIMEOUT_SECONDS = 5
# Azure Event Hubs closes the connection on a request of over 1,046,528 bytes. The library counts
# only the batches towards this limit, so it leaves room for the names of topics and partitions.
MAX_REQUEST_BYTES = 950_000
DELETED_TOPIC_CHECK_INTERVAL_SECONDS = 1
# The errors that are specific to a topic, each with its remedy.
TOPIC_ERROR_REMEDIES: dict[type[BaseException], str] = {
    UnknownTopicOrPartitionError: "Create the topic with `slugline create-topics`.",
    TopicAuthorizationFailedError: "Allow this client to write to the topic.",
    MessageSizeTooLargeError: "Raise the topic's max.message.bytes.",
    RecordListTooLargeError: "Raise the topic's segment.bytes.",
    InvalidRecordError: "Correct the topic's configuration, which `slugline doctor` checks.",
}


class DeliveryError(ServiceUnavailableError):
    """The broker did not acknowledge `records`: send them again. It acknowledged all the others.

    `causes` has the error of each topic that failed. `rejections` describes those of the
    topics that exist, but refuse the records. `oversized_topics` found a record too large.
    """

    def __init__(
        self, records: Sequence[OutgoingColumns], causes: Mapping[str, BaseException]
    ) -> None:
        self.records = records
        topic_errors = {
            topic: cause for topic, cause in causes.items() if type(cause) in TOPIC_ERROR_REMEDIES
        }
        self.rejections = {
            topic: describe_error(cause)
            for topic, cause in topic_errors.items()
            if not isinstance(cause, UnknownTopicOrPartitionError)
        }
        self.oversized_topics = {
            topic for topic, cause in causes.items() if isinstance(cause, MessageSizeTooLargeError)
        }
        topic, cause = next(iter((topic_errors or causes).items()))
        remedy = TOPIC_ERROR_REMEDIES.get(type(cause), "Check the brokers with `slugline doctor`.")
        super().__init__(
            f"Kafka did not acknowledge {sum(map(len, records))} records for topic {topic} "
            f"({describe_error(cause)}). {remedy}"
        )


class Producer:
    """An idempotent producer that connects on first use, and again after a failed delivery.

    Only one thread may call `send`. Another may call `close`, which makes that send fail soon.
    `options` are passed to `KafkaProducer`.
    """

    def __init__(self, settings: KafkaSettings, **options: Any) -> None:
        self._settings = settings
        self._options = options
        self._client: KafkaProducer | None = None
        self._requested_topics: set[str] = set()
        self._timeout_seconds = settings.delivery_timeout_seconds + 1
        self._is_closed = False

    def send(self, records: Outgoing) -> None:
        """Send `records`, and block until the broker has acknowledged all of them.

        Raises `DeliveryError` if any is rejected, or is unacknowledged at the delivery timeout.
        """
        groups = group_by_topic(records)
        if not groups:
            return
        causes: dict[str, BaseException] = {}
        try:
            causes |= self._find_topic_errors({group.topic for group in groups})
            if not causes:
                groups = self._send_groups(self.connect(), groups, causes)
        except KafkaError as error:
            causes[groups[0].topic] = error
        if groups:
            # After one rejected record, an idempotent producer fails every later one.
            self._close_client()
            raise DeliveryError(groups, causes)

    def find_unavailable_topics(
        self, topics: Collection[str], timeout_seconds: float
    ) -> dict[str, str]:
        """Return the cause for each of `topics` that does not exist or is not authorized.

        Topics that are new to the client share a metadata request, and have `timeout_seconds` to
        appear. For the others this does not block. If no broker responds, no topic is returned.
        """
        try:
            errors = self._find_topic_errors(topics, timeout_seconds)
        except KafkaError:
            return {}
        return {topic: describe_error(error) for topic, error in errors.items()}

    def connect(self) -> KafkaProducer:
        """Return the kafka-python client, first creating it if there is none, which blocks.

        Raises `KafkaError` if no broker responds, or if `close` has been called.
        """
        if self._client is None and not self._is_closed:
            timeout_ms = int(self._settings.delivery_timeout_seconds * 1000)
            self._requested_topics = set()
            self._client = create_client(
                KafkaProducer,
                self._settings,
                **self._options,
                acks="all",
                metrics_enabled=False,
                enable_idempotence=True,
                batch_size=256 * 1024,
                max_request_size=MAX_REQUEST_BYTES,
                max_block_ms=METADATA_TIMEOUT_SECONDS * 1000,
                request_timeout_ms=timeout_ms // 2,
                delivery_timeout_ms=timeout_ms,
            )
        client = self._client
        if self._is_closed:  # another thread may have closed it during the connection
            self._close_client()
            raise IllegalStateError("the producer is closed")
        return client

    def close(self) -> None:
        """Close the producer permanently, discarding the records that are not yet acknowledged."""
        self._is_closed = True
        self._close_client()

    def _find_topic_errors(
        self, topics: Collection[str], timeout_seconds: float = METADATA_TIMEOUT_SECONDS
    ) -> dict[str, KafkaError]:
        """Return the error of each unavailable topic. Raise `KafkaError` if no broker responds."""
        metadata = ProducerMetadata(self.connect())
        new_topics = set(topics) - self._requested_topics
        if new_topics:
            metadata.request_topics(new_topics)
            deadline = time.monotonic() + timeout_seconds
            has_response = False
            while (
                UnknownTopicOrPartitionError in map(type, map(metadata.get_error, new_topics))
                and time.monotonic() < deadline
                and not self._is_closed
            ):
                has_response |= metadata.wait_for_update(deadline - time.monotonic())
            if not has_response and any(map(metadata.get_error, new_topics)):
                raise KafkaTimeoutError(f"no metadata within {timeout_seconds:g} s")
            self._requested_topics |= new_topics
        return {topic: error for topic in topics if (error := metadata.get_error(topic))}

    def _send_groups(
        self, client: KafkaProducer, groups: list[OutgoingColumns], causes: dict[str, BaseException]
    ) -> list[OutgoingColumns]:
        """Send `groups`, and return the unacknowledged records, whose errors go to `causes`."""
        metadata = ProducerMetadata(client)
        batches = [
            (TopicPartition(group.topic, partition), records)
            for group in groups
            for partition, partition_records in split_by_partition(
                group, metadata.count_partitions(group.topic) or 1
            )
            for records in split_by_size(partition_records, client.config["batch_size"])
        ]
        self._register_partitions(client, [partition for partition, _ in batches])
        queued_batches = [
            QueuedBatch(client, partition, encode_records(records), len(records))
            for partition, records in batches
        ]
        wake_sender(client)
        deadline = time.monotonic() + self._timeout_seconds
        undelivered = []
        for (_, records), queued in zip(batches, queued_batches, strict=True):
            timeout_cause = self._wait_for_batch(queued, records.topic, metadata, deadline)
            if errors := queued.get_errors():
                undelivered.append(records.select_rows(list(errors)))
                # The broker gives its reason only for the records that it found invalid.
                cause = max(errors.values(), key=lambda error: type(error) in TOPIC_ERROR_REMEDIES)
                causes.setdefault(records.topic, timeout_cause or cause)
        return undelivered

    def _wait_for_batch(
        self, batch: QueuedBatch, topic: str, metadata: ProducerMetadata, deadline: float
    ) -> BaseException | None:
        """Block until `batch` succeeds or fails. Return why, if the wait is abandoned earlier."""
        while not batch.wait(0):
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds <= 0:
                return TimeoutError(f"no response within {self._timeout_seconds:g} s")
            if not batch.wait(min(remaining_seconds, DELETED_TOPIC_CHECK_INTERVAL_SECONDS)):
                if self._is_closed:
                    return InterruptedError("the producer is closed")
                topic_error: BaseException | None = metadata.get_error(topic)
                if topic_error:
                    return topic_error
        return None

    def _register_partitions(self, client: KafkaProducer, partitions: list[TopicPartition]) -> None:
        """Do nothing. `TransactionalProducer` overrides this hook, which precedes each write."""

    def _close_client(self) -> None:
        """Close the current client, if any, so that the next `connect` creates a new one."""
        client, self._client = self._client, None
        if client is not None:
            stop_sender(client)
            with suppress(KafkaError):
                client.close(timeout=1)
