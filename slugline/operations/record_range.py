"""The input records that a `relabel` command asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.errors import SluglineError
from slugline.kafka.inputs import describe_inputs, list_input_topics, require_input_topic
from slugline.kafka.topic_reader import TopicReader
from slugline.settings import Settings
from slugline_schemas.fields import is_version

_OFFSETS_PATTERN = re.compile(r"(?:([0-9]+):)?([0-9]*)-([0-9]*)")


@dataclass(frozen=True)
class RecordRange:
    """The input records to relabel: those that meet every condition that is given."""

    since: datetime | None = None
    """The earliest timestamp, inclusive."""
    until: datetime | None = None
    """The latest timestamp, exclusive."""
    offsets: Sequence[str] = ()
    """Inclusive ranges, each `[PARTITION:]FIRST-LAST`. FIRST and LAST may be empty."""
    written_by: Sequence[str] = ()
    """Versions, one of which wrote the record's latest result in the workers' output topic."""
    topics: Sequence[str] = ()
    """Some of the input topics. The default is all of them."""

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise SluglineError(
                f"--since {self.since.isoformat()} is not before --until "
                f"{self.until.isoformat()}. Swap them."
            )
        for text in self.offsets:
            _parse_offsets(text)
        for version in self.written_by:
            if not is_version(version):
                raise SluglineError(
                    f"--written-by must be a version from `slugline history`; got {version!r}."
                )

    def resolve_topics(self, settings: Settings) -> list[str]:
        """Return the topics to read, or raise `SluglineError` if they are ambiguous or none."""
        for topic in self.topics:
            require_input_topic(settings, topic)
        topics = list(dict.fromkeys(self.topics)) or list_input_topics(settings)
        if not topics:
            raise SluglineError(
                f"Kafka has none of {describe_inputs(settings)}. Correct kafka.input_pattern."
            )
        if self.offsets and len(topics) > 1:
            raise SluglineError(
                f"--offsets needs one topic, and there are {len(topics)}. Add one --topic."
            )
        return topics

    def resolve_offset_ranges(self, reader: TopicReader) -> dict[int, range]:
        """Return the offsets to read in each partition of the reader's topic.

        Producers set the timestamps, in any order, so `until` ends no range: filter the records
        with `get_timestamp_mask` as well.
        """
        ranges = reader.offset_ranges
        if self.offsets:
            ranges = self._select_offsets(ranges)
        starts = reader.get_offsets_at(self.since) if self.since else {}
        return {
            partition: range(max(offsets.start, starts.get(partition, 0)), offsets.stop)
            for partition, offsets in ranges.items()
        }

    def get_timestamp_mask(self, timestamps_ms: Sequence[int]) -> BoolArray:
        """Return a mask; True where a timestamp is at or after `since`, and before `until`."""
        timestamps = np.array(timestamps_ms) / 1000
        since = self.since.timestamp() if self.since else -np.inf
        until = self.until.timestamp() if self.until else np.inf
        mask: BoolArray = (since <= timestamps) & (timestamps < until)
        return mask

    def _select_offsets(self, available_ranges: dict[int, range]) -> dict[int, range]:
        """Return the intersection of `offsets` with the topic's `available_ranges`."""
        selected_ranges = {}
        for text in self.offsets:
            named_partition, first, last = _parse_offsets(text)
            partitions = list(available_ranges) if named_partition is None else [named_partition]
            for partition in partitions:
                if partition not in available_ranges or partition in selected_ranges:
                    raise SluglineError(
                        f"Partition {partition} is missing from the topic, or is in two --offsets. "
                        f"Give one range each, for partitions up to {len(available_ranges) - 1}."
                    )
                available = available_ranges[partition]
                start = max(available.start, first or 0)
                stop = available.stop if last is None else min(available.stop, last + 1)
                selected_ranges[partition] = range(start, stop)
        return selected_ranges


def _parse_offsets(text: str) -> tuple[int | None, int | None, int | None]:
    """Return the three numbers of `[PARTITION:]FIRST-LAST`, with None for each one omitted."""
    match = _OFFSETS_PATTERN.fullmatch(text)
    if match:
        partition, first, last = (int(part) if part else None for part in match.groups())
        if first is None or last is None or first <= last:
            return partition, first, last
    raise SluglineError(f"Cannot parse --offsets {text!r}. Write 100-199 or 2:100-199.")
