"""Consumed and outgoing Kafka records, one at a time and as columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, overload

# A poll ends with the record that reaches this size, as measured after decompression.
MAX_BATCH_BYTES = 4 * 1024 * 1024

# Confluent's serializers may name a record's schemas in these headers.
KEY_SCHEMA_ID_HEADER = "__key_schema_id"
VALUE_SCHEMA_ID_HEADER = "__value_schema_id"

InputHeaders = Sequence[tuple[str, bytes | None]]


class Record(NamedTuple):
    """A consumed record."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    """Milliseconds since the Unix epoch, or -1 if the record has no timestamp."""
    key: bytes | None
    value: bytes | None
    headers: InputHeaders = ()
    topic_id: str | None = None
    """The id that Kafka gave the topic at its creation. None if the broker reports no ids."""


class PartialValue(bytes):
    """The first bytes of the value of a record that was too large to decompress."""

    record_size: int
    """The size in bytes of the whole record, with its key and headers."""


class RecordSource(NamedTuple):
    """The partition that a record was consumed from."""

    topic: str
    partition: int
    topic_id: str | None


@dataclass
class RecordColumns(Sequence[Record]):
    """Consumed records, with one list for each field. Indexing creates a `Record`."""

    sources: list[RecordSource] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    timestamps: list[int] = field(default_factory=list)
    keys: list[bytes | None] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)
    headers: list[InputHeaders] = field(default_factory=list)
    byte_count: int = 0
    """The decompressed size of the records, if they come from a poll."""

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> "RecordColumns":
        """Return `records` as columns, without copying them if they are columns already."""
        if isinstance(records, RecordColumns):
            return records
        columns = cls()
        for record in records:
            columns.sources.append(RecordSource(record.topic, record.partition, record.topic_id))
            columns.offsets.append(record.offset)
            columns.timestamps.append(record.timestamp)
            columns.keys.append(record.key)
            columns.values.append(record.value)
            columns.headers.append(record.headers)
        return columns

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> "Record | Self":
        if isinstance(index, slice):
            return self.select_rows(range(len(self))[index])
        (topic, partition, topic_id), *fields = (column[index] for column in self._columns)
        offset, timestamp, key, value, headers = fields
        return Record(topic, partition, offset, timestamp, key, value, headers, topic_id)

    def is_full(self, max_records: int) -> bool:
        """Return True if these records reach `max_records` or `MAX_BATCH_BYTES`."""
        return len(self.offsets) >= max_records or self.byte_count >= MAX_BATCH_BYTES

    def select_rows(self, indices: Sequence[int]) -> Self:
        """Return the records at `indices`, in that order."""
        columns: list[Any] = [select_items(column, indices) for column in self._columns]
        return type(self)(*columns)

    def delete_rows(self, start: int, stop: int | None = None) -> None:
        """Remove the records from index `start` up to `stop`, or up to the end."""
        for column in self._columns:
            del column[start:stop]

    @property
    def _columns(self) -> tuple[list[Any], ...]:
        return self.sources, self.offsets, self.timestamps, self.keys, self.values, self.headers


class OutgoingRecord(NamedTuple):
    """A record to send. One with a key goes to the partition that Kafka's Java client picks."""

    topic: str
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()
    partition_hint: int = 0
    """The partition for a record with no key, modulo the topic's partition count."""


@dataclass(frozen=True)
class OutgoingColumns:
    """Records to send to one topic, with one list for each field of `OutgoingRecord`."""

    topic: str
    values: list[bytes]
    keys: list[bytes | None]
    encoded_headers: list[bytes]
    """Each record's headers, as `record_format.encode_headers` returns them."""
    partition_hints: list[int]

    def __len__(self) -> int:
        return len(self.values)

    def select_rows(self, indices: Sequence[int], topic: str | None = None) -> "OutgoingColumns":
        """Return the records at `indices`, addressed to `topic` if it is given."""
        return OutgoingColumns(
            topic or self.topic,
            select_items(self.values, indices),
            select_items(self.keys, indices),
            select_items(self.encoded_headers, indices),
            select_items(self.partition_hints, indices),
        )


def select_items[Item](items: list[Item], indices: Sequence[int]) -> list[Item]:
    """Return the `items` at `indices`. A contiguous `range` is copied as one slice."""
    if isinstance(indices, range) and indices.step == 1:
        return items[indices.start : indices.stop]
    return [items[index] for index in indices]


def get_headers(record: Record) -> list[tuple[str, bytes]]:
    """Return the headers of `record`, with null values as empty ones."""
    return [(name, value or b"") for name, value in record.headers]
