"""Sampling the latest distinct headlines of the input topics, into a file to train on."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from slugline.errors import SluglineError
from slugline.evaluation.training_data import compute_row_keys
from slugline.kafka.inputs import describe_inputs, list_input_topics
from slugline.kafka.topic_reader import MAX_POLL_RECORDS, TopicReader, open_topic_readers
from slugline.kafka.topics import require_topics
from slugline.progress import Progress
from slugline.serving.deserializer import RecordBatch, RecordDeserializer
from slugline.settings import Settings
from slugline.tables.columns.cells import TOTAL_ROW_TEXTS
from slugline.tables.rows import Row
from slugline.tables.spreadsheets import MAX_CELL_CHARS
from slugline.tables.writer import write_records

MIN_WINDOW_SIZE = 100
# These bound the search in topics that hold mostly copies or invalid records.
MIN_RECORD_LIMIT = 100_000
MAX_RECORDS_PER_HEADLINE = 20
# The reader skips a table's row that has one of these titles, as a repeated header or as totals.
UNREADABLE_TITLES = TOTAL_ROW_TEXTS | {"", "title"}
_SEPARATORS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ufeff\ufffe\uffff]+")


class _Candidate(NamedTuple):
    """A headline with its record's timestamp, and the key that its copies share."""

    timestamp: int
    key: int
    row: Row


@dataclass
class Sample:
    """Distinct headlines, oldest first, and what was read to find them."""

    topics: list[str]
    rows: list[Row] = field(default_factory=list)
    record_count: int = 0
    invalid_counts: Counter[str] = field(default_factory=Counter)
    """The number of invalid records, by the reason that their dead letters would have."""


def collect_sample(settings: Settings, count: int, progress: Progress) -> Sample:
    """Return up to `count` of the newest distinct headlines, decoded as a worker decodes them.

    This blocks on Kafka, and joins no consumer group. Raise `SluglineError` if an input topic is
    missing or no headline is found.
    """
    sample = Sample(list_input_topics(settings))
    require_topics(settings.kafka, sample.topics)
    deserializer = RecordDeserializer(settings.worker, settings.kafka)
    record_limit = max(MIN_RECORD_LIMIT, MAX_RECORDS_PER_HEADLINE * count)
    rows_by_key: dict[int, Row] = {}

    def iterate_backwards(reader: TopicReader, partition: int, size: int) -> Iterator[_Candidate]:
        """Yield a partition's headlines from its end, reading `size` offsets at a time."""
        offsets = reader.offset_ranges[partition]
        while offsets and sample.record_count < record_limit:
            progress.report("Reading headlines", len(rows_by_key), count)
            window, offsets = offsets[-size:], offsets[:-size]
            candidates: list[_Candidate] = []
            previous_record_count = sample.record_count
            for records in reader.read_batches({partition: window}, lambda: MAX_POLL_RECORDS):
                batch = deserializer.deserialize_batch(records)
                sample.record_count += batch.record_count
                sample.invalid_counts.update(error.reason for _, error in batch.rejects)
                candidates += _build_candidates(batch)
            if sample.record_count == previous_record_count:  # Compaction leaves long gaps.
                size *= 2
            yield from reversed(candidates)

    with open_topic_readers(settings.kafka, sample.topics) as readers:
        partitions = [(reader, key) for reader in readers.values() for key in reader.offset_ranges]
        window_size = min(MAX_POLL_RECORDS, max(MIN_WINDOW_SIZE, count // (len(partitions) or 1)))
        streams = [iterate_backwards(*partition, window_size) for partition in partitions]
        for candidate in heapq.merge(*streams, key=attrgetter("timestamp"), reverse=True):
            rows_by_key.setdefault(candidate.key, candidate.row)
            if len(rows_by_key) == count:
                break
    if not rows_by_key:
        remedy = "Send some with `slugline feed`."
        if sample.invalid_counts:
            remedy = "The records are invalid; `slugline doctor` checks the field mapping."
        raise SluglineError(f"There are no headlines in {describe_inputs(settings)}. {remedy}")
    sample.rows = list(reversed(rows_by_key.values()))
    return sample


def write_sample(path: Path, rows: Sequence[Row]) -> None:
    """Replace `path` atomically with `rows`, in the format of its suffix.

    A table also has an empty `label` column, in which a person may label some rows.
    """
    columns = [{"title": row.text, "body": row.body, "source": row.publisher} for row in rows]
    records = [{name: value for name, value in fields.items() if value} for fields in columns]
    names = dict.fromkeys(name for record in records for name in record)
    write_records(path, [*names, "label"], records)


def clean_text(text: str | None) -> str:
    """Return `text` as every output format can hold it: on one line, and within a cell."""
    return _SEPARATORS.sub(" ", text or "")[:MAX_CELL_CHARS].strip()


def _build_candidates(batch: RecordBatch) -> list[_Candidate]:
    """Return the headlines of `batch`, cleaned, without `UNREADABLE_TITLES`."""
    publishers = batch.publishers or [None] * len(batch)
    rows = [
        Row(0, clean_text(title), body=clean_text(body) or None, publisher=clean_text(name) or None)
        for title, body, name in zip(batch.titles, batch.bodies, publishers, strict=True)
    ]
    candidates = map(_Candidate, batch.records.timestamps, compute_row_keys(rows), rows)
    return [candidate for candidate in candidates if candidate.row.text not in UNREADABLE_TITLES]
