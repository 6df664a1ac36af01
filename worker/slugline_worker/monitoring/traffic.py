"""Statistics of a worker's recent traffic, for its heartbeat: rate, lag, label mix and drift."""

import time
from collections import deque

import numpy as np
import structlog

from slugline.classifier.classifier import Classifier
from slugline.notifications.notifier import Notifier
from slugline.registry.connection import RedisConnection
from slugline.serving.scorer import ScoredBatch
from slugline.settings import Settings
from slugline_schemas.workers import DriftSignal, SignalShift, TrafficStats
from slugline_worker.monitoring.batch_totals import (
    BatchSummary,
    compute_partition_totals,
    summarize_batch,
)
from slugline_worker.monitoring.drift import DriftDetector, Partition, TotalsByPartition
from slugline_worker.monitoring.drift_baselines import (
    BaselineRecords,
    BaselineStore,
    export_baseline,
    restore_baseline,
)
from slugline_worker.monitoring.lag import LagMonitor

RATE_WINDOW_SECONDS = 5
MAX_REPORTED_LABELS = 20
SAVE_INTERVAL_SECONDS = 10
# This bounds the memory if the heartbeat thread is blocked.
MAX_PENDING_BATCHES = 5000

log = structlog.get_logger()


class TrafficMonitor:
    """Accumulates delivered batches into `TrafficStats`, and reports drift to the webhook.

    The delivery thread calls `observe_batch`. The heartbeat thread calls `collect_stats`, which
    may block on Redis.
    """

    def __init__(self, lag: LagMonitor, settings: Settings, connection: RedisConnection) -> None:
        self._lag = lag
        self._max_loss = settings.worker.max_loss
        self._notifier = Notifier(settings, connection, is_service=True)
        self._baseline_store = BaselineStore(connection)
        self._model = ""
        self._labels: tuple[str, ...] = ()
        self._partitions: list[Partition] = []
        self._detector = DriftDetector(label_count=0)
        self._saved_baseline = self._detector.baseline
        self._next_save_time = 0.0
        self._alarm_shifts: dict[DriftSignal, SignalShift] = {}
        """The latest shifts if they show drift, and otherwise empty."""
        self._pending_summaries: deque[BatchSummary] = deque(maxlen=MAX_PENDING_BATCHES)
        self._delivered_count = 0
        self._delivered_count_history = deque([(time.monotonic(), 0)])

    def observe_batch(self, scored: ScoredBatch) -> None:
        """Keep a summary of a delivered batch for `collect_stats`."""
        if len(scored.batch):
            self._delivered_count += len(scored.batch)
            self._pending_summaries.append(summarize_batch(scored))

    def collect_stats(self, classifier: Classifier | None) -> TrafficStats:
        """Move the pending batches into the drift window, and return the current statistics.

        `classifier` is the live model, or None before the first. Logs a warning when drift begins.
        """
        now = time.monotonic()
        label_fractions = {}
        if classifier:
            self._update_detector(classifier, now)
            window = self._detector.window
            top_indices = np.argsort(-window.label_counts, kind="stable")[:MAX_REPORTED_LABELS]
            label_fractions = {
                classifier.labels[index]: round(count / window.headline_count, 4)
                for index in top_indices
                if (count := float(window.label_counts[index]))
            }
        stats = TrafficStats(
            rate=round(self._measure_rate(now), 1),
            lag_records=self._lag.record_count,
            lag_seconds=round(self._lag.oldest_age_seconds, 3),
            window=round(self._detector.window.headline_count),
            labels=label_fractions,
            # After a rebalance, an alarm lasts until the new window can be evaluated.
            shifts=self._detector.compute_shifts() or self._alarm_shifts,
        )
        if classifier and stats.drift:
            if not self._alarm_shifts:
                log.warning("The feed has drifted from its baseline", signals=stats.drift)
            self._notifier.report_drift(classifier.version, stats)
        self._alarm_shifts = stats.shifts if stats.drift else {}
        return stats

    def _update_detector(self, classifier: Classifier, now: float) -> None:
        """Add the pending batches that `classifier` scored as one interval, and drop the others."""
        pending = [self._pending_summaries.popleft() for _ in range(len(self._pending_summaries))]
        partitions = list(self._lag.assigned_partitions) or self._partitions
        # The engine and `max_loss` change the confidence and the escalation of one version.
        model = f"{classifier.version} {classifier.engine_name} {self._max_loss}"
        if (model, partitions) != (self._model, self._partitions):
            self._replace_detector(classifier, model, partitions)
        if summaries := [item for item in pending if item.version == classifier.version]:
            totals = compute_partition_totals(summaries, classifier)
            if owned_totals := {key: totals[key] for key in partitions if key in totals}:
                self._add_interval(now, owned_totals)
        self._save_baseline_if_due(now)

    def _add_interval(self, now: float, totals: TotalsByPartition) -> None:
        """Add `totals` to the detector. While its baseline is forming, each change is saved."""
        if not self._detector.has_baseline:
            self._next_save_time = now
        self._detector.add_interval(now, totals)

    def _replace_detector(
        self, classifier: Classifier, model: str, partitions: list[Partition]
    ) -> None:
        """Start an empty window, with the baseline of `partitions` from memory or from Redis."""
        records = self._export_baseline()
        records |= self._baseline_store.read_records(
            [partition for partition in partitions if partition not in records]
        )
        if model != self._model:
            self._alarm_shifts = {}
        self._model, self._labels, self._partitions = model, tuple(classifier.labels), partitions
        dev_baseline = classifier.manifest.baseline
        self._detector = DriftDetector(
            len(self._labels),
            dev_baseline.unknown if dev_baseline else 0,
            restore_baseline(records, partitions, self._labels, model),
        )
        self._saved_baseline = self._detector.baseline

    def _save_baseline_if_due(self, now: float) -> None:
        """Write a changed baseline to Redis, at most every `SAVE_INTERVAL_SECONDS`."""
        baseline = self._detector.baseline
        if baseline is not self._saved_baseline and now >= self._next_save_time:
            self._next_save_time = now + SAVE_INTERVAL_SECONDS
            if self._baseline_store.write_records(self._export_baseline()):
                self._saved_baseline = baseline

    def _export_baseline(self) -> BaselineRecords:
        """Return the detector's baseline as a record for each assigned partition."""
        return export_baseline(self._detector.baseline, self._partitions, self._labels, self._model)

    def _measure_rate(self, now: float) -> float:
        """Record the count at `now`, and return headlines a second over `RATE_WINDOW_SECONDS`."""
        delivered_count = self._delivered_count
        history = self._delivered_count_history
        history.append((now, delivered_count))
        while now - history[1][0] > RATE_WINDOW_SECONDS:
            history.popleft()
        start_time, start_count = history[0]
        return (delivered_count - start_count) / max(now - start_time, 1)
