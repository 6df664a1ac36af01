"""The gate's rules, on synthetic evaluation results."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from slugline.classifier.cascade import Scores
from slugline.errors import GateRefusedError
from slugline.evaluation.comparison import compare_results, format_comparison
from slugline.evaluation.result import EvaluationResult
from slugline.promotion import rules

LABELS = list("abcdefghij")
VERSION = "20270101-00000000"


def make_result(targets, predictions, labels=LABELS, selected_labels=None):
    """Return a result in which each wrong prediction has its target as the second choice."""
    one_hot = np.eye(len(labels))
    all_false = np.zeros(len(targets), dtype=bool)
    probabilities = 0.6 * one_hot[predictions] + 0.3 * one_hot[targets]
    scores = Scores(probabilities, all_false, all_false, selected_labels, selected_labels)
    manifest = SimpleNamespace(version=VERSION)
    return EvaluationResult(manifest, "ngram", [], labels, one_hot[targets].astype(bool), scores)


def make_evidence(candidate, baseline, **fields):
    comparison = compare_results(candidate, baseline, LABELS)
    return rules.GateEvidence(candidate, baseline, comparison, LABELS, **fields)


def test_every_check_function_is_registered_as_a_gate_rule():
    check_functions = {value for name, value in vars(rules).items() if name.startswith("check_")}
    assert set(rules.GATE_RULES) == check_functions


def make_evidence_with_errors(row_count, error_count):
    """Return evidence in which the candidate makes `error_count` errors and the baseline none."""
    targets = np.arange(row_count) % 10
    candidate = make_result(targets, np.where(np.arange(row_count) < error_count, 9, targets))
    return make_evidence(candidate, make_result(targets, targets))


def test_a_lower_accuracy_on_few_rows_is_inconclusive_and_not_refused():
    evidence = make_evidence_with_errors(row_count=40, error_count=4)
    assert rules.collect_refusal_reasons(evidence) == []
    with pytest.raises(GateRefusedError, match="may be far worse"):
        rules.require_conclusive_comparison(VERSION, evidence.comparison)


@pytest.mark.parametrize(("row_count", "error_count"), [(20, 0), (500, 3)])
def test_an_equal_accuracy_or_a_small_drop_on_many_rows_is_conclusive(row_count, error_count):
    evidence = make_evidence_with_errors(row_count, error_count)
    assert rules.collect_refusal_reasons(evidence) == []
    rules.require_conclusive_comparison(VERSION, evidence.comparison)


def test_a_collapsed_label_is_refused_although_accuracy_rises():
    targets = np.repeat([0, 1, 2], [490, 490, 20])
    candidate = make_result(targets, np.where(targets == 2, 0, targets))
    baseline = make_result(targets, np.where(np.arange(1000) < 100, 1, targets))
    evidence = make_evidence(candidate, baseline)
    assert (evidence.comparison.accuracy, evidence.comparison.against_accuracy) == (0.98, 0.9)
    assert rules.collect_refusal_reasons(evidence) == [
        "'c' loses recall, from 20 of its 20 rows to 0"
    ]


@pytest.mark.parametrize(("relabelled_count", "expected_reason_count"), [(150, 0), (500, 1)])
def test_a_new_label_may_split_an_old_label_but_not_replace_it(
    relabelled_count, expected_reason_count
):
    targets = np.repeat([0, 1], 500)
    predictions = np.where(np.arange(1000) < relabelled_count, 10, targets)
    candidate = make_result(targets, predictions, [*LABELS, "new"])
    evidence = make_evidence(candidate, make_result(targets, targets))
    assert evidence.comparison.accuracy == 1
    assert len(rules.collect_refusal_reasons(evidence)) == expected_reason_count


def test_a_new_label_predicted_for_rows_of_every_old_label_is_refused():
    targets = np.arange(1000) % 10
    candidate = make_result(targets, np.where(np.arange(1000) < 400, 10, targets), [*LABELS, "new"])
    evidence = make_evidence(candidate, make_result(targets, targets))
    (reason,) = rules.collect_refusal_reasons(evidence)
    assert "take 40%" in reason


def test_labels_are_matched_by_name_and_not_by_index():
    targets = np.arange(100) % 10
    reversed_labels = [label.upper() for label in reversed(LABELS)]
    candidate = make_result(9 - targets, 9 - targets, reversed_labels)
    evidence = make_evidence(candidate, make_result(targets, targets))
    assert rules.collect_refusal_reasons(evidence) == []


def test_a_multi_label_model_that_predicts_every_label_is_refused():
    targets = np.arange(100) % 10
    candidate = make_result(targets, targets, selected_labels=np.ones((100, 10), dtype=bool))
    baseline = make_result(targets, targets, selected_labels=np.eye(10, dtype=bool)[targets])
    evidence = make_evidence(candidate, baseline)
    assert rules.collect_refusal_reasons(evidence)[0] == "it is less accurate"


def test_a_label_that_was_predicted_too_often_may_lose_some_recall():
    targets = np.arange(3000) % 10
    baseline = make_result(targets, np.where(np.arange(3000) < 300, 0, targets))
    candidate = make_result(targets, np.where((np.arange(3000) < 450) & (targets == 0), 1, targets))
    evidence = make_evidence(candidate, baseline)
    assert evidence.comparison.worst_label.found == 255
    assert rules.collect_refusal_reasons(evidence) == []


def test_a_label_topic_that_fills_with_incorrect_results_is_refused():
    targets = np.repeat([0, 1], [20, 9980])
    candidate = make_result(targets, np.where(np.arange(10_000) < 50, 0, targets))
    assert rules.collect_refusal_reasons(
        make_evidence(candidate, make_result(targets, targets))
    ) == ["the topic of 'a' would get 20 correct and 30 incorrect results instead of 20 and 0"]


@pytest.mark.parametrize(
    ("slowdown", "low", "is_refused"), [(2.9, -0.01, False), (50, -0.01, True), (50, 0.01, False)]
)
def test_a_much_slower_candidate_must_be_more_accurate(slowdown, low, is_refused):
    comparison = make_evidence_with_errors(100, 0).comparison
    comparison = comparison.model_copy(update={"slowdown": slowdown, "low": low})
    assert f"at least {slowdown:.1f} times the CPU time" in format_comparison(comparison)
    with pytest.raises(GateRefusedError, match="slower") if is_refused else nullcontext():
        rules.require_comparable_speed(VERSION, comparison)


def test_a_new_label_that_is_never_predicted_is_refused():
    result = make_result(np.repeat([0, 1], 10), np.zeros(20, dtype=int))
    evidence = make_evidence(result, result, new_labels=["a", "b"], candidate_on_new_labels=result)
    assert rules.collect_refusal_reasons(evidence) == [
        "it predicts the new label 'b' for none of its 10 rows"
    ]


def simulate_calibrated_rows(random, row_count):
    """Return the confidences and the targets for a calibrated model that always predicts 0."""
    confidences = 0.5 + random.beta(3, 1, row_count) / 2
    return confidences, (random.random(row_count) > confidences).astype(int)


def make_calibrated_result(confidences, targets):
    result = make_result(targets, np.zeros_like(targets))
    result.scores.probabilities[:, :2] = np.stack([confidences, 1 - confidences], axis=1)
    return result


@pytest.mark.parametrize(
    ("kind", "correction_count", "expected_reason_count"),
    [("real errors", 500, 0), ("random rows", 500, 0), ("wrong", 500, 1), ("wrong", 8, 0)],
)
def test_corrections_that_overrule_too_many_confident_predictions_are_refused(
    kind, correction_count, expected_reason_count
):
    random = np.random.default_rng(0)
    confidences, targets = simulate_calibrated_rows(random, 20_000)
    masks = {"real errors": targets == 1, "random rows": targets >= 0, "wrong": targets == 0}
    indices = np.flatnonzero(masks[kind])[:correction_count]
    corrected_targets = 1 - targets if kind == "wrong" else targets
    corrections = make_calibrated_result(confidences[indices], corrected_targets[indices])
    baseline = make_calibrated_result(*simulate_calibrated_rows(random, 500))
    evidence = make_evidence(baseline, baseline, baseline_on_corrections=corrections)
    assert len(rules.collect_refusal_reasons(evidence)) == expected_reason_count
