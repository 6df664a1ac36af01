"""The edges of the graph of LDA topics and labels."""

from math import log

import numpy as np
import pytest

from slugline_trainer.methods.label_graph import compute_graph_edges, normalize_edges
from slugline_trainer.recipe import Recipe


def test_an_edge_is_positive_pmi_plus_the_fraction_of_similar_cooccurrences():
    # Words 0 and 1 are wholly of topics 1 and 2. The nodes are none, 1, 2, and labels 3 and 4.
    texts, table = [[0], [0], [0, 1], [1]], np.eye(2, dtype=np.float32)
    targets = np.eye(2, dtype=bool)[[0, 0, 0, 1]]

    def get_edges(**options):
        actual = compute_graph_edges(
            texts, targets, table, Recipe(topics=2, topics_per_text=2, **options)
        )
        assert (actual == actual.T).all()
        return {(a, b): actual[a, b] for a, b in np.argwhere(np.triu(actual)).tolist()}

    pmi = {(1, 3): log(4 * 3 / (3 * 3)), (2, 4): log(4 * 1 / (2 * 1))}
    # The two LDA topics co-occur, but have no word in common.
    similar = {(1, 3): 1, (2, 3): 1, (2, 4): 1}
    assert get_edges(semantic_edges=False) == pytest.approx(pmi)
    assert get_edges(pmi_edges=False) == similar
    assert get_edges() == pytest.approx({pair: 1 + pmi.get(pair, 0) for pair in similar})


def test_the_normalized_edges_of_a_node_sum_to_one():
    assert normalize_edges(3 - 3 * np.eye(50)).sum(axis=1) == pytest.approx([1] * 50)
