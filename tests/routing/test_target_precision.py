"""Thresholds for a target precision, on simulated rows whose true precision is known."""

import numpy as np
import pytest

from slugline.routing.target_precision import choose_threshold

TARGET = 0.9


def simulate_rows(generator, row_count, overconfidence):
    """Return confidences, and whether each row is right, which is `confidence**overconfidence`."""
    confidences = generator.beta(3, 0.6, row_count).round(4)
    return confidences, generator.random(row_count) < confidences**overconfidence


@pytest.mark.parametrize("row_count", [200, 600, 2000])
@pytest.mark.parametrize("overconfidence", [1, 3])
def test_thresholds_hold_on_new_rows_within_sampling_error(row_count, overconfidence):
    generator = np.random.default_rng(0)
    population, _ = simulate_rows(generator, 20_000, overconfidence)
    true_precisions, is_within_error = [], []
    for _ in range(300):
        threshold = choose_threshold(*simulate_rows(generator, row_count, overconfidence), TARGET)
        if threshold is None:
            continue
        true_precisions.append((population[population >= threshold] ** overconfidence).mean())
        confidences, is_correct = simulate_rows(generator, row_count, overconfidence)
        routed = is_correct[confidences >= threshold]
        standard_error = np.sqrt(TARGET * (1 - TARGET) / len(routed))
        is_within_error.append(routed.mean() >= TARGET - 2 * standard_error)
    assert len(true_precisions) >= 200  # a small sample may show no threshold
    assert np.mean(is_within_error) >= 0.98
    assert np.mean(np.array(true_precisions) >= TARGET) >= 0.88
    # The margin is only what the row count requires, so that no coverage is wasted.
    assert np.median(true_precisions) <= TARGET + 0.8 / np.sqrt(row_count)


def test_rows_with_equal_confidence_are_admitted_together():
    confidences = np.array([0.99] * 50 + [0.8] * 50)
    assert choose_threshold(confidences, np.arange(100) < 70, TARGET) == 0.99


@pytest.mark.parametrize(("row_count", "expected"), [(0, None), (28, None), (29, 0.7)])
def test_too_few_rows_give_no_threshold(row_count, expected):
    assert choose_threshold(np.full(row_count, 0.7), np.ones(row_count, bool), TARGET) == expected
