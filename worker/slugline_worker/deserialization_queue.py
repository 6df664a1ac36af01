"""Polled records that wait, in order, for a schema that the registry has not returned yet."""

import time
from collections import deque
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import structlog

from slugline.errors import ServiceUnavailableError
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.records import RecordColumns
from slugline.serving.decoding.value_decoder import SchemaNotLoadedError
from slugline.serving.deserializer import RecordBatch, RecordDeserializer
from slugline.serving.pipeline import StageThread

WAIT_SECONDS = 0.1
RETRY_DELAY_SECONDS = 1

log = structlog.get_logger()


@dataclass
class PolledRecords:
    """The records of one poll, with the fields of `RecordBatch` that a commit needs."""

    records: RecordColumns
    next_offsets: NextOffsets
    group_metadata: Any


class DeserializationQueue:
    """Deserializes polled records for the consumer loop, which must never block on the registry.

    Records whose schemas are loaded pass straight through. Others are deserialized on another
    thread until that succeeds, so the loop keeps its group membership and can stop at any time.
    The loop pauses its consumer while the queue is not empty.
    """

    def __init__(self, deserializer: RecordDeserializer) -> None:
        self._deserializer = deserializer
        self._polls: deque[PolledRecords] = deque()
        self._attempt: Future[RecordBatch] | None = None
        self.error: str | None = None
        """Why the oldest records cannot be deserialized yet. None in normal operation."""

    def __len__(self) -> int:
        return len(self._polls)

    def append(self, polled: PolledRecords) -> None:
        """Queue `polled` behind any earlier records."""
        self._polls.append(polled)

    def list_records(self) -> list[RecordColumns]:
        """Return the records of each queued poll."""
        return [polled.records for polled in self._polls]

    def discard_offsets(self) -> None:
        """Drop the offsets of the queued records, which are then delivered but not committed."""
        for polled in self._polls:
            polled.next_offsets = {}

    def pop_batch(self) -> RecordBatch | None:
        """Remove the oldest poll and return its batch, or return None after `WAIT_SECONDS`."""
        polled = self._polls[0]
        batch = self._deserialize_records(polled.records)
        if batch is not None:
            self._polls.popleft()
            batch.next_offsets, batch.group_metadata = polled.next_offsets, polled.group_metadata
        return batch

    def _deserialize_records(self, records: RecordColumns) -> RecordBatch | None:
        """Return the batch of `records`, or None while an attempt for them is in progress."""
        if self._attempt is None:
            try:
                return self._deserializer.deserialize_batch(records, may_block=False)
            except SchemaNotLoadedError:
                self._attempt = self._start_attempt(records, delay_seconds=0)
        if not wait([self._attempt], WAIT_SECONDS).done:
            return None
        try:
            batch = self._attempt.result()
        except ServiceUnavailableError as error:
            if str(error) != self.error:
                log.error("Paused until a schema can be loaded", cause=str(error))
            self.error = str(error)
            self._attempt = self._start_attempt(records, RETRY_DELAY_SECONDS)
            return None
        if self.error:
            log.info("Loaded the schema, and resumed")
        self._attempt = self.error = None
        return batch

    def _start_attempt(self, records: RecordColumns, delay_seconds: float) -> Future[RecordBatch]:
        """Deserialize `records` once after `delay_seconds`, on a thread that then exits."""

        def deserialize_after_delay() -> RecordBatch:
            time.sleep(delay_seconds)
            return self._deserializer.deserialize_batch(records)

        thread = StageThread("schemas")
        attempt = thread.submit_task(deserialize_after_delay)
        thread.request_exit()
        return attempt
