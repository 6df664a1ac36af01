"""The Prometheus metrics of a worker, besides those of `slugline.serving.metrics`."""

import time
from contextlib import AbstractContextManager
from typing import Literal, get_args

import numpy as np

from slugline.classifier.arrays import IntArray
from slugline.kafka.consumer import ResetReason
from slugline.serving.metrics import BATCH_SIZE_BUCKETS, SECONDS_BUCKETS, ModelMetrics
from slugline.serving.scorer import ScoredBatch
from slugline_schemas.messages import Reason
from slugline_schemas.workers import DriftSignal, Heartbeat

Stage = Literal["parse", "score", "deliver", "commit"]


class WorkerMetrics(ModelMetrics):
    """The metrics of one worker process, in a `registry` of their own."""

    def __init__(self) -> None:
        super().__init__()
        self.results = self._add_counter(
            "results", "Results that Kafka acknowledged.", "label", "tier"
        )
        self.uncertain = self._add_counter("uncertain", "Results marked uncertain.")
        self.unrouted = self._add_counter(
            "unrouted", "Results that reach no label topic; with no such topics, uncertain ones."
        )
        self.dead_letters = self._add_counter(
            "dead_letters", "Dead letters that Kafka acknowledged.", "reason"
        )
        self.tombstones = self._add_counter("tombstones", "Skipped null values and delete events.")
        self.expired_records = self._add_counter(
            "expired_records", "Input offsets that Kafka deleted before the group had read them."
        )
        self.input_resets = self._add_counter(
            "input_resets", "Returns to the beginning of the input topic or a partition.", "reason"
        )
        self.delivery_failures = self._add_counter("delivery_failures", "Sends that were retried.")
        self.shadow = self._add_counter("shadow", "Headlines sampled for a shadow.", "outcome")

        self.batch_size = self._add_histogram(
            "batch_size", "Headlines in a batch.", BATCH_SIZE_BUCKETS
        )
        self.stage_seconds = self._add_histogram(
            "stage_seconds", "The time that a batch spends in a stage.", SECONDS_BUCKETS, "stage"
        )
        self.latency_seconds = self._add_histogram(
            "latency_seconds", "The time from a record's timestamp to delivery.", SECONDS_BUCKETS
        )

        self.lag_records = self._add_gauge("lag_records", "Records unread or in flight.", "livesum")
        self.lag_seconds = self._add_gauge(
            "lag_seconds", "The age of the oldest record in flight.", "livemax"
        )
        self.drift = self._add_gauge(
            "drift", "A signal's shift divided by its limit.", "livemax", "signal"
        )
        self.drift_shift = self._add_gauge(
            "drift_shift", "A signal's distance from its baseline.", "livemax", "signal"
        )

        # Export these at 0, as a series that first appears at 1 does not show as an increase.
        for metric, label_values in (
            (self.dead_letters, get_args(Reason)),
            (self.input_resets, get_args(ResetReason)),
            (self.shadow, ("agreed", "differed", "shed")),
            (self.stage_seconds, get_args(Stage)),
        ):
            for label_value in label_values:
                metric.labels(label_value)

    def time_stage(self, stage: Stage) -> AbstractContextManager[object]:
        """Return a context manager that records its duration in `stage_seconds`."""
        timer: AbstractContextManager[object] = self.stage_seconds.labels(stage).time()
        return timer

    def count_expired_records(self, record_count: int) -> None:
        """Count offsets that the broker deleted before the group had read them."""
        self.expired_records.inc(record_count)

    def count_input_reset(self, reason: ResetReason) -> None:
        """Count one return to the beginning of the input topic or of a partition."""
        self.input_resets.labels(reason).inc()

    def observe_batch(self, scored: ScoredBatch) -> None:
        """Add a delivered batch to the counters and histograms."""
        for (label, tier), count in scored.label_tier_counts.items():
            self.results.labels(label, tier).inc(count)
        for _, error in scored.batch.rejects:
            self.dead_letters.labels(error.reason).inc()
        self.uncertain.inc(int(scored.scores.uncertain.sum()))
        self.unrouted.inc(int(scored.router.get_unrouted_mask(scored.scores).sum()))
        self.tombstones.inc(scored.batch.tombstone_count)
        self.batch_size.observe(len(scored.batch))
        self.stage_seconds.labels("score").observe(scored.scoring_seconds)
        self._observe_latencies(scored.batch.timestamps)

    def update_gauges(self, heartbeat: Heartbeat) -> None:
        """Set the readiness, lag and drift gauges to the values in `heartbeat`."""
        traffic = heartbeat.traffic
        self.ready.set(heartbeat.ready)
        self.lag_records.set(traffic.lag_records)
        self.lag_seconds.set(traffic.lag_seconds)
        for signal in get_args(DriftSignal):
            shift = traffic.shifts.get(signal)
            self.drift.labels(signal).set(shift.size / shift.limit if shift else 0)
            self.drift_shift.labels(signal).set(shift.size if shift else 0)

    def _observe_latencies(self, timestamps_ms: IntArray) -> None:
        """Add the time since each of `timestamps_ms` to the latency histogram.

        It increments each bucket once, through prometheus_client's private attributes, because
        calling `observe` for each headline would take a tenth of the worker's time. A latency
        adds at most the last bucket's bound to the sum, so that one stale timestamp cannot ruin it.
        """
        latencies = np.maximum(0, time.time() - timestamps_ms / 1000)
        self.latency_seconds._sum.inc(float(np.minimum(latencies, SECONDS_BUCKETS[-1]).sum()))
        bucket_counts = np.bincount(np.searchsorted(SECONDS_BUCKETS, latencies)).tolist()
        for bucket_index, count in enumerate(bucket_counts):
            if count:
                self.latency_seconds._buckets[bucket_index].inc(count)
