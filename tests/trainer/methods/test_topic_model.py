"""Fitting the topic model, and measuring its coherence."""

import random
from math import log

import numpy as np
import pytest

from slugline.classifier.inputs.topic_features import get_top_lda_topics
from slugline.progress import Progress
from slugline_trainer.methods.topic_model import (
    build_pseudo_documents,
    compute_coherence,
    fit_topic_model,
)
from slugline_trainer.recipe import Recipe

THEMES = [range(start, start + 10) for start in (0, 10, 20)]
GENERATOR = random.Random(0)
THEMED_TEXTS = [GENERATOR.sample(THEMES[index % 3], 4) for index in range(600)]


def test_a_pseudo_document_has_a_neighbour_once_for_each_window_shared():
    documents = build_pseudo_documents([list(range(11)), [0, 20]])
    assert sorted(documents[0]) == [*range(1, 10), 20]
    assert sorted(documents[1]) == sorted([0, 10, *range(2, 10), *range(2, 10)])


@pytest.mark.parametrize("kind", ["wntm", "lda"])
def test_topics_recover_the_themes_and_leave_out_rare_words(kind):
    recipe = Recipe(topics=3, topics_per_text=1, topic_sweeps=100, topic_model=kind)
    texts = [*THEMED_TEXTS, *[[30, 0]] * 4]
    model = fit_topic_model(texts, 31, recipe, Progress())
    assert sorted(map(sorted, model.top_words)) == list(map(list, THEMES))
    assert model.table[:30].max(axis=1).min() > 0.9
    assert model.table.sum(axis=1) == pytest.approx([1] * 30 + [0], abs=1e-4)
    assert (model.table == fit_topic_model(texts, 31, recipe, Progress()).table).all()


def test_a_headlines_topics_sum_those_of_its_words():
    table = np.array([[0.6, 0.4, 0], [0, 0.3, 0.7], [0, 0, 0]])
    actual = get_top_lda_topics([[0, 0, 1], [1, 2], [2], []], table, 3)
    assert actual.tolist() == [[1, 2, 3], [3, 2, 0], [0, 0, 0], [0, 0, 0]]


def test_coherence_is_normalized_pmi():
    texts = [[0, 1, 1, 2], [0, 1], [2, 3], [2]]
    coherences = compute_coherence([[0, 1], [0, 3], [0, 2]], texts, 4)
    assert coherences == pytest.approx([1, -1, log(1 / 4 / (2 / 4 * 3 / 4)) / log(4)])
