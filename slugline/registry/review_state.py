"""The review queue's shared state: its records in the store, and its claims in Redis."""

from collections.abc import Sequence
from contextlib import suppress

from slugline.registry.connection import RedisConnection, parse_record
from slugline.registry.journal import Journal, PackedJournal
from slugline.registry.store import Store
from slugline_schemas.reviews import LiveAccuracy, ReviewCursor, ReviewEvent, SuspectRows

CLAIM_FORMAT = "1"

# ARGV: the holder, the lifetime in seconds, the maximum count. Returns indices of KEYS, from 0.
_CLAIM_SCRIPT = """
local claimed = {}
for index, key in ipairs(KEYS) do
  if #claimed == tonumber(ARGV[3]) then break end
  if (redis.call('GET', key) or ARGV[1]) == ARGV[1] then
    redis.call('SETEX', key, ARGV[2], ARGV[1])
    claimed[#claimed + 1] = index - 1
  end
end
return claimed
"""

_RELEASE_SCRIPT = """
for _, key in ipairs(KEYS) do
  if redis.call('GET', key) == ARGV[1] then redis.call('DEL', key) end
end
"""


class ReviewState:
    """What all consoles of one deployment share.

    Every method raises `ServiceUnavailableError` if the store or Redis, whichever it uses, fails.
    """

    def __init__(self, store: Store, connection: RedisConnection, deployment: str) -> None:
        directory = f"console/{deployment}"
        self.events = PackedJournal(store, f"{directory}/events", ReviewEvent)
        self.suspect_rows = Journal(store, f"{directory}/suspect-rows", SuspectRows)
        self._cursor_path = f"{directory}/sent.json"
        self._accuracy_path = f"{directory}/accuracy.json"
        self._store = store
        self._connection = connection

    def read_cursor(self) -> int:
        """Return the number of the last event that is known to have been sent to Kafka."""
        cursor = parse_record(ReviewCursor, self._read_optional_file(self._cursor_path))
        return cursor.through if cursor else 0

    def write_cursor(self, number: int) -> None:
        """Record that the events up to `number` have been sent to Kafka."""
        cursor = ReviewCursor(through=number)
        self._store.write_file(self._cursor_path, cursor.model_dump_json().encode())

    def read_accuracy(self) -> LiveAccuracy:
        """Return the summary that a console last wrote, or an empty one."""
        data = self._read_optional_file(self._accuracy_path)
        return parse_record(LiveAccuracy, data) or LiveAccuracy()

    def write_accuracy(self, accuracy: LiveAccuracy) -> None:
        """Replace the summary."""
        self._store.write_file(self._accuracy_path, accuracy.model_dump_json().encode())

    def claim_names(
        self, names: Sequence[str], holder: str, ttl_seconds: int, max_count: int
    ) -> list[str]:
        """Atomically claim or renew the first `max_count` of `names` that no other holder has."""
        keys = self._build_claim_keys(names)
        if not keys:
            return []
        with self._connection.open_client() as client:
            indices = client.eval(_CLAIM_SCRIPT, len(keys), *keys, holder, ttl_seconds, max_count)
        return [names[index] for index in indices]

    def release_names(self, names: Sequence[str], holder: str) -> None:
        """End the claims that `holder` has on any of `names`."""
        keys = self._build_claim_keys(names)
        if keys:
            with self._connection.open_client() as client:
                client.eval(_RELEASE_SCRIPT, len(keys), *keys, holder)

    def _build_claim_keys(self, names: Sequence[str]) -> list[str]:
        """Return the keys of `names`, all in one hash slot, as a script on a cluster requires."""
        build_key = self._connection.build_key
        slot_key = build_key("claim")
        return [build_key("claim", CLAIM_FORMAT, name, slot_of=slot_key) for name in names]

    def _read_optional_file(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._store.read_file(path)
        return None
