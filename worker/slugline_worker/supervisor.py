"""Starting a worker, and keeping several processes running behind one set of health endpoints."""

import faulthandler
import multiprocessing
import os
import tempfile
import threading
import time
from contextlib import ExitStack, suppress

import structlog
from prometheus_client import CollectorRegistry, multiprocess

from slugline.classifier.engines.devices import count_usable_cores
from slugline.errors import SluglineError
from slugline.serving.health_endpoints import serve_health_endpoints
from slugline.settings import Settings
from slugline_worker.health import STALL_TIMEOUT_SECONDS
from slugline_worker.process_count import plan_processes
from slugline_worker.service import Worker, check_prerequisites
from slugline_worker.worker_process import (
    SHUTDOWN_MARGIN_SECONDS,
    HealthReport,
    ResourceAllocation,
    allocate_resources,
    run_worker_process,
)

# A process that fails this many times in a row, each within STABLE_UPTIME_SECONDS of its start,
# is in a crash loop that another restart will not end.
MAX_CONSECUTIVE_FAILURES = 5
STABLE_UPTIME_SECONDS = 60
CHECK_INTERVAL_SECONDS = 0.1
# How long the interpreter may take to exit after a standalone worker has stopped or failed.
EXIT_TIMEOUT_SECONDS = 15
# The processes map their metrics files into memory, and a write to a mapped file on a full disk
# raises SIGBUS. So the files go on this memory-backed file system, if there is one.
SHARED_MEMORY_DIRECTORY = "/dev/shm"

log = structlog.get_logger()


class SupervisedProcess:
    """Worker process number `index`, across its restarts. The constructor starts it."""

    def __init__(
        self, settings: Settings, index: int, allocation: ResourceAllocation, http_port: int
    ) -> None:
        self._process_arguments = (settings, index, allocation, http_port)
        self._index = index
        self._failure_count = 0
        self._start_process()

    def restart_if_failed(self) -> None:
        """Update `health_report`, and restart the process if it has exited or stalled.

        Blocks only briefly. Raises `SluglineError` after `MAX_CONSECUTIVE_FAILURES` failures.
        """
        now = time.monotonic()
        with suppress(EOFError, OSError):
            while self._report_pipe.poll():
                self.health_report = self._report_pipe.recv()
                self._last_report_at = now
        is_unresponsive = now - self._last_report_at > STALL_TIMEOUT_SECONDS
        if self.process.is_alive() and not (is_unresponsive or self.health_report.liveness_error):
            return
        self.process.kill()
        self.process.join()
        self._report_pipe.close()
        multiprocess.mark_process_dead(self.process.pid)  # type: ignore[no-untyped-call]
        if now - self._started_at >= STABLE_UPTIME_SECONDS:
            self._failure_count = 0
        self._failure_count += 1
        if self._failure_count >= MAX_CONSECUTIVE_FAILURES:
            raise SluglineError(
                f"Process {self._index} exited {MAX_CONSECUTIVE_FAILURES} times in a row, the last "
                f"with status {self.process.exitcode}. Its log lines above give the cause."
            )
        log.warning("Restarting a process", member=self._index, status=self.process.exitcode)
        self._start_process()

    def _start_process(self) -> None:
        """Start a new child process, with a pipe for its health reports."""
        # It is spawned, because neither CUDA nor the clients' threads survive a fork.
        context = multiprocessing.get_context("spawn")
        self._report_pipe, child_pipe = context.Pipe(duplex=False)
        self.process = context.Process(
            target=run_worker_process, args=(*self._process_arguments, child_pipe)
        )
        self.process.start()
        child_pipe.close()
        self.health_report = HealthReport()
        self._started_at = self._last_report_at = time.monotonic()


def run_workers(settings: Settings, stop: threading.Event) -> None:
    """Run the processes that `plan_processes` gives, until `stop`.

    A lone one is this process, which must then exit within `EXIT_TIMEOUT_SECONDS` of the return.
    """
    gpu_ids = plan_processes(settings)
    if len(gpu_ids) > 1:
        _run_supervisor(settings, gpu_ids, stop)
        return
    if gpu_ids[0] is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu_ids[0]
    try:
        Worker(settings, stop).run()
    finally:
        # At exit, Python joins the engine's threads, which never end if the device has hung. This
        # timer needs no GIL. It prints each thread's stack, and exits with status 1.
        faulthandler.dump_traceback_later(EXIT_TIMEOUT_SECONDS, exit=True)


def _run_supervisor(settings: Settings, gpu_ids: list[str | None], stop: threading.Event) -> None:
    """Run a worker process for each of `gpu_ids`, and restart any that fails. Blocks until `stop`.

    The supervisor is ready when every process is, and its metrics aggregate theirs. Raises
    `SluglineError` if a prerequisite is missing or a process keeps failing.
    """
    check_prerequisites(settings)
    process_count = len(gpu_ids)
    children: list[SupervisedProcess] = []
    last_progress_at = time.monotonic()

    def check_liveness() -> str | None:
        if time.monotonic() - last_progress_at > STALL_TIMEOUT_SECONDS:
            return f"The supervisor has stalled for over {STALL_TIMEOUT_SECONDS} s."
        return None

    def check_readiness() -> str | None:
        if stop.is_set() or len(children) < process_count:
            return "The supervisor is starting or stopping."
        for index, child in enumerate(children):
            if reason := child.health_report.readiness_error:
                return f"Process {index}: {reason}"
        return None

    with ExitStack() as cleanup:
        # The children keep their metrics in files here, so the totals survive a child's restart.
        has_shared_memory = os.access(SHARED_MEMORY_DIRECTORY, os.W_OK)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = cleanup.enter_context(
            tempfile.TemporaryDirectory(
                prefix="slugline-metrics-",
                dir=SHARED_MEMORY_DIRECTORY if has_shared_memory else None,
            )
        )
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        http_port = cleanup.enter_context(
            serve_health_endpoints(settings.worker, check_liveness, check_readiness, registry)
        )
        log.info("Started the supervisor", processes=process_count, http_port=http_port)
        stop_timeout_seconds = settings.worker.grace_seconds + SHUTDOWN_MARGIN_SECONDS
        cleanup.callback(_stop_children, children, stop_timeout_seconds)
        allocations = allocate_resources(gpu_ids, count_usable_cores())
        for index, allocation in enumerate(allocations):
            children.append(SupervisedProcess(settings, index, allocation, http_port))
        while not stop.is_set():
            last_progress_at = time.monotonic()
            for child in children:
                child.restart_if_failed()
            time.sleep(CHECK_INTERVAL_SECONDS)


def _stop_children(children: list[SupervisedProcess], timeout_seconds: float) -> None:
    """Send SIGTERM to every child, and kill those still running after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    for child in children:
        child.process.terminate()
    for child in children:
        child.process.join(max(0, deadline - time.monotonic()))
        child.process.kill()
        child.process.join()
