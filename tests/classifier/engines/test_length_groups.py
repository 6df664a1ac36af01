"""Properties of the grouping by length that the ONNX and torch engines share."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.engines.length_groups import (
    group_by_length,
    group_by_width,
    restore_input_order,
)

LENGTHS = st.lists(st.integers(1, 70), min_size=1, max_size=80)
TOKEN_BUDGETS = st.integers(1, 200)


def make_sequences(lengths):
    return [[0] * length for length in lengths]


@given(LENGTHS, TOKEN_BUDGETS)
def test_each_sequence_is_in_one_group_and_its_order_is_restored(lengths, token_budget):
    groups = group_by_length(make_sequences(lengths), token_budget)
    outputs = [np.array(group) for group in groups]
    assert restore_input_order(outputs, groups).tolist() == list(range(len(lengths)))
    for group in groups:
        assert lengths[group[0]] == max(lengths[index] for index in group)


@given(LENGTHS, TOKEN_BUDGETS)
def test_a_padded_group_is_within_the_token_budget(lengths, token_budget):
    for group in group_by_length(make_sequences(lengths), token_budget):
        assert len(group) == 1 or len(group) * lengths[group[0]] <= token_budget


@given(LENGTHS, TOKEN_BUDGETS, st.sampled_from([1, 8]))
def test_each_sequence_is_in_one_group_of_its_own_padded_width(lengths, token_budget, width_step):
    indices = []
    for width, groups in group_by_width(np.array(lengths), token_budget, width_step).items():
        assert width % width_step == 0
        for group in groups:
            assert all(width - width_step < lengths[index] <= width for index in group)
            assert (len(group) - 1) * (width - width_step + 1) <= token_budget
            indices += group.tolist()
    assert sorted(indices) == list(range(len(lengths)))
