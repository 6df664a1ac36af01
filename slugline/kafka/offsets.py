"""The offsets to commit after records have been processed."""

from collections.abc import Iterable

from kafka import TopicPartition

from slugline.kafka.records import Record

NextOffsets = dict[TopicPartition, int]
"""For each topic and partition, the next offset to read."""


def get_next_offsets(records: Iterable[Record]) -> NextOffsets:
    """Return, for each partition in `records`, the offset that follows its last record.

    Kafka expects a commit to name the next offset to read, not the last one read. The records of
    each partition must be in offset order, as a poll gives them.
    """
    return {TopicPartition(record.topic, record.partition): record.offset + 1 for record in records}
