"""Load shedding in the shadow scorer."""

from types import SimpleNamespace
from unittest import mock

import pytest

from slugline.settings import Settings
from slugline_worker.monitoring.metrics import WorkerMetrics
from slugline_worker.monitoring.shadow import (
    MAX_QUEUED_CHARS,
    MAX_QUEUED_HEADLINES,
    ShadowScorer,
    ShadowSession,
)
from tests.support.records import make_title_batch


@pytest.mark.parametrize(
    ("is_behind", "headline_count", "title_length", "expected_queued"),
    [
        (False, 100, 1, 100),
        (True, 100, 1, 0),
        (False, 5000, 1, MAX_QUEUED_HEADLINES),
        (False, 20, MAX_QUEUED_CHARS // 16, 16),
    ],
)
def test_headlines_are_shed_when_the_worker_is_behind_or_the_queue_is_full(
    tmp_path, is_behind, headline_count, title_length, expected_queued
):
    lag = SimpleNamespace(is_behind=is_behind)
    shadow = ShadowScorer(mock.Mock(), Settings(cache_dir=tmp_path), WorkerMetrics(), lag)
    session = ShadowSession(SimpleNamespace(share=1), candidate=object())
    shadow._session = session
    batch = make_title_batch(["x" * title_length] * headline_count)
    shadow.observe_batch(
        SimpleNamespace(batch=batch, labels=["a"], label_indices=[0] * headline_count)
    )
    assert len(session.queue) == expected_queued
    assert session.shed_count == headline_count - expected_queued
