"""Grouping rows into batches."""

import pytest

from slugline.errors import SluglineError
from slugline.tables.batching import iter_available_batches
from slugline.tables.rows import Row


def test_batches_keep_order_and_an_error_is_raised_after_the_rows_before_it():
    def generate_rows():
        yield from (Row(line, "x") for line in range(1000))
        raise SluglineError("read failed")

    batches = []
    with pytest.raises(SluglineError, match="read failed"):
        batches.extend(iter_available_batches(generate_rows(), max_batch_size=64))
    assert [row.line for batch in batches for row in batch] == list(range(1000))
    assert max(map(len, batches)) <= 64
