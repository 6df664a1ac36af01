"""Simulated pairs of models, for measuring the gate's error rates without training."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy.special import ndtri

from slugline.classifier.cascade import Scores
from slugline.errors import GateRefusedError
from slugline.evaluation.comparison import compare_results
from slugline.evaluation.result import EvaluationResult
from slugline.promotion import coverage_rules, rules

VERSION = "20270101-00000000"
ACCURACY = 0.85
UNCERTAIN_FRACTION = 0.07
# The correlation of two models' margins on a row. They differ in correctness on about 10% of rows.
MARGIN_CORRELATION = 0.85
# The standard deviation of a model's shift of one label's margins: about 1 point of recall.
LABEL_SHIFT_DEVIATION = 0.04
TRAINING_ROWS_PER_LABEL = 20
TRAINING_ACCURACY = 0.97


@dataclass(frozen=True)
class Scenario:
    """The shape of a dev set. With `is_balanced` False, label frequencies follow Zipf's law."""

    label_count: int
    row_count: int
    is_balanced: bool = True
    is_multi_label: bool = False

    @property
    def label_fractions(self):
        weights = np.ones(self.label_count)
        if not self.is_balanced:
            weights /= np.arange(1, self.label_count + 1)
        return weights / weights.sum()


@dataclass(frozen=True)
class Defect:
    """How a candidate is worse than the baseline. The default is an equally good retraining."""

    accuracy_drop: float = 0
    recall_drop: float = 0
    """The drop in the recall of the label with the median frequency."""
    swaps_labels: bool = False
    """Whether the two rarest labels are swapped."""
    uncertain_fraction: float = UNCERTAIN_FRACTION
    dev_label_count: int | None = None
    """If set, the dev rows have only this many labels."""


def simulate_results(random, scenario, defect, label_columns, accuracy):
    """Return a candidate's and a baseline's results on rows that have `label_columns`.

    Each row has a normally distributed margin for each model. The model finds the label if the
    margin is above a threshold, and is uncertain if it is below a lower one. A third of a
    multi-label scenario's rows have a second label, with a margin of its own.
    """
    label_count, row_count = scenario.label_count, len(label_columns)
    one_hot = np.eye(label_count, dtype=bool)
    second_columns = np.where(
        scenario.is_multi_label & (random.random(row_count) < 1 / 3),
        random.permutation(label_columns),
        label_columns,
    )
    columns = np.stack([label_columns, second_columns])
    wrong_columns = (columns + random.integers(1, label_count, columns.shape)) % label_count
    shared_margins = random.normal(size=columns.shape) * np.sqrt(MARGIN_CORRELATION)
    results = []
    for model_defect in (defect, Defect()):
        recalls = np.full(label_count, accuracy - model_defect.accuracy_drop)
        recalls[label_count // 2] -= model_defect.recall_drop
        margins = shared_margins + random.normal(0, np.sqrt(1 - MARGIN_CORRELATION), columns.shape)
        shifts = random.normal(0, LABEL_SHIFT_DEVIATION, label_count)
        shifts -= shifts @ scenario.label_fractions  # so that overall accuracy is unchanged
        predicted = np.where(margins < (ndtri(recalls) + shifts)[columns], columns, wrong_columns)
        predicted[1] = np.where(columns[0] == columns[1], predicted[0], predicted[1])
        if model_defect.swaps_labels:
            predicted = np.r_[: label_count - 2, label_count - 1, label_count - 2][predicted]
        # Confidence follows the margin only loosely, so about half of uncertain rows are correct.
        noisy_margins = 0.7 * margins[0] + random.normal(0, np.sqrt(0.51), row_count)
        uncertain = noisy_margins > ndtri(1 - model_defect.uncertain_fraction)
        selected = one_hot[predicted].any(axis=0) if scenario.is_multi_label else None
        probabilities = one_hot[predicted[0]].astype(np.float32)
        scores = Scores(probabilities, np.zeros(row_count, bool), uncertain, selected, selected)
        labels = [f"label {column}" for column in range(label_count)]
        manifest, targets = SimpleNamespace(version=VERSION), one_hot[columns].any(axis=0)
        results.append(EvaluationResult(manifest, "ngram", [], labels, targets, scores))
    return tuple(results)


def simulate_promotion(random, scenario, defect):
    """Return True if a simulated candidate passes the rules, in the order of `Gate.apply_rules`."""
    fractions = scenario.label_fractions[: defect.dev_label_count]
    label_columns = random.choice(len(fractions), scenario.row_count, p=fractions / fractions.sum())
    candidate, baseline = simulate_results(random, scenario, defect, label_columns, ACCURACY)
    labels = candidate.column_labels
    comparison = compare_results(candidate, baseline, labels)
    evidence = rules.GateEvidence(candidate, baseline, comparison, labels)
    if rules.collect_refusal_reasons(evidence):
        return False
    try:
        rules.require_conclusive_comparison(VERSION, comparison)
        if unevaluated_labels := coverage_rules.list_unevaluated_labels(evidence):
            coverage_rules.require_representative_rows(VERSION, evidence, scenario.label_fractions)
            columns = np.repeat(candidate.get_columns(unevaluated_labels), TRAINING_ROWS_PER_LABEL)
            results = simulate_results(random, scenario, defect, columns, TRAINING_ACCURACY)
            coverage_rules.require_retained_labels(VERSION, evidence, results)
    except GateRefusedError:
        return False
    return True


def measure_pass_rate(scenario, defect, trial_count):
    """Return the fraction of `trial_count` seeded candidates that pass the gate."""
    random = np.random.default_rng(0)
    return np.mean([simulate_promotion(random, scenario, defect) for _ in range(trial_count)])
