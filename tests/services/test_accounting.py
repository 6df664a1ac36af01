"""Every input offset is accounted for, in bounded memory, whatever happens to the topics."""

import base64
import json
import signal
import sys
import time
from contextlib import closing

import kafka
import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

from slugline.kafka.connection import create_client
from slugline.kafka.consumer import GroupConsumer
from slugline.kafka.producer import DeliveryError
from slugline.kafka.producer import Producer as SluglineProducer
from slugline.kafka.records import OutgoingRecord
from slugline.kafka.topic_reader import TopicReader
from slugline.kafka.topics import get_label_topic
from tests.support.deployment import http_get, wait_until
from tests.support.news import make_headlines

BOTH_MODES = pytest.mark.parametrize("exactly_once", [False, True])
# Logs the number of models in memory on SIGUSR1, without collecting garbage first.
MODEL_COUNT_SCRIPT = """
import gc, signal, structlog
from slugline.classifier.classifier import Classifier
from slugline.cli import main
def log_model_count(*_):
    count = sum(type(item) is Classifier for item in gc.get_objects())
    structlog.get_logger().info("Counted", count=count)
signal.signal(signal.SIGUSR1, log_model_count)
main()
"""


def read_committed(deployment, topic):
    """Return the records of `topic`, which may also have transaction markers."""
    with closing(TopicReader(deployment.settings.kafka, topic)) as reader:
        return list(reader.read_records(reader.offset_ranges))


@BOTH_MODES
def test_a_recreated_topic_is_read_whole_with_new_origins(deployment, ngram_model, exactly_once):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(200))
    worker = deployment.start_service("worker", worker__exactly_once=exactly_once)
    wait_until(lambda: deployment.count_committed() == 200)
    worker.send_signal(signal.SIGSTOP)
    deployment.delete_topic(deployment.input_topic)
    deployment.create_topic(deployment.input_topic)
    deployment.send_headlines(make_headlines(400))
    time.sleep(0.5)
    worker.send_signal(signal.SIGCONT)

    wait_until(lambda: len(read_committed(deployment, deployment.output_topic)) >= 600)
    records = read_committed(deployment, deployment.output_topic)
    results = [json.loads(record.value) for record in records]
    assert sorted(int(result["id"]) for result in results) == list(range(600))
    assert len({json.dumps(result["origin"]) for result in results}) == 600
    wait_until(lambda: deployment.count_committed() == 400)
    assert worker.read_metric('slugline_input_resets_total{reason="recreated"}') == 1
    assert worker.read_metric("slugline_expired_records_total") == 0


def test_an_offset_that_was_committed_for_a_deleted_topic_is_ignored(deployment):
    deployment.send_headlines(make_headlines(8))
    with closing(GroupConsumer(deployment.settings.kafka)) as consumer:
        own_metadata = consumer.get_offset_metadata(deployment.input_topic)
        cluster_id, _, _ = own_metadata.partition("/")
        metadata_values = [own_metadata, f"{cluster_id}/old", "mirrored/old", ""]
        settings = deployment.settings.kafka
        with closing(
            create_client(KafkaConsumer, settings, group_id=deployment.group)
        ) as committer:
            offsets = {
                kafka.TopicPartition(deployment.input_topic, partition): OffsetAndMetadata(
                    1, metadata
                )
                for partition, metadata in enumerate(metadata_values)
            }
            committer.commit(offsets)
        wait_until(consumer.join_group)
        records = []
        wait_until(lambda: records.extend(consumer.poll(10)) or len(records) >= 5)
    positions = sorted((record.partition, record.offset) for record in records)
    assert positions == [(0, 1), (1, 0), (1, 1), (2, 1), (3, 1)]


@BOTH_MODES
def test_deleted_and_aborted_offsets_are_counted_or_committed(
    deployment, ngram_model, exactly_once
):
    topic = deployment.input_topic
    options = {"bootstrap.servers": deployment.stack.kafka.address, "log_level": 0}
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(100), partition_count=2)
    with closing(Consumer(options | {"group.id": deployment.group})) as consumer:
        wait_until(lambda: deployment.count_committed() == 0)  # the coordinator is ready
        consumer.commit(offsets=[TopicPartition(topic, 0, 10)], asynchronous=False)
    # Partition 0 loses 30 unread records. Partition 1 is empty, and the group has no offset in it.
    for future in deployment.admin.delete_records(
        [TopicPartition(topic, 0, 40), TopicPartition(topic, 1, 50)]
    ).values():
        future.result()
    producer = Producer(options | {"transactional.id": f"{deployment.group}.feed"})
    producer.init_transactions(30)
    producer.begin_transaction()
    for _ in range(20):
        producer.produce(topic, b"aborted", partition=2)
    producer.flush(30)
    producer.abort_transaction(30)

    worker = deployment.start_service("worker", worker__exactly_once=exactly_once)
    wait_until(lambda: deployment.count_committed() == 50 + 50 + 21)
    (event,) = wait_until(lambda: worker.find_log_events("deleted before they were read"))
    assert (event["partition"], event["count"]) == (0, 30)
    assert worker.read_metric("slugline_expired_records_total") == 30
    assert wait_until(lambda: worker.read_metric("slugline_results_total")) == 10


def test_compressed_records_of_any_size_fit_in_bounded_memory(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    worker = deployment.start_service("worker").wait_until_ready()
    initial_bytes = psutil.Process(worker.pid).memory_info().rss
    options = {"compression_type": "zstd", "batch_size": 20_000_000, "max_request_size": 10**9}
    address = deployment.stack.kafka.address
    large_value = json.dumps({"title": "足球", "padding": "x" * 900_000}).encode()
    with closing(KafkaProducer(bootstrap_servers=address, **options)) as producer:
        for value in [b"x" * 150_000_000, *[large_value] * 300]:
            producer.send(deployment.input_topic, value, partition=0)
    peak_bytes = 0

    def is_done():
        nonlocal peak_bytes
        peak_bytes = max(peak_bytes, psutil.Process(worker.pid).memory_info().rss)
        return deployment.count_records(deployment.output_topic) == 300

    wait_until(is_done)
    assert peak_bytes - initial_bytes < 100_000_000
    (dead_letter,) = deployment.read_values(deployment.dead_letter_topic, 1)
    assert (dead_letter["reason"], dead_letter["truncated"]) == ("too_large", True)
    assert "got 1500000" in dead_letter["detail"]


@BOTH_MODES
def test_the_output_topic_continues_without_a_label_topic(
    deployment, two_label_model, exactly_once
):
    deployment.promote_checkpoint(two_label_model)
    missing_topic, compacted_topic = (
        get_label_topic(deployment.output_topic, label) for label in ("sports", "finance")
    )
    deployment.create_topic(compacted_topic, **{"cleanup.policy": "compact"})
    # The broker creates topics on demand, but not one whose name collides with an existing one.
    colliding_topic = f"{deployment.output_topic}_sports"
    deployment.create_topic(colliding_topic)
    rows = make_headlines(40, labels=["sports", "finance"])
    deployment.send_headlines(rows)
    worker = deployment.start_service(
        "worker",
        worker__label_topics=True,
        worker__exactly_once=exactly_once,
    )
    wait_until(lambda: deployment.count_committed() == 40)
    assert wait_until(lambda: worker.read_metric("slugline_results_total") == 40)
    copy_count = 40 - worker.read_metric("slugline_uncertain_total")
    assert worker.read_metric('slugline_dead_letters_total{reason="no_label_topic"}') == copy_count
    assert http_get(worker.port, "/readyz")[0] == 200
    causes = {event["topic"]: event["cause"] for event in worker.find_log_events("A label topic")}
    assert "UnknownTopic" in causes[missing_topic]
    assert "without key" in causes[compacted_topic]

    if not exactly_once:
        results = [message.value() for message in deployment.read_messages(deployment.output_topic)]
        dead_letters = deployment.read_values(deployment.dead_letter_topic)
        assert len(dead_letters) == copy_count > 0
        diverted_values = [base64.b64decode(fields["value_base64"]) for fields in dead_letters]
        for dead_letter, value in zip(dead_letters, diverted_values, strict=True):
            assert value in results
            label = json.loads(value)["label"]
            assert dead_letter["destination"] == get_label_topic(deployment.output_topic, label)

    deployment.delete_topic(colliding_topic)

    def send_and_check_routed():
        deployment.send_headlines(make_headlines(2, labels=["sports"]))
        is_created = missing_topic in deployment.admin.list_topics().topics
        return is_created and deployment.count_records(missing_topic)

    wait_until(send_and_check_routed)

    if not exactly_once:
        deployment.delete_topic(compacted_topic)
        deployment.create_topic(compacted_topic)
        deployment.run_cli("replay")
        copies = read_committed(deployment, missing_topic) + read_committed(
            deployment, compacted_topic
        )
        copied_values = [record.value for record in copies]
        assert all(copied_values.count(value) == 1 for value in diverted_values)
        assert all(dict(record.headers).keys() == {"label", "model_version"} for record in copies)


def test_a_rejected_record_is_reported_with_the_brokers_reason(deployment):
    topic = f"{deployment.group}.compacted"
    deployment.create_topic(topic, **{"cleanup.policy": "compact"})
    with closing(SluglineProducer(deployment.settings.kafka)) as producer:
        records = [OutgoingRecord(topic, b"value", key) for key in (b"a", b"b", b"c", b"d", None)]
        with pytest.raises(DeliveryError, match="without key") as raised:
            producer.send(records)
    assert "max.message.bytes" not in str(raised.value)


def test_swaps_leave_only_the_live_and_the_previous_model_in_memory(
    deployment, ngram_model, two_label_model, multi_label_model
):
    worker = deployment.start_service("worker", program=[sys.executable, "-c", MODEL_COUNT_SCRIPT])
    checkpoints = [ngram_model, two_label_model, multi_label_model] * 2
    for swap_count, checkpoint in enumerate(checkpoints, start=1):
        deployment.promote_checkpoint(checkpoint)
        wait_until(lambda count=swap_count: len(worker.find_log_events("Serving")) == count)
        deployment.send_headlines(make_headlines(4))
        deployment.wait_for_all_results()

    def has_two_models():
        worker.send_signal(signal.SIGUSR1)
        return [event["count"] for event in worker.find_log_events("Counted")][-1:] == [2]

    wait_until(has_two_models, timeout_seconds=10)
