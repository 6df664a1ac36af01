"""Planning the batches of each epoch."""

import numpy as np

from slugline_trainer.transformer.batches import plan_epochs


def test_batches_hold_rows_of_similar_length_and_each_row_once():
    lengths = np.random.default_rng(0).integers(5, 40, 20_000)
    for epoch in plan_epochs(lengths, np.ones(20_000), 2, 64, seed=0):
        assert sorted(np.concatenate(epoch)) == list(range(20_000))
        assert sum(len(batch) * lengths[batch].max() for batch in epoch) < 1.03 * lengths.sum()
