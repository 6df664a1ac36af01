"""Finding the results that repeat a decided story, and that its decision has not corrected."""

from collections.abc import Iterable
from datetime import timedelta

from slugline.web.console.recent_results import RecentResult
from slugline.web.console.review.log import ReviewHistory, get_label_keys
from slugline_schemas.fields import get_utc_now
from slugline_schemas.reviews import MAX_ITEM_POSITIONS

# After this long, the same headline is more probably another story, such as a daily column.
DECISION_LIFETIME = timedelta(days=1)


def find_uncorrected_repeats(
    history: ReviewHistory, results: Iterable[RecentResult], label_keys: frozenset[str]
) -> dict[int, list[RecentResult]]:
    """Return, by story, those of `results` that are uncertain or that contradict its decision.

    Decisions with a label outside `label_keys` are ignored. A decision covers at most
    `MAX_ITEM_POSITIONS` results, so that its undo can restore them all.
    """
    since = get_utc_now() - DECISION_LIFETIME
    repeats_by_story: dict[int, list[RecentResult]] = {}
    for result in results:
        coverage = history.coverage_by_story.get(result.story)
        if coverage is None or coverage.at < since:
            continue
        decided_keys = history.decisions[result.story].label_keys
        count = len(coverage.offsets) + len(repeats_by_story.get(result.story, ()))
        if (
            count < MAX_ITEM_POSITIONS
            and decided_keys <= label_keys
            and (result.uncertain or get_label_keys(result.labels) != decided_keys)
            and (result.partition, result.offset) not in coverage.offsets
        ):
            repeats_by_story.setdefault(result.story, []).append(result)
    return repeats_by_story
