"""What a trainer reports about itself: its liveness, its readiness and its metrics."""

import threading
import time
from contextlib import suppress

from slugline.errors import ServiceUnavailableError
from slugline.registry.job_queue import JobQueue
from slugline_schemas.jobs import JobState
from slugline_trainer.jobs.metrics import TrainerMetrics

MAX_IDLE_SILENCE_SECONDS = 300
# Some stages, such as a download or an export, report no progress until they end.
MAX_JOB_SILENCE_SECONDS = 3 * 3600
QUEUE_POLL_INTERVAL_SECONDS = 5


class TrainerMonitor:
    """The job loop records its state here, and the probes' threads read it."""

    def __init__(self) -> None:
        self.metrics = TrainerMetrics()
        self._error: str | None = "The trainer is starting."
        self._progress_time = time.monotonic()
        self._is_running_job = False
        self._last_failure_timestamp = 0.0
        self.metrics.ready.set_function(lambda: self._error is None)
        self.metrics.running.set_function(lambda: self._is_running_job)
        self.metrics.last_failure_timestamp_seconds.set_function(
            lambda: self._last_failure_timestamp
        )

    def check_liveness(self) -> str | None:
        """Return why the trainer needs a restart, or None. An outage is no reason."""
        max_seconds = MAX_JOB_SILENCE_SECONDS if self._is_running_job else MAX_IDLE_SILENCE_SECONDS
        if time.monotonic() - self._progress_time > max_seconds:
            return f"The trainer has made no progress for {max_seconds} s."
        return None

    def check_readiness(self) -> str | None:
        """Return why the trainer cannot take or finish a job, or None."""
        return self._error

    def record_poll(self, error: str | None) -> None:
        """Record that the queue was polled with no job running, and any `error` that it gave."""
        self._progress_time, self._error, self._is_running_job = time.monotonic(), error, False
        self.metrics.job_progress.set(0)

    def record_job_progress(self, fraction: float, error: str | None = None) -> None:
        """Record that a job is at `fraction` of its stage, or is waiting because of `error`."""
        self._progress_time, self._error, self._is_running_job = time.monotonic(), error, True
        self.metrics.job_progress.set(fraction)

    def record_finished_job(self, state: JobState) -> None:
        """Count a job that this trainer brought to the final `state`."""
        self.metrics.jobs.labels(state.state).inc()
        self._update_last_failure(state)

    def poll_queue_until(self, jobs: JobQueue, stop_event: threading.Event) -> None:
        """Update the number of queued jobs periodically. Block until `stop_event` is set.

        It first reads the finished jobs, so that a restart does not hide a failure from its alert.
        """
        list_states = jobs.list_states
        while not stop_event.is_set():
            with suppress(ServiceUnavailableError):
                states = list_states()
                list_states = jobs.list_unfinished_states
                self.metrics.queued_jobs.set(sum(state.state == "queued" for state in states))
                for state in states:
                    self._update_last_failure(state)
            stop_event.wait(QUEUE_POLL_INTERVAL_SECONDS)

    def _update_last_failure(self, state: JobState) -> None:
        """Keep the time of `state` if it is the latest failure."""
        if state.state == "failed":
            self._last_failure_timestamp = max(self._last_failure_timestamp, state.at.timestamp())
