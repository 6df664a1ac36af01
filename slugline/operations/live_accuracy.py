"""A version's accuracy on live traffic, from reviewers' decisions on random results."""

from datetime import datetime

from slugline.evaluation.intervals import MIN_ACCURACY_ROW_COUNT, compute_accuracy_interval
from slugline_schemas.reviews import VersionAccuracy


def estimate_accuracy(
    version: str, outcomes: list[bool | None], sampled_at: datetime
) -> VersionAccuracy:
    """Return the estimate from whether each sample was correct; None means unanswered.

    Reviewers may skip the hard samples, so the interval covers any outcome of the unanswered ones.
    `outcomes` must not be empty.
    """
    count, correct, unanswered = len(outcomes), outcomes.count(True), outcomes.count(None)
    reviewed = count - unanswered
    return VersionAccuracy(
        version=version,
        reviewed=reviewed,
        correct=correct,
        unanswered=unanswered,
        accuracy=correct / reviewed if reviewed >= MIN_ACCURACY_ROW_COUNT else None,
        low=compute_accuracy_interval(correct / count, count)[0],
        high=compute_accuracy_interval((correct + unanswered) / count, count)[1],
        sampled_at=sampled_at,
    )


def format_live_accuracy(
    estimates: list[VersionAccuracy], version: str, min_accuracy: float
) -> str:
    """Return the line of `slugline status` about the live `version`."""
    estimate = next((estimate for estimate in estimates if estimate.version == version), None)
    if estimate is None or estimate.accuracy is None:
        return (
            f"Live accuracy: unknown ({estimate.reviewed if estimate else 0} of "
            f"{MIN_ACCURACY_ROW_COUNT} random results are reviewed). See `slugline console`."
        )
    warning = f"BELOW {min_accuracy:.0%}: " if estimate.is_below(min_accuracy) else ""
    return (
        f"Live accuracy: {warning}{estimate.accuracy:.1%} on {estimate.reviewed:,} random results "
        f"(95% interval {estimate.low:.1%} to {estimate.high:.1%})"
    )
