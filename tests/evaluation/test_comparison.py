"""The paired comparison of two models."""

import numpy as np

from slugline.evaluation.comparison import compute_paired_difference

CANDIDATE_WINS, BASELINE_WINS, BOTH_CORRECT = range(3)


def test_the_paired_interval_has_about_95_percent_coverage():
    random = np.random.default_rng(0)
    covered_count = 0
    for _ in range(1000):
        outcomes = random.choice(
            [CANDIDATE_WINS, BASELINE_WINS, BOTH_CORRECT], 400, p=[0.06, 0.03, 0.91]
        )
        interval = compute_paired_difference(outcomes != BASELINE_WINS, outcomes != CANDIDATE_WINS)
        if interval.low <= 0.06 - 0.03 <= interval.high:
            covered_count += 1
    assert 930 <= covered_count <= 975
