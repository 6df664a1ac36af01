"""The batches in flight between the poll and Kafka's acknowledgement, and their two threads."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from slugline.classifier.arrays import IntArray
from slugline.classifier.pending import Pending
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.records import RecordColumns
from slugline.serving.deserializer import RecordBatch
from slugline.serving.scorer import ScoredBatch

# One being delivered, one on the device, one being prepared for it, and one queued.
MAX_BATCHES_IN_FLIGHT = 4

SubmitForScoring = Callable[[RecordBatch], Pending[ScoredBatch]]


class InFlightBatch(NamedTuple):
    """What the pipeline keeps about a submitted batch, for commits and for lag."""

    is_scored: threading.Event
    delivery: Future[None]
    next_offsets: NextOffsets
    record_count: int
    timestamps: IntArray


class StageThread(threading.Thread):
    """Runs tasks in submission order. Unlike an executor's thread, it cannot block the exit."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.start()

    def submit_task[Value](self, task: Callable[[], Value]) -> Future[Value]:
        """Queue `task`, and return the future of its result."""
        future: Future[Value] = Future()

        def run_task() -> None:
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

        self._tasks.put(run_task)
        return future

    def request_exit(self) -> None:
        """Make the thread exit after the queued tasks."""
        self._tasks.put(None)

    def run(self) -> None:
        """Run the tasks until `request_exit`."""
        while task := self._tasks.get():
            task()
            del task  # it would keep its batch and its model in memory while the thread is idle


class Pipeline:
    """A scoring thread and a delivery thread, each of which takes batches in submission order.

    The scoring thread does the host's part of scoring, and the delivery thread waits for the
    device. The host therefore prepares one batch while the device computes another. The length is
    the number of batches whose offsets have not been popped yet.
    """

    def __init__(self) -> None:
        self._scoring_thread = StageThread("score")
        self._delivery_thread = StageThread("deliver")
        self._in_flight: deque[InFlightBatch] = deque()
        self._is_halted = False
        self.scoring_since: float | None = None
        """The monotonic time since which the oldest batch has awaited its scores, or None."""
        self.waiting_records: list[RecordColumns] = []
        """Polled records that await a schema before they can be submitted. They count as lag."""

    def __len__(self) -> int:
        return len(self._in_flight)

    @property
    def is_full(self) -> bool:
        """Whether `MAX_BATCHES_IN_FLIGHT` batches are in flight."""
        return len(self._in_flight) >= MAX_BATCHES_IN_FLIGHT

    def submit_batch(
        self,
        batch: RecordBatch,
        submit_for_scoring: SubmitForScoring,
        deliver_batch: Callable[[ScoredBatch], None],
    ) -> None:
        """Queue `deliver_batch(submit_for_scoring(batch).result())`.

        Never blocks: the caller checks `is_full`.
        """
        is_scored = threading.Event()
        scoring = self._scoring_thread.submit_task(
            partial(self._start_scoring, submit_for_scoring, batch)
        )
        delivery = self._delivery_thread.submit_task(
            partial(self._deliver_when_scored, scoring, is_scored, deliver_batch)
        )
        next_offsets = dict(batch.next_offsets)
        self._in_flight.append(
            InFlightBatch(is_scored, delivery, next_offsets, batch.record_count, batch.timestamps)
        )

    def list_undelivered_batches(self) -> list[InFlightBatch]:
        """Return the batches whose delivery has not finished. Any thread may call it."""
        return [batch for batch in list(self._in_flight) if not batch.delivery.done()]

    def wait_for_oldest_batch(self, timeout_seconds: float) -> None:
        """Block up to `timeout_seconds` until the oldest batch is delivered or has failed."""
        if self._in_flight:
            wait([self._in_flight[0].delivery], timeout_seconds)

    def wait_for_scorer(self, timeout_seconds: float) -> None:
        """Block up to `timeout_seconds` until every batch is scored or has failed."""
        if self._in_flight:
            self._in_flight[-1].is_scored.wait(timeout_seconds)

    def pop_delivered_offsets(self) -> NextOffsets:
        """Remove the delivered batches, and return the offsets to commit for them. Never blocks.

        If a batch failed, it raises that batch's error, on this call and on each later one.
        """
        next_offsets: NextOffsets = {}
        while self._in_flight and self._in_flight[0].delivery.done():
            self._in_flight[0].delivery.result()
            next_offsets |= self._in_flight.popleft().next_offsets
        return next_offsets

    def discard_offsets(self) -> None:
        """Drop the offsets of the batches in flight, which are then delivered but not committed."""
        for batch in self._in_flight:
            batch.next_offsets.clear()

    def reset_after_failure(self) -> None:
        """Drop the batches in flight, undelivered. Call it only after a batch has failed."""
        wait([batch.delivery for batch in self._in_flight])
        self._in_flight.clear()
        self.waiting_records = []
        self._is_halted = False

    def close(self) -> None:
        """Cancel the queued batches, and make both threads exit. Does not block."""
        self._is_halted = True
        self._scoring_thread.request_exit()
        self._delivery_thread.request_exit()

    def wait_until_idle(self, timeout_seconds: float) -> None:
        """Block up to `timeout_seconds` until the closed pipeline has stopped using the model."""
        deadline = time.monotonic() + timeout_seconds
        self._scoring_thread.join(timeout_seconds)
        for batch in self._in_flight:
            if self.scoring_since is not None:
                batch.is_scored.wait(max(0, deadline - time.monotonic()))

    def _require_running_pipeline(self) -> None:
        """Raise if halted, because a batch must not overtake one that will be read again."""
        if self._is_halted:
            raise CancelledError("An earlier batch failed, or the pipeline is closed.")

    def _start_scoring(
        self, submit_for_scoring: SubmitForScoring, batch: RecordBatch
    ) -> Pending[ScoredBatch]:
        self._require_running_pipeline()
        return submit_for_scoring(batch)

    def _deliver_when_scored(
        self,
        scoring: Future[Pending[ScoredBatch]],
        is_scored: threading.Event,
        deliver_batch: Callable[[ScoredBatch], None],
    ) -> None:
        """Wait for `scoring` and deliver its result. Any error halts all later deliveries."""
        try:
            self.scoring_since = time.monotonic()
            try:
                self._require_running_pipeline()
                scored = scoring.result().result()
            finally:
                self.scoring_since = None
                is_scored.set()
            self._require_running_pipeline()
            deliver_batch(scored)
        except BaseException:
            self._is_halted = True
            raise
