"""A deployment's state in Redis: the desired release, the shadow request and worker heartbeats.

The keys that release 0.1.0 reads by name have no hash tag, so both releases share them during an
upgrade. It finds each heartbeat through the set `workers`, so that key can have a hash tag.
"""

import time
from typing import Any

from slugline.errors import ServiceUnavailableError
from slugline.registry.connection import RedisConnection, parse_record
from slugline_schemas.releases import Release
from slugline_schemas.workers import Heartbeat, ShadowRequest

HEARTBEAT_TTL_SECONDS = 6
SHADOW_TTL_SECONDS = 10
# After Redis was emptied or unreachable, every worker sends a heartbeat again within this time.
REGISTRATION_SECONDS = 2

_COMPARE_AND_SET_SCRIPT = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
redis.call('PUBLISH', KEYS[1], '')
return 1
"""

# KEYS: the heartbeat, the set of heartbeats, "a heartbeat is recent", "workers are registering".
# It returns a random member of the set, which a script may not access, as it is not in KEYS.
_HEARTBEAT_SCRIPT = """
if redis.call('EXISTS', KEYS[3]) == 0 then redis.call('SETEX', KEYS[4], ARGV[3], '') end
redis.call('SETEX', KEYS[3], ARGV[2], '')
redis.call('SETEX', KEYS[1], ARGV[2], ARGV[1])
redis.call('SADD', KEYS[2], KEYS[1])
return redis.call('SRANDMEMBER', KEYS[2])
"""

_SET_IF_ABSENT_OR_EQUAL_SCRIPT = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('PSETEX', KEYS[1], ARGV[2], ARGV[1])
return 1
"""


class DeploymentState:
    """Reads and writes one deployment's keys in Redis.

    Every method except `wait_for_release_change` raises `ServiceUnavailableError` if Redis fails.
    """

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._release_key = connection.build_key("wanted")
        self._shadow_key = connection.build_key("shadow")
        self._worker_set_key = connection.build_key("workers")
        self._recent_heartbeat_key = connection.build_key("heartbeat", slot_of=self._worker_set_key)
        self._registration_key = connection.build_key("registering", slot_of=self._worker_set_key)
        self._subscription: Any = None

    def read_desired_release(self) -> tuple[Release | None, bytes]:
        """Return the desired release (None if absent or malformed) and the key's raw value.

        Pass the raw value to `replace_desired_release`.
        """
        with self._connection.open_client() as client:
            raw_value = client.get(self._release_key) or b""
        return parse_record(Release, raw_value), raw_value

    def replace_desired_release(self, expected_value: bytes, release: Release) -> bool:
        """Atomically set the desired release, and notify the workers through pub/sub.

        Return False and change nothing if the key's raw value is no longer `expected_value`.
        """
        arguments = (self._release_key, expected_value, release.model_dump_json())
        with self._connection.open_client() as client:
            return bool(client.eval(_COMPARE_AND_SET_SCRIPT, 1, *arguments))

    def wait_for_release_change(self, timeout_seconds: float) -> None:
        """Block until the desired release is replaced, or for at most `timeout_seconds`.

        Pub/sub can drop a notification, so the caller must read the release afterwards in either
        case. If Redis is unavailable, sleep for `timeout_seconds` instead of raising.
        """
        try:
            self.receive_notification(timeout_seconds)
        except ServiceUnavailableError:
            self.close_subscription()
            time.sleep(timeout_seconds)

    def receive_notification(self, timeout_seconds: float) -> None:
        """Subscribe if necessary, and block up to `timeout_seconds` for one pub/sub message."""
        with self._connection.open_client() as client:
            if self._subscription is None:
                self._subscription = client.pubsub()
                self._subscription.subscribe(self._release_key)
            self._subscription.get_message(timeout=timeout_seconds)

    def close_subscription(self) -> None:
        """Close the pub/sub connection, if there is one."""
        if self._subscription is not None:
            self._subscription.close()
            self._subscription = None

    def get_shadow_request(self) -> ShadowRequest | None:
        """Return the active shadow request, or None if there is none."""
        with self._connection.open_client() as client:
            return parse_record(ShadowRequest, client.get(self._shadow_key))

    def renew_shadow_request(
        self, request: ShadowRequest, ttl_seconds: float = SHADOW_TTL_SECONDS
    ) -> bool:
        """Create or renew `request`, to expire after `ttl_seconds`; a TTL of 0 ends it.

        Return False and change nothing if a different request is active.
        """
        ttl_ms = max(1, int(ttl_seconds * 1000))  # PSETEX rejects 0
        arguments = (self._shadow_key, request.model_dump_json(), ttl_ms)
        with self._connection.open_client() as client:
            return bool(client.eval(_SET_IF_ABSENT_OR_EQUAL_SCRIPT, 1, *arguments))

    def send_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Store a worker's heartbeat, which expires after `HEARTBEAT_TTL_SECONDS`.

        Each call also tests one member of the set, and removes it if its heartbeat has expired.
        """
        key = self._build_heartbeat_key(heartbeat.id)
        keys = (key, self._worker_set_key, self._recent_heartbeat_key, self._registration_key)
        arguments = (heartbeat.model_dump_json(), HEARTBEAT_TTL_SECONDS, REGISTRATION_SECONDS)
        with self._connection.open_client() as client:
            member = client.eval(_HEARTBEAT_SCRIPT, len(keys), *keys, *arguments)
            if member != key.encode() and not client.exists(member):
                client.srem(self._worker_set_key, member)

    def is_registration_in_progress(self) -> bool:
        """Return whether heartbeats have only just resumed, so that a worker may be unlisted."""
        with self._connection.open_client() as client:
            return bool(client.exists(self._registration_key))

    def remove_worker(self, worker_id: str) -> None:
        """Delete a worker's heartbeat, so that it is unlisted before the heartbeat expires."""
        with self._connection.open_client() as client:
            client.delete(self._build_heartbeat_key(worker_id))

    def list_workers(self) -> list[Heartbeat]:
        """Return the heartbeat of each live worker, sorted by id."""
        with self._connection.open_client() as client:
            keys = list(client.smembers(self._worker_set_key))
        values = self._connection.read_values(keys)
        heartbeats = (parse_record(Heartbeat, value) for value in values)
        return sorted(filter(None, heartbeats), key=lambda heartbeat: heartbeat.id)

    def _build_heartbeat_key(self, worker_id: str) -> str:
        """Return the key of a worker's heartbeat."""
        return self._connection.build_key("worker", worker_id, slot_of=self._worker_set_key)
