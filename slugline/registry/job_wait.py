"""Waiting for a job to finish, and turning its final state into a result or an error."""

import time
from collections.abc import Callable
from contextlib import suppress

from slugline.errors import (
    GateRefusedError,
    ServiceUnavailableError,
    SluglineError,
    WaitTimeoutError,
)
from slugline.registry.job_queue import JobQueue
from slugline_schemas.jobs import JobState

POLL_INTERVAL_SECONDS = 0.2


def raise_if_unsuccessful(state: JobState) -> None:
    """Raise `GateRefusedError` for a refused job, and `SluglineError` if it ended otherwise.

    Return if the job has succeeded or is unfinished.
    """
    if state.state == "refused":
        raise GateRefusedError(f"Job {state.id} published {state.version}. {state.error}")
    if state.state == "failed":
        raise SluglineError(f"Job {state.id} failed: {state.error}")
    if state.state == "cancelled":
        raise SluglineError(f"Job {state.id} was cancelled.")


def wait_for_job(
    jobs: JobQueue,
    job_id: str,
    report_progress: Callable[[str], None],
    timeout_seconds: float | None = None,
) -> JobState:
    """Block until the job has succeeded, and return its state.

    Call `report_progress` with a status message at each poll, and keep polling through an outage.
    Raise as `raise_if_unsuccessful` does, or `WaitTimeoutError` after `timeout_seconds`.
    """
    start_time = time.monotonic()
    while True:
        state = None
        with suppress(ServiceUnavailableError):
            state = jobs.get_state(job_id)
        if state is None:
            message = "Waiting for the store"
        elif state.is_finished:
            raise_if_unsuccessful(state)
            return state
        elif state.state == "queued":
            message = "Waiting for `slugline trainer` to take the job"
        else:
            message = state.progress or "Running"
        if timeout_seconds is not None and time.monotonic() - start_time >= timeout_seconds:
            raise WaitTimeoutError(
                f"Job {job_id} has not finished after {timeout_seconds:g} s ({message}). It "
                f"continues, so do not repeat this command; see `slugline jobs {job_id}`."
            )
        report_progress(message)
        time.sleep(POLL_INTERVAL_SECONDS)
