"""A real worker process, from its input topic to its output topics."""

import base64
import json
import signal
import time

import pytest
from confluent_kafka import Producer

from slugline.classifier.classifier import Classifier
from slugline.kafka.topics import get_label_topic
from slugline_schemas.messages import DeadLetter, Result
from tests.support.deployment import THROTTLED_COMMAND, http_get, wait_until
from tests.support.models import train_checkpoint
from tests.support.news import make_articles, make_headlines, make_multi_label_headlines

OPTIONAL_RESULT_FIELDS = {"labels", "path", "carried", "relabelled", "corrected", "previous"}


def assert_results_are_complete_and_ordered(deployment):
    results = deployment.wait_for_all_results()
    assert sorted(int(result["id"]) for result in results) == list(range(deployment.sent_count))
    origins = [result["origin"] for result in results]
    for partition in range(4):
        offsets = [origin["offset"] for origin in origins if origin["partition"] == partition]
        assert offsets == sorted(offsets)


def test_results_have_the_models_labels_with_keys_and_headers(deployment, cascade_model):
    rows = make_headlines(500, seed=2, noise=0.3)
    deployment.send_headlines(rows)
    deployment.send_raw_record('{"headline": "足球比赛"}', key=b"k", headers=[("trace", None)])
    version = deployment.promote_checkpoint(cascade_model).version
    worker = deployment.start_service("worker")
    deployment.read_values(deployment.output_topic, 501)
    expected = Classifier(cascade_model, device="cpu").classify([row.text for row in rows])
    for message in deployment.read_messages(deployment.output_topic):
        result = Result.model_validate_json(message.value())
        assert set(Result.model_fields) ^ set(json.loads(message.value())) == OPTIONAL_RESULT_FIELDS
        assert dict(message.headers()) == {
            "label": result.label.encode(),
            "model_version": version.encode(),
        }
        if result.id is None:
            assert (message.key(), result.label) == (b"k", "sports")
        else:
            expected_result = expected[int(result.id)]
            assert (result.label, result.tier) == (
                expected_result["label"],
                expected_result["tier"],
            )
            assert message.partition() == result.origin.partition == int(result.id) % 4
    wait_until(lambda: deployment.count_committed() == 501)
    assert worker.read_metric("slugline_results_total") == 501
    assert http_get(worker.port, "/healthz")[0] == 200
    assert worker.terminate_and_wait() == 0
    assert deployment.get_status()["workers"] == []


def test_invalid_records_become_dead_letters_and_processing_continues(deployment, cascade_model):
    deployment.promote_checkpoint(cascade_model)
    oversized_value = json.dumps({"title": "x" * 2_000_000}).encode()
    invalid_values = [
        b"",
        "新闻".encode("gbk"),
        b'{"title": "cu',
        b"[]",
        b'{"title": " "}',
        b"[" * 9999,
        oversized_value,
    ]
    for value in [*invalid_values, None, json.dumps({"id": "long", "title": "足球" * 75_000})]:
        deployment.send_raw_record(value, partition=0)
    deployment.send_raw_record('{"title": "足球"}', key=b"k" * 1_040_000, partition=0)
    deployment.send_headlines(make_headlines(20))
    worker = deployment.start_service("worker")
    assert len(deployment.read_values(deployment.output_topic, 21)) == 21
    dead_letters = [
        DeadLetter(**fields) for fields in deployment.read_values(deployment.dead_letter_topic, 8)
    ]
    assert [dead_letter.origin.offset for dead_letter in dead_letters] == [0, 1, 2, 3, 4, 5, 6, 9]
    assert [
        base64.b64decode(dead_letter.value_base64) for dead_letter in dead_letters[:6]
    ] == invalid_values[:6]
    assert [dead_letter.truncated for dead_letter in dead_letters] == [False] * 6 + [True] * 2
    assert oversized_value.startswith(base64.b64decode(dead_letters[6].value_base64))
    wait_until(lambda: deployment.count_committed() == 30)
    assert "slugline_tombstones_total 1.0" in http_get(worker.port, "/metrics")[1]


def test_label_topics_receive_the_results_that_are_not_uncertain(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    stdout = deployment.run_cli(
        "create-topics", env={"SLUGLINE_WORKER__LABEL_TOPICS": "true"}
    ).stdout
    assert f"created {get_label_topic(deployment.output_topic, '科技')} 科技" in stdout
    deployment.send_headlines(make_headlines(100, seed=2))
    deployment.send_raw_record('{"title": "nba stars win the final"}')
    deployment.start_service("worker", worker__label_topics=True)
    results = deployment.read_values(deployment.output_topic, 101)
    assert any(result["uncertain"] for result in results)
    for label in ("sports", "科技"):
        confident_results = [
            result for result in results if result["label"] == label and not result["uncertain"]
        ]
        topic_results = deployment.read_values(
            get_label_topic(deployment.output_topic, label), len(confident_results)
        )
        assert sorted(topic_results, key=str) == sorted(confident_results, key=str)


def test_sigterm_in_mid_stream_causes_no_duplicates(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(10_000))
    worker = deployment.start_service("worker", program=THROTTLED_COMMAND)
    wait_until(lambda: deployment.count_committed() > 0)
    assert worker.terminate_and_wait() == 0
    committed_count = deployment.count_committed()
    assert committed_count == len(deployment.read_values(deployment.output_topic)) < 10_000
    deployment.start_service("worker")
    assert_results_are_complete_and_ordered(deployment)


def test_sigkill_in_mid_stream_loses_nothing(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(10_000))
    worker = deployment.start_service("worker", program=THROTTLED_COMMAND)
    wait_until(lambda: deployment.count_committed() > 0)
    worker.kill()
    committed_count = deployment.count_committed()
    assert committed_count <= len(deployment.read_values(deployment.output_topic)) < 10_000
    deployment.start_service("worker")
    assert len({result["id"] for result in deployment.wait_for_all_results()}) == 10_000


def test_a_second_worker_joins_and_leaves_with_no_duplicates(deployment, transformer_model):
    deployment.promote_checkpoint(transformer_model)
    first_worker = deployment.start_service("worker").wait_until_ready()
    second_worker = deployment.start_service("worker")

    def send_and_check_joined():
        deployment.send_headlines(make_headlines(400))
        return second_worker.find_log_events("Joined")

    wait_until(send_and_check_joined)
    deployment.send_headlines(make_headlines(5000))
    assert second_worker.terminate_and_wait() == 0
    deployment.send_headlines(make_headlines(5000))
    assert_results_are_complete_and_ordered(deployment)
    wait_until(
        lambda: (
            [len(event["partitions"]) for event in first_worker.find_log_events("Joined")]
            == [4, 2, 4]
        )
    )


def test_a_worker_suspended_past_its_session_timeout_rejoins(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    worker = deployment.start_service("worker").wait_until_ready()
    deployment.send_headlines(make_headlines(3000))
    worker.send_signal(signal.SIGSTOP)
    time.sleep(8)
    worker.send_signal(signal.SIGCONT)
    deployment.send_headlines(make_headlines(100))
    deployment.wait_for_all_results()
    wait_until(lambda: deployment.count_committed() == 3100)
    assert len(worker.find_log_events("Joined")) >= 2


def test_added_partitions_are_consumed(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.start_service("worker").wait_until_ready()
    deployment.set_input_partition_count(6)
    deployment.send_headlines(make_headlines(600), partition_count=6)
    assert len(deployment.wait_for_all_results()) == 600
    wait_until(lambda: deployment.count_committed(6) == 600)


def test_a_batch_over_the_topics_limit_is_split(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.set_output_max_message_bytes(4000)
    deployment.send_headlines(make_headlines(600))
    deployment.start_service("worker")
    assert_results_are_complete_and_ordered(deployment)


def test_results_that_the_broker_rejects_block_the_commit(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.set_output_max_message_bytes(100)
    worker = deployment.start_service("worker").wait_until_ready()
    deployment.send_headlines(make_headlines(300))
    wait_until(lambda: len(worker.find_log_events("Delivery failed")) >= 2)
    assert deployment.count_committed() == 0
    status, cause = http_get(worker.port, "/readyz")
    assert status == 503
    assert deployment.output_topic in cause
    assert "MessageSizeTooLarge" in cause
    deployment.set_output_max_message_bytes(1_000_000)
    assert_results_are_complete_and_ordered(deployment)
    worker.wait_until_ready()


@pytest.mark.parametrize("send_sigterm", [False, True])
def test_a_broker_outage_loses_nothing(deployment, ngram_model, send_sigterm):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(10_000))
    settings = {
        "kafka__delivery_timeout_seconds": 60 if send_sigterm else 3,
        "worker__grace_seconds": 2,
    }
    worker = deployment.start_service("worker", program=THROTTLED_COMMAND, **settings)
    wait_until(lambda: deployment.count_committed() > 0)
    worker.send_signal(signal.SIGSTOP)  # so that it has batches in flight during the outage
    deployment.stack.kafka.stop()
    worker.send_signal(signal.SIGCONT)
    if send_sigterm:
        assert worker.terminate_and_wait() == 0
    else:
        wait_until(lambda: worker.find_log_events("Delivery failed"))
    deployment.stack.kafka.start()
    if send_sigterm:
        deployment.start_service("worker")
    assert len({result["id"] for result in deployment.wait_for_all_results()}) == 10_000


def test_a_mistyped_topic_is_an_error_and_is_not_created(deployment):
    process = deployment.run_cli(
        "worker", env={"SLUGLINE_KAFKA__INPUT_TOPIC": "typo"}, expect_success=False
    )
    assert "no topic typo" in process.stderr
    assert "typo" not in deployment.admin.list_topics().topics


def test_a_result_goes_to_the_topic_of_each_of_its_labels(deployment, multi_label_model):
    deployment.promote_checkpoint(multi_label_model)
    deployment.run_cli("create-topics", env={"SLUGLINE_WORKER__LABEL_TOPICS": "true"})
    deployment.send_headlines(make_multi_label_headlines(60, seed=2))
    deployment.start_service("worker", worker__label_topics=True)
    confident_results = [
        result
        for result in deployment.read_values(deployment.output_topic, 60)
        if not result["uncertain"]
    ]
    expected_ids = sorted(
        result["id"] for result in confident_results if "sports" in result["labels"]
    )
    assert any("sports" in result["labels"][1:] for result in confident_results)
    topic_results = deployment.read_values(
        get_label_topic(deployment.output_topic, "sports"), len(expected_ids)
    )
    assert sorted(result["id"] for result in topic_results) == expected_ids
    stdout = deployment.run_cli("tail", "--label", "sports", "--limit", len(expected_ids)).stdout
    assert any(json.loads(line)["label"] != "sports" for line in stdout.splitlines())


def test_articles_are_fed_and_labelled_by_their_bodies(deployment, tmp_path):
    deployment.promote_checkpoint(train_checkpoint(tmp_path / "model", make_articles(300), "ngram"))
    rows, path = make_articles(20, seed=1), tmp_path / "articles.csv"
    path.write_text(
        "标题,正文\n" + "".join(f"{row.text},{row.body}\n" for row in rows), encoding="gb18030"
    )
    deployment.run_cli("feed", path)
    deployment.start_service("worker")
    labels_by_title = {
        result["title"]: result["label"]
        for result in deployment.read_values(deployment.output_topic, 20)
    }
    assert labels_by_title == {row.text: row.labels[0] for row in rows}


def test_a_keyed_result_goes_to_the_partition_that_a_java_client_would_choose(
    deployment, ngram_model
):
    deployment.promote_checkpoint(ngram_model)
    murmur2_producer = Producer(
        {"bootstrap.servers": deployment.stack.kafka.address, "partitioner": "murmur2"}
    )
    for index in range(1, 60):
        murmur2_producer.produce(
            deployment.input_topic, '{"title": "足球"}', key=f"键{index}" * index
        )
    assert murmur2_producer.flush(30) == 0
    deployment.start_service("worker")
    input_partitions = [
        result["origin"]["partition"]
        for result in deployment.read_values(deployment.output_topic, 59)
    ]
    messages = deployment.read_messages(deployment.output_topic)
    assert [message.partition() for message in messages] == input_partitions
    assert len(set(input_partitions)) == 4
