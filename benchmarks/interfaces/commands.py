"""Timing each command in a new process, so that its start-up is included."""

from benchmarks.interfaces.scenario import Scenario
from tests.support.deployment import wait_until


def time_file_commands(scenario: Scenario) -> None:
    """Time the commands that need no service."""
    time_command, get_path = scenario.time_command, scenario.get_path
    model, file, trained = scenario.model, scenario.file, get_path("trained")
    time_command("--help")
    time_command("classify", file, "--model", model)
    for suffix in ("csv", "xlsx"):
        output_file = get_path(f"results.{suffix}")
        time_command(f"classify --out {suffix}", file, "--model", model, "--out", output_file)
    time_command("classify --explain", scenario.rare_file, "--model", model, "--explain")
    time_command("train --dry-run", file, "--dry-run")
    time_command("train", file, "--recipe", "ngram", "--out", trained)
    time_command("evaluate", model, file)
    report_options = ("--against", model, "--report", get_path("report.html"))
    time_command("evaluate --against --report", model, file, *report_options)
    time_command("find-label-errors", trained, file, "--out", get_path("errors.csv"))
    time_command("publish", trained)


def time_release_commands(scenario: Scenario) -> None:
    """Time the commands that read or change the store."""
    time_command, candidate = scenario.time_command, scenario.versions[0]
    time_command("promote --data", candidate, "--dry-run", "--data", scenario.file)
    time_command("promote", candidate)
    time_command("rollback")
    for name in ("versions", "history", "jobs"):
        time_command(name)
    time_command("cancel", time_command("submit", scenario.file, "--recipe", "ngram").strip())


def time_kafka_commands(scenario: Scenario) -> None:
    """Time the commands that read or write topics, and leave a worker running."""
    time_command, deployment = scenario.time_command, scenario.deployment
    time_command("create-topics")
    time_command("feed", scenario.file)
    row_count = len(scenario.rows)
    time_command("sample", "--count", row_count, "--out", scenario.get_path("sample.csv"))
    time_command("relabel", scenario.versions[0])
    time_command("tail", "--from-beginning", "--limit", row_count)
    with scenario.record_duration("worker, until ready"):
        deployment.start_service("worker").wait_until_ready()
    time_command("doctor")
    for _ in scenario.rare_rows:
        deployment.producer.produce(deployment.input_topic, b"{}")
    deployment.producer.flush()
    wait_until(lambda: deployment.count_committed() == row_count + len(scenario.rare_rows))
    time_command(
        "relabel --written-by", scenario.versions[0], "--written-by", scenario.versions[-1]
    )
    time_command("status")
    time_command("replay")


def time_correction_commands(scenario: Scenario) -> None:
    """Time the commands about corrections, with a trainer that retrains only on request."""
    time_command, deployment = scenario.time_command, scenario.deployment
    with scenario.record_duration("trainer, until ready"):
        trainer = deployment.start_service("trainer", trainer__retrain_after=0).wait_until_ready()
    time_command("correct", scenario.rare_file)
    corrections = deployment.registry.corrections
    with scenario.record_duration("trainer, storing the corrections"):
        wait_until(
            lambda: (
                sum(len(batch.corrections) for batch in corrections.read_records_after())
                >= len(scenario.rare_rows)
            )
        )
    time_command("corrections")
    time_command("review")
    time_command("retrain --wait", "--wait")
    trainer.terminate_and_wait()
