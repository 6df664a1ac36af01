"""The path of a record through the worker.

1. Poll: `consumer.poll` returns the records that have arrived as columns, up to the scorer's batch
   size and a limit in bytes.
2. Deserialize: `deserialize_batch` turns each record into a headline, a reject or a tombstone.
   Records whose schema has to be fetched wait in a queue, and polling pauses until it is empty.
3. Score: `submit_batch` prepares the headlines on the pipeline's scoring thread, and starts the
   device. It does not wait, so the next batch is prepared while this one is computed.
4. Deliver: on the pipeline's delivery thread, `deliver_batch` takes the scores, serializes and
   sends the results and dead letters, and returns once Kafka has acknowledged them.
5. Commit: the offsets of delivered batches are committed. A crash before that repeats records,
   and never loses one. With `worker.exactly_once`, the transaction of step 4 commits them instead.
"""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import structlog

from slugline.errors import ModelError
from slugline.kafka.consumer import GroupConsumer, TopicRecreatedError
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.records import RecordColumns
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.pipeline import Pipeline
from slugline.serving.scorer import ScoredBatch, Scorer
from slugline_worker.deserialization_queue import DeserializationQueue, PolledRecords
from slugline_worker.health import WorkerHealth
from slugline_worker.monitoring.metrics import Stage

COMMIT_INTERVAL_SECONDS = 0.5
CAPACITY_TIMEOUT_SECONDS = 0.5
MAX_SECOND_POLL_TIMEOUT_MS = 8
MIN_WAIT_SECONDS = 0.001

log = structlog.get_logger()


@dataclass(kw_only=True)
class ConsumerLoop:
    """The worker's main loop. It runs on the thread that owns `consumer`."""

    consumer: GroupConsumer
    deserializer: RecordDeserializer
    activate_latest_scorer: Callable[[], Scorer]
    deliver_batch: Callable[[ScoredBatch], None]
    pipeline: Pipeline
    health: WorkerHealth
    time_stage: Callable[[Stage], AbstractContextManager[object]]
    stop: threading.Event
    grace_seconds: float
    _uncommitted_offsets: NextOffsets = field(default_factory=dict)
    _committed_at: float = 0
    _has_backlog: bool = False

    def __post_init__(self) -> None:
        self._queue = DeserializationQueue(self.deserializer)

    def run(self) -> None:
        """Process records until `stop` is set, then drain the pipeline.

        Raises what the consumer or a stage raises, and `ModelError` if scoring hangs. No
        undelivered record is committed even then.
        """
        try:
            while not self.stop.is_set():
                self._record_progress()
                waited_seconds = self._wait_for_capacity()
                self._commit_if_due()
                if self.consumer.needs_join:
                    # Commit first, so that the next owner of a partition repeats nothing.
                    self._drain_pipeline(return_on_stop=True)
                    self._join_group()
                else:
                    self._submit_records(self._poll_records(waited_seconds))
                self.health.consumer_error = self.consumer.stall_reason or self._queue.error
        except TopicRecreatedError:
            self._drain_pipeline()  # these records can never be read again
            raise
        self._drain_pipeline()

    @property
    def _is_paused(self) -> bool:
        """Whether the pipeline is full, or earlier records are waiting for a schema."""
        return self.pipeline.is_full or bool(self._queue)

    def _record_progress(self) -> None:
        """Update the worker's health, and raise `ModelError` if scoring has hung."""
        self.health.record_progress(is_idle=not self.pipeline)
        self.health.scoring_since = self.pipeline.scoring_since
        if reason := self.health.check_scoring(time.monotonic()):
            raise ModelError(
                f"{reason} No record was lost. Check the device, and restart the worker."
            )

    def _wait_for_capacity(self) -> float:
        """Block up to `CAPACITY_TIMEOUT_SECONDS` for the pipeline, and return the time waited.

        With a backlog, it waits only while the pipeline is full. Without one, it also waits for
        the scorer, because a headline polled earlier would only gain latency in the queue.
        """
        started_at = time.monotonic()
        if self.pipeline.is_full:
            self.pipeline.wait_for_oldest_batch(CAPACITY_TIMEOUT_SECONDS)
        elif not self._has_backlog:
            self.pipeline.wait_for_scorer(CAPACITY_TIMEOUT_SECONDS)
        return time.monotonic() - started_at

    def _poll_records(self, waited_seconds: float) -> RecordColumns:
        """Step 1: return the records that have arrived, up to the scorer's batch size.

        While the loop is paused it polls for 0 records, which keeps the group membership alive.
        Records that were fetched before a wait are topped up with those that arrived during it.
        """
        # No variable holds the scorer, because the client's exceptions keep this frame alive.
        batch_size = self.activate_latest_scorer().batch_size
        max_records = 0 if self._is_paused else batch_size
        has_waited = waited_seconds >= MIN_WAIT_SECONDS
        records = self.consumer.poll(max_records, timeout_ms=0) if has_waited else None
        if not records:
            records = self.consumer.poll(max_records)
        elif not records.is_full(max_records):
            timeout_ms = min(MAX_SECOND_POLL_TIMEOUT_MS, waited_seconds * 1000 / 4)
            records = self.consumer.poll(max_records, timeout_ms, records)
        self._has_backlog = records.is_full(max_records)
        return records

    def _submit_records(self, records: RecordColumns) -> None:
        """Steps 2 to 4: deserialize `records`, and queue them for scoring and delivery.

        If only the consumer's positions have changed, the batch has offsets and no records.
        """
        next_offsets = self.consumer.pop_next_offsets() if records or not self._is_paused else {}
        if records or next_offsets:
            self._queue.append(PolledRecords(records, next_offsets, self.consumer.group_metadata))
        if not self._queue:
            return
        with self.time_stage("parse"):
            batch = self._queue.pop_batch()
        self.pipeline.waiting_records = self._queue.list_records()
        if batch is not None:
            scorer = self.activate_latest_scorer()  # a hot swap takes effect here
            self.pipeline.submit_batch(batch, scorer.submit_batch, self.deliver_batch)

    def _commit_if_due(self) -> None:
        """Step 5: collect delivered offsets, and commit them every `COMMIT_INTERVAL_SECONDS`."""
        self._uncommitted_offsets |= self.pipeline.pop_delivered_offsets()
        if time.monotonic() - self._committed_at >= COMMIT_INTERVAL_SECONDS:
            self._commit_offsets()

    def _commit_offsets(self) -> None:
        """Commit the collected offsets. After a transient failure they stay for the next call."""
        if self._uncommitted_offsets:
            with self.time_stage("commit"):
                if self.consumer.commit(self._uncommitted_offsets):
                    self._uncommitted_offsets = {}
            self._committed_at = time.monotonic()

    def _drain_pipeline(self, *, return_on_stop: bool = False) -> None:
        """Wait up to `grace_seconds` for the batches in flight, and commit the delivered ones.

        With `return_on_stop`, it returns without committing as soon as `stop` is set.
        """
        deadline = time.monotonic() + self.grace_seconds
        while self.pipeline and time.monotonic() < deadline:
            if return_on_stop and self.stop.is_set():
                return
            self._record_progress()
            self.pipeline.wait_for_oldest_batch(timeout_seconds=0.1)
            self._uncommitted_offsets |= self.pipeline.pop_delivered_offsets()
        self._commit_offsets()
        if self.pipeline or self._uncommitted_offsets:
            log.warning("Some records are not committed, and may be read again")

    def _join_group(self) -> None:
        """Block until the consumer has joined its group, or `stop` is set."""
        self.health.record_group_leave()
        while self.consumer.needs_join and not self.stop.is_set():
            self._record_progress()
            self.activate_latest_scorer()
            is_new_member = self.consumer.join_group()
            if is_new_member:
                # Other members have owned these partitions since. Old offsets would rewind them.
                self._uncommitted_offsets = {}
                self.pipeline.discard_offsets()
                self._queue.discard_offsets()
        self.health.record_group_join()
