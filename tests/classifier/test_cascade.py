"""The selection of an operating point, and the routing of results to label topics."""

import numpy as np
import pytest

from slugline.classifier.cascade import NgramOutput, run_cascade, select_lossless_operating_point
from slugline.classifier.tasks import create_task
from slugline_schemas.manifest import (
    Cascade,
    ModelSpec,
    NgramTier,
    OperatingPoint,
    SelfTestCase,
    TextPreparation,
)


def score_probabilities(probabilities, thresholds, *, familiar):
    """Return the scores of one text to which the n-gram tier gives `probabilities`."""
    model = ModelSpec(
        labels=["a", "b", "c"],
        text=TextPreparation(),
        ngram=NgramTier(temperature=1, familiarity={}),
        thresholds=thresholds,
        uncertain_below=0.5,
        probes=[SelfTestCase(text="")],
    )
    task = create_task(is_multi_label=thresholds is not None)
    output = NgramOutput(task.compute_logits(np.array([probabilities])), np.array([familiar]))
    return run_cascade(model, 1, output, None, None)


@pytest.mark.parametrize(
    ("probabilities", "thresholds", "familiar", "expected"),
    [
        ([0.1, 0.6, 0.3], None, True, [1]),
        ([0.3, 0.4, 0.3], None, True, []),
        ([0.01, 0.98, 0.01], None, False, []),
        ([0.49, 0.01, 0.01], [0.3, 0.1, 0.8], True, [0]),
        ([0.9, 0.11, 0.7], [0.3, 0.1, 0.8], True, [0, 1]),
        ([0.01, 0.2, 0.7], [0.3, 0.1, 0.8], True, [1]),
        ([0.01, 0.01, 0.7], [0.3, 0.1, 0.8], True, []),
        ([0.99, 0.99, 0.99], [0.3, 0.1, 0.8], False, []),
    ],
)
def test_a_result_is_routed_to_each_label_that_reaches_its_threshold(
    probabilities, thresholds, familiar, expected
):
    scores = score_probabilities(probabilities, thresholds, familiar=familiar)
    assert np.flatnonzero(scores.routed_labels[0]).tolist() == expected
    assert scores.uncertain[0] == (not expected)


def test_the_lossless_point_is_the_fastest_that_does_not_match_only_by_chance():
    accuracies_and_losses = [(0.95, 0.01), (0.949, 0.002), (0.95, 0.001), (0.951, 0), (0.95, 0)]
    curve = [
        OperatingPoint(
            threshold=index,
            kept_temperature=1,
            escalated_temperature=1,
            escalated=index / 4,
            accuracy=accuracy,
            loss=loss,
        )
        for index, (accuracy, loss) in enumerate(accuracies_and_losses)
    ]
    cascade = Cascade(ngram_weight=1, transformer_weight=1, max_loss=0.002, curve=curve)
    assert select_lossless_operating_point(cascade) is curve[2]
