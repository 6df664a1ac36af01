"""Scoring a batch of headlines, and isolating any headline that makes the model fail."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property, partial

import numpy as np

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.cascade import Scores
from slugline.classifier.classifier import Classifier
from slugline.classifier.pending import Pending
from slugline.classifier.results import LabelPaths
from slugline.errors import ModelError, describe_error
from slugline.kafka.dead_letters import InvalidRecordError
from slugline.process.garbage_collection import track_model
from slugline.routing.router import TopicRouter
from slugline.serving.batch_size import INITIAL_BATCH_SIZE, compute_next_batch_size
from slugline.serving.deserializer import RecordBatch


@dataclass(frozen=True)
class ScoredBatch:
    """A batch and its scores, with one row for each headline. It does not keep the model alive."""

    batch: RecordBatch
    scores: Scores
    labels: tuple[str, ...]
    """The name of each column of `scores`."""
    version: str
    scoring_seconds: float = 0
    paths: LabelPaths | None = None
    router: TopicRouter = field(default_factory=TopicRouter)

    @cached_property
    def label_indices(self) -> IntArray:
        """The column of each headline's most probable label."""
        indices: IntArray = self.scores.probabilities.argmax(axis=1)
        return indices

    @cached_property
    def confidences(self) -> FloatArray:
        """The probability of each headline's most probable label."""
        return self.scores.probabilities[np.arange(len(self.batch)), self.label_indices]

    @cached_property
    def label_tier_counts(self) -> Counter[tuple[str, str]]:
        """The number of results for each (label, tier) pair."""
        counts = np.bincount(2 * self.label_indices + self.scores.escalated)
        return Counter(
            {
                (self.labels[index // 2], "transformer" if index % 2 else "ngram"): int(count)
                for index, count in zip(counts.nonzero()[0], counts[counts > 0], strict=True)
            }
        )


class Scorer:
    """A classifier, its router, and the batch size adapted to its speed.

    A swap replaces the whole scorer. With no `router`, results go to the output topic only.
    """

    def __init__(self, classifier: Classifier, router: TopicRouter | None = None) -> None:
        self.classifier = classifier
        self.router = router or TopicRouter()
        self.batch_size = INITIAL_BATCH_SIZE
        track_model(classifier)

    def score_batch(self, batch: RecordBatch) -> ScoredBatch:
        """Return the result of `submit_batch`, blocking until it is ready."""
        return self.submit_batch(batch).result()

    def submit_batch(self, batch: RecordBatch) -> Pending[ScoredBatch]:
        """Do the host's part of scoring `batch`, without waiting for the device. Never raises.

        `result()` blocks, and adapts `batch_size` to the time taken. In its copy of the batch, a
        headline that a working model cannot score has moved to `rejects`. It raises `ModelError`
        if the model itself fails its self-test.
        """
        started_at = time.perf_counter()
        pending_scores = None
        if batch.titles:
            with suppress(Exception):  # `_collect_batch` scores it again, and finds the cause
                pending_scores = self._submit_headlines(batch)
        submit_seconds = time.perf_counter() - started_at
        return Pending(partial(self._collect_batch, batch, pending_scores, submit_seconds))

    def score_with_ngram_tier(self, batch: RecordBatch) -> ScoredBatch | None:
        """Return `batch` scored by `Classifier.score_with_ngram_tier`. Never waits or raises.

        Returns None if the model has no such tier or fails, or if `batch` has no headlines. The
        caller then uses `submit_batch`, as it must for the escalated rows.
        """
        if batch.titles and self.classifier.manifest.ngram:
            with suppress(Exception):
                score_texts = self.classifier.score_with_ngram_tier
                scores = score_texts(batch.titles, batch.bodies, batch.publishers)
                return self._attach_scores(batch, scores, 0)
        return None

    def _submit_headlines(self, batch: RecordBatch) -> Pending[Scores]:
        return self.classifier.submit_texts(batch.titles, batch.bodies, batch.publishers)

    def _collect_batch(
        self, batch: RecordBatch, pending_scores: Pending[Scores] | None, submit_seconds: float
    ) -> ScoredBatch:
        """Wait for `pending_scores`. If they are None or fail, score `batch` by bisection."""
        started_at = time.perf_counter()
        headline_count, scores = len(batch), None
        if pending_scores:
            with suppress(Exception):
                scores = pending_scores.result()
        if scores is None:
            batch, scores = self._score_after_failure(batch)
        elapsed_seconds = submit_seconds + time.perf_counter() - started_at
        self.batch_size = compute_next_batch_size(self.batch_size, headline_count, elapsed_seconds)
        return self._attach_scores(batch, scores, elapsed_seconds)

    def _attach_scores(self, batch: RecordBatch, scores: Scores, seconds: float) -> ScoredBatch:
        classifier = self.classifier
        labels, version = tuple(classifier.labels), classifier.version
        return ScoredBatch(batch, scores, labels, version, seconds, classifier.paths, self.router)

    def _score_after_failure(self, batch: RecordBatch) -> tuple[RecordBatch, Scores]:
        """Return `batch` with its unscorable headlines as rejects, and the scores of the others.

        Blocks, and raises `ModelError` if the model fails its self-test.
        """
        causes: dict[int, str] = {}
        parts = self._score_with_bisection(batch, range(len(batch)), causes) if batch.titles else []
        scored_batch = batch.select_rows([row for row in range(len(batch)) if row not in causes])
        scored_batch.rejects = batch.rejects + [
            (batch.records[row], InvalidRecordError("unscorable", cause))
            for row, cause in causes.items()
        ]
        return scored_batch, _concatenate_scores(parts, len(self.classifier.labels))

    def _score_with_bisection(
        self, batch: RecordBatch, rows: range, causes: dict[int, str], *, is_retry: bool = False
    ) -> list[Scores]:
        """Return the scores of `rows`, in parts. On an error, score each half separately.

        A row that fails twice on its own has no scores, and its error is added to `causes`.
        """
        try:
            return [self._submit_headlines(batch.select_rows(rows)).result()]
        except Exception as error:
            cause = describe_error(error)
        self._require_working_model()
        if len(rows) > 1:
            middle = len(rows) // 2
            left_parts = self._score_with_bisection(batch, rows[:middle], causes)
            return left_parts + self._score_with_bisection(batch, rows[middle:], causes)
        if not is_retry:  # the error may have been transient, and over before the self-test
            return self._score_with_bisection(batch, rows, causes, is_retry=True)
        causes[rows[0]] = cause
        return []

    def _require_working_model(self) -> None:
        """Raise `ModelError` unless the classifier passes its self-test."""
        try:
            self.classifier.run_self_test()
        except Exception as error:
            raise ModelError(
                f"Version {self.classifier.version} has stopped working ({describe_error(error)}). "
                "No record was lost. Check the device and restart the worker, or roll back."
            ) from error


def _concatenate_scores(parts: list[Scores], label_count: int) -> Scores:
    """Return the rows of all `parts` in order, or scores with no rows if there are no parts."""
    if not parts:
        return Scores(np.empty((0, label_count), np.float32), np.empty(0, bool), np.empty(0, bool))
    return Scores(
        **{
            array.name: np.concatenate([getattr(part, array.name) for part in parts])
            for array in fields(Scores)
            if getattr(parts[0], array.name) is not None
        }
    )
