"""Drift signals, their sliding window and their baseline, on synthetic totals."""

import numpy as np
import pytest

from slugline_schemas.workers import TrafficStats
from slugline_worker.monitoring.drift import DriftDetector, PredictionTotals

HOUR = 3600
PARTITION = ("in", 0)


def make_totals(counts, confidence=0.9, escalation_rate=0.2, unknown_fraction=0.2):
    """Return the totals of `counts[i]` headlines with label `i`, at the given means."""
    headline_count = sum(counts)
    return PredictionTotals(
        label_counts=np.array(counts, dtype=float),
        scored_count=headline_count,
        confidence_sum=confidence * headline_count,
        escalated_count=escalation_rate * headline_count,
        unknown_fraction_sum=unknown_fraction * headline_count,
        sampled_count=min(200, headline_count),
    )


def feed_totals(detector, totals, times):
    """Add `totals` at each of `times`, and return the signals that are then over their limits."""
    for now in times:
        detector.add_interval(now, {PARTITION: totals})
    return TrafficStats(shifts=detector.compute_shifts()).drift


@pytest.mark.parametrize(
    ("totals", "expected_signals"),
    [
        (make_totals([1000, 1000]), []),
        (make_totals([1800, 200]), ["labels"]),
        (make_totals([1000, 1000], confidence=0.7), ["confidence"]),
        (make_totals([1000, 1000], escalation_rate=0.5), ["escalation"]),
        (make_totals([1000, 1000], unknown_fraction=0.4), ["unknown"]),
    ],
)
def test_each_signal_fires_independently_for_longer_than_its_alert_waits(totals, expected_signals):
    detector = DriftDetector(2)
    assert feed_totals(detector, make_totals([1000, 1000]), range(0, HOUR, 10)) == []
    assert feed_totals(detector, totals, range(HOUR, HOUR + 70, 10)) == expected_signals
    assert feed_totals(detector, totals, range(HOUR + 70, HOUR + 1200, 10)) == expected_signals


@pytest.mark.parametrize(
    ("uptime_seconds", "changed_counts"),
    [(420, [1600, 400]), (2 * HOUR, [160_000, 40_000])],
    ids=["short baseline", "burst of traffic"],
)
def test_an_alarm_lasts_for_an_hour_however_small_the_baseline(uptime_seconds, changed_counts):
    detector, changed = DriftDetector(2), make_totals(changed_counts)
    feed_totals(detector, make_totals([1000, 1000]), range(0, uptime_seconds, 10))
    freeze_end = uptime_seconds + HOUR
    assert feed_totals(detector, changed, range(uptime_seconds, freeze_end, 10)) == ["labels"]
    assert feed_totals(detector, changed, range(freeze_end, freeze_end + HOUR, 10)) == []


def test_unrepresentative_first_headlines_do_not_raise_an_alert():
    detector = DriftDetector(2)
    feed_totals(detector, make_totals([2000, 0]), range(0, 60, 10))
    assert feed_totals(detector, make_totals([1000, 1000]), range(60, 600, 10)) == []


def test_nothing_is_evaluated_on_a_small_sample():
    detector = DriftDetector(2)
    detector.add_interval(0, {PARTITION: make_totals([400, 0])})
    assert detector.compute_shifts() == {}


@pytest.mark.parametrize("label_count", [2, 10, 41, 500])
@pytest.mark.parametrize("rate", [20, 5000])
def test_a_steady_feed_is_quiet_whatever_its_mix(label_count, rate):
    rng = np.random.default_rng(0)
    for _ in range(3):
        detector = DriftDetector(label_count, dev_unknown_fraction=0.1)
        mix = rng.dirichlet(np.full(label_count, 0.5))
        means = rng.uniform(0.1, 0.7, size=3)
        for second in range(200):
            totals = make_totals(rng.multinomial(rate, mix), *rng.binomial(rate, means) / rate)
            assert feed_totals(detector, totals, [second]) == []


def test_a_lasting_change_becomes_the_baseline_but_a_pause_does_not_erase_it():
    detector, changed = DriftDetector(2), make_totals([2000, 0])
    feed_totals(detector, make_totals([1000, 1000]), range(0, 72 * HOUR, 600))
    assert feed_totals(detector, changed, range(500 * HOUR, 506 * HOUR, 600)) == ["labels"]
    assert feed_totals(detector, changed, range(506 * HOUR, 548 * HOUR, 600)) == []


@pytest.mark.parametrize(("dev_unknown_fraction", "expected"), [(0.2, ["unknown"]), (0.98, [])])
def test_a_feed_that_the_model_cannot_read_fires_even_if_it_is_steady(
    dev_unknown_fraction, expected
):
    detector = DriftDetector(2, dev_unknown_fraction)
    totals = make_totals([1000, 1000], unknown_fraction=0.98)
    assert feed_totals(detector, totals, range(200)) == expected


@pytest.mark.parametrize(("rate", "expected_count"), [(1, 2000), (1000, 61_000)])
def test_the_window_covers_a_minute_or_2000_headlines(rate, expected_count):
    detector = DriftDetector(2)
    feed_totals(detector, make_totals([rate, 0]), range(2500))
    feed_totals(detector, make_totals([0, rate]), range(2500, 5000))
    assert detector.window.label_counts.tolist() == [0, expected_count]
    assert detector.window.confidence_sum == pytest.approx(0.9 * expected_count)
