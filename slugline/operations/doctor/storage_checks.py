"""Checks that the topics are stored in a way that loses and refuses no record."""

from collections.abc import Iterator, Sequence

from slugline.kafka.admin import TopicStorage
from slugline.kafka.records import Record
from slugline.kafka.topics import MIN_IN_SYNC_KEY, get_safe_replication
from slugline.operations.doctor.findings import Finding


def check_replication(topic: str, storage: TopicStorage, broker_count: int) -> Iterator[Finding]:
    """Yield a fault if `topic` is replicated less safely than `broker_count` brokers allow."""
    safe = get_safe_replication(broker_count)
    min_in_sync_count = int(storage.configs.get(MIN_IN_SYNC_KEY, safe.min_in_sync_count))
    if storage.replica_count < safe.replica_count:
        yield Finding(
            topic,
            f"The replication factor is {storage.replica_count}, so a broker's failure can lose "
            f"records. Raise it to {safe.replica_count} with kafka-reassign-partitions.sh.",
            "replicas",
        )
    elif min_in_sync_count < safe.min_in_sync_count:
        yield Finding(
            topic,
            f"{MIN_IN_SYNC_KEY} is {min_in_sync_count}, so a broker's failure can lose "
            f"acknowledged records. Set it to {safe.min_in_sync_count} with kafka-configs.sh.",
            "replicas",
        )


def check_compaction(
    topic: str, storage: TopicStorage, input_records: Sequence[Record]
) -> Iterator[Finding]:
    """Yield a fault if workers write to a compacted `topic`, unless `input_records` all have keys.

    An output record has its input's key, and a compacted topic refuses a record that has none.
    """
    are_inputs_keyed = input_records and all(record.key is not None for record in input_records)
    if "compact" in storage.configs.get("cleanup.policy", "") and not are_inputs_keyed:
        yield Finding(
            topic,
            "The topic is compacted, so it refuses the output of an input record that has no key. "
            "Set its cleanup.policy to delete, or give every input record a key.",
            "topic",
        )
