"""The child side of `worker --processes`: one worker that reports its health to the supervisor."""

import multiprocessing
import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import structlog

from slugline.errors import SluglineError, describe_error
from slugline.logs import configure_logs
from slugline.process.signals import install_stop_handlers
from slugline.settings import Settings
from slugline_worker.service import Worker

REPORT_INTERVAL_SECONDS = 0.25
# A stopping process gets `worker.grace_seconds` plus this margin. Then the supervisor kills it,
# or, if the supervisor has died, it exits by itself.
SHUTDOWN_MARGIN_SECONDS = 10


@dataclass(frozen=True)
class ResourceAllocation:
    """The threads and the GPU that one worker process may use."""

    thread_count: int
    gpu_id: str | None


@dataclass(frozen=True)
class HealthReport:
    """Why a worker process is not live or not ready. None means that the check passes."""

    liveness_error: str | None = None
    readiness_error: str | None = "The worker is starting."


def allocate_resources(gpu_ids: list[str | None], core_count: int) -> list[ResourceAllocation]:
    """Return an allocation for each process in `gpu_ids`, with the cores divided evenly.

    Every process gets at least one thread.
    """
    cores_per_process, extra_cores = divmod(core_count, len(gpu_ids))
    allocations = []
    for index, gpu_id in enumerate(gpu_ids):
        thread_count = cores_per_process + 1 if index < extra_cores else cores_per_process
        allocations.append(ResourceAllocation(max(1, thread_count), gpu_id))
    return allocations


def run_worker_process(
    settings: Settings,
    index: int,
    allocation: ResourceAllocation,
    http_port: int,
    report_pipe: Connection,
) -> None:
    """Run a worker in child process number `index`, until a signal or the supervisor's death.

    `http_port` is the supervisor's port, and `report_pipe` takes health reports to it. A
    `SluglineError` or `OSError` is logged, and the process exits with status 1.
    """
    stop = install_stop_handlers()
    # The tokenizer and CUDA read these on first use, which has not happened yet.
    os.environ["RAYON_NUM_THREADS"] = str(allocation.thread_count)
    if allocation.gpu_id is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = allocation.gpu_id
    configure_logs(settings.log_level, service=True)
    thread_count = settings.worker.threads or allocation.thread_count
    worker_settings = settings.worker.model_copy(update={"threads": thread_count})
    try:
        worker = Worker(settings.model_copy(update={"worker": worker_settings}), stop)
        threading.Thread(
            target=_send_health_reports,
            args=(worker, report_pipe, stop, worker_settings.grace_seconds),
            name="report",
            daemon=True,
        ).start()
        worker.process_records(http_port)
    except (SluglineError, OSError) as error:
        structlog.get_logger().error(describe_error(error), member=index)
        sys.exit(1)
    finally:
        supervisor = multiprocessing.parent_process()
        if supervisor and not supervisor.is_alive():  # it would have deleted this directory
            shutil.rmtree(os.environ["PROMETHEUS_MULTIPROC_DIR"], ignore_errors=True)


def _send_health_reports(
    worker: Worker, report_pipe: Connection, stop: threading.Event, grace_seconds: float
) -> None:
    """Report `worker`'s health while the supervisor lives, and then shut this process down."""
    supervisor = multiprocessing.parent_process()
    assert supervisor
    with suppress(OSError):
        while supervisor.is_alive():
            report_pipe.send(HealthReport(worker.check_liveness(), worker.check_readiness()))
            supervisor.join(REPORT_INTERVAL_SECONDS)
    stop.set()
    time.sleep(grace_seconds + SHUTDOWN_MARGIN_SECONDS)
    os._exit(1)
