"""Consuming the input topics when a transaction commits the offsets."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
from kafka import TopicPartition

from slugline.kafka.connection import translate_errors
from slugline.kafka.consumer.group_consumer import (
    COMMIT_TIMEOUT_MS,
    POLL_TIMEOUT_MS,
    TRANSIENT_ERRORS,
    GroupConsumer,
    InputMetrics,
)
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.records import RecordColumns
from slugline.settings import KafkaSettings

# A broker looks for timed-out transactions every 10 s, and then has to abort them.
TRANSACTION_ABORT_SECONDS = 15

log = structlog.get_logger()


class TransactionalConsumer(GroupConsumer):
    """A consumer whose offsets are committed by a `TransactionalProducer`.

    After a rebalance or a `rewind`, it returns no records until it has seeked to those offsets.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        metrics: InputMetrics | None = None,
        is_match: Callable[[str], bool] | None = None,
    ) -> None:
        super().__init__(settings, metrics, is_match)
        self._metadata_at_seek: Any = None
        """The group metadata at the last seek to the committed offsets. None if a seek is due."""
        self._seek_failing_since: float | None = None
        self._seek_stall_reason: str | None = None

    @property
    def stall_reason(self) -> str | None:
        """Why polls return no records although they do not fail. None in normal operation."""
        return self._seek_stall_reason or super().stall_reason

    @property
    def group_metadata(self) -> Any:
        """The member id and the group generation with which the latest records were polled.

        The current metadata may be empty, and a broker accepts that without any fencing check.
        """
        return self._metadata_at_seek

    def poll(
        self,
        max_records: int,
        timeout_ms: float = POLL_TIMEOUT_MS,
        records: RecordColumns | None = None,
    ) -> RecordColumns:
        """Return records as `GroupConsumer.poll` does, unless a seek is due.

        In that case, seek to the committed offsets and return no records, not even `records`.
        """
        records = super().poll(max_records, timeout_ms, records)
        metadata = self._consumer.group_metadata()
        if self._is_positioned_for(metadata):
            return records
        # Positions survive a rebalance, though another member may have had the partition meanwhile.
        self.rewind()
        if metadata.generation_id >= 0:
            self._seek_to_committed_offsets(metadata)
        return RecordColumns()

    def pop_next_offsets(self) -> NextOffsets:
        """Return the changed positions, or none while a seek is due."""
        return {} if self._metadata_at_seek is None else super().pop_next_offsets()

    def commit(self, next_offsets: NextOffsets) -> bool:
        """Return True and do nothing, because the transaction has committed the offsets."""
        return True

    def rewind(self) -> None:
        """Make the next `poll` seek back to the committed offsets."""
        self._metadata_at_seek = None

    def _is_positioned_for(self, metadata: Any) -> bool:
        """Return True if the last seek was made with the member id and generation of `metadata`."""
        previous = self._metadata_at_seek
        return bool(
            previous is not None
            and previous.member_id == metadata.member_id
            and previous.generation_id == metadata.generation_id
        )

    def _seek_to_committed_offsets(self, metadata: Any) -> None:
        """Seek in every assigned partition. After a transient error, the seek remains due."""
        self._coordinator.discard_offset_requests()
        with translate_errors(self._settings), suppress(*TRANSIENT_ERRORS):
            committed_offsets: dict[TopicPartition, int] = {}
            for partition in self._consumer.assignment():
                offset = self._consumer.committed(partition, timeout_ms=COMMIT_TIMEOUT_MS)
                if offset is None:
                    self._consumer.seek_to_beginning(partition)
                else:
                    self._consumer.seek(partition, offset)
                    committed_offsets[partition] = offset
            self._reported_positions = committed_offsets
            self._metadata_at_seek = metadata
            self._seek_failing_since = None
            self._seek_stall_reason = None
            return
        self._record_seek_failure()

    def _record_seek_failure(self) -> None:
        """Set `stall_reason` once seeks have failed for longer than a transaction can stay open."""
        if self._seek_failing_since is None:
            self._seek_failing_since = time.monotonic()
        timeout_seconds = self._settings.transaction_timeout_seconds + TRANSACTION_ABORT_SECONDS
        failing_seconds = time.monotonic() - self._seek_failing_since
        if not self._seek_stall_reason and failing_seconds > timeout_seconds:
            self._seek_stall_reason = (
                f"Kafka has not returned the committed offsets for over {timeout_seconds:g} s. If "
                "the brokers are up, a transaction is hanging: see the runbook."
            )
            log.error("The consumer is stalled", cause=self._seek_stall_reason)
