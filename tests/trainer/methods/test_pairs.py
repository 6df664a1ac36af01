"""Sampling and tokenizing the pairs of the auxiliary stage."""

import numpy as np
import pytest

from slugline.classifier.inputs.tokenizer import SubwordTokenizer
from slugline_trainer.data.splits import Examples
from slugline_trainer.methods.pairs import sample_pair_indices, tokenize_pairs
from tests.support.models import (
    VOCABULARY,
)


def test_partners_are_of_the_same_class_and_of_a_uniformly_sampled_other():
    classes = np.array([0] * 3000 + [1] * 300 + [2] * 3 + [3])
    same_class, other_class = sample_pair_indices(np.eye(5, dtype=bool)[classes], seed=0).T
    assert (classes[same_class] == classes).all()
    assert np.flatnonzero(same_class == np.arange(len(classes))).tolist() == [3303]
    assert (classes[other_class] != classes).all()
    assert np.bincount(classes[other_class[:3000]])[1:] == pytest.approx([1000] * 3, rel=0.1)


def test_a_pair_is_two_segments_between_separators(backbone):
    examples = Examples(["足球", "球", "股票", "股"], np.eye(2, dtype=bool)[[0, 0, 1, 1]])
    pairs = tokenize_pairs(
        examples, SubwordTokenizer(backbone / "tokenizer.json", 64, lowercase=True), seed=0
    )
    assert [VOCABULARY[token_id] for token_id in pairs.sequences[0]] == [
        "[CLS]",
        *"足球",
        "[SEP]",
        "球",
        "[SEP]",
    ]
    assert pairs.segments[0] == [0, 0, 0, 0, 1, 1]
    assert pairs.targets[:, 1].tolist() == [True, False] * 4
