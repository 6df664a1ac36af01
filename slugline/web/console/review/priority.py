"""The order of the review queue: the stories that teach the model most come first."""

from collections.abc import Sequence

from slugline.web.console.recent_results import RecentResult


def rank_results(results: Sequence[RecentResult]) -> list[int]:
    """Return the indices of `results`, most informative first.

    `results` has the latest result of each undecided story. This is a pure function, which is
    called with up to 20,000 results while a reviewer waits.
    """
    margins = list(map(_compute_margin, results))
    return sorted(range(len(results)), key=margins.__getitem__)


def _compute_margin(result: RecentResult) -> float:
    """Return how far the confidence of the best label is above that of the second best."""
    return result.confidence - (result.alternatives[0][1] if result.alternatives else 0)
