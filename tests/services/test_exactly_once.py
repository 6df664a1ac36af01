"""Transaction failures that the soak test hits only by chance, injected deterministically."""

import signal
import sys
from contextlib import closing

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka.producer.sender import Sender

from slugline.kafka.records import OutgoingRecord
from slugline.kafka.transactions import TransactionalProducer, TransactionError
from tests.support.auditor import assert_each_answered_once
from tests.support.deployment import http_get, wait_until
from tests.support.news import make_headlines

# Runs `fault` after wait number `call_index` for the transaction coordinator. Wait 0 is the
# producer's initialization; each transaction then waits for its offsets and for its commit.
FAULT_SCRIPT = """
import itertools, os, signal
from kafka.errors import KafkaTimeoutError
from slugline.cli import main
from slugline.kafka.transactions import TransactionalProducer
wait_for_request, call_counter = TransactionalProducer._wait_for_request, itertools.count()
def raise_timeout():
    raise KafkaTimeoutError("injected fault")
def wait_then_inject_fault(*args):
    wait_for_request(*args)
    if next(call_counter) == {call_index}:
        {fault}
TransactionalProducer._wait_for_request = wait_then_inject_fault
main()
"""
FAULTS = {
    "offsets added, then killed": (3, "os.kill(os.getpid(), signal.SIGKILL)"),
    "offsets added, then a timeout": (3, "raise_timeout()"),
    "committed, but the response is lost": (4, "raise_timeout()"),
    "suspended between two batches": (2, "os.kill(os.getpid(), signal.SIGSTOP)"),
    "the first transaction fails": (1, "raise_timeout()"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_failed_transaction_causes_no_duplicate_and_no_gap(deployment, ngram_model, case):
    call_index, fault = FAULTS[case]
    deployment.env["SLUGLINE_WORKER__EXACTLY_ONCE"] = "true"
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(1000))
    deployment.send_raw_record(b"not JSON")
    program = [sys.executable, "-c", FAULT_SCRIPT.format(call_index=call_index, fault=fault)]
    worker = deployment.start_service("worker", program=program)
    if "killed" in case:
        assert worker.wait(60) == -9
        deployment.start_service("worker")
    if "suspended" in case:  # it resumes with batches that another worker has since delivered
        wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
        deployment.start_service("worker")
        wait_until(lambda: deployment.count_committed() == 1001)
        worker.send_signal(signal.SIGCONT)
        wait_until(lambda: len(worker.find_log_events("Joined")) > 1)
        wait_until(lambda: http_get(worker.port, "/readyz")[0] == 200)
    assert_each_answered_once(deployment, 1001)
    assert "killed" in case or worker.find_log_events("Delivery failed")


def test_a_transaction_with_a_rejected_record_does_not_commit(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.set_output_max_message_bytes(100)
    deployment.send_raw_record(b"a dead letter, which the broker accepts")
    deployment.send_headlines(make_headlines(20))
    worker = deployment.start_service("worker", worker__exactly_once=True)
    wait_until(lambda: len(worker.find_log_events("Delivery failed")) >= 2)
    deployment.set_output_max_message_bytes(1_000_000)
    assert_each_answered_once(deployment, 21)


def test_a_send_with_no_response_is_reported_as_a_timeout(deployment, monkeypatch):
    monkeypatch.setattr(Sender, "_send_producer_data", lambda _: 10)
    records = [OutgoingRecord(deployment.output_topic, b"x")]
    producer = TransactionalProducer(deployment.settings.kafka, deployment.group, 6)
    with closing(producer), pytest.raises(TransactionError, match="no response within"):
        producer.commit(records, {(deployment.input_topic, 0): 1}, deployment.group)


def test_a_hanging_transaction_is_reported_until_it_ends(deployment, ngram_model):
    client_config = {"bootstrap.servers": deployment.stack.kafka.address, "log_level": 0}
    group_metadata = Consumer(
        client_config | {"group.id": deployment.group}
    ).consumer_group_metadata()
    other_producer = Producer(client_config | {"transactional.id": deployment.group})
    other_producer.init_transactions(30)
    other_producer.begin_transaction()
    other_producer.send_offsets_to_transaction(
        [TopicPartition(deployment.input_topic, 0, 1)], group_metadata, 30
    )
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(100))
    worker = deployment.start_service("worker", worker__exactly_once=True)
    wait_until(lambda: "a transaction is hanging" in http_get(worker.port, "/readyz")[1])
    other_producer.abort_transaction(30)
    assert_each_answered_once(deployment, 100)
    assert http_get(worker.port, "/readyz")[0] == 200
    assert len(worker.find_log_events("The consumer is stalled")) == 1


def test_sigterm_ends_a_worker_whose_transaction_has_no_broker(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(1000))
    program = [
        sys.executable,
        "-c",
        FAULT_SCRIPT.format(call_index=3, fault="os.kill(os.getpid(), signal.SIGSTOP)"),
    ]
    worker = deployment.start_service(
        "worker", program=program, worker__exactly_once=True, worker__grace_seconds=1
    )
    wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    deployment.stack.kafka.stop()
    worker.send_signal(signal.SIGCONT)
    worker.terminate()
    assert worker.wait(15) == 0
    deployment.stack.kafka.start()
    deployment.start_service("worker", worker__exactly_once=True)
    assert_each_answered_once(deployment, 1000)
