"""Parsing `redis.url`, and creating the client for a server, a cluster or Sentinels."""

import re
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.retry import Retry

from slugline.errors import SluglineError
from slugline.settings import RedisSettings

TIMEOUT_SECONDS = 3
DEFAULT_PORT = 6379
DEFAULT_SENTINEL_PORT = 26379

_URL_PATTERN = re.compile(
    r"(?i)(?:redis|valkey)s?(?:\+sentinel)?://"
    r"(?P<credentials>[^/?#]*@)?(?P<hosts>[^/?#]*)(?P<path>[^?#]*)(?P<query>.*)"
)


class RedisTopology:
    """The servers that `settings` name. The constructor raises `SluglineError` for a bad URL."""

    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        self.addresses: list[tuple[str, int]] = []
        """The host and port of each server in the URL. A Unix socket has none."""
        self.primary_name = ""
        """The name under which Sentinels monitor the primary, if the URL names Sentinels."""
        password = settings.password
        self._options: dict[str, Any] = {
            "username": settings.username,
            "password": password.get_secret_value() if password else None,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "protocol": 2,
            **_build_tls_options(settings),
        }
        try:
            self._options |= self._parse_url(settings.url.get_secret_value())
        except ValueError:
            # The message omits the URL, which may contain a password.
            raise SluglineError(
                "SLUGLINE_REDIS__URL is not a Redis URL. Use the form redis://host:6379/0, or "
                "redis+sentinel://host:26379,host:26379/name."
            ) from None

    def create_client(self) -> Any:
        """Return a redis-py client that retries no command. Blocks, and raises redis-py's errors.

        An ordinary URL does not tell whether its server is in cluster mode, so the server is asked.
        """
        if self._settings.uses_sentinel:
            return self._create_sentinel_client()
        if not self.addresses:
            return redis.Redis.from_pool(redis.ConnectionPool(**self._options))
        *first_addresses, last_address = self.addresses
        for address in first_addresses:
            try:
                return self._connect_to_node(*address)
            except (redis.ConnectionError, redis.TimeoutError):
                continue
        return self._connect_to_node(*last_address)

    def _parse_url(self, url: str) -> dict[str, Any]:
        """Set `addresses` and `primary_name`, and return the connection options in `url`."""
        match = _URL_PATTERN.fullmatch(url.rstrip())
        if match is None:
            return dict(parse_url(url))  # unix://
        path, default_port = match["path"], DEFAULT_PORT
        if self._settings.uses_sentinel:
            name, _, database = path.removeprefix("/").partition("/")
            if not name:
                raise ValueError("the primary's name is missing")
            self.primary_name, default_port = unquote(name), DEFAULT_SENTINEL_PORT
            path = f"/{database}"
        for host in match["hosts"].split(","):
            parts = urlsplit(f"//{host.strip()}")
            self.addresses.append((parts.hostname or "localhost", parts.port or default_port))
        scheme = "rediss" if self._settings.uses_tls else "redis"
        return dict(parse_url(f"{scheme}://{match['credentials'] or ''}{path}{match['query']}"))

    def _connect_to_node(self, host: str, port: int) -> Any:
        """Return a client for the cluster of this node, or for the node if it is standalone."""
        options: dict[str, Any] = self._options | {"host": host, "port": port}
        client = redis.Redis.from_pool(redis.ConnectionPool(**options))
        try:
            # Unlike INFO, this command is not in the ACL category @dangerous.
            client.execute_command("CLUSTER SLOTS")
        except redis.ResponseError:
            if len(self.addresses) == 1:
                return client
            client.close()
            raise redis.ResponseError(
                f"redis.url lists several hosts, but {host}:{port} is not in cluster mode"
            ) from None
        client.close()
        return self._create_cluster_client()

    def _create_cluster_client(self) -> Any:
        """Return a client that routes each command to the primary of its key's slot."""
        options = dict(self._options)
        if options.pop("db", 0):
            raise redis.ResponseError("redis.url must select database 0 in cluster mode")
        return redis.RedisCluster(
            startup_nodes=[ClusterNode(*address) for address in self.addresses],
            # The URL's hosts stay valid when every node that the cluster announced is replaced.
            dynamic_startup_nodes=False,
            require_full_coverage=False,
            retry=Retry(NoBackoff(), 0),
            **options,
        )

    def _create_sentinel_client(self) -> Any:
        """Return a client that asks the Sentinels for the primary before each new connection."""
        options: dict[str, Any] = self._options | {"ssl": self._settings.uses_tls}
        options.pop("connection_class", None)
        password = self._settings.sentinel_password
        sentinel_options = options | {
            "username": self._settings.sentinel_username,
            "password": password.get_secret_value() if password else None,
            "db": 0,
        }
        sentinel = redis.Sentinel(self.addresses, sentinel_kwargs=sentinel_options, **options)
        return sentinel.master_for(self.primary_name)


def _build_tls_options(settings: RedisSettings) -> dict[str, Any]:
    """Return redis-py's `ssl_*` options, which only a TLS connection accepts."""
    if not settings.uses_tls:
        return {}
    files = {
        "ssl_ca_certs": settings.ca_file,
        "ssl_certfile": settings.cert_file,
        "ssl_keyfile": settings.key_file,
    }
    options: dict[str, Any] = {option: str(path) for option, path in files.items() if path}
    # Python 3.13 enables VERIFY_X509_STRICT by default, which rejects a CA from plain
    # `openssl req -x509` because it has no keyUsage extension. The certificate chain and the host
    # name are still verified without the flag.
    options["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
    return options
