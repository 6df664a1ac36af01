"""Each partition's drift baseline in Redis, so that it outlasts a restart, swap or rebalance."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from slugline.errors import ServiceUnavailableError
from slugline.registry.connection import RedisConnection, parse_record
from slugline_schemas.workers import PartitionBaseline
from slugline_worker.monitoring.drift import Baseline, Partition, PredictionTotals

TTL_SECONDS = 7 * 24 * 3600

BaselineRecords = dict[Partition, PartitionBaseline]


def export_baseline(
    baseline: Baseline, partitions: Sequence[Partition], labels: Sequence[str], model: str
) -> BaselineRecords:
    """Return a record for each of `partitions`, including those that have had no traffic."""
    empty_totals = PredictionTotals(np.zeros(len(labels)))
    records = {}
    for partition in partitions:
        totals = baseline.totals_by_partition.get(partition, empty_totals)
        label_counts = dict(zip(labels, totals.label_counts.tolist(), strict=True))
        records[partition] = PartitionBaseline(
            **vars(totals) | {"label_counts": label_counts},
            model=model,
            covered_seconds=baseline.covered_seconds,
        )
    return records


def restore_baseline(
    records: Mapping[Partition, PartitionBaseline],
    partitions: Sequence[Partition],
    labels: Sequence[str],
    model: str,
) -> Baseline:
    """Return the baseline of `partitions` for `model`, which has `labels`.

    It is empty unless each partition has a record with those labels, because each partition of a
    keyed feed has its own mix. From another model, only the label counts are kept.
    """
    if not partitions or any(
        partition not in records or records[partition].label_counts.keys() != set(labels)
        for partition in partitions
    ):
        return Baseline()
    is_same_model = all(records[partition].model == model for partition in partitions)
    totals_by_partition = {}
    for partition in partitions:
        record = records[partition]
        label_counts = np.array([record.label_counts[label] for label in labels])
        sums = record.model_dump(exclude={"format", "model", "covered_seconds", "label_counts"})
        totals_by_partition[partition] = PredictionTotals(
            label_counts, **(sums if is_same_model else {})
        )
    covered_seconds = max(records[partition].covered_seconds for partition in partitions)
    return Baseline(totals_by_partition, covered_seconds)


class BaselineStore:
    """Reads and writes the records. Drift detection works without Redis, so no method raises."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def read_records(self, partitions: Sequence[Partition]) -> BaselineRecords:
        """Return the record of each of `partitions` that has one."""
        records = {}
        with suppress(ServiceUnavailableError):
            values = self._connection.read_values([self._build_key(key) for key in partitions])
            for partition, value in zip(partitions, values, strict=True):
                if record := parse_record(PartitionBaseline, value):
                    records[partition] = record
        return records

    def write_records(self, records: BaselineRecords) -> bool:
        """Store `records` for `TTL_SECONDS`. Return False if Redis failed."""
        with suppress(ServiceUnavailableError), self._connection.open_client() as client:
            pipeline = client.pipeline(transaction=False)
            for partition, record in records.items():
                pipeline.set(self._build_key(partition), record.model_dump_json(), ex=TTL_SECONDS)
            pipeline.execute()
            return True
        return False

    def _build_key(self, partition: Partition) -> bytes:
        topic, number = partition
        return self._connection.build_key("drift", topic, str(number)).encode()
