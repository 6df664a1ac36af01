"""Compares an engine's logits with the expected logits."""

import math
from collections.abc import Sequence

import numpy as np

from slugline.classifier.arrays import FloatArray
from slugline.errors import ModelError


def compute_deviation(actual: FloatArray, expected: FloatArray) -> float:
    """Return the largest logit error, as a fraction of the widest row range in `expected`.

    Return NaN if the shapes differ or either array contains NaN.
    """
    if actual.shape != expected.shape:
        return float("nan")
    errors = actual - expected
    # Softmax ignores a constant that is added to a whole row.
    errors = errors - errors.mean(axis=1, keepdims=True)
    return float(np.abs(errors).max() / max(np.ptp(expected, axis=1).max(), 1e-3))


def check_self_test_logits(
    engine_name: str,
    actual: FloatArray,
    expected: Sequence[Sequence[float] | None],
    tolerance: float,
) -> None:
    """Raise `ModelError` if the deviation of `actual` from `expected` is NaN or over `tolerance`.

    `engine_name` is used only in the message, which the caller completes with a remedy.
    """
    deviation = compute_deviation(actual, np.array(expected, dtype=np.float32))
    if math.isnan(deviation) or deviation > tolerance:
        raise ModelError(
            f"the self-test failed on {engine_name} "
            f"(the deviation is {deviation:.3f}, and the tolerance is {tolerance})"
        )
