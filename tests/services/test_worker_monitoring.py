"""Shadows, drift, lag and `status`, on a running worker."""

import json
import os
import subprocess
import time

import pytest

from slugline.tables.rows import Row
from tests.support.deployment import SLUGLINE_COMMAND, wait_until
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines, replace_labels, write_tsv


def get_traffic_stats(deployment):
    return wait_until(deployment.registry.deployment_state.list_workers)[0].traffic


def start_shadow_command(deployment, version, *options):
    command = [*SLUGLINE_COMMAND, "shadow", version, *options]
    return subprocess.Popen(
        command, env=os.environ | deployment.env, stdout=subprocess.PIPE, text=True
    )


def test_a_shadow_reports_disagreements_and_does_not_change_the_output(
    deployment, ngram_model, tmp_path
):
    live_version = deployment.promote_checkpoint(ngram_model).version
    rows = replace_labels(make_headlines(600), {"sports": "finance", "finance": "sports"})
    candidate_version = deployment.publish_checkpoint(
        train_checkpoint(tmp_path / "swapped", rows, "ngram")
    )
    assert (
        "No worker" in deployment.run_cli("shadow", candidate_version, expect_success=False).stderr
    )
    worker = deployment.start_service("worker").wait_until_ready()
    with start_shadow_command(
        deployment, candidate_version, "--share", "0.5", "--json"
    ) as shadow_process:
        wait_until(lambda: worker.find_log_events("Shadowing"))
        second_shadow = deployment.run_cli("shadow", live_version, expect_success=False)
        assert f"is shadowing {candidate_version}" in second_shadow.stderr
        sent_rows = make_headlines(1000, seed=3)
        deployment.send_headlines(sent_rows)
        assert {result["model_version"] for result in deployment.wait_for_all_results()} == {
            live_version
        }
        wait_until(lambda: worker.read_metric("slugline_shadow_total") > 400)
        time.sleep(2)  # so that a heartbeat includes the last comparisons
        assert f"Shadow: {candidate_version} on 50%" in deployment.invoke_cli("status")
        shadow_process.terminate()
        report = json.loads(shadow_process.communicate()[0])
    assert 400 < report["compared"] + report["shed"] < 600
    sports, health = report["labels"]["sports"], report["labels"]["health"]
    assert (sports["agreement"], list(sports["instead"])) == (0, ["finance"])
    assert health["agreement"] == 1
    targets = {row.text: row.labels[0] for row in sent_rows}
    assert len(report["disagreements"]) == 12
    for example in report["disagreements"]:
        assert targets[example["title"]] == example["live"] != example["candidate"]
    assert deployment.count_records(deployment.output_topic) == 1000
    wait_until(lambda: deployment.registry.deployment_state.list_workers()[0].shadow is None)


def test_a_broken_or_abandoned_shadow_ends_and_processing_continues(
    deployment, ngram_model, two_label_model
):
    live_version = deployment.promote_checkpoint(ngram_model).version
    worker = deployment.start_service("worker").wait_until_ready()
    broken = deployment.publish_checkpoint(two_label_model)
    (deployment.directory / "store/checkpoints" / broken / "ngram.safetensors").write_bytes(b"cut")
    assert "damaged" in deployment.run_cli("shadow", broken, expect_success=False).stderr
    with start_shadow_command(deployment, live_version) as shadow_process:
        wait_until(lambda: worker.find_log_events("Shadowing"))
        shadow_process.kill()
    wait_until(
        lambda: deployment.registry.deployment_state.list_workers()[0].shadow is None,
        20,
    )
    deployment.send_headlines(make_headlines(20))
    assert len(deployment.wait_for_all_results()) == 20
    assert deployment.get_status()["workers"][0]["error"] is None


@pytest.mark.parametrize("model", ["ngram_model", "transformer_model"])
def test_drift_alerts_on_another_feed_only_and_changes_nothing(deployment, model, request):
    live_version = deployment.promote_checkpoint(request.getfixturevalue(model)).version
    worker = deployment.start_service("worker").wait_until_ready()
    deployment.send_headlines(make_headlines(600, seed=3))
    wait_until(lambda: get_traffic_stats(deployment).window == 600)
    stats = get_traffic_stats(deployment)
    assert len(stats.shifts) == 4
    assert 50 <= stats.rate <= 600  # 600 headlines, over one to a few seconds
    wait_until(lambda: get_traffic_stats(deployment).rate == 0)
    stdout = deployment.invoke_cli("status")
    assert all(phrase in stdout for phrase in (live_version, "Drift: none", "sports 20%"))
    deployment.send_headlines([Row(index, f"台风暴雨预警来袭沿海{index}") for index in range(2000)])
    wait_until(lambda: {"labels", "unknown"} <= set(get_traffic_stats(deployment).drift))
    assert worker.read_metric('slugline_drift{signal="unknown"}') > 1
    assert worker.find_log_events("drifted")
    status = deployment.get_status()
    assert ("unknown" in status["drift"], status["wanted"]) == (True, live_version)
    assert "DRIFTING" in deployment.invoke_cli("status")


@pytest.mark.parametrize("processes", [1, 2])
def test_lag_latency_and_stage_metrics_are_correct(deployment, ngram_model, processes):
    deployment.promote_checkpoint(ngram_model)
    worker = deployment.start_service("worker", worker__processes=processes).wait_until_ready()
    deployment.set_output_max_message_bytes(100)
    timestamp_ms = int(1000 * (time.time() - 100))
    for index in range(40):
        value = json.dumps({"id": index, "title": "足球"})
        deployment.producer.produce(
            deployment.input_topic, value, partition=index % 4, timestamp=timestamp_ms
        )
    deployment.producer.flush()
    wait_until(lambda: 100 < worker.read_metric("slugline_lag_seconds") < 160)
    wait_until(
        lambda: (
            worker.read_metric("slugline_ready") == 0
            and 0 < worker.read_metric("slugline_lag_records") <= 40
        )
    )
    deployment.set_output_max_message_bytes(1_000_000)
    wait_until(lambda: worker.read_metric("slugline_latency_seconds_count") == 40)
    buckets = [
        worker.read_metric(f'slugline_latency_seconds_bucket{{le="{bound}"}}')
        for bound in (60.0, 300.0)
    ]
    assert buckets == [0, 40]
    assert 100 < worker.read_metric("slugline_latency_seconds_sum") / 40 < 200
    wait_until(
        lambda: (
            worker.read_metric("slugline_lag_") == 0 and worker.read_metric("slugline_ready") == 1
        )
    )
    for stage in ("parse", "score", "deliver", "commit"):
        wait_until(
            lambda stage=stage: (
                worker.read_metric(f'slugline_stage_seconds_sum{{stage="{stage}"}}') > 0
            )
        )


def test_status_shows_the_jobs(deployment, tmp_path):
    data = write_tsv(tmp_path / "a.tsv", make_headlines(20))
    job = deployment.run_cli("submit", data, "--recipe", "ngram").stdout.strip()
    assert f"Job {job}: queued" in deployment.invoke_cli("status")


def test_status_watch_refreshes_and_survives_a_redis_outage(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    command = [*SLUGLINE_COMMAND, "status", "--watch"]
    env = os.environ | deployment.env
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as watch:
        try:
            assert any("Desired release" in line for line in watch.stdout)
            deployment.stack.redis.stop()
            assert any("Redis failed" in line for line in watch.stdout)
            deployment.stack.redis.start()
            assert any("Desired release" in line for line in watch.stdout)
        finally:
            watch.kill()
