"""`Client`, and the `--json` output and exit codes of the commands that call it."""
# ruff: noqa: F811 - the tests' parameters name the imported fixtures

import json
import subprocess
import sys
import threading

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from slugline import Client
from slugline.cli import app
from slugline.errors import (
    GateRefusedError,
    NotFoundError,
    ReleaseConflictError,
    SluglineError,
    WaitTimeoutError,
)
from slugline.notifications.outbox import Outbox
from slugline.registry.registry import Registry
from slugline_trainer.service import run_next_job
from tests.registry.conftest import redis_server, settings  # noqa: F401 - fixtures
from tests.support.deployment import wait_until
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines, replace_labels, write_tsv

SWAPPED_ROWS = replace_labels(make_headlines(600), {"sports": "finance", "finance": "sports"})
SERVICES = {"worker", "trainer", "serve", "console", "stack", "demo"}
STREAMING_COMMANDS = {"classify"}  # it prints JSON Lines


@pytest.fixture(scope="module")
def worse_model(tmp_path_factory):
    return train_checkpoint(tmp_path_factory.mktemp("worse") / "model", SWAPPED_ROWS, "ngram")


@pytest.fixture
def client(settings):
    return Client(actor="ci")


@pytest.fixture
def read_event_types(client):
    """Return a function that removes the queued events, and returns their types."""
    outbox = Outbox(client.registry.connection)
    outbox.register_dispatcher()
    return lambda: [json.loads(entry)["type"] for entry in iter(outbox.claim_entry, None)]


def run_json_command(*arguments):
    """Return a command's exit code and the one JSON value that it prints."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    return getattr(result.exception, "exit_code", result.exit_code), json.loads(result.stdout)


def test_a_refusal_is_raised_recorded_and_reported(
    client, ngram_model, worse_model, read_event_types
):
    live = client.promote_version(ngram_model)
    with pytest.raises(GateRefusedError) as error_info:
        client.with_actor("editor").promote_version(worse_model, reason="Try it")
    [entry] = run_json_command("history", "--last", 1)[1]
    assert entry["version"] == live.version
    assert [refusal["by"] for refusal in entry["refusals"]] == ["editor"]
    client.promote_version(worse_model, force=True)
    entries = run_json_command("history")[1]
    assert [(entry["generation"], len(entry["refusals"])) for entry in entries] == [(2, 0), (1, 1)]
    history = client.list_history()
    assert [(entry.action, entry.by) for entry in history] == [
        ("promote", "ci"),
        ("refuse", "editor"),
        ("promote", "ci"),
    ]
    refusal = history[1]
    assert (refusal.version, refusal.reason) == (error_info.value.report.version, "Try it")
    assert (refusal.error, refusal.comparison.against) == (str(error_info.value), live.version)
    assert client.list_history(1) == history[:1]
    assert "refused, requested by editor" in CliRunner().invoke(app, ["history"]).stdout
    assert read_event_types() == ["release.promoted", "promotion.refused", "release.promoted"]


def test_a_comparison_has_each_label_and_changes_nothing(
    client, ngram_model, worse_model, two_label_model, read_event_types
):
    live = client.promote_version(ngram_model)
    report = client.compare_version(worse_model)
    assert (report.passed, report.against) == (False, live.version)
    labels = {label.label: label for label in report.labels}
    assert sum(label.rows for label in labels.values()) == report.comparison.rows
    assert (labels["sports"].found, labels["sports"].against_found) == (0, labels["sports"].rows)
    assert labels["sports"].false_positives == labels["finance"].rows
    assert "travel" in client.compare_version(two_label_model).removed
    assert (client.list_history(), read_event_types()) == ([live], ["release.promoted"])


def test_a_rollback_to_a_version_is_safe_to_retry(
    client, ngram_model, worse_model, two_label_model, read_event_types
):
    first = client.promote_version(ngram_model).version
    with pytest.raises(SluglineError, match="was never live"):
        client.roll_back_release(to_version=client.publish_checkpoint(worse_model))
    second = client.promote_version(worse_model, force=True).version
    client.promote_version(two_label_model, force=True)
    assert client.get_rollback_target().version == second
    results = [run_json_command("rollback", "--to", first) for _ in range(2)]
    assert results[0] == results[1]
    assert (results[0][1]["version"], results[0][1]["generation"]) == (first, 4)
    assert read_event_types().count("release.rolled_back") == 1
    assert run_json_command("prune", "--keep", 0)[1]["versions"].count(second) == 1
    with pytest.raises(SluglineError, match="is pruned"):
        client.roll_back_release(to_version=second)
    assert [(item.version, item.role) for item in client.list_versions()] == [(first, "live")]


def test_a_stale_expected_generation_changes_nothing(client, ngram_model, worse_model):
    client.promote_version(ngram_model, expected_generation=0)
    live = client.promote_version(worse_model, force=True, expected_generation=1)
    with pytest.raises(ReleaseConflictError):
        client.promote_version(ngram_model, expected_generation=1)
    with pytest.raises(ReleaseConflictError):
        client.roll_back_release(expected_generation=1)
    assert client.get_status().desired_release == live


def test_each_outcome_has_its_exit_code_and_one_json_object(client, ngram_model, worse_model):
    live, worse = (
        run_json_command("publish", path)[1]["version"] for path in (ngram_model, worse_model)
    )
    for arguments, expected in [
        (("promote", live, "--wait", "--timeout", 0), (4, "timed_out", live)),
        (("promote", live, "--dry-run"), (0, "succeeded", live)),
        (("promote", worse, "--dry-run"), (3, "refused", worse)),
        (("promote", worse), (3, "refused", worse)),
        (("promote", "20270102-00000000"), (1, "failed", None)),
        (("rollback",), (1, "failed", None)),
        (("promote", worse, "--force"), (0, "succeeded", worse)),
        (("rollback", "--wait", "--timeout", 0), (4, "timed_out", live)),
    ]:
        exit_code, output = run_json_command(*arguments)
        assert (exit_code, output["outcome"], output.get("version")) == expected
        assert (output["error"] is None) == (exit_code == 0)
    exit_code, status = run_json_command("status", "--check")
    assert (exit_code, status["wanted"], len(status["problems"])) == (1, live, 1)


def test_a_job_is_submitted_awaited_refused_or_cancelled(
    client, settings, ngram_model, tmp_path, read_event_types
):
    client.promote_version(ngram_model)
    data_file = write_tsv(tmp_path / "swapped.tsv", SWAPPED_ROWS)
    exit_code, output = run_json_command(
        "submit", data_file, "--recipe", "ngram", "--wait", "--timeout", 0
    )
    assert (exit_code, output["outcome"], output["state"]) == (4, "timed_out", "queued")
    assert [client.cancel_job(output["id"]).state for _ in range(2)] == ["cancelled"] * 2
    job_id = client.submit_job(data_file, recipe="ngram", promote=True).id
    with pytest.raises(WaitTimeoutError):
        client.wait_for_job(job_id, 0)
    run_next_job(client.registry, settings, threading.Event())
    with pytest.raises(GateRefusedError):
        client.wait_for_job(job_id)
    refusal = client.list_history()[0]
    assert (refusal.job, refusal.by, refusal.version) == (
        job_id,
        "ci",
        client.get_job(job_id).version,
    )
    assert read_event_types()[1:] == ["job.finished", "promotion.refused", "job.finished"]
    with pytest.raises(NotFoundError):
        client.wait_for_job("0" * 12)


def test_a_job_that_ends_just_before_the_timeout_succeeds_without_a_worker(
    settings, tmp_path, monkeypatch
):
    def wait_after_training(client, *arguments, original=Client.wait_for_job, **options):
        wait_until(lambda: run_next_job(Registry(settings), settings, threading.Event()))
        return original(client, *arguments, **options)

    monkeypatch.setattr(Client, "wait_for_job", wait_after_training)
    data_file = write_tsv(tmp_path / "train.tsv", make_headlines(200))
    exit_code, output = run_json_command(
        "submit", data_file, "--recipe", "ngram", "--promote", "--wait", "--timeout", 0
    )
    assert (exit_code, output["state"], output["workers"]) == (0, "succeeded", 0)


def test_the_client_imports_no_torch_and_prints_nothing(
    settings, ngram_model, two_label_model, tmp_path
):
    program = """
import sys, slugline
client = slugline.Client()
client.promote_version(sys.argv[1]), client.compare_version(sys.argv[2], accept_labels=True)
client.submit_job(sys.argv[3]), client.get_status(), client.list_versions()
assert not {"torch", "transformers"} & set(sys.modules)
"""
    data_file = write_tsv(tmp_path / "train.tsv", make_headlines(200))
    command = [sys.executable, "-c", program, ngram_model, two_label_model, data_file]
    assert subprocess.check_output(command) == b""


def test_every_command_with_an_outcome_takes_json_and_every_wait_a_timeout():
    for name, command in get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert "--json" in flags or name in SERVICES | STREAMING_COMMANDS or command.hidden, name
        assert "--timeout" in flags or "--wait" not in flags, name
