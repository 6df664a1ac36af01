"""The relative CPU cost of two models, estimated so that noise cannot inflate it."""

from collections.abc import Sequence
from itertools import compress, cycle, islice
from time import process_time

from slugline.classifier.classifier import Classifier
from slugline.evaluation.intervals import compute_accuracy_interval
from slugline.evaluation.result import EvaluationResult
from slugline.evaluation.scoring import score_rows
from slugline.progress import Progress
from slugline.tables.rows import Row

TIMED_ROW_COUNT = 64
MAX_TIMING_COUNT = 5
# A timing this long is not dominated by noise, so it is not repeated more than once.
LONG_TIMING_SECONDS = 0.2
# Lower costs count as this one, because timer noise would dominate their ratio.
MIN_ROW_SECONDS = 0.0001


def measure_cost_bounds(classifier: Classifier, result: EvaluationResult) -> tuple[float, float]:
    """Return a lower and an upper bound on the CPU seconds that `classifier` takes for one row.

    `result` is the classifier's own. Escalated rows and the others are timed separately, and
    weighted by the bounds of the 95% interval of the escalated fraction.
    """
    escalated = result.scores.escalated
    ngram_seconds = _measure_row_seconds(classifier, list(compress(result.rows, ~escalated)))
    escalated_seconds = _measure_row_seconds(classifier, list(compress(result.rows, escalated)))
    low, high = (
        max(MIN_ROW_SECONDS, ngram_seconds + fraction * escalated_seconds)
        for fraction in compute_accuracy_interval(float(escalated.mean()), len(escalated))
    )
    return low, high


def _measure_row_seconds(classifier: Classifier, rows: Sequence[Row]) -> float:
    """Return the least CPU time per row over several timings, or 0 if `rows` is empty.

    Unlike elapsed time, CPU time excludes other processes, and noise can only add to it.
    """
    if not rows:
        return 0
    batch = list(islice(cycle(rows), TIMED_ROW_COUNT))
    timings: list[float] = []
    while len(timings) < MAX_TIMING_COUNT:
        start_time = process_time()
        score_rows(classifier, batch, Progress())
        timings.append(process_time() - start_time)
        if len(timings) > 1 and min(timings) > LONG_TIMING_SECONDS:
            break
    return min(timings) / len(batch)
