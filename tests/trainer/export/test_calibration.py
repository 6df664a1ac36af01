"""Calibration recovers known parameters from simulated logits."""

import numpy as np
import pytest

from slugline.classifier.arrays import softmax
from slugline.classifier.cascade import (
    apply_confidence_factors,
    blend_logits,
    compute_routing_scores,
    select_operating_point,
)
from slugline.classifier.tasks import MultiLabelTask, SingleLabelTask
from slugline_trainer.export.calibration import (
    fit_cascade,
    fit_confidence_factors,
    fit_offset,
    fit_temperature,
    fit_thresholds,
)

SINGLE_LABEL = SingleLabelTask()


def simulate_logits(row_count, strengths, seed):
    """Return calibrated logits for one independent tier per strength, followed by the targets."""
    random = np.random.default_rng(seed)
    classes = random.integers(0, 5, row_count)
    tier_logits = [
        strength * (strength * np.eye(5)[classes] + random.normal(size=(row_count, 5)))
        for strength in strengths
    ]
    return *tier_logits, np.eye(5, dtype=bool)[classes]


def test_the_temperature_undoes_overconfidence():
    logits, targets = simulate_logits(5000, [2], 0)
    assert fit_temperature(3 * logits, targets, SINGLE_LABEL) == pytest.approx(3, rel=0.06)


def test_a_few_correct_predictions_do_not_give_certainty():
    logits = np.eye(3)[[0, 1, 2, 0, 1, 2]] * 2
    temperature = fit_temperature(logits, logits > 0, SINGLE_LABEL)
    assert softmax(logits / temperature).max() == pytest.approx(7 / 8, abs=0.01)


def test_confidence_factors_correct_what_one_temperature_cannot():
    logits, targets = simulate_logits(10_000, [1.2], 0)
    logits *= np.random.default_rng(1).lognormal(0, 0.6, (len(logits), 1))
    logits /= fit_temperature(logits[:5000], targets[:5000], SINGLE_LABEL)
    factors = fit_confidence_factors(logits[:5000], targets[:5000], SINGLE_LABEL)
    plain = softmax(logits[5000:])
    corrected = apply_confidence_factors(logits[5000:], plain.max(axis=1), factors)

    def measure_error(probabilities):
        confidences = probabilities.max(axis=1)
        is_correct = probabilities.argmax(axis=1) == targets[5000:].argmax(axis=1)
        excess = np.bincount((confidences * 10).astype(int), confidences - is_correct)
        return np.abs(excess).sum() / len(confidences)

    assert measure_error(corrected) < 0.6 * measure_error(plain)
    assert (corrected.argsort(axis=1) == plain.argsort(axis=1)).all()


def test_calibrated_logits_get_factors_near_one_and_few_rows_get_none():
    logits, targets = simulate_logits(5000, [1.5], 0)
    factors = fit_confidence_factors(logits, targets, SINGLE_LABEL)
    assert factors == pytest.approx((1, 1, 1), abs=0.2)
    assert fit_confidence_factors(logits[:50], targets[:50], SINGLE_LABEL) is None


def test_the_stated_accuracy_drop_holds_on_unseen_rows():
    ngram, transformer, targets = simulate_logits(10_000, [3, 2], 0)
    cascade = fit_cascade(ngram, 1, transformer, targets, SINGLE_LABEL, 0.005)
    assert cascade.ngram_weight == pytest.approx(1, abs=0.1)
    ngram, transformer, targets = simulate_logits(100_000, [3, 2], 1)
    ngram_probabilities, blend_labels = (
        softmax(ngram),
        blend_logits(cascade, ngram, transformer).argmax(axis=1),
    )
    scores = compute_routing_scores(ngram, SINGLE_LABEL, cascade.routing)
    escalated = scores < select_operating_point(cascade).threshold
    cascade_labels = np.where(escalated, blend_labels, ngram_probabilities.argmax(axis=1))
    classes = targets.argmax(axis=1)
    assert 0.002 < (blend_labels == classes).mean() - (cascade_labels == classes).mean() < 0.006


def test_hard_data_escalates_more_rows():
    escalated_fractions = []
    for ngram_strength in (3.5, 1):
        ngram, transformer, targets = simulate_logits(5000, [ngram_strength, 2], 0)
        escalated_fractions.append(
            select_operating_point(
                fit_cascade(ngram, 1, transformer, targets, SINGLE_LABEL, 0.002)
            ).escalated
        )
    assert escalated_fractions[0] < 0.2
    assert escalated_fractions[1] > 0.8


def test_too_few_dev_rows_escalate_everything():
    ngram, transformer, targets = simulate_logits(20, [3, 3], 0)
    assert (
        select_operating_point(
            fit_cascade(ngram, 1, transformer, targets, SINGLE_LABEL, 0.002)
        ).escalated
        == 1
    )


def test_the_multi_label_temperature_undoes_overconfidence():
    random, task = np.random.default_rng(0), MultiLabelTask()
    logits = random.normal(-1, 2, (5000, 4))
    targets = random.random(logits.shape) < 1 / (1 + np.exp(-logits))
    assert fit_temperature(3 * logits, targets, task) == pytest.approx(3, rel=0.06)


def test_a_common_label_gets_its_own_threshold_and_a_rare_one_the_shared_one():
    targets = np.zeros((200, 4), dtype=bool)
    targets[:, 0], targets[:100, 1], targets[:25, 2], targets[:3, 3] = True, True, True, True
    # Only 0.3 separates the second label's rows, only 0.75 the third's, and only 0.6 the fourth's.
    probabilities = np.where(targets, [0.99, 0.32, 0.77, 0.62], [0, 0.28, 0.73, 0.58])
    probabilities[30:, 2:] = 0
    assert fit_thresholds(probabilities, targets)[1:] == pytest.approx([0.3, 0.75, 0.3])


def test_the_offset_moves_a_probability_of_one_half_to_zero():
    random = np.random.default_rng(0)
    margins = random.normal(-0.8, 0.5, (5000, 4))
    targets = random.random(margins.shape) < 1 / (1 + np.exp(-6 * (margins + 0.3)))
    assert fit_offset(margins, targets) == pytest.approx(0.3, abs=0.02)
