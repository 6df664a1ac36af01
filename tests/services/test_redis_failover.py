"""A worker under load, on real Redis and Valkey servers whose primary fails."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from slugline.errors import ServiceUnavailableError
from slugline.local.servers import HOST, find_free_ports
from slugline.operations.doctor.redis_checks import check_redis
from slugline.registry.connection import RedisConnection
from slugline.registry.registry import Registry
from slugline.settings import load_settings
from slugline_schemas.fields import get_utc_now
from tests.compatibility.fixtures import read_fixture
from tests.support import redis_servers
from tests.support.deployment import wait_until
from tests.support.news import make_headlines
from tests.support.redis_servers import PASSWORD, PRIMARY_NAME, SENTINEL_PASSWORD


def start_cluster(start_node, deployment, _):
    """Return the settings of an ordinary URL, which names only the primary that will fail."""
    owner, *_ = redis_servers.start_cluster(start_node, f"slugline:{deployment.group}:workers")
    return {"url": f"redis://{owner.address}/0"}, lambda: kill_node(owner)


def start_sentinels(start_node, *_):
    """Return settings whose first Sentinel is down."""
    primary, sentinel = redis_servers.start_sentinels(start_node)
    url = f"redis+sentinel://{HOST}:{find_free_ports(1)[0]},{sentinel.address}/{PRIMARY_NAME}/1"
    return {"url": url, "sentinel_password": SENTINEL_PASSWORD}, lambda: kill_node(primary)


def start_endpoint(start_node, _, exit_stack):
    """Return the settings of an endpoint whose failover leaves sockets open to a replica."""
    primary = start_node()
    replica = redis_servers.start_replica(start_node, primary)
    endpoint = exit_stack.enter_context(redis_servers.Endpoint(primary))

    def fail_over():
        replica.client.replicaof("NO", "ONE")
        primary.client.replicaof(HOST, replica.port)
        endpoint.target = replica

    return {"url": f"valkey://{endpoint.address}"}, fail_over


def kill_node(node):
    node.client.shutdown(nosave=True, now=True)
    node.stop()


def assert_jobs_of_the_first_release_are_migrated(settings):
    """The keys of release 0.1.0 have no hash tag, so a cluster has them on several nodes."""
    with RedisConnection(settings).open_client() as client:
        for key, entry in read_fixture("redis.json").items():
            renamed_key = key.replace("compatibility", settings.deployment)
            if ":job:" in key:
                client.set(renamed_key, entry["value"])
            for entry_id, fields in entry.get("entries", {}).items():
                client.xadd(renamed_key, fields, id=entry_id)
    jobs = Registry(settings).jobs
    jobs.migrate_redis_jobs()
    assert sorted(state.state for state in jobs.list_states()) == ["queued"] * 2 + ["succeeded"] * 2


@pytest.mark.parametrize(
    ("program", "start_servers"),
    [("redis", start_cluster), ("redis", start_sentinels), ("valkey", start_endpoint)],
)
def test_a_failover_loses_no_record_and_the_next_release_is_served(
    program, start_servers, deployment, ngram_model, two_label_model, tmp_path, monkeypatch
):
    with ExitStack() as exit_stack:
        start_node = exit_stack.enter_context(redis_servers.open_node_factory(program, tmp_path))
        values, fail_over = start_servers(start_node, deployment, exit_stack)
        for key, value in (values | {"username": "worker", "password": PASSWORD}).items():
            deployment.env[f"SLUGLINE_REDIS__{key.upper()}"] = value
        for name, value in deployment.env.items():
            monkeypatch.setenv(name, value)
        settings = deployment.settings = load_settings()
        registry = deployment.registry = Registry(settings)
        assert [finding for finding in check_redis(settings) if finding.fault] == []
        assert_jobs_of_the_first_release_are_migrated(settings)
        first_release = deployment.promote_checkpoint(ngram_model)
        worker = deployment.start_service("worker").wait_until_ready()
        assert registry.wait_until_served(first_release, 60) == 1

        stop_event = threading.Event()

        def send_load():
            rows = make_headlines(50)
            while not stop_event.wait(0.05):
                deployment.send_headlines(rows)

        def has_heartbeat_since_failover():
            with suppress(ServiceUnavailableError):
                return any(item.at > failed_at for item in registry.deployment_state.list_workers())

        load = exit_stack.enter_context(ThreadPoolExecutor(1)).submit(send_load)
        exit_stack.callback(stop_event.set)
        wait_until(lambda: deployment.sent_count)
        fail_over()
        failed_at = get_utc_now()
        wait_until(has_heartbeat_since_failover)
        second_release = deployment.promote_checkpoint(two_label_model)
        assert registry.wait_until_served(second_release, 60) == 1
        wait_until(lambda: registry.deployment_state.read_desired_release()[0] == second_release)
        stop_event.set()
        load.result()

        results = deployment.wait_for_all_results()
        assert sorted(int(result["id"]) for result in results) == list(range(deployment.sent_count))
        assert worker.terminate_and_wait() == 0
        assert "secret" not in (tmp_path / "worker-0.log").read_text()
