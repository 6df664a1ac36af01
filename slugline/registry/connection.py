"""The connection to Redis, its error translation, and a deployment's key names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import redis
from pydantic import BaseModel, ValidationError
from redis.exceptions import AskError, ClusterDownError, RedisClusterException
from redis.sentinel import MasterNotFoundError

from slugline.errors import ServiceUnavailableError, describe_error
from slugline.registry.redis_topology import RedisTopology
from slugline.settings import Settings

RedisFailure = Literal["connection", "login", "rights", "settings"]


class RedisUnavailableError(ServiceUnavailableError):
    """A Redis command failed. `kind` classifies the failure, and `cause` describes it."""

    def __init__(self, kind: RedisFailure, cause: str) -> None:
        super().__init__(
            f"Redis failed ({cause}). Check SLUGLINE_REDIS__URL with `slugline doctor`, or start "
            "a local server with `slugline stack`."
        )
        self.kind = kind
        self.cause = cause


class RedisConnection:
    """A thread-safe Redis client for one deployment, which connects on first use.

    It never retries a command; its callers do. The server may be in cluster mode, so the keys of
    one command or script must be in one hash slot.
    """

    def __init__(self, settings: Settings) -> None:
        self._deployment = settings.deployment
        self.topology = RedisTopology(settings.redis)
        self._client: Any = None

    @property
    def is_cluster(self) -> bool:
        """Whether the latest connection found the server in cluster mode."""
        return isinstance(self._client, redis.RedisCluster)

    def build_key(self, *parts: str, slot_of: str | None = None) -> str:
        """Return the key `slugline:DEPLOYMENT:PART:...` for this deployment.

        With `slot_of`, the key ends in a hash tag that puts it in the hash slot of that key.
        """
        key = ":".join(("slugline", self._deployment, *parts))
        return f"{key}{{{slot_of}}}" if slot_of else key

    @contextmanager
    def open_client(self) -> Iterator[Any]:
        """Yield the redis-py client, and re-raise its errors as `RedisUnavailableError`."""
        # There is no lock, so that no thread waits for the connection timeout of another.
        client = self._client
        try:
            if client is None:
                client = self._client = self.topology.create_client()
            yield client
        except (redis.RedisError, RedisClusterException) as error:
            if isinstance(client, redis.Redis):
                # A failover can leave sockets open to a replica, which answers READONLY, while
                # the host name leads to the new primary. A cluster client recovers by itself.
                client.connection_pool.disconnect(inuse_connections=False)
                if isinstance(error, AskError | ClusterDownError):  # now in cluster mode
                    self._client = None
            raise self._translate_error(error) from error

    def read_values(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Return the value of each of `keys`, which may be in different hash slots."""
        if not keys:
            return []
        with self.open_client() as client:
            is_cluster = isinstance(client, redis.RedisCluster)
            return list(client.mget_nonatomic(keys) if is_cluster else client.mget(keys))

    def _translate_error(self, error: Exception) -> RedisUnavailableError:
        """Return the `RedisUnavailableError` for an error of redis-py."""
        if isinstance(error, MasterNotFoundError):  # its message lists each client's options
            return RedisUnavailableError(
                "settings",
                f"no Sentinel reports a primary named {self.topology.primary_name!r}; check the "
                "name, the URL's scheme and redis.sentinel_password",
            )
        kind: RedisFailure = "connection"
        if isinstance(error, redis.AuthenticationError):
            kind = "login"
        elif isinstance(error, redis.ResponseError):
            # Inside a script, a denied command is a generic error that mentions the ACL.
            is_denied = isinstance(error, redis.exceptions.NoPermissionError) or "ACL" in str(error)
            kind = "rights" if is_denied else "settings"
        return RedisUnavailableError(kind, describe_error(error))


def parse_record[RecordT: BaseModel](
    record_class: type[RecordT], data: bytes | None
) -> RecordT | None:
    """Parse JSON `data` as `record_class`, and return None if it is absent or malformed.

    Malformed data is not an error, because any other client can write to Redis.
    """
    if not data:
        return None
    try:
        return record_class.model_validate_json(data)
    except ValidationError:
        return None
