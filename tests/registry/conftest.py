import uuid

import pytest
import redis

from slugline.local.servers import RedisServer, find_free_ports
from slugline.registry.registry import Registry
from slugline.settings import Settings, load_settings


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """A Redis of these tests' own. They need no Kafka."""
    directory = tmp_path_factory.mktemp("redis")
    programs_directory = Settings().cache_dir / "programs"
    server = RedisServer(directory / "data", programs_directory, *find_free_ports(1))
    server.start(cleanup_directory=directory)
    yield server
    server.stop()


@pytest.fixture
def redis_client(redis_server):
    with redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
def settings(redis_server, tmp_path, monkeypatch):
    """The settings of a new deployment, which are also in the environment for the CLI."""
    monkeypatch.setenv("SLUGLINE_DEPLOYMENT", uuid.uuid4().hex[:8])
    monkeypatch.setenv("SLUGLINE_REDIS__URL", redis_server.url)
    monkeypatch.setenv("SLUGLINE_STORE__URL", str(tmp_path / "store"))
    monkeypatch.setenv("SLUGLINE_CACHE_DIR", str(tmp_path / "cache"))
    return load_settings()


@pytest.fixture
def registry(settings):
    return Registry(settings)
