"""The queue of unsent events: a sorted set in Redis, scored by the time of the next attempt."""

import time

from slugline.registry.connection import RedisConnection
from slugline_schemas.events import Event

MAX_EVENT_AGE_SECONDS = 24 * 3600
MAX_EVENT_COUNT = 1000
# A claimed event is due again after this long, in case its sender was killed.
CLAIM_SECONDS = 60
DISPATCHER_TTL_SECONDS = 300

_ADD_SCRIPT = """
redis.call('ZADD', KEYS[1], 'NX', ARGV[1], ARGV[2])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -1 - ARGV[3])
redis.call('EXPIRE', KEYS[1], ARGV[4])
"""

_CLAIM_SCRIPT = """
local member = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, 1)[1]
if member then redis.call('ZADD', KEYS[1], ARGV[2], member) end
return member
"""


class Outbox:
    """One deployment's unsent events. Methods raise `ServiceUnavailableError` if Redis fails."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._queue_key = connection.build_key("notifications")
        self._dispatcher_key = connection.build_key("notifications", "dispatcher")

    def add_event(self, event: Event, occurrence: str, ttl_seconds: int) -> bool:
        """Queue `event` and return True, unless its `occurrence` has been reported already.

        An occurrence is remembered until `ttl_seconds` after its last report.
        """
        occurrence_key = self._connection.build_key("notifications", "occurrence", occurrence)
        arguments = (time.time(), event.model_dump_json(), MAX_EVENT_COUNT, MAX_EVENT_AGE_SECONDS)
        with self._connection.open_client() as client:
            if not client.set(occurrence_key, "", ex=ttl_seconds, nx=True):
                client.expire(occurrence_key, ttl_seconds)
                return False
            client.eval(_ADD_SCRIPT, 1, self._queue_key, *arguments)
        return True

    def claim_entry(self) -> bytes | None:
        """Return the JSON of a due event, and hide it from other callers for `CLAIM_SECONDS`."""
        now = time.time()
        with self._connection.open_client() as client:
            entry: bytes | None = client.eval(
                _CLAIM_SCRIPT, 1, self._queue_key, now, now + CLAIM_SECONDS
            )
        return entry

    def postpone_entry(self, entry: bytes, delay_seconds: float) -> None:
        """Make a claimed `entry` due again after `delay_seconds`."""
        with self._connection.open_client() as client:
            client.zadd(self._queue_key, {entry: time.time() + delay_seconds}, xx=True)

    def remove_entry(self, entry: bytes) -> None:
        """Remove a claimed `entry` from the queue."""
        with self._connection.open_client() as client:
            client.zrem(self._queue_key, entry)

    def count_entries(self) -> int:
        """Return the number of queued events, including those that are claimed or not yet due."""
        with self._connection.open_client() as client:
            return int(client.zcard(self._queue_key))

    def register_dispatcher(self) -> None:
        """Record, for `DISPATCHER_TTL_SECONDS`, that a service sends this queue's events."""
        with self._connection.open_client() as client:
            client.set(self._dispatcher_key, "", ex=DISPATCHER_TTL_SECONDS)

    def has_dispatcher(self) -> bool:
        """Return whether a service has recently called `register_dispatcher`."""
        with self._connection.open_client() as client:
            return bool(client.exists(self._dispatcher_key))
