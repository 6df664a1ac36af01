"""Finding or downloading the programs of the local stack: Kafka, Java, Redis and Apicurio.

A function that has to download blocks until it is done, and raises `SluglineError` if it fails.
"""

import asyncio
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import structlog
from filelock import FileLock

from slugline.errors import SluglineError, describe_error

# 4.3.0 to 4.4.0 lose transaction markers while a partition has no leader (KAFKA-20734).
KAFKA_VERSION = "4.2.2"
# Kafka's artifact includes no logging backend, and without one a failed start is silent.
KAFKA_ARTIFACTS = (
    f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}",
    "org.slf4j:slf4j-simple:1.7.36",
)
MIN_JAVA_VERSION = 17
SCHEMA_REGISTRY_VERSION = "3.3.3"
SCHEMA_REGISTRY_JAVA_VERSION = 21

log = structlog.get_logger()


def install_kafka_jars(cache_directory: Path) -> Path:
    """Return the directory of Kafka's jars, downloading them on first use."""
    directory = cache_directory / f"kafka-{KAFKA_VERSION}"
    _download_directory_once(directory, "Apache Kafka (Maven Central)", _download_kafka_jars)
    return directory


def install_schema_registry(cache_directory: Path) -> Path:
    """Return the jar that runs Apicurio Registry, downloading the application on first use."""
    directory = cache_directory / f"apicurio-registry-{SCHEMA_REGISTRY_VERSION}"
    _download_directory_once(
        directory, "Apicurio Registry (Maven Central)", _download_schema_registry
    )
    return directory / "quarkus-run.jar"


def find_or_install_java(cache_directory: Path, min_version: int = MIN_JAVA_VERSION) -> Path:
    """Return the `java` on the PATH if it is new enough, or else one from conda-forge."""
    executable = shutil.which("java")
    if executable and _get_java_version(executable) >= min_version:
        return Path(executable)
    prefix = install_from_conda_forge(cache_directory / "openjdk", "Java", "openjdk 21.*")
    return prefix / "lib/jvm/bin/java"


def find_or_install_redis(cache_directory: Path) -> Path:
    """Return the `redis-server` on the PATH, or else one from conda-forge."""
    executable = shutil.which("redis-server")
    if executable:
        return Path(executable)
    prefix = install_from_conda_forge(cache_directory / "redis", "Redis", "redis-server >=7")
    return prefix / "bin/redis-server"


def install_from_conda_forge(prefix: Path, display_name: str, package_spec: str) -> Path:
    """Install `package_spec` into the directory `prefix` on first use, and return `prefix`."""

    def install_package(directory: Path) -> None:
        asyncio.run(_install_conda_package(package_spec, directory))

    _download_directory_once(prefix, f"{display_name} (conda-forge)", install_package)
    return prefix


def _download_directory_once(
    directory: Path, display_name: str, download: Callable[[Path], None]
) -> None:
    """Call `download` to fill `directory`, under a file lock, unless an earlier call completed.

    An interrupted download restarts from an empty directory, as it may have left a partial file.
    """
    completion_marker = directory / ".complete"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        if completion_marker.exists():
            return
        log.info(f"Downloading {display_name}, once", to=str(directory))
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        try:
            download(directory)
        except Exception as error:
            raise SluglineError(
                f"Could not download {display_name}: {describe_error(error)}. Check the network "
                "and run this again, or use servers that you already have by setting "
                "SLUGLINE_KAFKA__BOOTSTRAP_SERVERS and SLUGLINE_REDIS__URL for `slugline worker`."
            ) from error
        completion_marker.touch()


def _download_kafka_jars(directory: Path) -> None:
    """Download `KAFKA_ARTIFACTS` and their runtime dependencies into `directory`."""
    from jgo.maven import MavenContext
    from jgo.parse import Coordinate

    with tempfile.TemporaryDirectory(dir=directory) as repository:
        maven = MavenContext(repo_cache=Path(repository), timeout=60)
        requested = [maven.create_dependency(Coordinate.parse(name)) for name in KAFKA_ARTIFACTS]
        direct, transitive = maven.resolver.resolve(requested)
        dependencies = direct + [
            dependency for dependency in transitive if dependency.scope in ("compile", "runtime")
        ]
        with ThreadPoolExecutor(4) as pool:
            for jar in pool.map(lambda dependency: dependency.artifact.resolve(), dependencies):
                shutil.copy(jar, directory)


def _download_schema_registry(directory: Path) -> None:
    """Download the archive of Apicurio Registry, and unpack it into `directory`."""
    from jgo.maven import MavenContext

    with tempfile.TemporaryDirectory(dir=directory) as repository:
        maven = MavenContext(repo_cache=Path(repository), timeout=60)
        project = maven.project("io.apicurio", "apicurio-registry-app")
        component = project.at_version(SCHEMA_REGISTRY_VERSION)
        archive = component.artifact(classifier="all", packaging="tar.gz").resolve()
        shutil.unpack_archive(archive, directory, filter="data")


async def _install_conda_package(package_spec: str, prefix: Path) -> None:
    """Resolve `package_spec` on conda-forge, and install it with its dependencies in `prefix`."""
    import rattler

    packages = await rattler.solve(
        ["conda-forge"], [package_spec], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)


def _get_java_version(executable: str) -> int:
    """Return the major version that `executable -version` prints, or 0 if it prints none."""
    result = subprocess.run([executable, "-version"], capture_output=True, text=True, check=False)
    match = re.search(r'version "(\d+)', result.stderr)
    return int(match[1]) if match else 0
