"""Running one Apache Kafka node and one Redis server as child processes, on loopback."""

import base64
import socket
import subprocess
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from slugline.errors import SluglineError
from slugline.local import downloads
from slugline.process.child_process import ChildProcess

HOST = "127.0.0.1"
PARTITION_COUNT = 4
START_TIMEOUT_SECONDS = 120
# A server shares a few cores with the model: one GC thread, and no optimising compiler.
JAVA_OPTIONS = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")


def find_free_ports(count: int) -> list[int]:
    """Return `count` distinct loopback TCP ports that are unused at this moment."""
    with ExitStack() as cleanup:
        listeners = [cleanup.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Server(ABC):
    """A server process whose files are in `directory`. It keeps them and `port` over a restart."""

    def __init__(self, directory: Path, port: int) -> None:
        self.directory = directory
        self.port = port
        self.process: ChildProcess | None = None
        directory.mkdir(parents=True, exist_ok=True)

    @abstractmethod
    def build_command(self) -> list[str | Path]:
        """Return the command line that runs the server in the foreground."""

    def start(self, cleanup_directory: Path | None = None) -> None:
        """Start the server, and block until its port accepts connections.

        `cleanup_directory` is deleted if this process dies without stopping the server. Raises
        `SluglineError` if the server exits, or does not listen within `START_TIMEOUT_SECONDS`.
        """
        self.process = ChildProcess(
            self.build_command(),
            log_file=self.directory / "log",
            cleanup_directory=cleanup_directory,
        )
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            self.check_running()
            with socket.socket() as connection:
                if connection.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.05)
        raise self._build_error(
            f"did not start in {START_TIMEOUT_SECONDS} s", self.process.read_log_tail()
        )

    def check_running(self) -> None:
        """Raise `SluglineError` if the server has exited other than through `stop`."""
        if self.process and self.process.exit_status is not None:
            raise self._build_error("stopped", self.process.read_log_tail())

    def stop(self) -> None:
        """Stop the server if it is running, and block until it has exited."""
        if self.process:
            self.process.stop()
            self.process = None

    def _build_error(self, failure: str, log_tail: str) -> SluglineError:
        """Return an error that names the server, its `failure`, and the end of its output."""
        server_name = type(self).__name__.removesuffix("Server")
        return SluglineError(
            f"The local {server_name} {failure}: {log_tail}. "
            "Check for free memory and disk, and run this again."
        )


class RedisServer(Server):
    """A Redis server with no persistence. If it has to be downloaded, it is kept in the cache."""

    def __init__(self, directory: Path, cache_directory: Path, port: int) -> None:
        super().__init__(directory, port)
        self._executable = downloads.find_or_install_redis(cache_directory)
        self.url = f"redis://{HOST}:{port}/0"

    def build_command(self) -> list[str | Path]:
        """Return the `redis-server` command line."""
        options = {"bind": HOST, "port": self.port, "dir": self.directory, "save": ""}
        command: list[str | Path] = [self._executable]
        for name, value in options.items():
            command += [f"--{name}", str(value)]
        return command


class KafkaServer(Server):
    """A Kafka node that is both a broker and a controller, and by default the whole cluster.

    The constructor blocks while it downloads any missing program into `cache_directory` and formats
    the storage. `extra_properties` add to the broker's properties, or replace them. The nodes of
    a larger cluster share a `cluster_id`.
    """

    def __init__(
        self,
        directory: Path,
        cache_directory: Path,
        port: int,
        controller_port: int,
        extra_properties: Mapping[str, str] | None = None,
        cluster_id: uuid.UUID | None = None,
    ) -> None:
        super().__init__(directory, port)
        self.address = f"{HOST}:{port}"
        self._java_command: list[str | Path] = [
            downloads.find_or_install_java(cache_directory),
            *JAVA_OPTIONS,
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            downloads.install_kafka_jars(cache_directory) / "*",
        ]
        controller_address = f"{HOST}:{controller_port}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller_address}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller_address}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": "".join(map(_escape_property_character, str(directory / "data"))),
            "num.partitions": PARTITION_COUNT,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
        } | dict(extra_properties or {})
        self._properties_path = directory / "server.properties"
        self._properties_path.write_text(
            "".join(f"{key}={value}\n" for key, value in properties.items())
        )
        self._format_storage(cluster_id or uuid.uuid4())

    def build_command(self) -> list[str | Path]:
        """Return the `java` command line that runs the broker."""
        return [*self._java_command, "kafka.Kafka", self._properties_path]

    def _format_storage(self, cluster_id: uuid.UUID) -> None:
        """Initialize the data directory with `cluster_id`, which Kafka needs to start."""
        encoded_id = base64.urlsafe_b64encode(cluster_id.bytes).decode().rstrip("=")
        command = [*self._java_command, "kafka.tools.StorageTool", "format"]
        command += [f"--cluster-id={encoded_id}", "--config", self._properties_path]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            output = result.stdout + result.stderr
            raise self._build_error("could not format its storage", output[-300:])


def _escape_property_character(character: str) -> str:
    """Return `character` as a Java properties file needs it: ASCII, or else UTF-16 escapes."""
    if character.isascii() and character != "\\":
        return character
    code_units = character.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{code_unit}" for code_unit in code_units)
