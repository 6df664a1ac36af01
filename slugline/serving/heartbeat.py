"""The heartbeat by which `status` and `promote --wait` see a worker or a `serve` process."""

import socket
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

from slugline.errors import ServiceUnavailableError
from slugline.registry.deployment_state import DeploymentState
from slugline.serving.reloader import Reloader
from slugline_schemas.workers import Heartbeat

HEARTBEAT_INTERVAL_SECONDS = 1

log = structlog.get_logger()


def generate_process_id() -> str:
    """Return a new id for a heartbeat: the host name and six random hexadecimal digits."""
    return f"{socket.gethostname()}-{uuid.uuid4().hex[:6]}"


def build_heartbeat(reloader: Reloader, *, error: str | None = None, **fields: Any) -> Heartbeat:
    """Return a heartbeat with the live model of `reloader`, and with the other `fields`.

    Its error is the reloader's failure, or else `error`, or else a mistake in `worker.labels`.
    """
    scorer, failure = reloader.live_scorer, reloader.failure
    if failure:
        error = failure.message
    elif scorer and not error:
        error = scorer.router.tables.describe_unknown_keys()
    return Heartbeat(
        version=scorer.classifier.version if scorer else None,
        engine=scorer.classifier.engine_name if scorer else None,
        refused_generation=failure.refused_generation if failure else None,
        error=error,
        **fields,
    )


def send_heartbeats(
    state: DeploymentState,
    get_heartbeat: Callable[[], Heartbeat],
    is_due: threading.Event,
    stop: threading.Event,
) -> None:
    """Write a heartbeat to Redis at each interval and whenever `is_due` is set. Blocks.

    It continues through a Redis outage. To end it, set `stop` and then `is_due`. It then removes
    the heartbeat.
    """
    heartbeat = None
    was_redis_available = True
    while not stop.is_set():
        is_due.clear()
        heartbeat = get_heartbeat()
        try:
            state.send_heartbeat(heartbeat)
        except ServiceUnavailableError as error:
            if was_redis_available:
                log.warning("`slugline status` cannot see this worker", cause=str(error))
            was_redis_available = False
        else:
            was_redis_available = True
        is_due.wait(HEARTBEAT_INTERVAL_SECONDS)
    if heartbeat:
        with suppress(ServiceUnavailableError):
            state.remove_worker(heartbeat.id)
