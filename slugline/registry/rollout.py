"""Waiting until a deployment's workers serve a release."""

import time

from slugline.errors import ServiceUnavailableError, SluglineError, WaitTimeoutError
from slugline.registry.deployment_state import REGISTRATION_SECONDS, DeploymentState
from slugline_schemas.releases import Release
from slugline_schemas.workers import Heartbeat

POLL_INTERVAL_SECONDS = 0.05


def wait_for_rollout(
    state: DeploymentState, release: Release, timeout_seconds: float, *, require_worker: bool
) -> int:
    """Block until every live worker serves `release`, and return the number of workers.

    With `require_worker`, there must be at least one. Without it, return 0 once no worker has
    been listed for `REGISTRATION_SECONDS`, or none is listed at the timeout. The wait continues
    through a Redis outage. Raise `WaitTimeoutError` after `timeout_seconds`, and `SluglineError`
    if a worker refuses the release or a different checkpoint is released.
    """
    start_time = no_worker_since = time.monotonic()
    while True:
        now = time.monotonic()
        is_timed_out = now - start_time >= timeout_seconds
        try:
            workers = state.list_workers()
            outdated_workers = [worker for worker in workers if worker.version != release.version]
            if workers and not outdated_workers and not state.is_registration_in_progress():
                return len(workers)
            _require_deployable_release(state, release, outdated_workers)
        except ServiceUnavailableError as error:
            no_worker_since = time.monotonic()
            blocking_reason = f"the workers' state cannot be read. {error}"
        else:
            if workers:
                no_worker_since = now
            elif not require_worker and (
                is_timed_out or now - no_worker_since > REGISTRATION_SECONDS
            ):
                return 0
            blocking_reason = _describe_blocking_reason(workers, outdated_workers)
        if is_timed_out:
            raise WaitTimeoutError(
                f"{release.version} is released, so do not repeat this command, but after "
                f"{round(timeout_seconds, 1):g} s {blocking_reason}"
            )
        time.sleep(POLL_INTERVAL_SECONDS)


def _require_deployable_release(
    state: DeploymentState, release: Release, outdated_workers: list[Heartbeat]
) -> None:
    """Raise `SluglineError` if a worker has refused `release`, or another has superseded it."""
    for worker in outdated_workers:
        if worker.refused_generation == release.generation:
            raise SluglineError(
                f"Worker {worker.id} serves {worker.version or 'nothing'}. {worker.error} "
                "`slugline rollback` withdraws the release."
            )
    latest, _ = state.read_desired_release()
    if latest and latest.generation > release.generation and latest.digest != release.digest:
        raise SluglineError(
            f"{latest.by} has since released {latest.version}. See `slugline status`."
        )


def _describe_blocking_reason(workers: list[Heartbeat], outdated_workers: list[Heartbeat]) -> str:
    """Return the end of a sentence that says why the rollout is incomplete."""
    if not workers:
        return "no worker is running. Start one with `slugline worker`."
    if not outdated_workers:
        return "some workers may not have sent a heartbeat yet. See `slugline status`."
    worker = outdated_workers[0]
    return (
        f"worker {worker.id} still serves {worker.version or 'nothing'}. "
        f"{worker.error or 'See its log.'}"
    )
