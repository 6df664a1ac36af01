"""Keeping delivery going when a topic's `max.message.bytes` is too low for some records."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace

import structlog

from slugline.errors import SluglineError
from slugline.kafka.admin.cluster import describe_topic_storage
from slugline.kafka.dead_letters import (
    InvalidRecordError,
    build_dead_letter,
    get_origin,
    get_result_origin,
    remove_dead_letter_value,
)
from slugline.kafka.partitioning import (
    BATCH_HEADER_BYTES,
    RECORD_OVERHEAD_BYTES,
    group_by_topic,
)
from slugline.kafka.producer import DeliveryError
from slugline.kafka.records import OutgoingColumns
from slugline.serving.scorer import ScoredBatch
from slugline.settings import Settings

# After this time a topic is tried with every record again, in case its limit was raised.
LIMIT_LIFETIME_SECONDS = 30
# Only carried fields make a plain result larger. A topic that refuses a smaller one would refuse
# most results, so the worker reports that and waits, instead of writing dead letters for them all.
MAX_ORDINARY_RESULT_BYTES = 32 * 1024
# If a topic's limit cannot be read, it is taken to be this fraction of the largest refused record.
ESTIMATED_LIMIT_FRACTION = 0.9

Rejects = dict[int, InvalidRecordError]
"""An error for some rows of a batch."""

log = structlog.get_logger()


class SizeLimits:
    """The limits of the output and dead-letter topics, which are learned when one refuses a record.

    Until then no record is measured.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._limits: dict[str, tuple[int, float]] = {}
        """For each topic, its limit in bytes and the monotonic time at which that expires."""

    def learn_limits(self, error: DeliveryError) -> bool:
        """Record the limits that caused `error`. Blocks on the broker if a record was too large.

        Returns True if some results are now known to be too large for the output topic.
        """
        kafka = self._settings.kafka
        topics = error.oversized_topics & {kafka.output_topic, kafka.dead_letter_topic}
        if not topics:
            return False
        max_sizes = dict.fromkeys(topics, 0)
        for records in error.records:
            if records.topic in topics:
                max_sizes[records.topic] = max(max_sizes[records.topic], *_measure_records(records))
        limits: dict[str, int] = {}
        with suppress(SluglineError):
            for topic, storage in describe_topic_storage(kafka, sorted(topics)).items():
                if limit := storage.configs.get("max.message.bytes"):
                    limits[topic] = int(limit)
        # A producer may fail its other batches with the same error, so only the largest record is
        # certain to be too large, and only if no label topic can be the cause.
        if topics == error.oversized_topics:
            topic = max(topics, key=max_sizes.__getitem__)
            limits.setdefault(topic, int(max_sizes[topic] * ESTIMATED_LIMIT_FRACTION))
        for topic, max_bytes in limits.items():
            log.warning("Records over a topic's size limit", topic=topic, max_bytes=max_bytes)
            self._limits[topic] = max_bytes, time.monotonic() + LIMIT_LIFETIME_SECONDS
        return max_sizes.get(kafka.output_topic, 0) > self._get_result_limit()

    def divert_results(
        self, outgoing: Sequence[OutgoingColumns], scored: ScoredBatch
    ) -> tuple[Sequence[OutgoingColumns], Rejects]:
        """Return `outgoing` with a dead letter in place of each oversized result and its copies.

        Also returns the error for each such row of `scored`.
        """
        limit = self._get_result_limit()
        if limit == math.inf:
            return outgoing, {}
        kafka, inputs = self._settings.kafka, scored.batch.records
        oversized = {
            value: size
            for records in outgoing
            if records.topic == kafka.output_topic
            for value, size in zip(records.values, _measure_records(records), strict=True)
            if size > limit
        }
        if not oversized:
            return outgoing, {}
        rows_by_origin = {get_origin(record): row for row, record in enumerate(inputs)}
        rejects = {
            rows_by_origin[get_result_origin(value)]: InvalidRecordError(
                "too_large",
                f"The output record has {size} bytes, and topic {kafka.output_topic} takes about "
                f"{limit}. Raise its max.message.bytes.",
            )
            for value, size in oversized.items()
        }
        header_names = frozenset(self._settings.worker.carry_headers)
        dead_letters = [
            build_dead_letter(inputs[row], error, kafka.dead_letter_topic, header_names)
            for row, error in rejects.items()
        ]
        deliverable = [
            records.select_rows(
                [index for index, value in enumerate(records.values) if value not in oversized]
            )
            for records in outgoing
        ]
        return group_by_topic([*deliverable, *dead_letters]), rejects

    def truncate_dead_letters(
        self, outgoing: Sequence[OutgoingColumns]
    ) -> Sequence[OutgoingColumns]:
        """Return `outgoing`, in which each dead letter that is too large has lost its value."""
        topic = self._settings.kafka.dead_letter_topic
        limit = self._get_limit(topic)
        if limit == math.inf:
            return outgoing

        def truncate_values(records: OutgoingColumns) -> OutgoingColumns:
            rows = zip(records.values, _measure_records(records), strict=True)
            values = [
                remove_dead_letter_value(value) if size > limit else value for value, size in rows
            ]
            return replace(records, values=values)

        return [
            truncate_values(records) if records.topic == topic else records for records in outgoing
        ]

    def _get_limit(self, topic: str) -> float:
        """Return the limit of `topic` in bytes, or infinity if it is unknown or has expired."""
        limit, expires_at = self._limits.get(topic, (0, -math.inf))
        return limit if time.monotonic() < expires_at else math.inf

    def _get_result_limit(self) -> float:
        """Return the size above which an output record becomes a dead letter."""
        limit = self._get_limit(self._settings.kafka.output_topic)
        is_enriched = self._settings.worker.output == "enriched"
        return limit if is_enriched else max(limit, MAX_ORDINARY_RESULT_BYTES)


def reject_rows(scored: ScoredBatch, rejects: Rejects) -> ScoredBatch:
    """Return `scored` with the rows in `rejects` as rejects, so no observer counts a result."""
    rows = [row for row in range(len(scored.batch)) if row not in rejects]
    batch = scored.batch.select_rows(rows)
    batch.rejects = batch.rejects + [
        (scored.batch.records[row], error) for row, error in rejects.items()
    ]
    columns = {field.name: getattr(scored.scores, field.name) for field in fields(scored.scores)}
    selected = {name: column[rows] for name, column in columns.items() if column is not None}
    return replace(scored, batch=batch, scores=replace(scored.scores, **selected))


def _measure_records(records: OutgoingColumns) -> list[int]:
    """Return an upper bound on the size of a batch that has only that record, for each record."""
    return [
        BATCH_HEADER_BYTES + RECORD_OVERHEAD_BYTES + len(value) + len(key or b"") + len(headers)
        for value, key, headers in zip(
            records.values, records.keys, records.encoded_headers, strict=True
        )
    ]
