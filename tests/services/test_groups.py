"""Deployments that leave `kafka.group` unset, and read the same input topic."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewTopic

from slugline.kafka.groups import inherit_worker_offsets
from slugline.settings import KafkaSettings
from tests.support.deployment import PARTITION_COUNT, wait_until
from tests.support.news import make_headlines


def open_group(deployment, group):
    options = {"bootstrap.servers": deployment.stack.kafka.address, "group.id": group}
    return closing(Consumer(options | {"log_level": 0}))


def commit_offset(deployment, group, offset, **metadata):
    """Commit `offset` in every partition of the input. Release 0.1.0 wrote no `metadata`."""
    partitions = [
        TopicPartition(deployment.input_topic, index, offset, **metadata)
        for index in range(PARTITION_COUNT)
    ]
    with open_group(deployment, group) as consumer:
        consumer.committed(partitions, 30)  # waits for the coordinator
        consumer.commit(offsets=partitions, asynchronous=False)


def read_offset(deployment, group):
    with open_group(deployment, group) as consumer:
        (partition,) = consumer.committed([TopicPartition(deployment.input_topic, 0)], 30)
    return max(0, partition.offset)


def write_result(deployment):
    deployment.producer.produce(deployment.output_topic, b"{}")
    assert deployment.producer.flush(30) == 0


def test_an_upgraded_deployment_resumes_and_a_second_one_labels_everything(deployment, ngram_model):
    del deployment.env["SLUGLINE_KAFKA__GROUP"]
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(40))
    commit_offset(deployment, "slugline", 10)
    write_result(deployment)
    second_topic = f"{deployment.output_topic}2"
    deployment.admin.create_topics([NewTopic(second_topic, PARTITION_COUNT)])[second_topic].result()
    workers = [
        deployment.start_service("worker", kafka__output_topic=topic)
        for topic in (deployment.output_topic, second_topic)
    ]
    for worker in workers:
        worker.wait_until_ready()
    deployment.send_headlines(make_headlines(40))

    def read_ids(topic):
        return sorted(int(result["id"]) for result in deployment.read_values(topic) if result)

    wait_until(lambda: read_ids(second_topic) == list(range(80)))
    wait_until(lambda: read_ids(deployment.output_topic) == list(range(40, 80)))


@pytest.mark.parametrize(
    ("has_results", "metadata", "expected_offset"),
    [
        pytest.param(True, {}, 5, id="an upgrade"),
        pytest.param(False, {}, 0, id="a new deployment beside one of 0.1.0"),
        pytest.param(True, {"metadata": "ids"}, 0, id="beside a current deployment"),
    ],
)
def test_offsets_are_inherited_once_and_only_if_they_are_the_deployments_own(
    deployment, has_results, metadata, expected_offset
):
    kafka = KafkaSettings(
        bootstrap_servers=deployment.stack.kafka.address,
        input_topic=deployment.input_topic,
        output_topic=deployment.output_topic,
    )
    commit_offset(deployment, "slugline", 5, **metadata)
    if has_results:
        write_result(deployment)
    inherit_worker_offsets(kafka, kafka.input_topics)
    assert read_offset(deployment, kafka.worker_group) == expected_offset
    commit_offset(deployment, "slugline", 9, **metadata)
    write_result(deployment)
    inherit_worker_offsets(kafka, kafka.input_topics)
    assert read_offset(deployment, kafka.worker_group) == expected_offset


@pytest.mark.parametrize("is_origin", [True, False], ids=["its own input", "an added input"])
def test_of_several_inputs_only_the_origin_of_the_results_inherits(deployment, is_origin):
    topics = [deployment.input_topic, deployment.corrections_topic]
    kafka = KafkaSettings(
        bootstrap_servers=deployment.stack.kafka.address,
        input_topic=topics,
        output_topic=deployment.output_topic,
    )
    commit_offset(deployment, "slugline", 5)
    origin = {"topic": topics[0] if is_origin else topics[1]}
    result = {"label": "a", "model_version": "b", "origin": origin}
    deployment.producer.produce(deployment.output_topic, json.dumps(result))
    assert deployment.producer.flush(30) == 0
    inherit_worker_offsets(kafka, topics)
    assert read_offset(deployment, kafka.worker_group) == (5 if is_origin else 0)
