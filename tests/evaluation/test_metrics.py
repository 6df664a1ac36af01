"""The metrics, against scikit-learn and manually computed values."""

import numpy as np
import pytest
from sklearn import metrics as reference

from slugline.classifier.cascade import Scores
from slugline.evaluation.metrics import build_target_matrix, compute_metrics


def make_scores(probabilities, selected_labels=None):
    all_false = np.zeros(len(probabilities), dtype=bool)
    return Scores(np.array(probabilities), all_false, all_false, selected_labels)


def test_single_label_metrics_match_scikit_learn():
    random = np.random.default_rng(0)
    probabilities, targets = random.dirichlet(np.ones(6), 500), random.integers(0, 6, 500)
    metrics = compute_metrics(make_scores(probabilities), np.eye(6, dtype=bool)[targets])
    predictions = probabilities.argmax(axis=1)
    assert metrics.accuracy == pytest.approx(reference.accuracy_score(targets, predictions))
    assert metrics.macro_f1 == pytest.approx(
        reference.f1_score(targets, predictions, average="macro")
    )
    assert metrics.top3_accuracy == pytest.approx(
        reference.top_k_accuracy_score(targets, probabilities, k=3)
    )


def test_any_target_label_is_correct_and_an_unknown_label_is_incorrect():
    targets = build_target_matrix(["a", "b"], [["B", "a"], ["c"], ["b"], ["A"]])
    metrics = compute_metrics(make_scores([[0.9, 0.1]] * 4), targets)
    assert (metrics.accuracy, metrics.top3_accuracy) == (0.5, 0.75)
    assert metrics.calibration_error == pytest.approx(0.4)


def test_macro_f1_is_not_averaged_over_a_label_that_no_row_has():
    targets = build_target_matrix(["a", "b", "new"], [["a"], ["b"]] * 50)
    probabilities = targets.astype(float)
    probabilities[0] = [0, 0, 1]
    assert compute_metrics(make_scores(probabilities), targets).macro_f1 == pytest.approx(
        (98 / 99 + 1) / 2
    )


def test_multi_label_metrics_match_scikit_learn():
    random = np.random.default_rng(0)
    targets, selected = random.random((2, 200, 6)) < np.array([0.7, 0.4, 0.2, 0.1, 0.05, 0.02])
    metrics = compute_metrics(make_scores(random.random((200, 6)), selected), targets)
    assert metrics.hamming_loss == pytest.approx(reference.hamming_loss(targets, selected))
    assert metrics.micro_f1 == pytest.approx(reference.f1_score(targets, selected, average="micro"))
    assert metrics.macro_f1 == pytest.approx(reference.f1_score(targets, selected, average="macro"))
