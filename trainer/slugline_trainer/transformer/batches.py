"""Choosing the rows of each training step. The seed decides them, so that a run can resume."""

import math

import numpy as np

from slugline.classifier.arrays import FloatArray, IntArray

# A small dataset gets small batches, so that an epoch still has enough steps.
MIN_STEPS_PER_EPOCH = 150
MIN_BATCH_SIZE = 8
# Rows are sorted by length only within a pool of this many batches, so batches stay random.
BATCHES_PER_POOL = 50


def plan_epochs(
    lengths: IntArray,
    sampling_probabilities: FloatArray,
    epoch_count: int,
    max_batch_size: int,
    seed: int,
) -> list[list[IntArray]]:
    """Return, for each epoch, shuffled batches of the indices of rows with similar `lengths`.

    An epoch includes row `i` with probability `sampling_probabilities[i]`.
    """
    generator = np.random.default_rng(seed)
    expected_row_count = int(sampling_probabilities.sum())
    batch_size = min(max_batch_size, max(MIN_BATCH_SIZE, expected_row_count // MIN_STEPS_PER_EPOCH))
    pool_size = batch_size * BATCHES_PER_POOL
    epochs: list[list[IntArray]] = []
    for _ in range(epoch_count):
        is_sampled = generator.random(len(lengths)) < sampling_probabilities
        row_indices = generator.permutation(np.flatnonzero(is_sampled))
        batches = []
        for start in range(0, len(row_indices), pool_size):
            pool = row_indices[start : start + pool_size]
            pool = pool[np.argsort(lengths[pool], kind="stable")]
            batches += np.array_split(pool, math.ceil(len(pool) / batch_size))
        epochs.append([batches[index] for index in generator.permutation(len(batches))])
    return epochs
