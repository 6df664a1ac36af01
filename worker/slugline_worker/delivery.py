"""Sending a scored batch to Kafka until it is acknowledged: at least once, or exactly once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

import structlog
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from slugline.kafka.producer import DeliveryError, Producer
from slugline.kafka.records import OutgoingColumns
from slugline.kafka.transactions import TransactionalProducer, TransactionError
from slugline.serving.scorer import ScoredBatch
from slugline.serving.serializer import serialize_batch
from slugline.settings import Settings
from slugline_worker.health import WorkerHealth
from slugline_worker.label_topics import LabelTopicFallback
from slugline_worker.monitoring.metrics import WorkerMetrics
from slugline_worker.size_limits import Rejects, SizeLimits, reject_rows

# The delay is 0.2 s after the first failure, and doubles up to 5 s.
BACKOFF = wait_exponential(multiplier=0.2, max=5)

BatchObserver = Callable[[ScoredBatch], None]
"""Is called with each delivered batch on the delivery thread, so it must not block."""

log = structlog.get_logger()


@dataclass
class _Diversions:
    """The output of one batch that was sent as dead letters instead."""

    copy_count: int = 0
    """The number of copies that their label topic could not take."""
    oversized_rows: Rejects = field(default_factory=dict)


class Delivery:
    """At-least-once delivery: the loop commits a batch's offsets after `deliver_batch` returns."""

    def __init__(
        self,
        producer: Producer,
        settings: Settings,
        health: WorkerHealth,
        metrics: WorkerMetrics,
        observers: Sequence[BatchObserver],
    ) -> None:
        self._producer = producer
        self._settings = settings
        self._health = health
        self._metrics = metrics
        self._observers = observers
        self._label_topic_fallback = LabelTopicFallback(producer, settings.kafka)
        self._size_limits = SizeLimits(settings)
        self._closed = threading.Event()
        self._retrying = Retrying(
            retry=retry_if_exception_type(DeliveryError),
            wait=BACKOFF,
            sleep=self._sleep_unless_closed,
        )

    def deliver_batch(self, scored: ScoredBatch) -> None:
        """Send the results and dead letters of `scored`, and then notify the observers.

        Blocks until Kafka has acknowledged every record. It retries without limit, until `close`
        makes it raise `CancelledError`.
        """
        diversions = _Diversions()
        with self._metrics.time_stage("deliver"):
            self._send_records(serialize_batch(scored, self._settings), scored, diversions)
        self._health.delivery_error = None
        if diversions.copy_count:
            self._metrics.dead_letters.labels("no_label_topic").inc(diversions.copy_count)
        if diversions.oversized_rows:
            scored = reject_rows(scored, diversions.oversized_rows)
        if scored.batch.record_count:  # a batch may have only offsets
            for observe_batch in self._observers:
                observe_batch(scored)

    def close(self) -> None:
        """Close the producer, so that a delivery in progress on another thread fails soon."""
        self._closed.set()
        self._producer.close()

    def _send_records(
        self, records: Sequence[OutgoingColumns], scored: ScoredBatch, diversions: _Diversions
    ) -> None:
        """Send `records`, the output of `scored`. A retry sends only the unacknowledged ones."""
        for attempt in self._retrying:
            with attempt:
                records = self._divert_records(records, scored, diversions)
                try:
                    self._producer.send(records)
                except DeliveryError as error:
                    records = error.records
                    self._report_failure(error)
                    raise

    def _divert_records(
        self, records: Sequence[OutgoingColumns], scored: ScoredBatch, diversions: _Diversions
    ) -> Sequence[OutgoingColumns]:
        """Return `records` with dead letters for the undeliverable ones, noted in `diversions`."""
        records, oversized_rows = self._size_limits.divert_results(records, scored)
        diversions.oversized_rows |= oversized_rows
        topics = scored.router.topics
        records, copy_count = self._label_topic_fallback.divert_records(records, topics)
        diversions.copy_count += copy_count
        return self._size_limits.truncate_dead_letters(records)

    def _report_failure(self, error: Exception) -> None:
        """Show `error` in the probe, the metrics and the log, and note what topics refused."""
        if self._closed.is_set():
            return
        self._health.delivery_error = str(error)
        self._metrics.delivery_failures.inc()
        log.error("Delivery failed, and will be tried again", cause=str(error))
        for cause in (error, error.__cause__):
            # The copies of an oversized result go with it, so they must not divert their topics.
            if isinstance(cause, DeliveryError) and not self._size_limits.learn_limits(cause):
                self._label_topic_fallback.record_rejections(cause.rejections)

    def _sleep_unless_closed(self, seconds: float) -> None:
        """Sleep for `seconds`, or raise `CancelledError` as soon as `close` is called."""
        if self._closed.wait(seconds):
            raise CancelledError("The delivery was closed before Kafka acknowledged the batch.")


class TransactionalDelivery(Delivery):
    """Exactly-once delivery: a batch's records and offsets are committed in one transaction.

    A failed transaction may still have committed, so `deliver_batch` does not retry it. It backs
    off and raises `TransactionError`, and the caller reads again from the committed offsets.
    """

    _producer: TransactionalProducer
    _consecutive_failure_count = 0

    def _send_records(
        self, records: Sequence[OutgoingColumns], scored: ScoredBatch, diversions: _Diversions
    ) -> None:
        """Commit `records` and the offsets of `scored` in one transaction."""
        records = self._divert_records(records, scored, diversions)
        try:
            self._producer.commit(records, scored.batch.next_offsets, scored.batch.group_metadata)
        except TransactionError as error:
            self._report_failure(error)
            self._consecutive_failure_count += 1
            self._closed.wait(_compute_backoff_seconds(self._consecutive_failure_count))
            raise
        self._consecutive_failure_count = 0


def _compute_backoff_seconds(failure_count: int) -> float:
    """Return the delay that `BACKOFF` gives after `failure_count` consecutive failures."""
    retry_state = RetryCallState(Retrying(), fn=None, args=(), kwargs={})
    retry_state.attempt_number = failure_count
    return BACKOFF(retry_state)
