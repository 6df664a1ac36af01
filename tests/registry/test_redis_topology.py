"""Redis URLs, and the keys that must work in a cluster and beside release 0.1.0."""

import pytest
from redis.crc import key_slot

from slugline.errors import SluglineError
from slugline.local.servers import HOST, find_free_ports
from slugline.operations.doctor.findings import CheckFailedError
from slugline.operations.doctor.redis_checks import PLACEHOLDER_HEARTBEAT, check_redis
from slugline.registry.redis_topology import RedisTopology
from slugline.settings import RedisSettings, Settings
from tests.support.deployment import wait_until
from tests.support.redis_servers import SLOT_COUNT, open_node_factory
from tests.support.secured import write_certificates


@pytest.mark.parametrize(
    ("url", "addresses", "primary_name", "uses_tls"),
    [
        ("redis://", [("localhost", 6379)], "", False),
        ("valkeys://user:p%40ss@cache:6380/2?client_name=a", [("cache", 6380)], "", True),
        ("REDIS://a,[::1]:7000", [("a", 6379), ("::1", 7000)], "", False),
        ("rediss+sentinel://:pass@a,b:1/news/3", [("a", 26379), ("b", 1)], "news", True),
        ("unix:///run/redis.sock?db=1", [], "", False),
    ],
)
def test_a_url_is_parsed(url, addresses, primary_name, uses_tls):
    settings = RedisSettings(url=url)
    topology = RedisTopology(settings)
    assert (topology.addresses, topology.primary_name) == (addresses, primary_name)
    assert settings.uses_tls == uses_tls


@pytest.mark.parametrize(
    "url",
    ["http://:secret@a", "redis+sentinel://:secret@a", "redis://:secret@a:port", " rediss://a"],
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(SluglineError, match="not a Redis URL") as caught:
        RedisTopology(RedisSettings(url=url))
    assert "secret" not in str(caught.value)


def test_the_urls_credentials_and_database_take_precedence(redis_server, redis_client):
    redis_client.execute_command("ACL", "SETUSER", "from-url", "on", ">p@ss/", "+@all")
    url = f"valkey://from-url:p%40ss%2F@{HOST}:{redis_server.port}/3"
    with RedisTopology(RedisSettings(url=url, password="wrong")).create_client() as client:
        assert (client.acl_whoami(), client.client_info()["db"]) == ("from-url", 3)


def test_both_releases_list_each_others_workers(registry, redis_client, settings):
    """Release 0.1.0 writes `worker:ID`, and reads each member of `workers` with MGET."""
    prefix = f"slugline:{settings.deployment}"
    old_heartbeat = PLACEHOLDER_HEARTBEAT.model_copy(update={"id": "old"})
    redis_client.set(f"{prefix}:worker:old", old_heartbeat.model_dump_json())
    redis_client.sadd(f"{prefix}:workers", f"{prefix}:worker:old")
    state = registry.deployment_state
    state.send_heartbeat(PLACEHOLDER_HEARTBEAT)
    assert state.list_workers() == [PLACEHOLDER_HEARTBEAT, old_heartbeat]
    assert None not in redis_client.mget(redis_client.smembers(f"{prefix}:workers"))

    redis_client.delete(f"{prefix}:worker:old")
    assert len({key_slot(key) for key in redis_client.keys(f"{prefix}:*")}) == 1
    for _ in range(50):
        state.send_heartbeat(PLACEHOLDER_HEARTBEAT)
    assert redis_client.scard(f"{prefix}:workers") == 1


def test_a_cluster_and_a_sentinel_work_over_mutual_tls(tmp_path):
    write_certificates(tmp_path)
    cluster_port, primary_port, sentinel_port = find_free_ports(3)

    def build_tls_config(port):
        return (
            f'tls-port {port}\ntls-replication yes\ntls-ca-cert-file "{tmp_path}/ca.pem"\n'
            f'tls-cert-file "{tmp_path}/server.pem"\ntls-key-file "{tmp_path}/server.key"\n'
        )

    def list_faults(url, ca_name):
        files = {"ca_file": ca_name, "cert_file": "client.pem", "key_file": "client.key"}
        redis = RedisSettings(url=url, **{key: tmp_path / name for key, name in files.items()})
        try:
            return [
                finding.fault for finding in check_redis(Settings(redis=redis)) if finding.fault
            ]
        except CheckFailedError as error:
            return [str(error)]

    with open_node_factory("valkey", tmp_path) as start_node:
        cluster_config = f"cluster-enabled yes\ncluster-port BUS_PORT\ncluster-announce-ip {HOST}"
        node = start_node(build_tls_config(cluster_port) + cluster_config)
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, SLOT_COUNT - 1)
        start_node(build_tls_config(primary_port))
        monitor = f"sentinel monitor news {HOST} {primary_port} 1"
        start_node(build_tls_config(sentinel_port) + monitor, "--sentinel")
        wait_until(lambda: b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO"))
        for url in (
            f"rediss://{HOST}:{cluster_port}",
            f"valkeys+sentinel://{HOST}:{sentinel_port}/news",
        ):
            assert list_faults(url, "ca.pem") == []
            assert list_faults(url, "other-ca.pem") != []
