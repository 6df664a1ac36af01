"""The programs in examples/, run as they are against the local stack."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.deployment import wait_until
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines
from tests.support.webhooks import WebhookReceiver

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(deployment, *command, **env):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(command, env=os.environ | deployment.env | path | env, text=True)


def test_fed_headlines_reach_the_subscriber_once_and_the_latest_is_kept(
    deployment, ngram_model, tmp_path
):
    deployment.promote_checkpoint(ngram_model)
    deployment.start_service("worker")
    assert "Sent 3 " in run_example(deployment, sys.executable, EXAMPLES / "feed.py")
    results = {
        result["id"]: result for result in deployment.read_values(deployment.output_topic, 3)
    }
    relabelled = results["a3"] | {"label": "travel", "relabelled": True}
    records = {
        message.key().decode(): message
        for message in deployment.read_messages(deployment.output_topic)
    }
    for result in (results["a3"], relabelled):
        partition = records["a3"].partition()
        deployment.producer.produce(
            deployment.output_topic, json.dumps(result), partition=partition
        )
    assert deployment.producer.flush(30) == 0

    command = [sys.executable, EXAMPLES / "subscribe.py", file := tmp_path / "results.db"]
    env = os.environ | deployment.env
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as subscriber:
        try:
            output = [subscriber.stdout.readline().split()[1] for _ in range(4)]
            assert sorted(output) == ["finance", "sports", "travel", "科技"]
            with closing(sqlite3.connect(file)) as database:
                query = "SELECT labels FROM results ORDER BY labels"
                latest = [("finance",), ("sports",), ("travel",)]
                wait_until(lambda: database.execute(query).fetchall() == latest)
        finally:
            subscriber.terminate()


def test_the_swap_script_changes_a_workers_model_and_changes_it_back(
    deployment, ngram_model, tmp_path
):
    old = deployment.promote_checkpoint(ngram_model).version
    worker = deployment.start_service("worker")
    directory = train_checkpoint(tmp_path / "new", make_headlines(600, seed=2), "ngram")
    worker.wait_until_ready()
    output = run_example(deployment, EXAMPLES / "swap.sh", directory)
    new = deployment.publish_checkpoint(directory)
    assert new != old
    assert re.findall(r"^\S+-\w{6} +(\d{8}-\w{8}) ", output, re.MULTILINE) == [new, old]


def test_the_ci_script_keeps_only_a_version_that_passes_and_serves(
    deployment, ngram_model, two_label_model, tmp_path
):
    script = EXAMPLES / "ci.sh"
    old = deployment.promote_checkpoint(ngram_model).version
    directory = train_checkpoint(tmp_path / "new", make_headlines(600, seed=2), "ngram")
    with pytest.raises(subprocess.CalledProcessError) as error_info:  # no worker is running
        run_example(deployment, script, directory, TIMEOUT_SECONDS="0")
    assert (error_info.value.returncode, error_info.value.output) == (4, f"Rolled back to {old}.\n")

    with WebhookReceiver() as receiver:
        worker = deployment.start_service("worker", notifications__webhook_url=receiver.url)
        worker.wait_until_ready()
        with pytest.raises(subprocess.CalledProcessError) as error_info:
            run_example(deployment, script, two_label_model)
        assert error_info.value.returncode == 3
        output = run_example(deployment, script, directory)
        assert output == f"{deployment.publish_checkpoint(directory)} is live.\n"
        wait_until(lambda: len(receiver.list_events()) == 2)
    event_types = [event["type"] for event in receiver.list_events()]
    assert event_types == ["promotion.refused", "release.promoted"]
