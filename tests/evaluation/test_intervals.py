"""The interval of an accuracy, and its format."""

import pytest
from scipy.stats import binomtest

from slugline.evaluation.intervals import compute_accuracy_interval, format_accuracy


@pytest.mark.parametrize(("correct_count", "row_count"), [(0, 30), (4, 4), (921, 1000)])
def test_the_interval_matches_scipy(correct_count, row_count):
    expected = binomtest(correct_count, row_count).proportion_ci(method="wilson")
    interval = compute_accuracy_interval(correct_count / row_count, row_count)
    assert interval == pytest.approx(tuple(expected), abs=1e-4)


def test_an_accuracy_has_its_rows_and_interval_and_too_few_rows_give_none():
    assert format_accuracy(0.921, 1000) == "92.10% on 1,000 rows (95% interval 90.26% to 93.62%)"
    assert format_accuracy(1, 4) == "unknown (4 rows; at least 30 needed)"
