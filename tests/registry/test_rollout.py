"""What `--wait` requires of the workers."""

import pytest
from typer.testing import CliRunner

from slugline.cli import app
from slugline.errors import ServiceUnavailableError, WaitTimeoutError
from slugline.registry import rollout
from slugline_schemas.workers import Heartbeat

VERSION = "20270101-00000001"


def send_heartbeat(registry, worker_id, version):
    heartbeat_fields = {"engine": None, "refused_generation": None, "error": None, "http_port": 1}
    registry.deployment_state.send_heartbeat(
        Heartbeat(id=worker_id, version=version, ready=True, **heartbeat_fields)
    )


@pytest.fixture
def release(registry):
    return registry.release_log.append_promotion(VERSION, "0" * 64, after=None, by="test")


def test_waiting_without_a_worker_times_out_and_the_release_stands(
    registry, ngram_model, two_label_model
):
    first_version = registry.store.publish_checkpoint(ngram_model).version
    for command in (["promote", first_version], ["promote", str(two_label_model), "--force"]):
        error = CliRunner().invoke(app, [*command, "--wait", "--timeout=0.1"]).exception
        assert (type(error), error.exit_code) == (WaitTimeoutError, 4)
    error = CliRunner().invoke(app, ["rollback", "--wait", "--timeout=0.1"]).exception
    assert "no worker is running" in str(error)
    latest = registry.get_desired_release()
    assert (latest.generation, latest.version) == (3, first_version)


def test_the_first_worker_to_register_does_not_stand_for_all(registry, release, monkeypatch):
    send_heartbeat(registry, "first", VERSION)
    monkeypatch.setattr(
        rollout.time, "sleep", lambda _: send_heartbeat(registry, "second", "20270101-00000000")
    )
    with pytest.raises(WaitTimeoutError, match="worker second still serves"):
        registry.wait_until_served(release, 0.5)


def test_waiting_continues_through_a_redis_outage(registry, release, monkeypatch):
    state = registry.deployment_state
    errors, list_workers = [ServiceUnavailableError("Redis failed.")] * 3, state.list_workers

    def list_workers_after_outage():
        if errors:
            raise errors.pop()
        send_heartbeat(registry, "first", VERSION)
        return list_workers()

    monkeypatch.setattr(state, "list_workers", list_workers_after_outage)
    assert registry.wait_until_served(release, 30) == 1
