"""Writing rows to an input topic, in the record format that the workers are configured to read."""

from collections.abc import Iterable, Sequence

import structlog

from slugline.errors import SluglineError
from slugline.feeds.encoder import RecordEncoder
from slugline.kafka.inputs import (
    describe_inputs,
    is_input_topic,
    list_input_topics,
    require_input_topic,
)
from slugline.kafka.producer import OutgoingRecord, Producer
from slugline.kafka.topics import require_topics
from slugline.rate_limiter import RateLimiter
from slugline.settings import Settings
from slugline.tables.batching import iter_available_batches
from slugline.tables.rows import Row

MAX_BATCH_SIZE = 2048
BATCH_INTERVAL_SECONDS = 0.02
# A record of this size fits a default broker, and still does once a result is added to it.
MAX_VALUE_BYTES = 900_000

log = structlog.get_logger()


def choose_input_topic(settings: Settings, topic: str | None = None) -> str:
    """Return `topic` if it is given, or else the first of `kafka.input_topic` that workers read.

    If `kafka.input_pattern` matches none of those, return the only topic that it matches. Raises
    `SluglineError` if there is no such topic, or if workers do not read `topic`.
    """
    if topic:
        require_input_topic(settings, topic)
        return topic
    for name in settings.kafka.input_topics:
        if is_input_topic(settings, name):
            return name
    topics = list_input_topics(settings)
    if len(topics) != 1:
        raise SluglineError(
            f"Kafka has {len(topics)} of {describe_inputs(settings)}. Name one with --topic."
        )
    return topics[0]


class HeadlineWriter:
    """Sends headlines to the topic of `choose_input_topic`, at most `rate` per second if given.

    Creating one raises `SluglineError` if the topic does not exist. Each `send_` method blocks
    until Kafka has acknowledged its records, and raises `SluglineError` if Kafka does not.
    """

    def __init__(
        self, settings: Settings, rate: float | None = None, topic: str | None = None
    ) -> None:
        self.topic = choose_input_topic(settings, topic)
        self._encoder = RecordEncoder(settings.worker)
        require_topics(settings.kafka, [self.topic])
        self._producer = Producer(settings.kafka)
        self._rate_limiter = RateLimiter(rate, BATCH_INTERVAL_SECONDS)
        self.batch_size = self._rate_limiter.get_batch_size(MAX_BATCH_SIZE)
        self.sent_count = 0
        self.oversized_count = 0

    def send_rows(self, rows: Iterable[Row]) -> None:
        """Send all of `rows`, in batches as they become available."""
        for batch in iter_available_batches(rows, self.batch_size):
            self.send_batch(batch)

    def send_batch(self, batch: Sequence[Row]) -> None:
        """Wait until the rate limit allows `batch`, then send it.

        A row of over `MAX_VALUE_BYTES` is logged and counted, and no part of it is sent.
        """
        self._rate_limiter.acquire(len(batch))
        values = []
        for row in batch:
            value = self.encode_row(row)
            if len(value) <= MAX_VALUE_BYTES:
                values.append(value)
            else:
                self.oversized_count += 1
                log.error("A row is too large to send", line=row.line, byte_count=len(value))
        self.send_values(values)

    def raise_if_rows_oversized(self) -> None:
        """Raise `SluglineError` if any row was too large to send."""
        if self.oversized_count:
            raise SluglineError(
                f"Rows of over {MAX_VALUE_BYTES:,} bytes were not sent: {self.oversized_count:,}. "
                "The log has their lines. Remove their large fields, and feed those rows again."
            )

    def send_values(self, values: Sequence[bytes]) -> None:
        """Send encoded record values round-robin over the partitions, with no rate limit."""
        records = [
            OutgoingRecord(self.topic, value, partition_hint=index)
            for index, value in enumerate(values, start=self.sent_count)
        ]
        self._producer.send(records)
        self.sent_count += len(values)

    def encode_row(self, row: Row) -> bytes:
        """Return the record value for `row`."""
        return self._encoder.encode_row(row)

    def close(self) -> None:
        """Close the Kafka producer."""
        self._producer.close()
