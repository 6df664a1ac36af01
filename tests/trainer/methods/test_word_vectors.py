"""Word vectors from a truncated SVD of the positive PMI matrix."""

import random

import numpy as np
import pytest

from slugline_trainer.methods.word_vectors import count_cooccurrences, learn_word_vectors

THEMES = [range(start, start + 10) for start in (0, 10, 20)]
GENERATOR = random.Random(0)
THEMED_TEXTS = [GENERATOR.sample(THEMES[index % 3], 4) for index in range(600)]


def test_words_of_one_theme_are_closer_than_any_words_of_different_themes():
    vectors = learn_word_vectors(THEMED_TEXTS, 30, 16, seed=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarities = vectors @ vectors.T
    themes = np.arange(30) // 10
    is_same_theme = themes[:, None] == themes
    assert similarities[is_same_theme].min() > similarities[~is_same_theme].max()


def test_words_with_the_same_contexts_are_nearest_although_they_never_cooccur():
    texts = [[word, context] for word in (0, 1) for context in (2, 3)]
    vectors = learn_word_vectors([*texts, [4, 5], [5, 6], [3, 6]], 7, 4, seed=0)
    assert np.linalg.norm(vectors[1:] - vectors[0], axis=1).argmin() == 0


def test_a_seed_gives_the_same_centred_vectors_and_an_unused_word_gets_zeros():
    vectors = learn_word_vectors(THEMED_TEXTS, 31, 8, seed=3)
    assert (vectors == learn_word_vectors(THEMED_TEXTS, 31, 8, seed=3)).all()
    assert vectors[:30].mean(axis=0) == pytest.approx([0] * 8, abs=1e-6)
    assert vectors[:30].std() == pytest.approx(0.2, rel=1e-4)
    assert not vectors[30].any()


@pytest.mark.parametrize("texts", [[], [[]], [[1], [2]], [[1, 1]], [[1, 2]], [[1, 1, 2, 2]]])
def test_a_tiny_corpus_gives_finite_vectors_of_the_requested_width(texts):
    vectors = learn_word_vectors(texts, 3, 128, seed=0)
    assert (vectors.shape, vectors.dtype) == ((3, 128), np.float32)
    assert np.isfinite(vectors).all()


def test_cooccurrences_are_weighted_by_distance_and_stay_within_a_text():
    counts = count_cooccurrences([list(range(7)), [7, 0]], 8).toarray()
    assert counts[0] == pytest.approx([0, 1, 0.8, 0.6, 0.4, 0.2, 0, 1])
    assert counts[6, 7] == 0
    assert (counts == counts.T).all()
