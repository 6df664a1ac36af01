"""Liveness and readiness, on a fake clock."""

from types import SimpleNamespace

from slugline_worker.health import WorkerHealth


def test_liveness_requires_loop_progress_and_group_membership(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("slugline_worker.health.time", clock)
    health = WorkerHealth()
    assert health.check_liveness(1) is None
    assert "stalled" in health.check_liveness(61)
    health.record_group_leave()
    clock.monotonic = lambda: 400
    health.record_progress()
    assert "cannot join" in health.check_liveness(400)
    health.record_group_join()
    assert health.check_readiness(400) is None


def test_a_suspension_of_the_process_is_not_hung_scoring(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("slugline_worker.health.time", clock)
    health = WorkerHealth()
    health.scoring_since = 0
    clock.monotonic = lambda: 100
    health.record_progress()
    assert health.check_scoring(100) is None
    assert "stalled" in health.check_scoring(161)
