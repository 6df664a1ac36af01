"""Consuming the input topics as a member of the consumer group."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, Protocol

import structlog
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.errors import (
    CommitFailedError,
    IllegalGenerationError,
    KafkaError,
    KafkaTimeoutError,
    RebalanceInProgressError,
    RetriableError,
    UnknownMemberIdError,
)
from kafka.structs import MemberState

from slugline.errors import ServiceUnavailableError, describe_error
from slugline.kafka import internals
from slugline.kafka.connection import create_client, translate_errors
from slugline.kafka.consumer.corrupt_partitions import CorruptPartitions
from slugline.kafka.consumer.topic_ids import TopicIds
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.records import RecordColumns
from slugline.settings import KafkaSettings

POLL_TIMEOUT_MS = 100
JOIN_TIMEOUT_MS = 1000
COMMIT_TIMEOUT_MS = 2000
METADATA_TIMEOUT_MS = 1000
SUBSCRIBE_TIMEOUT_MS = 30_000
RETRY_DELAY_SECONDS = 0.02
# A consumer that fetches continuously gets an error when its topic is deleted. After a longer
# interval than this between two responses, it may have missed that error.
MAX_FETCH_INTERVAL_SECONDS = 0.3
# The range assignor, which is the library's default, would give the first partition of every topic
# to one member. It is second, for a group that has a member with no other.
ASSIGNORS = (RoundRobinPartitionAssignor, RangePartitionAssignor)
# A commit that fails with one of these causes duplicate results at worst, never lost records.
TRANSIENT_ERRORS = (
    CommitFailedError,
    IllegalGenerationError,
    KafkaTimeoutError,
    RebalanceInProgressError,
    RetriableError,
    UnknownMemberIdError,
)

ResetReason = Literal["recreated", "truncated"]

log = structlog.get_logger()


class InputMetrics(Protocol):
    """The metrics that a `GroupConsumer` updates."""

    def count_expired_records(self, record_count: int) -> None:
        """Count offsets that the broker deleted before the group had read them."""

    def count_input_reset(self, reason: ResetReason) -> None:
        """Count one return to the beginning of the topic or of a partition."""


class TopicRecreatedError(ServiceUnavailableError):
    """The consumer's offsets belong to a deleted topic. A new consumer reads the new topic."""


class GroupConsumer:
    """A consumer of the input topics that joins its group and commits only when told to.

    It reads `settings.input_topics` or, given `is_match`, every topic whose name passes that. A
    partition with no committed offset is read from its beginning, so a new topic loses no record.

    One thread owns it, and no method blocks for more than a few seconds. A broker failure raises
    `ServiceUnavailableError`; close the consumer then, as kafka-python's next poll would hang.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        metrics: InputMetrics | None = None,
        is_match: Callable[[str], bool] | None = None,
    ) -> None:
        self._settings = settings
        self._metrics = metrics
        self._member_id: str | None = None
        self._reported_positions: NextOffsets = {}
        self._expired_until: NextOffsets = {}
        self._corrupt_partitions = CorruptPartitions()
        self.assigned_partitions: list[TopicPartition] = []
        """The partitions of the latest join, sorted. Any thread may read it."""
        with translate_errors(settings):
            self._consumer = create_client(
                KafkaConsumer,
                settings,
                group_id=settings.worker_group,
                enable_auto_commit=False,
                metrics_enabled=False,
                auto_offset_reset="earliest",
                isolation_level="read_committed",
                session_timeout_ms=int(settings.session_timeout_seconds * 1000),
                heartbeat_interval_ms=1000,
                partition_assignment_strategy=ASSIGNORS,
                metadata_max_age_ms=10_000,  # how soon an added partition or topic is detected
                fetch_max_wait_ms=POLL_TIMEOUT_MS,
                # A poll with no fetch in flight sleeps this long, even if one has just completed.
                retry_backoff_ms=2,
                fetch_max_bytes=4 * 1024 * 1024,
                max_partition_fetch_bytes=512 * 1024,
            )
            try:
                self._subscribe_to_topics(is_match)
            except KafkaError:
                self.close()
                raise
        self._topic_ids = TopicIds(self._consumer)
        self._coordinator = internals.GroupCoordinator(self._consumer, RETRY_DELAY_SECONDS)
        self._coordinator.filter_committed_offsets(self._topic_ids.is_offset_valid)
        self._monitor = internals.FetchMonitor(self._consumer, MAX_FETCH_INTERVAL_SECONDS)
        self._reader = internals.RecordReader(
            self._consumer, self._is_topic_verified, self._corrupt_partitions.add_batch
        )

    @property
    def stall_reason(self) -> str | None:
        """Why a partition returns no records although polls do not fail, or else None."""
        return self._corrupt_partitions.stall_reason

    @property
    def group_metadata(self) -> Any:
        """The member id and the group generation, which a transaction needs to commit offsets."""
        return self._consumer.group_metadata()

    @property
    def needs_join(self) -> bool:
        """True if `join_group` must complete before `poll` can return records."""
        return bool(
            self._coordinator.is_rejoin_pending()
            or self._consumer.group_metadata().state != MemberState.STABLE
        )

    @property
    def unread_count(self) -> int:
        """The records not yet polled in the assigned partitions. Any thread may read it."""
        return internals.count_unread_records(self._consumer)

    def join_group(self) -> bool:
        """Start or continue joining the group, blocking up to `JOIN_TIMEOUT_MS`.

        Call it again at once while `needs_join` is True. Returns True only if the join completed
        with a new member id: this is the first join, or the group had evicted the consumer.
        """
        with translate_errors(self._settings), suppress(KafkaTimeoutError, RetriableError):
            self._coordinator.request_rejoin()
            if self._coordinator.join_group(JOIN_TIMEOUT_MS):
                self.assigned_partitions = sorted(self._consumer.assignment())
                names = [f"{topic}:{partition}" for topic, partition in self.assigned_partitions]
                log.info("Joined the group", partitions=names)
                self._reported_positions = {}
                previous_member_id = self._member_id
                self._member_id = self._consumer.group_metadata().member_id
                return bool(self._member_id != previous_member_id)
        time.sleep(RETRY_DELAY_SECONDS)  # while the broker is down, a join fails immediately
        return False

    def poll(
        self,
        max_records: int,
        timeout_ms: float = POLL_TIMEOUT_MS,
        records: RecordColumns | None = None,
    ) -> RecordColumns:
        """Return up to `max_records` records, blocking up to `timeout_ms` while there are no new.

        The result is also bounded by `MAX_BATCH_BYTES`, and extends `records` if that is given.
        With `max_records` 0 it pauses fetching, and only keeps the group membership alive. Raises
        `TopicRecreatedError` if an input topic has a new id.
        """
        waiting_partitions = self._corrupt_partitions.update_waiting_partitions(self._consumer)
        if max_records:
            self._consumer.resume(*self._consumer.paused() - waiting_partitions)
            self._consumer.pause(*waiting_partitions)
        else:
            self._consumer.pause(*self._consumer.assignment())
            timeout_ms = 0
        with translate_errors(self._settings):
            self._verify_topics()
            self._report_offset_resets()
            return self._reader.poll(max(max_records, 1), timeout_ms, records)

    def pop_next_offsets(self) -> NextOffsets:
        """Return the positions that have changed since the last call.

        Commit them once every polled record is processed. A position also changes with no record:
        on assignment, and past transaction markers, aborted records and deleted records.
        """
        positions = internals.get_positions(self._consumer)
        changed_positions = dict(positions.items() - self._reported_positions.items())
        self._reported_positions = positions
        return changed_positions

    def commit(self, next_offsets: NextOffsets) -> bool:
        """Commit `next_offsets` for the partitions that are still assigned to this consumer.

        Blocks up to `COMMIT_TIMEOUT_MS`. Returns False after a transient error: try again later.
        """
        assignment = self._consumer.assignment()
        offsets = {
            partition: OffsetAndMetadata(offset, self.get_offset_metadata(partition.topic))
            for partition, offset in next_offsets.items()
            if partition in assignment
        }
        with translate_errors(self._settings):
            try:
                self._consumer.commit(offsets, timeout_ms=COMMIT_TIMEOUT_MS)
            except TRANSIENT_ERRORS as error:
                log.warning("Offsets are not committed yet", cause=describe_error(error))
                return False
        return True

    def get_offset_metadata(self, topic: str) -> str:
        """Return the metadata to commit with each offset of `topic`. Any thread may call it."""
        return self._topic_ids.get_offset_metadata(topic)

    def close(self) -> None:
        """Leave the group and close the connection, committing nothing."""
        with suppress(KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=COMMIT_TIMEOUT_MS)

    def _subscribe_to_topics(self, is_match: Callable[[str], bool] | None) -> None:
        """Subscribe, and wait for the metadata, without which the first join gets no partitions."""
        if is_match:
            internals.subscribe_to_matching_topics(self._consumer, is_match)
            internals.refresh_metadata(self._consumer, SUBSCRIBE_TIMEOUT_MS)
            return
        self._consumer.subscribe(self._settings.input_topics)
        for topic in self._settings.input_topics:
            self._consumer.partitions_for_topic(topic)

    def _is_topic_verified(self, topic: str) -> bool:
        """Return True if the fetched records are known not to come from a recreated `topic`."""
        return not (self._monitor.was_interrupted or self._topic_ids.has_new_id(topic))

    def _verify_topics(self) -> None:
        """Refresh the metadata if fetching was interrupted, and raise if a topic has a new id."""
        if self._monitor.was_interrupted:
            self._monitor.was_interrupted = False
            try:
                internals.refresh_metadata(self._consumer, METADATA_TIMEOUT_MS)
            except (KafkaTimeoutError, RetriableError):
                self._monitor.was_interrupted = True
                time.sleep(RETRY_DELAY_SECONDS)
        if topic := self._topic_ids.find_recreated_topic():
            if self._metrics:
                self._metrics.count_input_reset("recreated")
            raise TopicRecreatedError(
                f"Topic {topic} was deleted and created again. It is read from its beginning; the "
                "old topic's unread records are lost."
            )

    def _report_offset_resets(self) -> None:
        """Log and count each position that was outside its partition's range, and was reset."""
        resets = self._monitor.offset_resets
        while resets and self._is_topic_verified(resets[0][0].topic):
            partition, old_offset, new_offset = resets.popleft()
            # A consumer that seeks to the committed offsets may cross the same gap again.
            expired_count = new_offset - max(old_offset, self._expired_until.get(partition, 0))
            context = {"topic": partition.topic, "partition": partition.partition}
            context |= {"expected_offset": old_offset, "first_offset": new_offset}
            if expired_count > 0:
                self._expired_until[partition] = new_offset
                log.error(
                    "Records were deleted before they were read", count=expired_count, **context
                )
                if self._metrics:
                    self._metrics.count_expired_records(expired_count)
            elif new_offset < old_offset:
                log.error("A partition was truncated, and is read from its beginning", **context)
                if self._metrics:
                    self._metrics.count_input_reset("truncated")
