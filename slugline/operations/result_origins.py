"""Finding, from the output topic, the input records that `relabel` should and should not label."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.kafka.records import RecordColumns
from slugline.kafka.topic_reader import MAX_POLL_RECORDS, TopicReader
from slugline.settings import KafkaSettings
from slugline_schemas.results import parse_result

CORRECTED_KEY = "corrected"


class _Result(NamedTuple):
    """A result's `fields`, with its input record's `source` topic and partition, and `offset`."""

    fields: dict[str, Any]
    source: tuple[str, int]
    offset: int
    is_expired: bool
    """Whether Kafka has deleted the input record, or its whole topic."""
    timestamp: int
    output_partition: int

    def is_later_than(self, timestamp: int, output_partition: int) -> bool:
        """Return True if this follows a result for the same input record that was read earlier.

        Offsets order the results in one partition. An input's results are in several once the
        output topic has gained partitions, and then only their timestamps order them.
        """
        return self.output_partition == output_partition or self.timestamp >= timestamp


class VersionSelection:
    """The records of `readers` whose latest result is by one of `versions`, and is not corrected.

    The constructor reads the whole output topic, and raises `ServiceUnavailableError` if the broker
    fails. It takes 13 bytes for each input record.
    """

    _ENTRY_TYPE = np.dtype([("is_selected", "?"), ("timestamp", "i8"), ("partition", "i4")])

    def __init__(
        self, kafka: KafkaSettings, readers: Mapping[str, TopicReader], versions: Collection[str]
    ) -> None:
        self._ranges = {
            (topic, partition): offsets
            for topic, reader in readers.items()
            for partition, offsets in reader.offset_ranges.items()
        }
        self._entries = {
            source: np.zeros(len(offsets), self._ENTRY_TYPE)
            for source, offsets in self._ranges.items()
        }
        self.expired_count = 0
        """The number of matching results whose input record has been deleted."""
        for result in _read_results(kafka, readers):
            is_of_version = result.fields["model_version"] in versions
            is_corrected = result.fields.get(CORRECTED_KEY) is True
            self._add_result(result, is_selected=is_of_version and not is_corrected)

    def narrow_range(self, source: tuple[str, int], offsets: range) -> range:
        """Return `offsets` cut to the first and last selected record of the `source` partition."""
        selected = np.flatnonzero(self._entries[source]["is_selected"]) + self._ranges[source].start
        if not len(selected):
            return offsets[:0]
        return range(max(offsets.start, int(selected[0])), min(offsets.stop, int(selected[-1]) + 1))

    def get_mask(self, records: RecordColumns) -> BoolArray:
        """Return a mask over `records`, which are of one partition; True where one is selected."""
        source = records.sources[0][:2]
        indices = np.array(records.offsets) - self._ranges[source].start
        mask: BoolArray = self._entries[source]["is_selected"][indices]
        return mask

    def _add_result(self, result: _Result, *, is_selected: bool) -> None:
        offsets = self._ranges.get(result.source, range(0))
        if result.is_expired:
            self.expired_count += is_selected
        elif result.offset in offsets:
            entries, index = self._entries[result.source], result.offset - offsets.start
            _, timestamp, partition = entries.item(index)
            if result.is_later_than(timestamp, partition):
                entries[index] = is_selected, result.timestamp, result.output_partition


def find_corrected_offsets(
    kafka: KafkaSettings, readers: Mapping[str, TopicReader]
) -> dict[tuple[str, int], list[int]]:
    """Return, by topic and partition, the offsets whose label an editor has set and not undone.

    Reads the whole output topic, and raises `ServiceUnavailableError` if the broker fails.
    """
    latest_results: dict[tuple[tuple[str, int], int], _Result] = {}
    for result in _read_results(kafka, readers, f'"{CORRECTED_KEY}"'.encode()):
        if CORRECTED_KEY in result.fields and not result.is_expired:
            previous = latest_results.get((result.source, result.offset), result)
            if result.is_later_than(previous.timestamp, previous.output_partition):
                fields = {CORRECTED_KEY: result.fields[CORRECTED_KEY]}
                latest_results[result.source, result.offset] = result._replace(fields=fields)
    offsets: dict[tuple[str, int], list[int]] = {}
    for result in latest_results.values():
        if result.fields[CORRECTED_KEY] is True:
            offsets.setdefault(result.source, []).append(result.offset)
    return offsets


def _read_results(
    kafka: KafkaSettings, readers: Mapping[str, TopicReader], required_bytes: bytes = b""
) -> Iterator[_Result]:
    """Yield each result of a topic in `readers`, parsing only values that have `required_bytes`."""
    with closing(TopicReader(kafka, kafka.output_topic)) as output_reader:
        batches = output_reader.read_batches(output_reader.offset_ranges, lambda: MAX_POLL_RECORDS)
        for records in batches:
            output_partition = records.sources[0].partition
            for value, timestamp in zip(records.values, records.timestamps, strict=True):
                if not (value and required_bytes in value and (fields := parse_result(value))):
                    continue
                match fields:
                    case {
                        "origin": {
                            "topic": str(topic),
                            "partition": int(partition),
                            "offset": int(offset),
                        } as origin
                    } if topic in readers:
                        is_expired = _is_expired(origin, readers[topic])
                        source, timestamp_ms = (topic, partition), max(0, timestamp)
                        yield _Result(
                            fields, source, offset, is_expired, timestamp_ms, output_partition
                        )


def _is_expired(origin: dict[str, Any], reader: TopicReader) -> bool:
    """Return True if the record at `origin` has been deleted from the topic of `reader`."""
    # An origin with no id, as release 0.1.0 wrote it, is taken to be of the current topic.
    if reader.topic_id and origin.get("topic_id") not in (None, reader.topic_id):
        return True
    return bool(origin["offset"] < reader.offset_ranges.get(origin["partition"], range(0)).start)
