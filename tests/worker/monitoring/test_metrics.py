"""The latency histogram, with timestamps that are not arrival times."""

import time

import pytest

from slugline.classifier.classifier import Classifier
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.scorer import Scorer
from slugline.settings import WorkerSettings
from slugline_worker.monitoring.metrics import SECONDS_BUCKETS, WorkerMetrics
from tests.support.records import make_records

DAY_MS = 24 * 3600 * 1000


@pytest.mark.parametrize(
    ("get_timestamp", "expected_count", "expected_sum"),
    [
        (lambda _: 1, 0, 0),
        (lambda now_ms: now_ms // 1000, 0, 0),
        (lambda now_ms: now_ms - 30 * DAY_MS, 1, SECONDS_BUCKETS[-1]),
        (lambda now_ms: now_ms + DAY_MS, 1, 0),
    ],
)
def test_one_timestamp_cannot_ruin_the_latency_sum(
    ngram_model, get_timestamp, expected_count, expected_sum
):
    records = make_records([b'{"title": "x"}'], timestamp=get_timestamp(int(time.time() * 1000)))
    batch = RecordDeserializer(WorkerSettings()).deserialize_batch(records)
    metrics = WorkerMetrics()
    metrics.observe_batch(Scorer(Classifier(ngram_model)).score_batch(batch))
    assert metrics.registry.get_sample_value("slugline_latency_seconds_count") == expected_count
    assert metrics.registry.get_sample_value("slugline_latency_seconds_sum") == expected_sum
