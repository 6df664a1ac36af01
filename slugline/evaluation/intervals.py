"""Confidence intervals of accuracies, and the one way to print an accuracy."""

from math import sqrt

Z_SCORE_95 = 1.96
# With fewer rows, a 95% interval can be over 30 points wide.
MIN_ACCURACY_ROW_COUNT = 30


def compute_accuracy_interval(accuracy: float, row_count: int) -> tuple[float, float]:
    """Return the bounds of Wilson's 95% interval of an `accuracy` on `row_count` rows."""
    weight = Z_SCORE_95**2 / row_count
    center = (accuracy + weight / 2) / (1 + weight)
    margin = sqrt(weight * (accuracy * (1 - accuracy) + weight / 4)) / (1 + weight)
    # At an accuracy of 0 or 1, floating-point error would put a bound just beside it.
    return abs(round(center - margin, 12)), round(center + margin, 12)


def format_row_count(row_count: int) -> str:
    """Return "1 row" or, for example, "1,200 rows"."""
    return f"{row_count:,} {'row' if row_count == 1 else 'rows'}"


def format_accuracy(accuracy: float, row_count: int) -> str:
    """Return `accuracy` with its row count and interval, or "unknown" if the rows are too few.

    For example: "92.10% on 1,000 rows (95% interval 90.26% to 93.62%)".
    """
    if row_count < MIN_ACCURACY_ROW_COUNT:
        return f"unknown ({format_row_count(row_count)}; at least {MIN_ACCURACY_ROW_COUNT} needed)"
    low, high = compute_accuracy_interval(accuracy, row_count)
    return f"{accuracy:.2%} on {row_count:,} rows (95% interval {low:.2%} to {high:.2%})"
