"""Three brokers: replication, a short form of the soak test, and a test of the soak's auditor."""

import sys
from contextlib import closing

import pytest
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from benchmarks.soak import FAULT_COUNTS, list_failures, run_soak
from slugline.operations.doctor.kafka_checks import check_kafka
from tests.support.auditor import FAILURE_KINDS, Auditor
from tests.support.cluster import ReplicatedDeployment, open_cluster_stack
from tests.support.deployment import PARTITION_COUNT, wait_until
from tests.support.news import make_headlines

NO_FAILURES = dict.fromkeys(FAILURE_KINDS, 0)
# A faulty worker: delivery returns 30 s before it sends the batch, so the offsets commit first.
EARLY_COMMIT_WORKER = """
import threading
from slugline.cli import main
from slugline_worker.delivery import Delivery
deliver_batch = Delivery.deliver_batch
Delivery.deliver_batch = lambda *arguments: threading.Timer(30, deliver_batch, arguments).start()
main()
"""


@pytest.fixture(scope="module")
def cluster_stack(tmp_path_factory):
    with open_cluster_stack(tmp_path_factory.mktemp("cluster")) as stack:
        yield stack


@pytest.fixture
def replicated_deployment(cluster_stack, tmp_path):
    for node in cluster_stack.kafka.nodes.values():
        if node.process is None:  # a test failed while it had the node stopped
            node.start()
    with closing(ReplicatedDeployment(cluster_stack, tmp_path)) as deployment:
        yield deployment
    for log_path in tmp_path.glob("*.log"):
        print(log_path.read_text())


def test_topics_are_replicated_by_default_and_doctor_finds_those_that_are_not(
    replicated_deployment,
):
    deployment = replicated_deployment
    partitions = wait_until(lambda: deployment.list_partitions(deployment.output_topic))
    assert {len(partition.replicas) for partition in partitions} == {3}
    resource = ConfigResource(ResourceType.TOPIC, deployment.output_topic)
    configs = deployment.admin.describe_configs([resource])[resource].result()
    assert configs["min.insync.replicas"].value == "2"
    assert not [finding for finding in check_kafka(deployment.settings) if finding.fault]

    for topic in (NewTopic("one-replica", 1, 1), NewTopic("one-in-sync", 1, 3)):
        deployment.admin.create_topics([topic])[topic.topic].result()
    topics = {"output_topic": "one-replica", "dead_letter_topic": "one-in-sync"}
    kafka = deployment.settings.kafka.model_copy(update=topics)
    settings = deployment.settings.model_copy(update={"kafka": kafka})
    expected = {(topic, "replicas") for topic in topics.values()}
    wait_until(
        lambda: (
            {(item.subject, item.fault) for item in check_kafka(settings) if item.fault} == expected
        )
    )


@pytest.mark.parametrize(
    ("exactly_once", "faults"),
    [
        (False, [fault for fault in FAULT_COUNTS if fault != "restart_leader"]),
        (True, ["kill_worker", "kill_leader", "recreate_input_topic", "freeze_worker"]),
    ],
    ids=["default", "exactly_once"],
)
def test_one_fault_of_each_kind_loses_no_record(replicated_deployment, exactly_once, faults):
    report = run_soak(replicated_deployment, faults, 10, exactly_once=exactly_once, rate=400)
    print(report)
    assert list_failures(report, exactly_once=exactly_once) == []
    assert report["tombstones"] > 0


def test_the_auditor_detects_a_worker_that_commits_before_the_acknowledgement(
    deployment, ngram_model
):
    auditor = Auditor.from_deployment(deployment)
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(100))
    faulty_worker = deployment.start_service(
        "worker", program=[sys.executable, "-c", EARLY_COMMIT_WORKER]
    )
    wait_until(lambda: deployment.count_committed() == 100)
    faulty_worker.kill()
    deployment.start_service("worker")
    deployment.send_headlines(make_headlines(100))
    last_offsets = dict.fromkeys(range(PARTITION_COUNT), 49)
    wait_until(lambda: auditor.latest_answered_offsets == last_offsets)
    assert auditor.stop_and_report().items() >= (NO_FAILURES | {"lost": 100}).items()
