"""A user's threshold for each label."""

import numpy as np

from slugline.classifier.cascade import Scores
from slugline.classifier.thresholds import apply_thresholds


def test_a_threshold_replaces_the_models_but_never_routes_an_unfamiliar_text():
    probabilities = np.array(
        [
            [0.89996, 0.1, 0],  # it is published as 0.9
            [0.8999, 0.1, 0],
            [0.3, 0.4, 0.3],
            [0.3, 0.4, 0.3],
            [0.3, 0.3, 0.4],
            [0.2, 0.2, 0.6],
        ],
        dtype=np.float32,
    )
    unfamiliar = np.arange(6) == 3
    uncertain = probabilities.max(axis=1) < 0.5
    scores = Scores(probabilities, np.zeros(6, bool), uncertain, unfamiliar=unfamiliar)
    decided = apply_thresholds(scores, np.array([0.9, 0.2, np.nan]))
    assert decided.uncertain.tolist() == [False, True, False, True, True, False]


def test_a_multi_label_threshold_decides_the_labels_of_a_result():
    probabilities = np.array([[0.9, 0.6, 0.2], [0.1, 0.6, 0.1]], dtype=np.float32)
    confident = probabilities >= 0.5
    scores = Scores(probabilities, np.zeros(2, bool), np.zeros(2, bool), confident, confident)
    decided = apply_thresholds(scores, np.array([np.nan, 0.7, 0.2]))
    assert decided.routed_labels.tolist() == [[True, False, True], [False, False, False]]
    assert decided.selected_labels.tolist() == [[True, False, True], [False, True, False]]
    assert decided.uncertain.tolist() == [False, True]
