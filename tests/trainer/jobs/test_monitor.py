"""The trainer's probes and metrics."""

import threading
from types import SimpleNamespace

from slugline_schemas.jobs import JobState
from slugline_trainer.jobs import monitor as monitor_module
from slugline_trainer.jobs.monitor import TrainerMonitor


def test_an_outage_fails_readiness_and_only_a_lack_of_progress_fails_liveness(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(monitor_module, "time", clock)
    monitor = TrainerMonitor()
    monitor.record_poll("Redis failed.")
    assert (monitor.check_liveness(), monitor.check_readiness()) == (None, "Redis failed.")
    clock.now = 301
    assert "no progress" in monitor.check_liveness()
    monitor.record_job_progress(0.5)
    clock.now += 3600
    assert (monitor.check_liveness(), monitor.check_readiness()) == (None, None)
    clock.now += 3 * 3600
    assert "no progress" in monitor.check_liveness()


def test_a_new_trainer_reports_an_earlier_failure_and_the_queue():
    states = [JobState(id="0" * 12, state=state) for state in ("failed", "queued", "refused")]
    monitor, stop_event = TrainerMonitor(), threading.Event()
    jobs = SimpleNamespace(
        list_states=lambda: stop_event.set() or states, list_unfinished_states=list
    )
    monitor.poll_queue_until(jobs, stop_event)
    get_value = monitor.metrics.registry.get_sample_value
    assert get_value("slugline_trainer_last_failure_timestamp_seconds") == states[0].at.timestamp()
    assert get_value("slugline_trainer_queued_jobs") == 1
    assert get_value("slugline_trainer_jobs_total", {"state": "failed"}) == 0
