"""The control API on real services, with consoles on threads of the test process."""

import json
from contextlib import closing

import httpx2
import pytest

from slugline.client import Client
from slugline.settings import ConsoleSettings
from slugline_trainer.corrections.ingestion import CorrectionConsumer
from tests.support.console import (
    TOKENS_SETTING,
    build_result_fields,
    call_api,
    run_console_in_thread,
)
from tests.support.deployment import wait_until
from tests.support.news import make_headlines


@pytest.fixture
def settings(deployment):
    console = ConsoleSettings(tokens=TOKENS_SETTING, sample_fraction=1, send_withdrawals=True)
    return deployment.settings.model_copy(update={"console": console})


def send_results(deployment, version, titles, **fields):
    """Write a result for each of `titles`, as a worker that labels everything `sports` would."""
    for offset, title in enumerate(titles):
        origin = {"topic": deployment.input_topic, "partition": 0, "offset": offset}
        result = build_result_fields(title=title, model_version=version, origin=origin, **fields)
        deployment.producer.produce(deployment.output_topic, json.dumps(result), key=f"k{offset}")
    assert deployment.producer.flush(30) == 0


def test_two_consoles_share_a_decision_and_its_undo(deployment, settings, ngram_model):
    version = deployment.promote_checkpoint(ngram_model).version
    titles = ["Striker buys a bank", "UPDATE 1-Striker buys a bank"]
    for title in titles:
        deployment.send_raw_record(json.dumps({"title": title, "source": "Post"}), partition=0)
    send_results(deployment, version, titles)
    deployment.create_topic(f"{deployment.output_topic}.finance")
    # This topic rejects every record, which must delay no other.
    deployment.create_topic(f"{deployment.output_topic}.sports", **{"max.message.bytes": "100"})
    worker = settings.worker.model_copy(update={"label_topics": True})
    settings = settings.model_copy(update={"worker": worker})
    with run_console_in_thread(settings) as first, run_console_in_thread(settings) as second:
        wait_until(lambda: len(call_api(first, "viewer-1", "GET", "results")) == 2)
        (claim,) = call_api(first, "editor-1", "POST", "review/claims", json={"session": "a"})[
            "new"
        ]
        decision = {"item": claim["item"], "labels": ["weather"]}
        call_api(second, "editor-1", "POST", "review/decisions", 400, json=decision)
        decision["labels"] = ["Finance"]
        number = call_api(second, "editor-1", "POST", "review/decisions", json=decision)["number"]
        call_api(first, "editor-2", "POST", "review/decisions", 409, json=decision)
        call_api(first, "editor-2", "DELETE", f"review/decisions/{number}", 403)
        (correction,) = deployment.read_values(deployment.corrections_topic, 1)
        assert (correction["label"], correction["publisher"]) == (["finance"], "Post")

        with closing(CorrectionConsumer(deployment.registry, settings.kafka)) as consumer:

            def count_corrections(state):
                consumer.ingest_batch()
                return call_api(first, "viewer-1", "GET", "corrections")[state]

            wait_until(lambda: count_corrections("waiting") == 1)
            call_api(first, "editor-1", "DELETE", f"review/decisions/{number}")
            wait_until(lambda: count_corrections("superseded") == 1)
            assert count_corrections("waiting") == 0

    for topic, first_index in [
        (deployment.output_topic, 0),
        (f"{deployment.output_topic}.finance", 1),
    ]:
        for offset in range(2):
            results = [
                json.loads(message.value())
                for message in deployment.read_messages(topic)
                if message.key() == b"k%d" % offset
            ]
            expected = [("sports", None), ("finance", True), ("sports", False)][first_index:]
            assert [(result["label"], result.get("corrected")) for result in results] == expected
            assert {result["origin"]["offset"] for result in results} == {offset}
    dead_letters = deployment.read_values(deployment.dead_letter_topic)
    assert [letter["destination"] for letter in dead_letters] == [
        f"{deployment.output_topic}.sports"
    ] * 4


def test_a_poor_version_raises_the_alarm_in_status_and_metrics(deployment, settings, ngram_model):
    version = deployment.promote_checkpoint(ngram_model).version
    true_labels = {row.text: row.labels for row in make_headlines(35)}
    send_results(deployment, version, true_labels)
    with run_console_in_thread(settings) as url:
        wait_until(lambda: len(call_api(url, "viewer-1", "GET", "results")) == 35)
        request = {"session": "a", "count": 10}
        while claims := call_api(url, "editor-1", "POST", "review/claims", json=request)["new"]:
            for claim in claims:
                decision = {"item": claim["item"], "labels": true_labels[claim["item"]["title"]]}
                call_api(url, "editor-1", "POST", "review/decisions", json=decision)

    # The next console knows the reviews, and sends what the first one had not sent.
    with run_console_in_thread(settings) as url:
        wait_until(lambda: call_api(url, "viewer-1", "GET", "overview")["accuracy"])
        metrics = httpx2.get(f"{url}/metrics", trust_env=False).text
        assert f'slugline_live_accuracy{{version="{version}"}} 0.2\n' in metrics
        assert f'slugline_live_accuracy_alarm{{version="{version}"}} 1.0\n' in metrics
        wait_until(
            lambda: (
                {value["title"] for value in deployment.read_values(deployment.corrections_topic)}
                == true_labels.keys()
            )
        )
    assert "Live accuracy: BELOW 80%: 20.0% on 35 random results (95% interval 10.0% to 35.9%)" in (
        Client(settings).get_status().format_lines()
    )


def test_a_token_swaps_a_model_and_the_history_names_its_owner(
    deployment, settings, ngram_model, two_label_model
):
    first, second = map(deployment.publish_checkpoint, (ngram_model, two_label_model))
    with run_console_in_thread(settings) as url:
        call_api(url, "admin-1", "POST", "promotions", json={"version": first})
        refusal = call_api(url, "admin-1", "POST", "promotions", 409, json={"version": second})
        assert "travel" in refusal["report"]["removed"]
        request = {"version": second, "force": True, "expected_generation": 0}
        call_api(url, "admin-1", "POST", "promotions", 409, json=request)
        request |= {"expected_generation": 1, "wait_seconds": 0.1}
        call_api(url, "admin-1", "POST", "promotions", 504, json=request)  # no worker is running
        assert call_api(url, "viewer-1", "GET", "status")["wanted"] == second
        assert call_api(url, "admin-1", "POST", "rollbacks", json={})["version"] == first
        history = call_api(url, "viewer-1", "GET", "history")
        assert [entry["action"] for entry in history] == [
            "rollback",
            "promote",
            "refuse",
            "promote",
        ]
        assert {entry["by"] for entry in history} == {"admin-1"}
        call_api(url, "viewer-1", "GET", f"jobs/{'0' * 12}", 404)
