"""The loop's decisions, with a fake consumer. tests/services runs it on real Kafka."""

import threading
import time
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest

from slugline.classifier.pending import Pending
from slugline.errors import ModelError, ServiceUnavailableError
from slugline.kafka.consumer import TopicRecreatedError
from slugline.kafka.records import RecordColumns
from slugline.serving.decoding.value_decoder import SchemaNotLoadedError
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.pipeline import MAX_BATCHES_IN_FLIGHT, Pipeline
from slugline.settings import WorkerSettings
from slugline_worker import deserialization_queue, health, loop
from slugline_worker.health import WorkerHealth
from tests.support.records import make_records


class FakeConsumer:
    """Returns one invalid record for each poll, and sets `stop` after `max_polls` polls."""

    needs_join = False
    group_metadata = None
    stall_reason = None

    def __init__(self, max_polls):
        self.stop = threading.Event()
        self.max_polls = max_polls
        self.poll_sizes = []
        self.committed_offsets = []
        self.next_offset = self.reported_offset = 0

    def poll(self, max_records, timeout_ms=100, records=None):
        self.poll_sizes.append(max_records)
        if len(self.poll_sizes) >= self.max_polls:
            self.stop.set()
        if max_records == 0:
            return RecordColumns()
        new_records = make_records([b"{}"], offset=self.next_offset)
        self.next_offset += 1
        return RecordColumns.from_records([*(records or ()), *new_records])

    def pop_next_offsets(self):
        previous_offset, self.reported_offset = self.reported_offset, self.next_offset
        return {} if previous_offset == self.next_offset else {0: self.next_offset}

    def commit(self, next_offsets):
        self.committed_offsets.append(next_offsets[0])
        return True


class RebalancingConsumer(FakeConsumer):
    """Starts a rebalance during the first delivery, while the pipeline is full.

    If `is_removed_from_group`, deliveries block until it has rejoined as a new member.
    """

    def __init__(self, *, is_removed_from_group):
        super().__init__(max_polls=12)
        self.is_removed_from_group = is_removed_from_group
        self.joined = threading.Event()
        self.committed_before_join = None

    def deliver_batch(self, offset):
        if offset == 0:
            time.sleep(0.02)
            self.needs_join = True
        if self.is_removed_from_group:
            self.joined.wait()

    def poll(self, max_records, timeout_ms=100, records=None):
        return super().poll(0 if self.joined.is_set() else max_records, timeout_ms, records)

    def join_group(self):
        self.committed_before_join = list(self.committed_offsets)
        self.needs_join = False
        self.joined.set()
        return self.is_removed_from_group


@pytest.fixture(autouse=True)
def _shorten_intervals(monkeypatch):
    monkeypatch.setattr(loop, "COMMIT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop, "CAPACITY_TIMEOUT_SECONDS", 0.1)


def run_loop(
    consumer, score_batch, deliver_batch, batch_size=1, worker_health=None, deserializer=None
):
    """Run the loop until `consumer` stops it. `deliver_batch` gets what `score_batch` returns."""
    scorer = SimpleNamespace(
        batch_size=batch_size, submit_batch=lambda batch: Pending(lambda: score_batch(batch))
    )
    with closing(Pipeline()) as pipeline:
        loop.ConsumerLoop(
            consumer=consumer,
            deserializer=deserializer or RecordDeserializer(WorkerSettings()),
            activate_latest_scorer=lambda: scorer,
            deliver_batch=deliver_batch,
            pipeline=pipeline,
            health=worker_health or WorkerHealth(),
            time_stage=nullcontext,
            stop=consumer.stop,
            grace_seconds=0.3,
        ).run()


def get_first_offset(batch):
    record, _ = batch.rejects[0]
    return record.offset


def test_offsets_are_not_committed_past_an_undelivered_result_and_polling_continues():
    consumer, unblocked = FakeConsumer(max_polls=15), threading.Event()

    def deliver_batch(offset):
        if offset == 2:
            unblocked.wait()

    run_loop(consumer, get_first_offset, deliver_batch)
    unblocked.set()
    assert max(consumer.committed_offsets) == 2
    assert consumer.next_offset == 2 + MAX_BATCHES_IN_FLIGHT
    assert consumer.poll_sizes[-5:] == [0] * 5


@pytest.mark.parametrize(("is_removed_from_group", "expected"), [(False, [1, 2]), (True, [1])])
def test_records_wait_for_their_schema_through_a_rebalance(
    monkeypatch, is_removed_from_group, expected
):
    monkeypatch.setattr(deserialization_queue, "RETRY_DELAY_SECONDS", 0)
    consumer = FakeConsumer(max_polls=float("inf"))
    delivered_offsets, attempts, requested_sizes = [], [], []

    def join_group():
        consumer.needs_join = False
        return is_removed_from_group

    def deserialize_batch(records, may_block=True):
        if records.offsets == [1]:
            if not may_block:
                raise SchemaNotLoadedError
            attempts.append(requested_sizes[-1])
            if len(attempts) == 2:
                consumer.needs_join = True
            if len(attempts) < 5:
                raise ServiceUnavailableError("The registry is down.")
        return RecordDeserializer(WorkerSettings()).deserialize_batch(records)

    def poll_two_records(max_records, *arguments, poll=consumer.poll, **options):
        requested_sizes.append(max_records)
        return poll(max_records if consumer.next_offset < 2 else 0, *arguments, **options)

    def deliver_batch(offset):
        delivered_offsets.append(offset)
        if offset == 1:
            consumer.stop.set()

    consumer.join_group, consumer.poll = join_group, poll_two_records
    deserializer = SimpleNamespace(deserialize_batch=deserialize_batch)
    run_loop(consumer, get_first_offset, deliver_batch, deserializer=deserializer)
    assert attempts[2:] == [0, 0, 0]  # the consumer was paused meanwhile
    assert (delivered_offsets, consumer.committed_offsets) == ([0, 1], expected)


def test_a_stop_commits_every_polled_record():
    consumer, delivered_offsets = FakeConsumer(max_polls=30), []
    run_loop(consumer, get_first_offset, delivered_offsets.append)
    assert delivered_offsets == list(range(consumer.next_offset))
    assert consumer.committed_offsets[-1] == consumer.next_offset


def test_after_a_model_error_no_later_batch_is_delivered_or_committed():
    def score_batch(batch):
        if get_first_offset(batch) == 4:
            raise ModelError
        return get_first_offset(batch)

    consumer, delivered_offsets = FakeConsumer(max_polls=30), []
    with pytest.raises(ModelError):
        run_loop(consumer, score_batch, delivered_offsets.append)
    assert delivered_offsets == [0, 1, 2, 3]
    assert max(consumer.committed_offsets, default=0) <= 4


def test_polled_records_are_committed_before_a_rebalance():
    consumer = RebalancingConsumer(is_removed_from_group=False)
    run_loop(consumer, get_first_offset, consumer.deliver_batch)
    assert consumer.committed_before_join[-1] == consumer.next_offset


def test_an_expelled_member_does_not_commit_its_old_offsets():
    consumer = RebalancingConsumer(is_removed_from_group=True)
    run_loop(consumer, get_first_offset, consumer.deliver_batch)
    assert consumer.joined.is_set()
    assert consumer.committed_offsets == []


def test_without_a_backlog_no_record_is_polled_while_the_scorer_is_busy():
    consumer, read_ahead_counts = FakeConsumer(max_polls=20), []

    def score_batch(batch):
        time.sleep(0.005)
        last_record, _ = batch.rejects[-1]
        read_ahead_counts.append(consumer.next_offset - 1 - last_record.offset)

    run_loop(consumer, score_batch, lambda _: None, batch_size=10)
    assert set(read_ahead_counts) == {0}


def test_a_position_that_advances_without_records_is_committed():
    consumer = FakeConsumer(max_polls=3)
    consumer.next_offset = 2400
    consumer.poll = lambda *_, **__: FakeConsumer.poll(consumer, 0)
    run_loop(consumer, lambda batch: batch, lambda _: None)
    assert consumer.committed_offsets == [2400]


def test_the_records_of_a_deleted_topic_are_delivered_before_the_consumer_is_replaced():
    consumer, delivered_offsets = FakeConsumer(max_polls=30), []

    def poll_until_recreated(*arguments, **options):
        if consumer.next_offset == 3:
            raise TopicRecreatedError
        return FakeConsumer.poll(consumer, *arguments, **options)

    def score_slowly(batch):
        time.sleep(0.01)
        return get_first_offset(batch)

    consumer.poll = poll_until_recreated
    with pytest.raises(TopicRecreatedError):
        run_loop(consumer, score_slowly, delivered_offsets.append)
    assert delivered_offsets == [0, 1, 2]


def test_hung_scoring_fails_liveness_and_ends_the_loop(monkeypatch):
    monkeypatch.setattr(health, "STALL_TIMEOUT_SECONDS", 0.5)
    consumer, worker_health, unblocked = FakeConsumer(100), WorkerHealth(), threading.Event()
    with pytest.raises(ModelError, match="stalled"):
        run_loop(consumer, lambda _: unblocked.wait(), pytest.fail, worker_health=worker_health)
    unblocked.set()
    assert "stalled" in worker_health.check_liveness(time.monotonic())
    assert consumer.committed_offsets == []


def test_a_delivery_that_waits_for_kafka_is_not_hung_scoring(monkeypatch):
    monkeypatch.setattr(health, "STALL_TIMEOUT_SECONDS", 0.5)
    consumer, worker_health, unblocked = FakeConsumer(12), WorkerHealth(), threading.Event()
    run_loop(consumer, get_first_offset, lambda _: unblocked.wait(), worker_health=worker_health)
    unblocked.set()
    assert worker_health.check_scoring(time.monotonic()) is None
