"""Replacing a model's confidence thresholds with a user's, label by label."""

from dataclasses import replace

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray
from slugline.classifier.cascade import Scores
from slugline.classifier.results import round_confidences
from slugline.classifier.tasks import get_top_label_mask


def get_eligible_labels(scores: Scores) -> BoolArray:
    """Return a (rows, labels) mask of the labels that a low enough threshold would route.

    These are the top label, or every label of a multi-label model, unless the text is unfamiliar.
    """
    if scores.selected_labels is None:
        eligible_labels = get_top_label_mask(scores.probabilities)
    else:
        eligible_labels = np.ones_like(scores.selected_labels)
    if scores.unfamiliar is not None:
        eligible_labels[scores.unfamiliar] = False
    return eligible_labels


def apply_thresholds(scores: Scores, thresholds: FloatArray) -> Scores:
    """Return `scores` as decided by `thresholds`, in which NaN keeps the model's own for a label.

    A threshold is compared with the rounded confidence, which is the one that a result shows.
    """
    is_reached = round_confidences(scores.probabilities) >= thresholds
    is_default = np.isnan(thresholds)
    routed = np.where(is_default, scores.routed_labels, is_reached & get_eligible_labels(scores))
    scores = replace(scores, uncertain=~routed.any(axis=1))
    if scores.confident_labels is None:
        return scores
    confident_labels = np.where(is_default, scores.confident_labels, is_reached)
    selected_labels = confident_labels | get_top_label_mask(scores.probabilities)
    return replace(scores, selected_labels=selected_labels, confident_labels=confident_labels)
