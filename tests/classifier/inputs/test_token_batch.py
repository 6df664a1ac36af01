"""Each operation on a `TokenBatch` equals the same operation on lists."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.inputs.token_batch import TokenBatch

SEQUENCES = st.lists(st.lists(st.integers(1, 99), max_size=6), max_size=8)


@given(SEQUENCES, st.integers(0, 7))
def test_truncating_and_surrounding(sequences, max_length):
    batch = TokenBatch.from_sequences(sequences).truncate_rows(max_length)
    row_numbers = np.arange(len(sequences))[:, None]
    assert batch.surround_rows(row_numbers, np.array([7, 8])).to_sequences() == [
        [row, *sequence[:max_length], 7, 8] for row, sequence in enumerate(sequences)
    ]


@given(SEQUENCES)
def test_selecting_and_replacing_rows(sequences):
    batch = TokenBatch.from_sequences(sequences)
    middle = len(sequences) // 2
    assert batch.slice_rows(middle, len(batch)).to_sequences() == sequences[middle:]
    rows = np.arange(len(sequences))[::-2]
    assert batch.take_rows(rows).to_sequences() == sequences[::-2]
    expected = list(sequences)
    expected[::-2] = replacements = [[0] * row for row in rows]
    replaced = batch.replace_rows(rows, TokenBatch.from_sequences(replacements))
    assert replaced.to_sequences() == expected


def test_padding_on_either_side():
    batch = TokenBatch.from_sequences([[5, 6], [7]])
    assert batch.pad_rows(2, 9).tolist() == [[[5, 6], [7, 9]], [[1, 1], [1, 0]]]
    assert batch.pad_rows(2, 9, pad_left=True).tolist() == [[[5, 6], [9, 7]], [[1, 1], [0, 1]]]
