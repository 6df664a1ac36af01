"""Holding a partition before a corrupt batch, while the other partitions are read."""

import time

import structlog
from kafka import KafkaConsumer, TopicPartition

from slugline.kafka.internals import CorruptBatch, get_positions

RETRY_INTERVAL_SECONDS = 5

log = structlog.get_logger()


class CorruptPartitions:
    """The partitions whose next batch is corrupt. Only the consumer's thread may use it.

    Such a batch is never skipped: its records would be lost, and its header, which says where it
    ends, cannot be trusted. It is fetched again, as the fault may be in the network or one replica.
    """

    def __init__(self) -> None:
        self._batches: dict[TopicPartition, CorruptBatch] = {}
        self._retry_times: dict[TopicPartition, float] = {}

    @property
    def stall_reason(self) -> str | None:
        """A description of the first corrupt batch with its remedy, or None if there is none."""
        for batch in self._batches.values():
            return (
                f"A partition is stalled at a corrupt batch ({batch}). Move its leader to an "
                "intact replica, or skip the batch as the runbook describes."
            )
        return None

    def add_batch(self, batch: CorruptBatch) -> None:
        """Hold the partition of `batch` for `RETRY_INTERVAL_SECONDS`, and log a new one."""
        if self._batches.get(batch.partition) != batch:
            log.error("A partition is stalled at a corrupt batch", cause=str(batch))
        self._batches[batch.partition] = batch
        self._retry_times[batch.partition] = time.monotonic() + RETRY_INTERVAL_SECONDS

    def update_waiting_partitions(self, consumer: KafkaConsumer) -> set[TopicPartition]:
        """Forget the batches that `consumer` has passed or lost. Return the partitions to pause."""
        if not self._batches:
            return set()
        assignment, positions = consumer.assignment(), get_positions(consumer)
        for partition, batch in list(self._batches.items()):
            if partition not in assignment or positions.get(partition, -1) > batch.offset:
                del self._batches[partition], self._retry_times[partition]
        now = time.monotonic()
        return {partition for partition, at in self._retry_times.items() if now < at}
