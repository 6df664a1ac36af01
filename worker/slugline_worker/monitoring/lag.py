"""How far a worker is behind its input topics, computed on demand at no cost to the loop."""

import time
from collections.abc import Sequence

from slugline.kafka.consumer import GroupConsumer
from slugline.kafka.records import RecordColumns
from slugline.serving.deserializer import select_plausible_timestamps
from slugline.serving.pipeline import InFlightBatch, Pipeline

BEHIND_THRESHOLD_SECONDS = 1


class LagMonitor:
    """The lag of the attached consumer and pipeline, or zero. Any thread may read it."""

    def __init__(self) -> None:
        self._consumer: GroupConsumer | None = None
        self._pipeline: Pipeline | None = None

    def attach_consumer(self, consumer: GroupConsumer, pipeline: Pipeline) -> None:
        """Measure `consumer` and its `pipeline` from now on, in place of any earlier pair."""
        self._consumer = consumer
        self._pipeline = pipeline

    @property
    def assigned_partitions(self) -> Sequence[tuple[str, int]]:
        """The topic and number of each partition of the attached consumer, sorted."""
        return self._consumer.assigned_partitions if self._consumer else []

    @property
    def record_count(self) -> int:
        """The number of records that are unread, or polled but not yet delivered."""
        in_flight_count = sum(batch.record_count for batch in self._undelivered_batches)
        return self._unread_count + sum(map(len, self._waiting_records)) + in_flight_count

    @property
    def oldest_age_seconds(self) -> float:
        """The age of the oldest polled but undelivered record, by its Kafka timestamp, or 0."""
        age_seconds = 0.0
        columns = [batch.timestamps for batch in self._undelivered_batches]
        for timestamps in (*columns, *map(select_plausible_timestamps, self._waiting_records)):
            if len(timestamps):
                age_seconds = max(age_seconds, time.time() - float(timestamps.min()) / 1000)
        return age_seconds

    @property
    def is_behind(self) -> bool:
        """Whether old records are in flight while more are still unread.

        Age alone is not enough, as a feed may use the time of publication as the timestamp.
        """
        return self.oldest_age_seconds > BEHIND_THRESHOLD_SECONDS and self._unread_count > 0

    @property
    def _unread_count(self) -> int:
        return self._consumer.unread_count if self._consumer else 0

    @property
    def _waiting_records(self) -> list[RecordColumns]:
        return self._pipeline.waiting_records if self._pipeline is not None else []

    @property
    def _undelivered_batches(self) -> list[InFlightBatch]:
        return self._pipeline.list_undelivered_batches() if self._pipeline else []
