"""Checkpoints of release 0.1.0 give the results that they gave then."""

import pytest

from slugline import Classifier
from tests.compatibility.fixtures import assert_contains, extract_archive, omit_keys, read_fixture

SCORES = read_fixture("scores.json")


@pytest.fixture(scope="module")
def checkpoint_directory(tmp_path_factory):
    return extract_archive("checkpoints.tar.xz", tmp_path_factory.mktemp("release")) / "checkpoints"


def get_confidences(result):
    return {
        prediction["label"]: prediction["confidence"]
        for prediction in [result, *result["alternatives"]]
    }


@pytest.mark.parametrize("name", SCORES["checkpoints"])
def test_checkpoint_gives_the_recorded_results(checkpoint_directory, name):
    recorded = SCORES["checkpoints"][name]
    # The rounding of int8 kernels depends on the CPU's instruction set.
    tolerance = 0.02 if "int8" in recorded["engine"] else 0.001
    classifier = Classifier(checkpoint_directory / name, device="cpu")
    results = classifier.classify(
        SCORES["titles"], SCORES["bodies"] if name == "articles" else None
    )
    for actual, expected in zip(results, recorded["results"], strict=True):
        assert_contains(actual, omit_keys(expected, "label", "alternatives"), tolerance)
        # Labels with almost equal confidences may change order.
        actual_scores, expected_scores = get_confidences(actual), get_confidences(expected)
        assert list(actual_scores.values()) == pytest.approx(
            list(expected_scores.values()), abs=tolerance
        )
        lowest_score = min(expected_scores.values())
        for label, score in actual_scores.items():
            assert score == pytest.approx(expected_scores.get(label, lowest_score), abs=tolerance)
