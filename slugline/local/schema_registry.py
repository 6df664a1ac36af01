"""Running Apicurio Registry as a child process, on loopback, with its schemas in memory."""

from collections.abc import Mapping
from pathlib import Path

from slugline.local import downloads
from slugline.local.servers import HOST, JAVA_OPTIONS, Server


class SchemaRegistryServer(Server):
    """A registry with Confluent's API at `url`. A restart loses its schemas.

    The constructor blocks while it downloads any missing program into `cache_directory`.
    `extra_properties` add to the registry's properties, or replace them.
    """

    def __init__(
        self,
        directory: Path,
        cache_directory: Path,
        port: int,
        management_port: int,
        extra_properties: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(directory, port)
        self.url = f"http://{HOST}:{port}/apis/ccompat/v7"
        self._java = downloads.find_or_install_java(
            cache_directory, downloads.SCHEMA_REGISTRY_JAVA_VERSION
        )
        self._jar = downloads.install_schema_registry(cache_directory)
        self._properties = {
            "quarkus.http.host": HOST,
            "quarkus.http.port": port,
            "quarkus.management.host": HOST,
            "quarkus.management.port": management_port,
            "quarkus.http.access-log.enabled": "false",
        } | dict(extra_properties or {})

    def build_command(self) -> list[str | Path]:
        """Return the `java` command line that runs the registry."""
        properties = [f"-D{name}={value}" for name, value in self._properties.items()]
        return [self._java, *JAVA_OPTIONS, *properties, "-jar", self._jar]
