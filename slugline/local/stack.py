"""A temporary Kafka, Redis and checkpoint store, for the demo, the tests and the benchmarks."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from slugline.kafka.topics import create_topics, get_configured_topics
from slugline.local.schema_registry import SchemaRegistryServer
from slugline.local.servers import (
    PARTITION_COUNT,
    KafkaServer,
    RedisServer,
    Server,
    find_free_ports,
)
from slugline.settings import RedisSettings, Settings, StoreSettings


@dataclass(frozen=True)
class Stack:
    """The local servers, and the `directory` that holds their data and the store."""

    kafka: KafkaServer
    redis: RedisServer
    directory: Path
    schema_registry: SchemaRegistryServer | None = None

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that point a Slugline process at this stack."""
        environment = {
            "SLUGLINE_KAFKA__BOOTSTRAP_SERVERS": self.kafka.address,
            "SLUGLINE_REDIS__URL": self.redis.url,
            "SLUGLINE_STORE__URL": str(self.directory / "store"),
        }
        if self.schema_registry:
            environment["SLUGLINE_KAFKA__SCHEMA_REGISTRY_URL"] = self.schema_registry.url
        return environment

    def override_settings(self, settings: Settings) -> Settings:
        """Return a copy of `settings` that uses this stack's servers and store."""
        kafka = settings.kafka.model_copy(update={"bootstrap_servers": self.kafka.address})
        if self.schema_registry:
            kafka = kafka.model_copy(update={"schema_registry_url": self.schema_registry.url})
        redis = RedisSettings.model_validate({"url": self.redis.url})
        store = StoreSettings(url=str(self.directory / "store"))
        return settings.model_copy(update={"kafka": kafka, "redis": redis, "store": store})

    def list_servers(self) -> list[Server]:
        """Return the servers, in the order in which they start."""
        return [server for server in (self.redis, self.kafka, self.schema_registry) if server]

    def check_running(self) -> None:
        """Raise `SluglineError` if a server has exited."""
        for server in self.list_servers():
            server.check_running()


@contextmanager
def open_local_stack(settings: Settings, *, has_schema_registry: bool = False) -> Iterator[Stack]:
    """Start a stack on free ports, and yield it once the topics in `settings` exist.

    On exit, the servers are stopped and all their data is deleted. Raises `SluglineError` if a
    server cannot be downloaded or started.
    """
    programs_directory = settings.cache_dir / "programs"
    with ExitStack() as cleanup:
        directory = Path(tempfile.mkdtemp(prefix="slugline-stack-"))
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        (directory / "store").mkdir()
        redis_port, kafka_port, controller_port, registry_port, management_port = find_free_ports(5)
        schema_registry = None
        if has_schema_registry:
            schema_registry = SchemaRegistryServer(
                directory / "schema-registry", programs_directory, registry_port, management_port
            )
        stack = Stack(
            KafkaServer(directory / "kafka", programs_directory, kafka_port, controller_port),
            RedisServer(directory / "redis", programs_directory, redis_port),
            directory,
            schema_registry,
        )
        for server in stack.list_servers():
            cleanup.callback(server.stop)
            server.start(cleanup_directory=directory)
        kafka_settings = stack.override_settings(settings).kafka
        topics = get_configured_topics(kafka_settings)
        create_topics(kafka_settings, topics, PARTITION_COUNT, timeout_seconds=60)
        yield stack
