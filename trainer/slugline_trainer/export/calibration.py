"""Fit temperatures, label thresholds and the cascade to the dev rows.

Logits, probabilities and the boolean `targets` all have the shape (rows, labels).
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from slugline.classifier.arrays import BoolArray, FloatArray, softmax
from slugline.classifier.cascade import FACTOR_CONFIDENCES, compute_routing_scores
from slugline.classifier.tasks import Task, get_top_label_mask, select_labels
from slugline_schemas.manifest import Cascade, ConfidenceFactors, OperatingPoint, Routing

# The cascade's curve has a point for each of these fractions of escalated rows.
ESCALATED_FRACTIONS = np.concatenate([np.arange(0.01, 0.3, 0.01), np.arange(0.3, 0.999, 0.025)])
# With fewer rows, one row is over a point of accuracy, so no accuracy drop can be guaranteed.
MIN_DEV_ROW_COUNT = 100
# No confidence reaches this threshold.
ESCALATE_ALL_THRESHOLD = 2.0
# Sorted by distance from 0.5, so that the closest to 0.5 wins a tie.
LABEL_THRESHOLDS = sorted(np.arange(2, 19) / 20, key=lambda threshold: abs(threshold - 0.5))
# A label with fewer dev rows takes the threshold that is best for all labels together.
MIN_LABEL_ROW_COUNT = 20
# Draws the confidence factors towards 1, with a weight that does not grow with the dev rows.
FACTOR_PENALTY = 5
FACTOR_BOUNDS = (0.5, 2)


def fit_weights(
    tier_logits: list[FloatArray], targets: BoolArray, task: Task, initial_weight: float = 1
) -> list[float]:
    """Return a weight for each tier's logits, such that their sum has the lowest cross-entropy.

    The targets are smoothed to allow for one unseen error, so that a few dev rows, all correct, do
    not yield a confidence of 1. With no rows, every weight is `initial_weight`.
    """
    row_count = len(targets)
    initial_weights = [initial_weight] * len(tier_logits)
    if not row_count:
        return initial_weights
    stacked_logits = np.stack(tier_logits).astype(float)
    smoothing = 1 / (row_count + 2)
    soft_targets = np.where(targets, 1 - smoothing, smoothing / (targets.shape[1] - 1))

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        blended = np.tensordot(weights, stacked_logits, 1)
        normalizer = np.logaddexp(0, blended) if task.is_multi_label else logsumexp(blended, axis=1)
        loss = normalizer.sum() - (soft_targets * blended).sum()
        residuals = task.compute_probabilities(blended) - soft_targets
        gradient = (stacked_logits * residuals).sum(axis=(1, 2))
        return loss / row_count, gradient / row_count

    # A few rows can make a tier look useless by chance, so fewer rows get tighter bounds.
    max_factor = min(100, 1 + row_count / 5)
    bounds = [(initial_weight / max_factor, initial_weight * max_factor)] * len(tier_logits)
    solution = minimize(
        compute_loss_and_gradient, initial_weights, jac=True, bounds=bounds, method="L-BFGS-B"
    )
    return [float(weight) for weight in solution.x]


def fit_temperature(
    logits: FloatArray, targets: BoolArray, task: Task, initial_temperature: float = 1
) -> float:
    """Return the divisor that calibrates `logits`, or `initial_temperature` with no rows."""
    return 1 / fit_weights([logits], targets, task, 1 / initial_temperature)[0]


def fit_confidence_factors(
    logits: FloatArray, targets: BoolArray, task: Task
) -> ConfidenceFactors | None:
    """Return the factors with which the top label's confidence best predicts that it is correct.

    `logits` are already divided by their temperature. Returns None for a multi-label task, or with
    fewer than `MIN_DEV_ROW_COUNT` rows.
    """
    if task.is_multi_label or len(targets) < MIN_DEV_ROW_COUNT:
        return None
    gaps = (logits - logits.max(axis=1, keepdims=True)).astype(float)
    smoothing = 1 / (len(targets) + 2)
    is_correct = np.clip(targets[get_top_label_mask(logits)], smoothing, 1 - smoothing)
    confidences = softmax(gaps).max(axis=1)
    basis = np.stack([np.interp(confidences, FACTOR_CONFIDENCES, row) for row in np.eye(3)])

    def compute_loss_and_gradient(factors: FloatArray) -> tuple[float, FloatArray]:
        exponentials = np.exp(gaps * (factors @ basis)[:, None])
        # The top label's exponential is 1, so the other labels' sum is the odds of an error.
        odds = exponentials.sum(axis=1) - 1 + 1e-12
        loss = (np.log1p(odds) - (1 - is_correct) * np.log(odds)).sum()
        slopes = (1 / (1 + odds) - (1 - is_correct) / odds) * (exponentials * gaps).sum(axis=1)
        penalty = FACTOR_PENALTY * (factors - 1)
        return loss + penalty @ (factors - 1), basis @ slopes + 2 * penalty

    solution = minimize(
        compute_loss_and_gradient, np.ones(3), jac=True, bounds=[FACTOR_BOUNDS] * 3, tol=1e-6
    )
    low, middle, high = solution.x.tolist()
    return low, middle, high


def fit_offset(margins: FloatArray, targets: BoolArray) -> float:
    """Return the value to add to multi-label SVM `margins` so that 0 means a probability of 0.5.

    A temperature only scales the margins, so it cannot do this. The result is within [-1, 1].
    """
    if len(targets) < MIN_LABEL_ROW_COUNT or targets.all():
        return 0
    regression = LogisticRegression().fit(margins.reshape(-1, 1), targets.ravel())
    return float(np.clip(regression.intercept_[0] / max(regression.coef_[0, 0], 1), -1, 1))


def fit_thresholds(probabilities: FloatArray, targets: BoolArray) -> list[float]:
    """Return, for each label of a multi-label model, the confidence threshold with the best F1."""
    target_counts = targets.sum(axis=0)
    # F1 = 2 * true positives / (predicted + actual), for each threshold and label.
    numerators = np.zeros((len(LABEL_THRESHOLDS), targets.shape[1]))
    denominators = np.zeros_like(numerators)
    for index, threshold in enumerate(LABEL_THRESHOLDS):
        predicted = select_labels(probabilities, threshold)
        numerators[index] = 2 * (predicted & targets).sum(axis=0)
        denominators[index] = np.maximum(predicted.sum(axis=0) + target_counts, 1)
    best_overall = (numerators.sum(axis=1) / denominators.sum(axis=1)).argmax()
    best_per_label = (numerators / denominators).argmax(axis=0)
    best_indices = np.where(target_counts >= MIN_LABEL_ROW_COUNT, best_per_label, best_overall)
    return [float(LABEL_THRESHOLDS[index]) for index in best_indices]


def fit_cascade(
    ngram_logits: FloatArray,
    ngram_temperature: float,
    transformer_logits: FloatArray,
    targets: BoolArray,
    task: Task,
    max_loss: float,
) -> Cascade:
    """Return the blend's weights, and each threshold's accuracy drop against escalating all rows.

    The drop is the larger of the one observed on `targets` and the one expected from the blend's
    probabilities. The observed drop depends on the few rows where the tiers disagree, and is often
    too low by chance. A multi-label prediction is correct only if all of its labels are.
    `max_loss` is only recorded: it selects a point of the curve when the model is loaded.
    """
    ngram_weight, transformer_weight = fit_weights(
        [ngram_logits, transformer_logits], targets, task
    )
    blend_logits = ngram_weight * ngram_logits + transformer_weight * transformer_logits
    blend_probabilities = task.compute_probabilities(blend_logits)
    blend_confidence = task.compute_confidence(blend_probabilities)
    blend_correct = (task.predict_labels(blend_probabilities) == targets).all(axis=1)

    ngram_probabilities = task.compute_probabilities(ngram_logits / ngram_temperature)
    ngram_labels = task.predict_labels(ngram_probabilities)
    ngram_correct = (ngram_labels == targets).all(axis=1)

    observed_drops = blend_correct.astype(float) - ngram_correct
    expected_drops = blend_confidence - task.compute_likelihood(blend_probabilities, ngram_labels)

    routing, routing_scores = _choose_routing(
        ngram_logits / ngram_temperature, expected_drops, task
    )
    descending_thresholds = [ESCALATE_ALL_THRESHOLD]
    if len(targets) >= MIN_DEV_ROW_COUNT:
        quantiles = np.quantile(routing_scores, ESCALATED_FRACTIONS)
        descending_thresholds += np.unique([0, *quantiles])[::-1].tolist()

    row_count = max(len(targets), 1)
    accuracy_drop = 0.0  # a running maximum, so that a lower threshold never has a smaller drop
    curve = []
    for threshold in descending_thresholds:
        kept = routing_scores >= threshold
        accuracy_drop = max(
            accuracy_drop,
            float(observed_drops[kept].sum() / row_count),
            float(expected_drops[kept].sum() / row_count),
        )
        kept_temperature = _refit_temperature(
            ngram_logits[kept], targets[kept], task, ngram_temperature
        )
        escalated_temperature = _refit_temperature(blend_logits[~kept], targets[~kept], task, 1)
        logits = np.where(
            kept[:, None], ngram_logits / kept_temperature, blend_logits / escalated_temperature
        )
        point = OperatingPoint(
            threshold=threshold,
            kept_temperature=kept_temperature,
            escalated_temperature=escalated_temperature,
            confidence_factors=fit_confidence_factors(logits, targets, task),
            escalated=1 - kept.sum() / row_count,
            accuracy=np.where(kept, ngram_correct, blend_correct).sum() / row_count,
            loss=accuracy_drop,
        )
        curve.append(point)
    return Cascade(
        ngram_weight=ngram_weight,
        transformer_weight=transformer_weight,
        max_loss=max_loss,
        routing=routing,
        curve=curve[::-1],
    )


def _choose_routing(
    logits: FloatArray, expected_drops: FloatArray, task: Task
) -> tuple[Routing, FloatArray]:
    """Return the routing that first escalates the rows that gain most by it, and its scores."""
    routings: list[Routing] = ["confidence"] if task.is_multi_label else ["confidence", "margin"]
    scores = {routing: compute_routing_scores(logits, task, routing) for routing in routings}
    best = max(routings, key=lambda name: expected_drops[scores[name].argsort()].cumsum().sum())
    return best, scores[best]


def _refit_temperature(
    logits: FloatArray, targets: BoolArray, task: Task, overall_temperature: float
) -> float:
    """Fit a temperature to only the rows that one tier classifies, which are not typical rows.

    Returns `overall_temperature` if there are too few of them.
    """
    if len(targets) < MIN_DEV_ROW_COUNT:
        return overall_temperature
    return fit_temperature(logits, targets, task, overall_temperature)
