"""The trainer service: running, failing and resuming queued jobs."""

import pytest
import redis

from tests.support.deployment import http_get, wait_until
from tests.support.models import CORE_LIMIT_VARIABLE, FAST_OVERRIDES, NO_EXPORT_COMMAND
from tests.support.news import make_headlines, write_tsv
from tests.support.webhooks import WebhookReceiver


@pytest.fixture
def data_file(tmp_path):
    return write_tsv(tmp_path / "train.tsv", make_headlines(600))


def submit_slow_job(deployment, data_file, backbone):
    deployment.env[CORE_LIMIT_VARIABLE] = "1"
    overrides = [f"--set={override}" for override in [*FAST_OVERRIDES, "epochs=4", "patience=9"]]
    options = ["--recipe", "transformer", "--backbone", backbone, "--promote", *overrides]
    return deployment.run_cli("submit", data_file, *options).stdout.strip()


def is_snapshot_stored(deployment, job_id):
    return (deployment.directory / "store/jobs" / job_id / "snapshot.safetensors").exists()


def test_a_job_is_trained_and_published_and_promoted_only_on_request(deployment, data_file):
    trainer = deployment.start_service("trainer")
    deployment.start_service("worker")
    unpromoted = deployment.run_cli(
        "submit", data_file, "--recipe", "ngram", "--wait"
    ).stdout.strip()
    assert deployment.registry.store.read_manifest(unpromoted)[0].metrics.accuracy > 0.95
    assert deployment.get_status()["wanted"] is None
    live = deployment.run_cli(
        "submit", data_file, "--recipe", "ngram", "--wait", "--promote"
    ).stdout.strip()
    status = deployment.get_status()
    assert (status["wanted"], status["workers"][0]["version"], status["jobs"]) == (live, live, [])
    manifest = deployment.registry.store.read_manifest(live)[0]
    assert deployment.registry.store.get_object(manifest.provenance.data_sha256).count(b"\n") == 600
    assert trainer.terminate_and_wait() == 0


def test_a_failed_job_is_reported_and_the_next_job_runs(deployment, data_file, tmp_path):
    with WebhookReceiver() as receiver:
        trainer = deployment.start_service("trainer", notifications__webhook_url=receiver.url)
        (tmp_path / "empty").mkdir()
        process = deployment.run_cli(
            "submit", data_file, "--backbone", tmp_path / "empty", "--wait", expect_success=False
        )
        assert "Cannot open the model" in process.stderr.splitlines()[-1]
        assert deployment.run_cli("submit", data_file, "--recipe", "ngram", "--wait").stdout
        wait_until(lambda: len(receiver.list_events()) == 2)
    assert [event["data"]["state"] for event in receiver.list_events()] == ["failed", "succeeded"]
    assert [http_get(trainer.port, path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    assert trainer.read_metric('slugline_trainer_jobs_total{state="failed"}') == 1
    assert trainer.read_metric("slugline_trainer_last_failure_timestamp_seconds") > 0


@pytest.mark.parametrize(("stop_method", "expected_attempt"), [("kill", 2), ("terminate", 1)])
def test_a_job_resumes_on_another_host_after_its_trainer_exits(
    deployment, data_file, backbone, tmp_path, stop_method, expected_attempt
):
    job_id = submit_slow_job(deployment, data_file, backbone)
    data_file.unlink()
    settings = {"trainer__snapshot_seconds": 0.3, "trainer__lease_seconds": 3}
    first = deployment.start_service("trainer", **settings)
    wait_until(lambda: is_snapshot_stored(deployment, job_id))
    getattr(first, stop_method)()
    first.wait(60)
    second = deployment.start_service(
        "trainer", program=NO_EXPORT_COMMAND, cache_dir=tmp_path / "another-host", **settings
    )
    wait_until(lambda: second.find_log_events("Finished the job"), 300)
    assert second.find_log_events("Resumed")[0]["step"] > 0
    state = deployment.registry.jobs.get_state(job_id)
    assert (state.state, state.attempt) == ("succeeded", expected_attempt)
    assert deployment.get_status()["wanted"] == state.version
    assert not is_snapshot_stored(deployment, job_id)


def test_a_running_job_survives_a_redis_flush(deployment, data_file, backbone):
    job_id = submit_slow_job(deployment, data_file, backbone)
    trainers = [deployment.start_service("trainer") for _ in range(2)]
    wait_until(lambda: deployment.registry.jobs.get_state(job_id).state == "running")
    redis.from_url(deployment.stack.redis.url).flushall()
    wait_until(
        lambda: any(trainer.find_log_events("Finished the job") for trainer in trainers), 300
    )
    assert deployment.get_status()["wanted"] == deployment.registry.jobs.get_state(job_id).version


def test_a_job_fails_after_max_attempts(deployment, data_file):
    job_id = deployment.run_cli("submit", data_file, "--recipe", "ngram").stdout.strip()
    for _ in range(3):
        assert deployment.registry.jobs.acquire_lease(0)
    deployment.start_service("trainer", trainer__lease_seconds=1)
    assert "interrupted 3 times" in wait_until(
        lambda: deployment.registry.jobs.get_state(job_id).error
    )


def test_a_job_includes_its_unlabelled_text(deployment, data_file, tmp_path):
    unlabelled_file = tmp_path / "more.txt"
    unlabelled_file.write_text("comet orbit\n" * 5)
    deployment.start_service("trainer", program=NO_EXPORT_COMMAND)
    options = ["--recipe=att-cn-bilstm", "--set=epochs=1", "--set=head_width=16", "--wait"]
    version = deployment.run_cli(
        "submit", data_file, "--unlabelled", unlabelled_file, *options
    ).stdout.strip()
    assert "comet" in (tmp_path / "store/checkpoints" / version / "words.json").read_text("utf-8")
