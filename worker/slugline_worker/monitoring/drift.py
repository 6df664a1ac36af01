"""Drift detection: comparing a model's recent predictions with its earlier ones on the same feed.

The rows that a model was trained on are no baseline, as their mix need not be the feed's. Nothing
here reads a clock; the time is an argument.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import reduce
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from slugline_schemas.workers import DriftSignal, SignalShift, TrafficStats

WINDOW_SECONDS = 60
WINDOW_HEADLINES = 2000
MIN_HEADLINES = 500
FIRST_INTERVAL_SECONDS = 1
# The baseline spans the daily cycle of news, and adopts a lasting change within a few days.
BASELINE_HALF_LIFE_SECONDS = 24 * 3600
# A longer pause in the feed counts as this long, so that it does not erase the baseline.
MAX_DECAY_STEP_SECONDS = 3600
# At the start of an alarm, the baseline takes no new traffic for this long. Otherwise a short
# baseline, or a burst of traffic, would end the alarm before the 15 minutes that its alert waits.
BASELINE_FREEZE_SECONDS = 3600
# A baseline that covers less time than this may be unrepresentative, so it is never frozen.
MIN_FROZEN_BASELINE_SECONDS = 300
# A feed that the model can hardly read at all is never adopted as the baseline.
MAX_BASELINE_UNKNOWN_FRACTION = 0.9
BASE_LIMITS: dict[DriftSignal, float] = {
    "labels": 0.2,
    "confidence": 0.05,
    "escalation": 0.1,
    "unknown": 0.05,
}


@dataclass(frozen=True)
class PredictionTotals:
    """The sums, over a set of headlines, from which the drift signals are computed."""

    label_counts: NDArray[np.float64]
    """For each of the model's labels, the number of headlines that have it as their top label."""
    scored_count: float = 0
    """The number of headlines in the sums below, which an earlier model's headlines are not."""
    confidence_sum: float = 0
    escalated_count: float = 0
    """The number of headlines that the transformer tier answered."""
    unknown_fraction_sum: float = 0
    """The fraction of tokens that the model does not know, times the number of headlines."""
    sampled_count: float = 0
    """The number of headlines from which that fraction was estimated."""

    @property
    def headline_count(self) -> float:
        """The number of headlines in the set."""
        return float(self.label_counts.sum())

    def add_totals(self, other: "PredictionTotals", weight: float = 1) -> "PredictionTotals":
        """Return these totals plus `weight` times `other`."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return PredictionTotals(*(total + weight * addend for total, addend in pairs))


Partition = tuple[str, int]
"""An input topic and a partition's number."""
TotalsByPartition = dict[Partition, PredictionTotals]


@dataclass(frozen=True)
class Baseline:
    """The earlier traffic of each partition, so that a partition can move to another worker."""

    totals_by_partition: TotalsByPartition = field(default_factory=dict)
    covered_seconds: float = 0

    def add_interval(self, addends: TotalsByPartition, seconds: float, decay: float) -> "Baseline":
        """Return this baseline times `decay`, plus `addends`, which cover `seconds`."""
        totals_by_partition = dict(addends)
        for partition, totals in self.totals_by_partition.items():
            addend = addends.get(partition) or PredictionTotals(np.zeros_like(totals.label_counts))
            totals_by_partition[partition] = addend.add_totals(totals, weight=decay)
        return Baseline(totals_by_partition, self.covered_seconds + seconds)


class DriftDetector:
    """Compares a sliding `window` of one model's predictions with a baseline of earlier ones.

    The window is the last `WINDOW_SECONDS`, extended to cover `WINDOW_HEADLINES`. The baseline is
    the first `MIN_HEADLINES`, and then whatever leaves the window, with exponential decay,
    except in the first `BASELINE_FREEZE_SECONDS` of an alarm.
    `dev_unknown_fraction` is the model's fraction of unknown tokens on its dev rows. `baseline` is
    one to continue; if it has only label counts, the first headlines supply only the other sums.
    """

    def __init__(
        self, label_count: int, dev_unknown_fraction: float = 0, baseline: Baseline | None = None
    ) -> None:
        self.window = self._empty_totals = PredictionTotals(np.zeros(label_count))
        self.baseline = baseline or Baseline()
        self._baseline_totals = self._sum_totals(self.baseline.totals_by_partition)
        self.has_baseline = self._baseline_totals.scored_count >= MIN_HEADLINES
        self._max_unknown_fraction = max(MAX_BASELINE_UNKNOWN_FRACTION, dev_unknown_fraction)
        self._intervals: deque[tuple[float, PredictionTotals, TotalsByPartition]] = deque()
        self._baseline_end = float("-inf")
        """The end of the latest interval in the baseline."""
        self._alarm_started_at: float | None = None

    def add_interval(self, now: float, totals_by_partition: TotalsByPartition) -> None:
        """Add the totals of the interval that ended at `now`, and move expired intervals on."""
        if not self._intervals:
            self._baseline_end = now - FIRST_INTERVAL_SECONDS
        interval_totals = self._sum_totals(totals_by_partition)
        self._intervals.append((now, interval_totals, totals_by_partition))
        self.window = self.window.add_totals(interval_totals)
        if not self.has_baseline:
            self._add_initial_totals(now, totals_by_partition)
        self._update_alarm_start(now)
        while True:
            oldest_end, oldest_totals, oldest_by_partition = self._intervals[0]
            remaining_count = self.window.headline_count - oldest_totals.headline_count
            if now - oldest_end <= WINDOW_SECONDS or remaining_count < WINDOW_HEADLINES:
                return
            self._intervals.popleft()
            self.window = self.window.add_totals(oldest_totals, weight=-1)
            if oldest_end > self._baseline_end and not self._is_baseline_frozen(now):
                elapsed_seconds = min(oldest_end - self._baseline_end, MAX_DECAY_STEP_SECONDS)
                decay = 0.5 ** (elapsed_seconds / BASELINE_HALF_LIFE_SECONDS)
                self._extend_baseline(oldest_end, oldest_by_partition, decay)

    def compute_shifts(self) -> dict[DriftSignal, SignalShift]:
        """Return each signal's distance from the baseline, and the limit that means drift.

        Each limit is `BASE_LIMITS` widened by the sampling noise of the two sample sizes. The dict
        is empty until there is a baseline, and a window of `MIN_HEADLINES`.
        """
        if not self.has_baseline or self.window.headline_count < MIN_HEADLINES:
            return {}
        window, baseline = self.window, self._baseline_totals
        window_count, baseline_count = window.headline_count, baseline.headline_count
        label_changes = window.label_counts / window_count - baseline.label_counts / baseline_count
        scored_count = baseline.scored_count
        expected_unknown = baseline.unknown_fraction_sum / scored_count
        unknown = window.unknown_fraction_sum / window_count
        distances: dict[DriftSignal, float] = {
            "labels": float(np.abs(label_changes).sum()) / 2,  # the total variation distance
            "confidence": abs(
                window.confidence_sum / window_count - baseline.confidence_sum / scored_count
            ),
            "escalation": abs(
                window.escalated_count / window_count - baseline.escalated_count / scored_count
            ),
            "unknown": max(abs(unknown - expected_unknown), unknown - self._max_unknown_fraction),
        }
        noise = sqrt(1 / window_count + 1 / scored_count)
        noise_by_signal = {
            # The label distance sums over the labels, so its noise grows with their number.
            "labels": sqrt(1 / window_count + 1 / baseline_count) * sqrt(len(label_changes)) / 2,
            "unknown": sqrt(1 / max(1, window.sampled_count) + 1 / max(1, baseline.sampled_count)),
        }
        return {
            signal: SignalShift(
                size=round(distance, 4),
                limit=round(BASE_LIMITS[signal] + noise_by_signal.get(signal, noise), 4),
            )
            for signal, distance in distances.items()
        }

    def _sum_totals(self, totals_by_partition: TotalsByPartition) -> PredictionTotals:
        """Return the sum over the partitions."""
        return reduce(PredictionTotals.add_totals, totals_by_partition.values(), self._empty_totals)

    def _add_initial_totals(self, now: float, totals_by_partition: TotalsByPartition) -> None:
        """Add one of the first intervals to the baseline, except label counts that it has."""
        if self._baseline_totals.headline_count >= MIN_HEADLINES:
            no_labels = self._empty_totals.label_counts
            totals_by_partition = {
                partition: replace(totals, label_counts=no_labels)
                for partition, totals in totals_by_partition.items()
            }
        self._extend_baseline(now, totals_by_partition, decay=1)
        self.has_baseline = self._baseline_totals.scored_count >= MIN_HEADLINES

    def _extend_baseline(self, end: float, addends: TotalsByPartition, decay: float) -> None:
        """Multiply the baseline by `decay`, and add the interval `addends` that ended at `end`."""
        self.baseline = self.baseline.add_interval(addends, end - self._baseline_end, decay)
        self._baseline_totals = self._sum_totals(self.baseline.totals_by_partition)
        self._baseline_end = end

    def _update_alarm_start(self, now: float) -> None:
        """Set `_alarm_started_at` to `now` if an alarm begins, or to None if there is no alarm."""
        if not TrafficStats(shifts=self.compute_shifts()).drift:
            self._alarm_started_at = None
        elif self._alarm_started_at is None:
            self._alarm_started_at = now

    def _is_baseline_frozen(self, now: float) -> bool:
        """Return True if an interval that leaves the window at `now` must be discarded."""
        return (
            self._alarm_started_at is not None
            and now - self._alarm_started_at < BASELINE_FREEZE_SECONDS
            and self.baseline.covered_seconds >= MIN_FROZEN_BASELINE_SECONDS
        )
