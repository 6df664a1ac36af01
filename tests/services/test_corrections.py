"""Corrections end to end: ingestion, retraining, the gate and rollbacks."""

import json
import time

import pytest
import redis

from slugline.settings import TrainerSettings
from slugline.tables.rows import Row
from slugline_schemas.corrections import CorrectionBatch, RetrainingRound, StoredCorrection
from slugline_trainer.corrections import retraining
from tests.support.deployment import wait_until
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines, replace_labels, write_tsv

SWAPPED_LABELS = {"sports": "finance", "finance": "sports", "health": "travel", "travel": "health"}


@pytest.fixture(scope="module")
def weak_model(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("weak") / "model"
    return train_checkpoint(
        output_directory, make_headlines(15), "ngram", dev=make_headlines(400, seed=1)
    )


def get_correction_counts(deployment):
    return json.loads(deployment.invoke_cli("corrections", "--json"))


def wait_for_round(deployment, number):
    """Block until retraining round `number` has an outcome, and return the round."""
    rounds = deployment.registry.rounds
    wait_until(lambda: rounds.get_last_number() >= number and rounds.read_record(number).outcome)
    return rounds.read_record(number)


def test_valid_corrections_improve_the_live_model_and_wrong_ones_are_refused(
    deployment, weak_model
):
    first, store = deployment.promote_checkpoint(weak_model).version, deployment.registry.store
    deployment.start_service("worker")
    deployment.start_service("trainer", trainer__retrain_after=200)
    deployment.send_corrections(make_headlines(200, seed=2))
    second = wait_for_round(deployment, 1).version
    wait_until(
        lambda: (
            [worker.version for worker in deployment.registry.deployment_state.list_workers()]
            == [second]
        )
    )
    before, after = (store.read_manifest(version)[0] for version in (first, second))
    assert after.metrics.accuracy > before.metrics.accuracy + 0.03
    assert after.provenance.held_out_sha256 == before.provenance.held_out_sha256

    deployment.send_corrections(replace_labels(make_headlines(1000, seed=3), SWAPPED_LABELS))
    assert "less accurate" in wait_for_round(deployment, 2).error
    assert "less accurate" in deployment.invoke_cli("status")
    assert deployment.get_status()["wanted"] == second

    deployment.send_corrections(make_headlines(200, seed=4))
    assert wait_for_round(deployment, 3).version == deployment.get_status()["wanted"]
    assert [get_correction_counts(deployment)[key] for key in ("accepted", "set_aside")] == [
        400,
        1000,
    ]
    assert len(deployment.invoke_cli("corrections", "--show", "set-aside").splitlines()) == 1000
    assert "Retrained on 400 corrections, 200 new" in deployment.invoke_cli("history")


def test_wrong_corrections_are_set_aside_even_without_a_measurable_accuracy_drop(
    deployment, tmp_path
):
    rows, dev = make_headlines(6000, noise=0.2), make_headlines(500, seed=1, noise=0.2)
    first = deployment.promote_checkpoint(
        train_checkpoint(tmp_path / "model", rows, "ngram", dev=dev)
    ).version
    deployment.start_service("trainer", trainer__retrain_after=40)
    deployment.send_corrections(
        replace_labels(make_headlines(40, seed=3, labels=list(SWAPPED_LABELS)), SWAPPED_LABELS)
    )
    error = wait_for_round(deployment, 1).error
    assert "overrule confident predictions of the live version" in error
    assert "less accurate" not in error
    assert (deployment.get_status()["wanted"], get_correction_counts(deployment)["set_aside"]) == (
        first,
        40,
    )


def test_a_rollback_suspends_automatic_retraining(deployment, weak_model):
    first = deployment.promote_checkpoint(weak_model).version
    trainer = deployment.start_service("trainer", trainer__retrain_after=50)
    deployment.send_corrections(make_headlines(50, seed=2))
    wait_for_round(deployment, 1)
    deployment.run_cli("rollback")
    deployment.send_corrections(make_headlines(60, seed=3))
    wait_until(lambda: get_correction_counts(deployment)["waiting"] == 60)
    assert "waits for a person" in deployment.invoke_cli("status")
    with pytest.raises(AssertionError):
        wait_until(lambda: deployment.registry.rounds.get_last_number() > 1, 5)
    assert deployment.get_status()["wanted"] == first
    assert (
        deployment.run_cli("retrain", "--wait").stdout.strip() == deployment.get_status()["wanted"]
    )
    assert [get_correction_counts(deployment)[key] for key in ("accepted", "set_aside")] == [60, 50]
    assert trainer.terminate_and_wait() == 0


def test_a_job_queued_before_a_rollback_does_not_undo_it(
    deployment, weak_model, ngram_model, tmp_path
):
    first = deployment.promote_checkpoint(weak_model).version
    deployment.promote_checkpoint(ngram_model)
    data = write_tsv(tmp_path / "a.tsv", make_headlines(600, seed=6))
    job = deployment.run_cli(
        "submit", data, "--recipe", "ngram", "--promote", "--force"
    ).stdout.strip()
    deployment.run_cli("rollback")
    deployment.start_service("trainer")
    assert "published but not promoted" in wait_until(
        lambda: deployment.registry.jobs.get_state(job).error
    )
    assert deployment.get_status()["wanted"] == first


def test_a_new_label_is_served_only_after_an_operator_adds_it(deployment, ngram_model, tmp_path):
    deployment.promote_checkpoint(ngram_model)
    deployment.start_service("worker")
    deployment.start_service("trainer", trainer__retrain_after=10)
    rows = [Row(n, f"台风暴雨预警第{n}号", ("weather",)) for n in range(40)]
    deployment.run_cli(
        "correct", write_tsv(tmp_path / "a.tsv", [*rows, Row(0, "足球", ("sprots",))])
    )
    wait_until(
        lambda: get_correction_counts(deployment)["unknown_labels"] == {"weather": 40, "sprots": 1}
    )
    assert (
        "'wether'"
        in deployment.run_cli("retrain", "--add-label", "wether", expect_success=False).stderr
    )
    assert deployment.registry.rounds.get_last_number() == 0
    deployment.run_cli("retrain", "--add-label", "weather", "--wait")
    assert deployment.registry.release_log.read_latest_record().added == ["weather"]
    deployment.send_headlines([Row(0, "暴雨台风来了")])
    assert deployment.wait_for_all_results()[0]["label"] == "weather"


def test_corrections_survive_a_kill_and_a_redis_flush_and_are_retrained_on_schedule(
    deployment, weak_model
):
    deployment.promote_checkpoint(weak_model)
    trainer = deployment.start_service("trainer")
    invalid_values = [
        b"[]",
        b'{"title": "x"}',
        b'{"title": " ", "label": "a"}',
        b'{"title": "x", "label": " "}',
        b"\xff",
    ]
    for value in [
        *invalid_values,
        None,
        '\ufeff{"headline": "足球", "label": ["Sports"]}'.encode(),
    ]:
        deployment.producer.produce(deployment.corrections_topic, value)
    deployment.send_corrections(
        [*make_headlines(29, seed=2), Row(0, " " * 40_000 + "足球比赛", ("sports",))]
    )
    dead_letters = deployment.read_values(deployment.dead_letter_topic, len(invalid_values))
    assert {
        (dead_letter["reason"], dead_letter["origin"]["topic"]) for dead_letter in dead_letters
    } == {("bad_correction", deployment.corrections_topic)}
    wait_until(lambda: get_correction_counts(deployment)["waiting"] == 31)
    trainer.kill()
    redis.from_url(deployment.stack.redis.url).flushall()
    deployment.start_service("trainer", trainer__retrain_hours=0.0001)
    assert wait_for_round(deployment, 1).outcome == "promoted"
    assert get_correction_counts(deployment)["accepted"] == 31
    assert deployment.registry.release_log.read_latest_record().added == []


def test_the_last_correction_of_a_title_applies_despite_a_slow_clock(deployment, weak_model):
    deployment.promote_checkpoint(weak_model)
    deployment.start_service("trainer")
    producer, topic = deployment.producer, deployment.corrections_topic
    partition_count = len(producer.list_topics(topic).topics[topic].partitions)
    titles = [f"第{number}号消息" for number in range(40)]

    def send_corrections(label, partition_step, clock_error_seconds):
        for index, title in enumerate(titles):
            producer.produce(
                topic,
                json.dumps({"title": title, "label": label}),
                partition=index * partition_step % partition_count,
                timestamp=int((time.time() + clock_error_seconds) * 1000),
            )
        assert producer.flush(30) == 0

    send_corrections("sports", 1, 0)
    wait_until(lambda: get_correction_counts(deployment)["waiting"] == 40)
    send_corrections("finance", 2, -3600)
    wait_until(lambda: get_correction_counts(deployment)["superseded"] == 40)
    lines = deployment.invoke_cli("corrections", "--show", "waiting").splitlines()
    assert [json.loads(line)["label"] for line in lines] == [["finance"]] * 40


def test_a_distilled_model_is_retrained_with_its_teacher(
    deployment, ngram_model, backbone, tmp_path
):
    teacher = deployment.publish_checkpoint(ngram_model)
    options = {"backbone": backbone, "teacher": ngram_model}
    deployment.promote_checkpoint(
        train_checkpoint(
            tmp_path / "student", make_headlines(100), "transformer", export=False, **options
        )
    )
    correction = StoredCorrection(title="足球", label=["sports"])
    deployment.registry.corrections.create_record(1, CorrectionBatch(corrections=[correction]))
    assert (
        retraining.RetrainingScheduler(deployment.registry).start_round([], "test").teacher
        == teacher
    )


def test_corrections_become_due_when_a_promoted_version_adds_their_label(
    deployment, two_label_model, ngram_model
):
    registry, first = deployment.registry, deployment.promote_checkpoint(two_label_model).version
    correction = StoredCorrection(title="医院", label=["health"])
    registry.corrections.create_record(1, CorrectionBatch(corrections=[correction]))
    fields = {"labels": ["sports", "finance"], "version": first, "outcome": "promoted"}
    registry.rounds.create_record(1, RetrainingRound(number=1, through=1, job="a" * 12, **fields))
    deployment.promote_checkpoint(ngram_model)
    retraining.RetrainingScheduler(registry).start_round_if_due(
        TrainerSettings(retrain_after=1), "test"
    )
    assert [job.round for job in registry.jobs.list_unfinished_jobs()] == [2]


def test_two_trainers_start_one_round(deployment, weak_model):
    deployment.promote_checkpoint(weak_model)
    deployment.send_corrections(make_headlines(100, seed=2))
    trainers = [deployment.start_service("trainer", trainer__retrain_after=100) for _ in range(2)]
    wait_for_round(deployment, 1)
    assert [trainer.terminate_and_wait() for trainer in trainers] == [0, 0]
    assert sum(len(trainer.find_log_events("Queued a retraining")) for trainer in trainers) == 1
