"""The adaptive batch size."""

import pytest

from slugline.serving.batch_size import INITIAL_BATCH_SIZE, MAX_BATCH_SIZE, compute_next_batch_size


@pytest.mark.parametrize(("rate", "expected_size"), [(10, 8), (400, 60), (1e6, MAX_BATCH_SIZE)])
def test_the_batch_size_converges_on_what_the_model_scores_in_the_target_time(rate, expected_size):
    batch_size = INITIAL_BATCH_SIZE
    for _ in range(12):
        batch_size = compute_next_batch_size(batch_size, batch_size, batch_size / rate)
    assert batch_size == pytest.approx(expected_size, abs=1)


def test_a_small_fast_batch_does_not_shrink_the_batch_size():
    assert compute_next_batch_size(500, headline_count=1, elapsed_seconds=0.01) == 500
