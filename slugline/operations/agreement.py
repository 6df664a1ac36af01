"""How often a shadowed candidate agrees with the live version, summed over the workers."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from slugline_schemas.workers import ShadowStats


def summarize_agreement(worker_stats: Collection[ShadowStats]) -> dict[str, Any]:
    """Return the fraction of headlines on which the two versions agree, overall and by live label.

    `compared` and `shed` count the sampled headlines that the workers compared and dropped. Each
    label's `instead` counts the other labels that the candidate predicted, most frequent first.
    """
    counts_by_live_label: dict[str, Counter[str]] = defaultdict(Counter)
    for stats in worker_stats:
        for live_label, candidate_label, count in stats.pairs:
            counts_by_live_label[live_label][candidate_label] += count
    compared_count = sum(counts.total() for counts in counts_by_live_label.values())
    agreed_count = sum(counts[label] for label, counts in counts_by_live_label.items())
    return {
        "compared": compared_count,
        "shed": sum(stats.shed for stats in worker_stats),
        "agreement": agreed_count / compared_count if compared_count else None,
        "labels": {
            live_label: {
                "compared": counts.total(),
                "agreement": counts[live_label] / counts.total(),
                "instead": {
                    label: count for label, count in counts.most_common() if label != live_label
                },
            }
            for live_label, counts in sorted(counts_by_live_label.items())
        },
    }
