"""Converts between logits, probabilities and labels, for single-label and multi-label models."""

from abc import ABC, abstractmethod

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray, softmax

# Keeps the logarithm of a zero probability finite.
EPSILON = 1e-9


class Task(ABC):
    """The interpretation of a model's logits.

    Every array argument has one row for each text and one column for each label.
    """

    is_multi_label: bool

    @abstractmethod
    def compute_probabilities(self, logits: FloatArray) -> FloatArray:
        """Return the probability of each label."""

    @abstractmethod
    def compute_logits(self, probabilities: FloatArray) -> FloatArray:
        """Return logits that give `probabilities`: the inverse of `compute_probabilities`."""

    @abstractmethod
    def predict_labels(self, probabilities: FloatArray) -> BoolArray:
        """Return a mask of the most probable label, or set of labels, of each text."""

    @abstractmethod
    def compute_likelihood(self, probabilities: FloatArray, label_mask: BoolArray) -> FloatArray:
        """Return, for each text, the probability that its row of `label_mask` is exactly right."""

    def compute_confidence(self, probabilities: FloatArray) -> FloatArray:
        """Return, for each text, the probability that `predict_labels` is exactly right."""
        return self.compute_likelihood(probabilities, self.predict_labels(probabilities))


class SingleLabelTask(Task):
    """Each text has exactly one label, so its probabilities are a softmax."""

    is_multi_label = False

    def compute_probabilities(self, logits: FloatArray) -> FloatArray:
        """Return the softmax of each row."""
        return softmax(logits)

    def compute_logits(self, probabilities: FloatArray) -> FloatArray:
        """Return the log-probabilities."""
        log_probabilities: FloatArray = np.log(probabilities + EPSILON)
        return log_probabilities

    def predict_labels(self, probabilities: FloatArray) -> BoolArray:
        """Return a mask of each text's most probable label."""
        return get_top_label_mask(probabilities)

    def compute_likelihood(self, probabilities: FloatArray, label_mask: BoolArray) -> FloatArray:
        """Return the probability of the one label that `label_mask` selects in each row."""
        return probabilities[label_mask]


class MultiLabelTask(Task):
    """Each text has one or more labels, and each label's probability is independent."""

    is_multi_label = True

    def compute_probabilities(self, logits: FloatArray) -> FloatArray:
        """Return the sigmoid of each logit."""
        sigmoid: FloatArray = np.exp(-np.logaddexp(0, -logits))
        return sigmoid

    def compute_logits(self, probabilities: FloatArray) -> FloatArray:
        """Return the log-odds."""
        return np.log((probabilities + EPSILON) / (1 - probabilities + EPSILON))

    def predict_labels(self, probabilities: FloatArray) -> BoolArray:
        """Return a mask of each text's top label and its others of probability 0.5 or more."""
        return select_labels(probabilities, 0.5)

    def compute_likelihood(self, probabilities: FloatArray, label_mask: BoolArray) -> FloatArray:
        """Return, for each text, the probability that exactly the labels of `label_mask` apply."""
        product: FloatArray = np.where(label_mask, probabilities, 1 - probabilities).prod(axis=1)
        return product


def create_task(*, is_multi_label: bool) -> Task:
    """Return a `MultiLabelTask` if `is_multi_label`, and otherwise a `SingleLabelTask`."""
    return MultiLabelTask() if is_multi_label else SingleLabelTask()


def get_top_label_mask(probabilities: FloatArray) -> BoolArray:
    """Return a mask that is True only at the most probable label of each row."""
    mask: BoolArray = probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])
    return mask


def select_labels(probabilities: FloatArray, thresholds: float | list[float]) -> BoolArray:
    """Return a mask of the labels whose probability reaches their threshold.

    `thresholds` is one value for all labels, or one for each. Every text has at least one label,
    so the most probable label is always selected.
    """
    return get_top_label_mask(probabilities) | (probabilities >= np.asarray(thresholds))
