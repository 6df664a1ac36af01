"""Estimation of when each correction was sent, although producers' clocks may be wrong."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from heapq import merge

from slugline.kafka.records import Record


class SendTimeEstimator:
    """Bounds each record's timestamp by what the consumer has observed.

    A record was sent after the previous record of its partition, after any moment at which the
    partition ended before it, and before it was read. Times are Unix times in seconds.
    """

    def __init__(self) -> None:
        self._end_offsets: dict[int, deque[tuple[int, float]]] = defaultdict(deque)
        self._min_times: dict[int, float] = defaultdict(float)

    def record_end_offsets(self, end_offsets: Mapping[int, int], request_time: float) -> None:
        """Note the end offset of each partition, from a request that began at `request_time`."""
        for partition, end_offset in end_offsets.items():
            observations = self._end_offsets[partition]
            if observations and observations[-1][0] == end_offset:
                observations.pop()
            observations.append((end_offset, request_time))

    def order_records(self, records: Sequence[Record], now: float) -> list[tuple[float, Record]]:
        """Return `records` with their estimated times, oldest first. Offset order is preserved."""
        partitions: dict[int, list[tuple[float, Record]]] = defaultdict(list)
        for record in records:
            observations = self._end_offsets[record.partition]
            times = [self._min_times[record.partition], record.timestamp / 1000]
            while observations and observations[0][0] <= record.offset:
                times.append(observations.popleft()[1])
            send_time = self._min_times[record.partition] = min(max(times), now)
            partitions[record.partition].append((send_time, record))
        return list(merge(*partitions.values(), key=lambda item: (item[0], item[1].timestamp)))
