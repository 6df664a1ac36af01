"""The review log in the store, and the decisions and random samples that follow from it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

from slugline.operations.live_accuracy import estimate_accuracy
from slugline.registry.journal import Journal
from slugline.tables.labels import get_label_key
from slugline.web.console.recent_results import MAX_RECENT_RESULTS, compute_story_keys
from slugline_schemas.reviews import ResultPosition, ReviewEvent, VersionAccuracy

# An estimate uses a version's latest samples, so that it follows a change in the traffic.
MAX_VERSION_SAMPLES = 500
MAX_ESTIMATED_VERSIONS = 50
MAX_RECENT_DECISIONS = 200
MAX_COVERED_STORIES = 10_000
READ_BATCH_SIZE = 1024


class Decision(NamedTuple):
    """The decision that stands for a story. `number` is that of its event."""

    number: int
    label_keys: frozenset[str]


class Coverage(NamedTuple):
    """The results to which a story's decision, made `at` that time, has been applied."""

    at: datetime
    offsets: tuple[tuple[int, int], ...]
    """The partition and offset of each, at a tenth of the size of a `ResultPosition`."""


class Sample(NamedTuple):
    """A result that was drawn at random. `number` is that of its event."""

    number: int
    story: int
    label_keys: frozenset[str]
    at: datetime


def get_label_keys(labels: Iterable[str]) -> frozenset[str]:
    """Return `labels` in the form in which two sets of labels are compared."""
    return _intern_label_keys(tuple(labels))


@lru_cache(maxsize=4096)
def _intern_label_keys(labels: tuple[str, ...]) -> frozenset[str]:
    """Return one shared set for equal `labels`, because every decision stays in memory."""
    return frozenset(map(get_label_key, labels))


class ReviewHistory:
    """The state after a sequence of events.

    A sample is judged by its story's decision, even one made before the draw. Leaving those
    samples out would overstate accuracy, because the queue has the hardest stories decided first.
    """

    def __init__(self) -> None:
        self.event_count = 0
        self.decisions: dict[int, Decision] = {}
        self.recent_decisions: dict[int, ReviewEvent] = {}
        """The latest decisions that stand, by event number, oldest first."""
        self.coverage_by_story: dict[int, Coverage] = {}
        """The coverage of the latest `MAX_COVERED_STORIES` decisions that stand."""
        self.sampled_results: dict[tuple[int, int, int], None] = {}
        """The story, partition and offset of the latest samples."""
        self._samples_by_version: dict[str, deque[Sample]] = {}

    def apply_events(self, events: Sequence[ReviewEvent]) -> None:
        """Apply `events`, which must be the next ones of the log."""
        stories = compute_story_keys(event.item.title for event in events)
        for event, story in zip(events, stories, strict=True):
            self.event_count += 1
            if event.action == "sample":
                self._add_sample(event, story)
                continue
            offsets = tuple((item.partition, item.offset) for item in event.item.positions)
            if event.action == "repeat":
                if coverage := self.coverage_by_story.get(story):
                    self.coverage_by_story[story] = Coverage(
                        coverage.at, coverage.offsets + offsets
                    )
                continue
            self.coverage_by_story.pop(story, None)
            if previous := self.decisions.pop(story, None):
                self.recent_decisions.pop(previous.number, None)
            if event.action == "decide":
                label_keys = get_label_keys(event.labels)
                self.decisions[story] = Decision(self.event_count, label_keys)
                _add_bounded(self.recent_decisions, self.event_count, event, MAX_RECENT_DECISIONS)
                coverage = Coverage(event.at, offsets)
                _add_bounded(self.coverage_by_story, story, coverage, MAX_COVERED_STORIES)

    def list_covered_positions(self, story: int, decision: ReviewEvent) -> list[ResultPosition]:
        """Return the positions of `decision`, which stands for `story`, and of its repeats."""
        if coverage := self.coverage_by_story.get(story):
            return [
                ResultPosition(partition=partition, offset=offset)
                for partition, offset in coverage.offsets
            ]
        return decision.item.positions

    def list_unanswered_samples(self, since: datetime) -> list[Sample]:
        """Return the samples drawn after `since` whose story has no decision, oldest first."""
        return sorted(
            sample
            for samples in self._samples_by_version.values()
            for sample in samples
            if sample.at > since and sample.story not in self.decisions
        )

    def estimate_versions(self) -> list[VersionAccuracy]:
        """Return each version's estimate, starting with the one that was sampled last."""
        return [
            estimate_accuracy(version, list(map(self._get_outcome, samples)), samples[-1].at)
            for version, samples in reversed(self._samples_by_version.items())
        ]

    def _get_outcome(self, sample: Sample) -> bool | None:
        decision = self.decisions.get(sample.story)
        return None if decision is None else decision.label_keys == sample.label_keys

    def _add_sample(self, event: ReviewEvent, story: int) -> None:
        """Add the sample of `event`, unless another console drew the same result first."""
        version, position = event.item.version, event.item.positions[0]
        result_key = (story, position.partition, position.offset)
        if version is None or result_key in self.sampled_results:
            return
        _add_bounded(self.sampled_results, result_key, None, MAX_RECENT_RESULTS)
        samples = self._samples_by_version.pop(version, deque(maxlen=MAX_VERSION_SAMPLES))
        samples.append(Sample(self.event_count, story, get_label_keys(event.item.labels), event.at))
        _add_bounded(self._samples_by_version, version, samples, MAX_ESTIMATED_VERSIONS)


class ReviewLog:
    """A thread-safe cache of the log. It raises `ServiceUnavailableError` if the store fails."""

    def __init__(self, events: Journal[ReviewEvent]) -> None:
        self._events = events
        self._history = ReviewHistory()
        self._lock = threading.Lock()

    def query_history[Answer](self, query: Callable[[ReviewHistory], Answer]) -> Answer:
        """Read any new events, and return what `query` makes of the history."""
        with self._lock:
            self._read_new_events()
            return query(self._history)

    def append_event(self, build_event: Callable[[ReviewHistory], ReviewEvent | int]) -> int:
        """Append the event that `build_event` returns for the current history. Return its number.

        If another console appends first, `build_event` is called again, so what it has checked
        holds when its event is written. It may instead return the number of an existing event.
        """
        with self._lock:
            while True:
                self._read_new_events()
                event, number = build_event(self._history), self._history.event_count + 1
                if isinstance(event, int):
                    return event
                if self._events.create_record(number, event):
                    return number

    def _read_new_events(self) -> None:
        if self._events.get_last_number() < self._history.event_count:  # restored, or unmounted
            self._history = ReviewHistory()
        events = self._events.iterate_records_after(self._history.event_count)
        for batch in batched(events, READ_BATCH_SIZE):  # so that a long log is never in memory
            self._history.apply_events(batch)


def _add_bounded[Key, Value](items: dict[Key, Value], key: Key, value: Value, size: int) -> None:
    """Add an item to `items`, and remove the oldest one if there are then more than `size`."""
    items[key] = value
    if len(items) > size:
        del items[next(iter(items))]
