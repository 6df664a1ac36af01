"""Jobs through outages, takeovers and cancellation, with the trainer's code in this process."""

import json
import shutil
import threading
import time

import pytest
from typer.testing import CliRunner

from slugline.cli import app
from slugline.client import Client
from slugline.errors import GateRefusedError, ServiceUnavailableError, SluglineError
from slugline.promotion.promotion import Promotion
from slugline.registry import pruning
from slugline.registry.job_queue import LeaseLostError
from slugline.registry.registry import Registry
from slugline.registry.store import Store, compute_digest
from slugline_schemas.fields import generate_id
from slugline_schemas.jobs import Job
from slugline_schemas.releases import GateReport
from slugline_trainer.jobs import attempt
from slugline_trainer.service import run_next_job
from tests.support.interleaving import ProcessKilled


def build_job(*, promote=False):
    digests = {"data": compute_digest(b"rows"), "dev": None, "recipe": compute_digest(b"recipe")}
    return Job(id=generate_id(), promote=promote, by="test", **digests)


def submit_job(registry, **job_fields):
    job = build_job(**job_fields)
    registry.jobs.submit_job(job, [b"rows", b"recipe"])
    return job


def run_trainer_once(settings, lease_seconds=60):
    trainer = settings.trainer.model_copy(update={"lease_seconds": lease_seconds})
    settings = settings.model_copy(update={"trainer": trainer})
    return run_next_job(Registry(settings), settings, threading.Event())


def run_json_command(*arguments):
    return json.loads(
        CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout
    )


@pytest.fixture
def trainings(ngram_model, monkeypatch):
    """Replace training by a copy of a checkpoint. Return the list of its output directories."""
    output_directories = []

    def train_model(_request, output_directory, *_):
        output_directories.append(shutil.copytree(ngram_model, output_directory))

    monkeypatch.setattr(attempt, "train", train_model)
    monkeypatch.setattr(attempt, "load_training_request", lambda *_: None)
    monkeypatch.setattr(attempt, "RETRY_INTERVAL_SECONDS", 0.01)
    return output_directories


def test_a_job_is_reassigned_only_when_its_lease_expires_or_is_released(registry, settings):
    submit_job(registry)
    jobs, other_jobs = registry.jobs, Registry(settings).jobs
    first = jobs.acquire_lease(60)
    for _ in range(3):
        jobs.send_heartbeat(first, "Training", 0.25)
        assert other_jobs.acquire_lease(0.01) is None
        time.sleep(0.02)
    state = jobs.get_state(first.job.id)
    assert (state.progress, state.progress_fraction) == ("Training", 0.25)
    second = other_jobs.acquire_lease(0.01)
    assert (first.state.attempt, second.state.attempt) == (1, 2)
    with pytest.raises(LeaseLostError):
        jobs.finish_job(first, "failed")
    other_jobs.release_lease(second)
    assert jobs.acquire_lease(60).state.attempt == 2


def test_a_trainer_that_stops_during_a_store_outage_uses_no_attempt(registry, settings, tmp_path):
    submit_job(registry)
    lease = registry.jobs.acquire_lease(60)
    (tmp_path / "store").rename(tmp_path / "unmounted")
    registry.jobs.release_lease(lease)
    (tmp_path / "unmounted").rename(tmp_path / "store")
    assert Registry(settings).jobs.acquire_lease(60).state.attempt == 1


def test_queued_jobs_and_outcomes_survive_an_emptied_redis(
    registry, settings, redis_client, trainings
):
    jobs = [submit_job(registry) for _ in range(2)]
    for job in jobs:
        redis_client.flushall()
        assert registry.jobs.list_unfinished_jobs()[0] == job
        assert run_trainer_once(settings)
    redis_client.flushall()
    assert [state["state"] for state in run_json_command("jobs")] == ["succeeded"] * 2
    assert not run_trainer_once(settings)
    assert not any(directory.exists() for directory in trainings)


@pytest.mark.parametrize("outage", ["errors", "unmounted"])
def test_a_finished_training_waits_for_the_store(
    registry, settings, trainings, monkeypatch, tmp_path, outage
):
    job, retry_count = submit_job(registry, promote=True), 0
    report_progress, upload_file = attempt.JobAttempt._report_progress, Store.upload_file

    def fail_upload(*_):
        raise ServiceUnavailableError("The store failed.")

    def control_outage(job_attempt, fraction, message):
        nonlocal retry_count
        retry_count += message.startswith("Waiting")
        if message == "Publishing" and outage == "errors":
            monkeypatch.setattr(Store, "upload_file", fail_upload)
        elif message == "Publishing":
            (tmp_path / "store").rename(tmp_path / "unmounted")
        elif message.startswith("Waiting") and retry_count == 10:
            monkeypatch.setattr(Store, "upload_file", upload_file)
            if outage == "unmounted":
                (tmp_path / "unmounted").rename(tmp_path / "store")
        report_progress(job_attempt, fraction, message)

    monkeypatch.setattr(attempt.JobAttempt, "_report_progress", control_outage)
    run_trainer_once(settings)
    state = registry.jobs.get_state(job.id)
    assert (state.state, state.attempt, len(trainings), retry_count) == ("succeeded", 1, 1, 10)
    assert registry.get_desired_release().version == state.version


def test_a_job_has_succeeded_if_its_last_trainer_is_killed_after_the_release(
    registry, settings, trainings, monkeypatch, redis_client
):
    def kill_process(_):
        raise ProcessKilled

    job = submit_job(registry, promote=True)
    for _ in range(settings.trainer.max_attempts - 1):
        assert registry.jobs.acquire_lease(0)
    with monkeypatch.context() as patch:
        patch.setattr(Registry, "notify_workers", kill_process)
        with pytest.raises(ProcessKilled):
            run_trainer_once(settings, lease_seconds=0)
    redis_client.flushall()
    version = registry.release_log.read_latest_record().version
    assert Client(settings).wait_for_job(job.id, 0).version == version
    with pytest.raises(SluglineError, match="state is succeeded"):
        registry.jobs.cancel_job(job.id)
    assert run_trainer_once(settings, lease_seconds=0)
    assert run_json_command("jobs", job.id)["state"] == "succeeded"
    assert (registry.release_log.get_last_number(), len(trainings)) == (1, 1)


def test_a_refused_job_has_its_version_and_exit_code_3(registry, settings, trainings, monkeypatch):
    def refuse_candidate(*_):
        raise GateRefusedError("It is less accurate.")

    monkeypatch.setattr(Promotion, "evaluate_candidate", refuse_candidate)
    job = submit_job(registry, promote=True)
    run_trainer_once(settings)
    state = run_json_command("jobs", job.id)
    assert (state["state"], state["error"]) == ("refused", "It is less accurate.")
    with pytest.raises(SluglineError, match=state["version"]) as error_info:
        Client(settings).wait_for_job(job.id)
    assert error_info.value.exit_code == 3


def test_a_wait_that_times_out_has_exit_code_4_and_leaves_the_job_queued(registry, settings):
    job = submit_job(registry)
    with pytest.raises(SluglineError, match=f"slugline jobs {job.id}") as error_info:
        Client(settings).wait_for_job(job.id, 0.01)
    assert (error_info.value.exit_code, registry.jobs.get_state(job.id).state) == (4, "queued")


def test_a_job_that_is_cancelled_while_queued_or_in_the_gate_releases_nothing(
    registry, settings, trainings, monkeypatch
):
    queued_job, running_job = (submit_job(registry, promote=True) for _ in range(2))
    for _ in range(2):
        assert run_json_command("cancel", queued_job.id)["state"] == "cancelled"

    def cancel_running_job(*_):
        registry.jobs.cancel_job(running_job.id)
        return GateReport.model_construct(comparison=None)

    monkeypatch.setattr(Promotion, "evaluate_candidate", cancel_running_job)
    assert [run_trainer_once(settings) for _ in range(2)] == [True, False]
    assert (len(trainings), registry.release_log.read_latest_record()) == (1, None)
    with pytest.raises(SluglineError, match="was cancelled"):
        Client(settings).wait_for_job(running_job.id)


@pytest.mark.parametrize("command", ["jobs", "cancel"])
@pytest.mark.parametrize("job_id", ["0" * 12, "../../releases", ""])
def test_an_unknown_job_id_is_an_error(settings, command, job_id):
    with pytest.raises(SluglineError, match="There is no job"):
        run_json_command(command, job_id)


def test_jobs_that_are_only_in_redis_are_listed_and_migrated(registry, settings, redis_client):
    prefix = f"slugline:{settings.deployment}"
    finished_job, queued_job = build_job(), build_job()
    state = {"id": finished_job.id, "state": "done", "at": finished_job.at.isoformat()}
    redis_client.set(f"{prefix}:job:{finished_job.id}", json.dumps(state))
    for value in (queued_job.model_dump_json(), "not JSON"):
        redis_client.xadd(f"{prefix}:jobs", {"job": value})
    expected = {finished_job.id: "succeeded", queued_job.id: "queued"}
    assert {state["id"]: state["state"] for state in run_json_command("jobs")} == expected
    assert not registry.store.exists()
    registry.jobs.migrate_redis_jobs()
    assert redis_client.xlen(f"{prefix}:jobs") == 0
    redis_client.flushall()
    assert registry.jobs.acquire_lease(60).job == queued_job


@pytest.mark.parametrize("record", ["unfinished/{}.json", "history/{}/00000001.json"])
@pytest.mark.parametrize("fault", ["empty", "later format", "directory"])
def test_an_unreadable_record_blocks_neither_other_jobs_nor_prune(
    registry, settings, trainings, tmp_path, monkeypatch, record, fault
):
    broken_job = build_job().model_copy(update={"data": compute_digest(b"other rows")})
    registry.jobs.submit_job(broken_job, [b"other rows", b"recipe"])
    lease = registry.jobs.acquire_lease(60) if record.startswith("history") else None
    queues_directory = tmp_path / "store/queues"
    (queues_directory / ".DS_Store").touch()
    path = queues_directory / settings.deployment / record.format(broken_job.id)
    text = path.read_text().replace('"format":1', '"format":9')
    path.unlink()
    if fault == "directory":
        path.mkdir()
    else:
        path.write_text(text if fault == "later format" else "")

    job = submit_job(registry)
    assert run_trainer_once(settings)
    states = {state["id"]: state for state in run_json_command("jobs")}
    assert (states[job.id]["state"], states[broken_job.id]["state"]) == ("succeeded", "failed")
    assert path.name in states[broken_job.id]["error"]
    monkeypatch.setattr(pruning, "ORPHAN_AGE_SECONDS", -1)
    assert run_json_command("prune", "--keep", "0")["versions"] == [states[job.id]["version"]]
    if lease or fault == "later format":
        assert registry.store.get_object(broken_job.data) == b"other rows"
    if lease:
        with pytest.raises(LeaseLostError):
            registry.jobs.require_lease(lease)
