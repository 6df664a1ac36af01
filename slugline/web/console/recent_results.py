"""A bounded window of the output topic's latest results."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from pydantic import ValidationError

from slugline.evaluation.training_data import compute_row_keys
from slugline.kafka.records import Record, RecordSource
from slugline.kafka.tail import follow_recent_records
from slugline.settings import KafkaSettings
from slugline.tables.rows import Row
from slugline_schemas.messages import Result
from slugline_schemas.results import parse_result

MAX_RECENT_RESULTS = 20_000
"""The size of the window, and the most results that are read in one second."""


class RecentResult(NamedTuple):
    """The fields of a result that the console uses, at a tenth of the size of a `Result`."""

    partition: int
    offset: int
    story: int
    """The key that the repeats of a headline share."""
    title: str
    labels: tuple[str, ...]
    """Best first. Only a multi-label model gives more than one."""
    confidence: float
    alternatives: tuple[tuple[str, float], ...]
    uncertain: bool
    version: str
    classified_at: datetime
    corrected: bool | None
    """None from a model. A result that a console sent again has True, or False after an undo."""


def compute_story_keys(titles: Iterable[str]) -> list[int]:
    """Return the key of each title, which is the one by which corrections are matched."""
    return compute_row_keys([Row(0, title) for title in titles])


def decode_result(record: Record) -> Result | None:
    """Return the result in an output record, or None if it is another producer's record."""
    try:
        return Result.model_validate(parse_result(record.value))
    except ValidationError:
        return None


def build_recent_results(records: Sequence[Record]) -> list[RecentResult]:
    """Return the results in `records`, oldest first."""
    pairs = [
        (record, result)
        for record in sorted(records, key=lambda record: record.timestamp)
        if (result := decode_result(record)) and result.title.strip()
    ]
    stories = compute_story_keys(result.title for _, result in pairs)
    return [
        RecentResult(
            record.partition,
            record.offset,
            story,
            result.title,
            tuple(map(sys.intern, result.labels or [result.label])),
            result.confidence,
            tuple((sys.intern(item.label), item.confidence) for item in result.alternatives),
            result.uncertain,
            sys.intern(result.model_version),
            result.classified_at,
            result.corrected if "corrected" in result.model_fields_set else None,
        )
        for (record, result), story in zip(pairs, stories, strict=True)
    ]


class RecentResults:
    """The last `MAX_RECENT_RESULTS` results. One thread adds them, and any may read them."""

    def __init__(self) -> None:
        self._results: deque[RecentResult] = deque(maxlen=MAX_RECENT_RESULTS)
        self._positions: dict[RecordSource, int] = {}
        self._lock = threading.Lock()

    def follow_topic(
        self, kafka: KafkaSettings, stop: threading.Event, report_success: Callable[[], None]
    ) -> None:
        """Add the output topic's results until `stop` is set. After an error, call it again."""
        topic = kafka.output_topic
        batches = follow_recent_records(kafka, topic, self._positions, MAX_RECENT_RESULTS)
        with closing(batches):
            for records in batches:
                if stop.is_set():
                    return
                self.add_results(build_recent_results(records))
                report_success()

    def add_results(self, results: Iterable[RecentResult]) -> None:
        """Append `results`, and drop the oldest ones."""
        with self._lock:
            self._results.extend(results)

    def list_results(self) -> list[RecentResult]:
        """Return every result, oldest first."""
        with self._lock:
            return list(self._results)

    def list_predictions(self) -> list[RecentResult]:
        """Return the results that came from a model rather than a reviewer, oldest first."""
        return [result for result in self.list_results() if result.corrected is None]

    def search_results(
        self, count: int, label: str | None, text: str, *, only_uncertain: bool
    ) -> list[RecentResult]:
        """Return the latest `count` results that have `label`, and each word of `text`."""
        words = text.casefold().split()
        matches = (
            result
            for result in reversed(self.list_results())
            if (label is None or label in result.labels)
            and (result.uncertain or not only_uncertain)
            and (not words or all(map(result.title.casefold().__contains__, words)))
        )
        return list(islice(matches, count))
