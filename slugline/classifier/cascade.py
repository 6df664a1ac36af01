"""The cascade: combines the logits of the two tiers into calibrated probabilities.

The n-gram tier scores every text, and its low-confidence texts are escalated to the transformer
tier. This module runs no model itself, so training and serving share it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray, softmax
from slugline.classifier.inputs.ngram_hashing import SCRIPTS
from slugline.classifier.ngram_model import NgramFeatures
from slugline.classifier.tasks import Task, create_task, get_top_label_mask, select_labels
from slugline_schemas.manifest import (
    Cascade,
    ConfidenceFactors,
    ModelSpec,
    NgramTier,
    OperatingPoint,
    Routing,
)

# For a text unlike the training data, each probability's distance from chance level is multiplied
# by this factor. That lowers the confidence and preserves the ranking of the labels.
UNFAMILIAR_CONFIDENCE_FACTOR = 0.25
# The confidences at which `ConfidenceFactors` apply. Between them, the factor is interpolated.
FACTOR_CONFIDENCES = (0, 0.5, 1)


@dataclass(frozen=True)
class Scores:
    """The predictions for a batch. Each array has one row for each text."""

    probabilities: FloatArray
    """Calibrated probabilities, with one column for each label."""
    escalated: BoolArray
    """True where the transformer tier scored the text."""
    uncertain: BoolArray
    """True where the text is unfamiliar, or no label reaches its threshold."""
    selected_labels: BoolArray | None = None
    """A mask of the labels that apply to each text. None for a single-label model."""
    confident_labels: BoolArray | None = None
    """A mask of the labels that reach their own thresholds. None for a single-label model."""
    unfamiliar: BoolArray | None = None
    """True where the text is unlike the training data. None means nowhere."""

    @property
    def routed_labels(self) -> BoolArray:
        """A (rows, labels) mask of the label topics that get each result.

        A row is empty if and only if the result is uncertain.
        """
        labels = self.confident_labels
        if labels is None:
            labels = get_top_label_mask(self.probabilities)
        return labels & ~self.uncertain[:, None]


@dataclass(frozen=True)
class NgramOutput:
    """The n-gram tier's output for a batch."""

    logits: FloatArray
    familiar: BoolArray
    """True where the text resembles the training data. See `get_familiar_mask`."""


def get_familiar_mask(tier: NgramTier, features: NgramFeatures) -> BoolArray:
    """Return a mask that is True for each text that resembles the training data.

    A text is familiar if its fraction of known n-grams reaches `tier`'s minimum for its script.
    A text in a script that has no minimum is never familiar.
    """
    min_known_fractions = np.array([tier.familiarity.get(script, np.inf) for script in SCRIPTS])
    return features.known_fractions >= min_known_fractions[features.script_indices]


def select_operating_point(cascade: Cascade, max_loss: float | None = None) -> OperatingPoint:
    """Return the fastest operating point whose accuracy drop is at most `max_loss`.

    `max_loss` defaults to the checkpoint's own limit. If no point meets it, return the last point
    of the curve, which escalates the most texts.
    """
    max_accuracy_drop = cascade.max_loss if max_loss is None else max_loss
    for point in cascade.curve:
        if point.loss <= max_accuracy_drop:
            return point
    return cascade.curve[-1]


def select_lossless_operating_point(cascade: Cascade) -> OperatingPoint:
    """Return the fastest operating point that is as accurate on dev as escalating every text.

    A point can match that accuracy by chance, so its estimated drop must also be within the
    checkpoint's limit. The result therefore never escalates fewer texts than a CPU's default.
    """
    last_point = cascade.curve[-1]
    for point in cascade.curve:
        if point.accuracy >= last_point.accuracy and point.loss <= cascade.max_loss:
            return point
    return last_point


def blend_logits(
    cascade: Cascade, ngram_logits: FloatArray, transformer_logits: FloatArray
) -> FloatArray:
    """Return the sum of the two tiers' logits, weighted as `cascade` specifies."""
    return cascade.ngram_weight * ngram_logits + cascade.transformer_weight * transformer_logits


def compute_routing_scores(logits: FloatArray, task: Task, routing: Routing) -> FloatArray:
    """Return, for each row of calibrated n-gram `logits`, a certainty from 0 to 1.

    With "margin", it is the top label's probability against the runner-up alone.
    """
    if routing == "confidence":
        return task.compute_confidence(task.compute_probabilities(logits))
    ranked = np.sort(logits, axis=1)
    certainties: FloatArray = 1 / (1 + np.exp(ranked[:, -2] - ranked[:, -1]))
    return certainties


def apply_confidence_factors(
    logits: FloatArray, confidences: FloatArray, factors: ConfidenceFactors
) -> FloatArray:
    """Return the softmax of `logits`, after scaling each row by the factor for its confidence.

    One temperature leaves hard data's high confidences too high, and its low ones too low. This
    corrects both, and never changes the ranking of the labels.
    """
    row_factors = np.interp(confidences, FACTOR_CONFIDENCES, factors).astype(logits.dtype)
    return softmax(logits * row_factors[:, None])


def get_escalated_mask(
    model: ModelSpec,
    text_count: int,
    ngram_output: NgramOutput | None,
    operating_point: OperatingPoint | None,
) -> BoolArray:
    """Return a mask of the texts that the transformer tier must score.

    A text is escalated if the n-gram tier's routing score is below `operating_point.threshold`.
    With no `ngram_output` every text is escalated, and with no `operating_point` none is.
    """
    if ngram_output is None or model.ngram is None:
        return np.ones(text_count, dtype=bool)
    if operating_point is None or model.cascade is None:
        return np.zeros(text_count, dtype=bool)
    task = create_task(is_multi_label=model.thresholds is not None)
    logits = ngram_output.logits / model.ngram.temperature
    return compute_routing_scores(logits, task, model.cascade.routing) < operating_point.threshold


def combine_tiers(
    model: ModelSpec,
    ngram_output: NgramOutput | None,
    escalated: BoolArray,
    transformer_logits: FloatArray | None,
    operating_point: OperatingPoint | None,
) -> Scores:
    """Return the calibrated scores of a batch.

    `transformer_logits` has one row for each text where `escalated`, and is None if there is none.
    """
    task = create_task(is_multi_label=model.thresholds is not None)
    if ngram_output is None or model.ngram is None:
        assert model.transformer
        if transformer_logits is None:
            transformer_logits = np.empty((0, len(model.labels)), dtype=np.float32)
        logits = transformer_logits / model.transformer.temperature
        unfamiliar = np.zeros(len(escalated), dtype=bool)
    else:
        unfamiliar = ~ngram_output.familiar
        if model.cascade and operating_point:
            logits = ngram_output.logits / operating_point.kept_temperature
            if transformer_logits is not None:
                ngram_logits = ngram_output.logits[escalated]
                blended = blend_logits(model.cascade, ngram_logits, transformer_logits)
                logits[escalated] = blended / operating_point.escalated_temperature
        else:
            logits = ngram_output.logits / model.ngram.temperature
    probabilities = task.compute_probabilities(logits)
    if factors := (operating_point or model).confidence_factors:
        probabilities = apply_confidence_factors(logits, probabilities.max(axis=1), factors)
    if unfamiliar.any():
        chance_level = 0 if task.is_multi_label else 1 / len(model.labels)
        margins = probabilities[unfamiliar] - chance_level
        probabilities[unfamiliar] = chance_level + margins * UNFAMILIAR_CONFIDENCE_FACTOR
    if model.thresholds is None:
        uncertain = unfamiliar | (probabilities.max(axis=1) < model.uncertain_below)
        return Scores(probabilities, escalated, uncertain, unfamiliar=unfamiliar)
    confident_labels = probabilities >= np.asarray(model.thresholds)
    uncertain = unfamiliar | ~confident_labels.any(axis=1)
    selected_labels = select_labels(probabilities, model.thresholds)
    return Scores(
        probabilities, escalated, uncertain, selected_labels, confident_labels, unfamiliar
    )


def run_cascade(
    model: ModelSpec,
    text_count: int,
    ngram_output: NgramOutput | None,
    compute_transformer_logits: Callable[[IntArray], FloatArray],
    operating_point: OperatingPoint | None,
) -> Scores:
    """Return the calibrated scores of `text_count` texts: `get_escalated_mask`, `combine_tiers`.

    `compute_transformer_logits` is called at most once, with the indices of the escalated texts.
    """
    escalated = get_escalated_mask(model, text_count, ngram_output, operating_point)
    rows = np.flatnonzero(escalated)
    transformer_logits = compute_transformer_logits(rows) if len(rows) else None
    return combine_tiers(model, ngram_output, escalated, transformer_logits, operating_point)
