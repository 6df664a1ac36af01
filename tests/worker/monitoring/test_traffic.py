"""Drift as workers report it, on a real model's batches, through restarts, swaps and rebalances."""

import json
from types import SimpleNamespace

import pytest

from slugline.classifier.classifier import Classifier
from slugline.kafka.records import Record
from slugline.notifications.outbox import Outbox
from slugline.registry.connection import RedisConnection
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.scorer import Scorer
from slugline.settings import WorkerSettings
from slugline_worker.monitoring.traffic import TrafficMonitor
from tests.registry.conftest import redis_server, settings  # noqa: F401 - fixtures
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines


class SimulatedWorker:
    """A traffic monitor with an assignment of partitions and a model."""

    def __init__(self, worker_settings, model_directory, partitions):
        self.classifier = Classifier(model_directory)
        self._lag = SimpleNamespace(record_count=0, oldest_age_seconds=0)
        self._monitor = TrafficMonitor(self._lag, worker_settings, RedisConnection(worker_settings))
        self.assign_partitions(partitions)

    def assign_partitions(self, partitions):
        self._lag.assigned_partitions = [("in", partition) for partition in partitions]

    def process_labels(self, labels_by_partition, row_count=600):
        """Process headlines with each partition's label, and return the drifting signals."""
        records = [
            Record("in", partition, row.line, 0, None, json.dumps({"title": row.text}).encode())
            for partition, label in labels_by_partition.items()
            for row in make_headlines(row_count, seed=partition, labels=[label])
        ]
        batch = RecordDeserializer(WorkerSettings()).deserialize_batch(records)
        self._monitor.observe_batch(Scorer(self.classifier).score_batch(batch))
        return self._monitor.collect_stats(self.classifier).drift


@pytest.fixture
def start_worker(request, ngram_model):
    def create_worker(partitions, model_directory=ngram_model):
        return SimulatedWorker(request.getfixturevalue("settings"), model_directory, partitions)

    return create_worker


@pytest.fixture(scope="module")
def retrained_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("retrained") / "model"
    return train_checkpoint(directory, make_headlines(200, seed=2), "ngram")


@pytest.mark.parametrize("later_label", ["sports", "finance"])
@pytest.mark.parametrize("event", ["nothing", "restart", "swap", "rebalance", "restart and swap"])
def test_a_change_is_drift_whatever_it_coincides_with(
    start_worker, retrained_model, event, later_label
):
    worker = start_worker([0, 1])
    assert worker.process_labels({0: "sports", 1: "sports"}) == []
    if event == "rebalance":
        worker = start_worker([2])
        worker.process_labels({2: "travel"})
        worker.assign_partitions([1])
    elif event.startswith("restart"):
        worker = start_worker([0, 1])
    if event.endswith("swap"):
        worker.classifier = Classifier(retrained_model)
    signals = worker.process_labels({1: later_label})
    assert ("labels" in signals) if later_label == "finance" else (signals == [])


def test_each_partition_of_a_keyed_feed_keeps_its_own_baseline(start_worker):
    worker = start_worker([0, 1])
    worker.process_labels({0: "sports", 1: "finance"})
    worker.assign_partitions([0])
    assert worker.process_labels({0: "sports"}) == []
    assert start_worker([1]).process_labels({1: "finance"}) == []
    worker.assign_partitions([0, 2])  # a new partition has no baseline
    assert worker.process_labels({0: "sports", 2: "travel"}) == []


def test_a_model_with_other_labels_starts_a_new_baseline(start_worker, two_label_model):
    start_worker([0]).process_labels({0: "travel"})
    assert start_worker([0], two_label_model).process_labels({0: "sports"}) == []


def test_an_alarm_outlasts_a_rebalance_and_is_one_event_for_all_workers(start_worker, request):
    outbox = Outbox(RedisConnection(request.getfixturevalue("settings")))
    outbox.register_dispatcher()
    workers = [start_worker([partition]) for partition in range(3)]
    for partition, worker in enumerate(workers):
        worker.process_labels({partition: "sports"})
        assert outbox.count_entries() == min(partition, 1)
        assert "labels" in worker.process_labels({partition: "finance"})
    workers[0].assign_partitions([0, 1])
    assert "labels" in workers[0].process_labels({0: "finance"}, row_count=10)
    assert json.loads(outbox.claim_entry())["type"] == "drift.started"
    assert outbox.count_entries() == 1
