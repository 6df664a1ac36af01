"""Realistic input records (ninjs, compression, headers), and the replay of dead letters."""

import json
import sys

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.deployment import wait_until
from tests.support.news import make_headlines

NINJS_ITEM = {
    "uri": "urn:example:story:1",
    "type": "text",
    "language": "zh",
    "headlines": [{"role": "main", "value": "ＮＢＡ&nbsp;<b>球队</b>  冠军"}],
    "serial": 10**30 + 1,
}
TRACE_HEADERS = [("traceparent", b"00-ab-cd-01"), ("tracestate", b"")]


def test_ninjs_is_read_with_its_chosen_fields_and_trace_headers_carried(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_raw_record(
        json.dumps(NINJS_ITEM),
        headers=[TRACE_HEADERS[0], ("tracestate", None), ("secret", b"x"), ("label", b"x")],
    )
    deployment.start_service(
        "worker",
        worker__text_field="headlines.0.value",
        worker__id_field="uri",
        worker__carry_fields="serial, headlines.0.role,absent",
        worker__carry_headers="traceparent,tracestate,label",
    )
    (result,) = deployment.read_values(deployment.output_topic, 1)
    assert (result["id"], result["label"]) == (NINJS_ITEM["uri"], "sports")
    assert result["carried"] == {"serial": 10**30 + 1, "headlines.0.role": "main", "absent": None}
    headers = deployment.read_messages(deployment.output_topic)[0].headers()
    assert (headers[0], headers[2:]) == (("label", b"sports"), TRACE_HEADERS)


def test_every_codec_is_read_and_one_can_be_written(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        options = {"bootstrap.servers": deployment.stack.kafka.address, "compression.type": codec}
        producer = Producer(options | {"linger.ms": 200})
        for row in make_headlines(50):
            producer.produce(deployment.input_topic, row.text * 5, partition=0)
        assert producer.flush(30) == 0
    deployment.start_service(
        "worker", worker__plain_text=True, kafka__client__compression_type="zstd"
    )
    labels = [result["label"] for result in deployment.read_values(deployment.output_topic, 200)]
    assert labels == [row.labels[0] for row in make_headlines(50)] * 4


def read_input_records(deployment, start_offset, count):
    """Return (key, value, headers) of `count` input records; partition 0 from `start_offset`."""
    consumer = Consumer({"bootstrap.servers": deployment.stack.kafka.address, "group.id": "test"})
    consumer.assign(
        [
            TopicPartition(deployment.input_topic, partition, offset)
            for partition, offset in enumerate([start_offset, 0, 0, 0])
        ]
    )
    messages = []

    def consume_and_check_count():
        messages.extend(consumer.consume(count, 0.2))
        return len(messages) >= count

    wait_until(consume_and_check_count)
    consumer.close()
    return {
        (message.key(), message.value(), tuple(message.headers() or ())) for message in messages
    }


def test_replay_sends_each_dead_letter_once_and_unchanged(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    originals = {
        (b"k", '{"name": "足球比赛"}'.encode(), (*TRACE_HEADERS, ("other", b"\xff"))),
        (None, json.dumps({"name": "银行利率", "rest": "x" * 900_000}).encode(), ()),
        (None, b'{"name": "nba"}', (("big", bytes(5000)),)),
    }
    for key, value, headers in originals:
        deployment.send_raw_record(value, key=key, headers=list(headers), partition=0)
    worker = deployment.start_service("worker")
    deployment.read_values(deployment.dead_letter_topic, 3)
    assert worker.terminate_and_wait() == 0
    # A worker's crash can leave a duplicate dead letter.
    duplicate = deployment.read_messages(deployment.dead_letter_topic)[0]
    deployment.producer.produce(deployment.dead_letter_topic, duplicate.value(), partition=0)
    deployment.producer.produce(deployment.dead_letter_topic, b"not a dead letter")
    deployment.producer.flush()

    assert "Would send 3 " in deployment.run_cli("replay", "--dry-run").stdout
    stdout = deployment.run_cli("replay").stdout
    assert all(phrase in stdout for phrase in ("Sent 3 ", "3 no_text", "1 skipped: a duplicate"))
    deployment.producer.produce(deployment.dead_letter_topic, duplicate.value(), partition=0)
    deployment.producer.flush()
    assert "Sent 0 " in deployment.run_cli("replay").stdout
    # Kafka deletes the offsets of an idle group in the same way.
    group = f"{deployment.group}.replay"
    deployment.admin.delete_consumer_groups([group])[group].result()
    assert "Sent 0 " in deployment.run_cli("replay").stdout
    assert read_input_records(deployment, start_offset=3, count=3) == originals
    deployment.start_service("worker", worker__text_field="name")
    titles = [result["title"] for result in deployment.read_values(deployment.output_topic, 3)]
    assert sorted(titles) == ["nba", "足球比赛", "银行利率"]


# The process exits with its second transaction written but not committed.
KILLED_REPLAY_SCRIPT = """
import itertools, os
from slugline.cli import main
from slugline.kafka.transactions import TransactionalProducer
wait_for_request, call_counter = TransactionalProducer._wait_for_request, itertools.count()
def wait_then_exit(*args):
    wait_for_request(*args)
    if next(call_counter) == 3:
        os._exit(9)
TransactionalProducer._wait_for_request = wait_then_exit
main()
"""


def test_a_killed_replay_is_resumed_and_an_oversized_record_blocks_nothing(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_raw_record(json.dumps({"name": "x" * 2_000_000}), partition=0)
    for index in range(500):
        deployment.producer.produce(
            deployment.input_topic, json.dumps({"id": index, "name": "nba"})
        )
    worker = deployment.start_service("worker")
    deployment.read_values(deployment.dead_letter_topic, 501)
    assert worker.terminate_and_wait() == 0
    replay = deployment.start_service(
        "replay", program=[sys.executable, "-c", KILLED_REPLAY_SCRIPT]
    )
    assert replay.wait(60) == 9
    assert "Sent 30" in deployment.run_cli("replay").stdout
    worker = deployment.start_service("worker", worker__text_field="name")
    deployment.read_values(deployment.output_topic, 500)
    assert worker.terminate_and_wait() == 0
    results = deployment.read_values(deployment.output_topic)
    assert sorted(int(result["id"]) for result in results) == list(range(500))
