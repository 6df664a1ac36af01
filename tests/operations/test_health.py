"""The checks of `status --check`, on sequences of heartbeats."""

import pytest

from slugline.operations.health import list_problems
from slugline_schemas.workers import Heartbeat, TrafficStats

STEPS = range(12)


def build_sample(rate=100, lag_records=0, lag_seconds=0, *, ready=True, service="worker"):
    traffic = TrafficStats(rate=rate, lag_records=lag_records, lag_seconds=lag_seconds)
    fields = {"engine": None, "refused_generation": None, "error": None, "http_port": 0}
    fields |= {"ready": ready, "service": service}
    return [Heartbeat(id="a", version="20270102-1a2b3c4d", traffic=traffic, **fields)]


SERVE = build_sample(10_000, service="serve")


@pytest.mark.parametrize(
    ("samples", "expected_text"),
    [
        ([[]], "No worker is ready"),
        ([build_sample(), build_sample(ready=False)], "No worker is ready"),
        ([build_sample(100, 50 * step) for step in STEPS], "from 0 to 550 records"),
        ([build_sample(0, 40, step) for step in STEPS], "from 0.0 to 11.0 s"),
        ([build_sample(ready=False) + SERVE], "ready to read from Kafka"),
        ([build_sample(100, 50 * step) + SERVE for step in STEPS], "from 0 to 550 records"),
    ],
    ids=["no worker", "not ready", "overloaded", "cannot deliver", "only serve", "busy serve"],
)
def test_a_problem_is_reported(samples, expected_text):
    [problem] = list_problems(samples)
    assert expected_text in problem


@pytest.mark.parametrize(
    "samples",
    [
        [build_sample(0) for _ in STEPS],
        [build_sample(100, step) for step in STEPS],
        [build_sample(100, 5000 - 50 * step, step) for step in STEPS],
        [build_sample(100, 200 + 300 * (step % 3)) for step in STEPS],
    ],
    ids=["idle", "in flight", "catching up", "fluctuating"],
)
def test_a_worker_that_keeps_up_passes(samples):
    assert list_problems(samples) == []
