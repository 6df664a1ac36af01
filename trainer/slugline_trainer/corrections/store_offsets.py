"""How far a store has received the corrections topic.

A write to an unmounted store succeeds, so the group's committed offsets can pass records that the
real store never received. Each store therefore keeps its own offsets, and the consumer seeks back
to them.
"""

import time
from typing import Literal

from slugline.registry.connection import parse_record
from slugline.registry.registry import Registry
from slugline_schemas.fields import Contract

IDLE_CHECK_INTERVAL_SECONDS = 30


class StoreOffset(Contract):
    """The offset of the next record that the store needs from one partition."""

    format: Literal[1] = 1
    topic_id: str
    offset: int


class StoreOffsets:
    """One deployment's offsets by partition number, for the topic that `topic_id` identifies.

    Every method raises `ServiceUnavailableError` if the store fails.
    """

    def __init__(self, registry: Registry, topic_id: str) -> None:
        self._store = registry.store
        self._journal = registry.corrections
        self._directory = f"corrections/{registry.deployment}/offsets"
        self._topic_id = topic_id
        self._checked_at: dict[int, float] = {}
        self._rewound_offsets: dict[int, int] = {}

    def find_rewind_offsets(
        self, positions: dict[int, int], first_offsets: dict[int, int]
    ) -> dict[int, int]:
        """Return the store's offset in each partition where the consumer has passed it.

        `first_offsets` are those of the records just polled, and are always checked. `positions`
        are the consumer's, and are checked once in `IDLE_CHECK_INTERVAL_SECONDS`. An offset is
        returned once, because transaction markers and deleted records leave permanent gaps.
        """
        now = time.monotonic()
        due_positions = {
            partition: position
            for partition, position in positions.items()
            if now - self._checked_at.get(partition, float("-inf")) >= IDLE_CHECK_INTERVAL_SECONDS
        }
        rewind_offsets = {}
        for partition, position in (due_positions | first_offsets).items():
            offset = self._read_offset(partition)
            self._checked_at[partition] = now
            if offset is None:
                self.save_offsets({partition: position})
            elif offset < position and offset != self._rewound_offsets.get(partition):
                rewind_offsets[partition] = offset
        self._rewound_offsets |= rewind_offsets
        return rewind_offsets

    def reset_checks(self) -> None:
        """Check every partition again, because a rebalance can move the consumer's positions."""
        self._checked_at.clear()
        self._rewound_offsets.clear()

    def save_offsets(self, next_offsets: dict[int, int]) -> None:
        """Record that the store has every record before `next_offsets`."""
        for partition, offset in next_offsets.items():
            record = StoreOffset(topic_id=self._topic_id, offset=offset)
            self._store.write_file(self._get_path(partition), record.model_dump_json().encode())
            self._rewound_offsets.pop(partition, None)

    def _read_offset(self, partition: int) -> int | None:
        """Return the stored offset, or None if it is unknown what the store has of this topic.

        A store that has never received the partition needs it from the start.
        """
        try:
            data = self._store.read_file(self._get_path(partition))
        except FileNotFoundError:
            if self._predates_offsets():
                return None
            self.save_offsets({partition: 0})
            return 0
        record = parse_record(StoreOffset, data)
        return record.offset if record and record.topic_id == self._topic_id else None

    def _predates_offsets(self) -> bool:
        """Return True if release 0.1.0, which kept no offsets, has stored corrections."""
        if not self._journal.get_last_number():
            return False
        return self._journal.read_record(1).corrections[0].partition is None

    def _get_path(self, partition: int) -> str:
        """Return the store path of the partition's offset."""
        return f"{self._directory}/{partition}.json"
