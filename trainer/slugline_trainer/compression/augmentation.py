"""Token sequences to distill on, most of which the teacher has never seen."""

import numpy as np

from slugline.classifier.arrays import FloatArray
from slugline.classifier.inputs.tokenizer import TokenIds

AUGMENTED_FRACTION = 0.75
MAX_UNLABELLED_FRACTION = 0.5


def sample_distillation_sequences(
    sequences: TokenIds, weights: FloatArray, unlabelled: TokenIds, count: int, seed: int
) -> TokenIds:
    """Return `count` sequences: some of `unlabelled`, and `sequences` sampled by `weights`.

    Most of the sampled ones are augmented. Each has one special token at either end, and none
    is longer than the longest input.
    """
    generator = np.random.default_rng(seed)
    unlabelled_indices = generator.permutation(len(unlabelled)).tolist()
    output = [unlabelled[i] for i in unlabelled_indices[: int(count * MAX_UNLABELLED_FRACTION)]]
    count -= len(output)
    index_pairs = generator.choice(len(sequences), (count, 2), p=weights / weights.sum()).tolist()
    for (first, second), draws in zip(index_pairs, generator.random((count, 4)), strict=True):
        start_token, *tokens, end_token = sequences[first]
        if draws[0] < AUGMENTED_FRACTION:
            tokens = _augment_tokens(tokens, list(sequences[second][1:-1]), *draws[1:])
        output.append([start_token, *tokens, end_token])
    return output


def _augment_tokens(
    tokens: list[int], other: list[int], kind: float, extent: float, offset: float
) -> list[int]:
    """Splice `tokens` with the end of `other`, or replace a span with `other`'s, or delete it.

    `kind`, `extent` and `offset` are uniform in [0, 1).
    """
    if kind < 0.5:
        fraction = 0.25 + 0.5 * extent
        return tokens[: int(len(tokens) * fraction)] + other[int(len(other) * fraction) :]
    length = max(1, int(len(tokens) * (0.15 + 0.3 * extent)))
    start = int(offset * (len(tokens) - length + 1))
    replacement = other[start : start + length] if kind < 0.75 else []
    return tokens[:start] + replacement + tokens[start + length :]
