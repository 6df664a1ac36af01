"""The `slugline trainer` service: runs jobs one at a time, and ingests corrections in a thread."""

import shutil
import threading
import time
from contextlib import closing

import structlog

from slugline.errors import (
    ServiceUnavailableError,
    SluglineError,
    StoreMismatchError,
    describe_error,
)
from slugline.notifications.dispatcher import dispatch_in_background
from slugline.registry.registry import Registry
from slugline.registry.release_log import get_user_at_host
from slugline.serving.health_endpoints import serve_health_endpoints
from slugline.settings import Settings
from slugline_trainer.corrections.ingestion import CorrectionConsumer
from slugline_trainer.corrections.retraining import RetrainingScheduler
from slugline_trainer.jobs.attempt import JobAttempt
from slugline_trainer.jobs.monitor import TrainerMonitor

MAX_INGESTION_SECONDS = 30
CORRECTION_RETRY_SECONDS = 5
JOB_POLL_INTERVAL_SECONDS = 1
SHUTDOWN_TIMEOUT_SECONDS = 3

log = structlog.get_logger()


def run_trainer(settings: Settings, stop_event: threading.Event) -> None:
    """Run queued jobs and process corrections. Block until `stop_event` is set.

    Raise `ServiceUnavailableError` if Redis is unreachable at startup, which usually means a
    wrong address. After startup, outages are retried indefinitely.
    """
    registry = Registry(settings)
    registry.deployment_state.read_desired_release()  # the startup connectivity check
    monitor = TrainerMonitor()
    with (
        serve_health_endpoints(
            settings.trainer,
            monitor.check_liveness,
            monitor.check_readiness,
            monitor.metrics.registry,
            section="trainer",
        ) as http_port,
        dispatch_in_background(settings),
    ):
        threading.Thread(
            target=monitor.poll_queue_until, args=(registry.jobs, stop_event), daemon=True
        ).start()
        log.info("Started", http_port=http_port)
        _run_job_loop(registry, settings, stop_event, monitor)


def _run_job_loop(
    registry: Registry, settings: Settings, stop_event: threading.Event, monitor: TrainerMonitor
) -> None:
    """Run jobs, with the correction loop in a thread, until `stop_event` is set."""
    log.info("Waiting for jobs")
    correction_thread = threading.Thread(
        target=_run_correction_loop, args=(registry, settings, stop_event), daemon=True
    )
    last_error_message = ""
    while not stop_event.is_set():
        try:
            registry.require_matching_store()
            # It starts only now, so that it never consumes corrections into the wrong store.
            if correction_thread.ident is None:
                correction_thread.start()
            has_run_job = run_next_job(registry, settings, stop_event, monitor)
            last_error_message = ""
        except (ServiceUnavailableError, StoreMismatchError) as error:
            registry.jobs.reset_lease_timers()
            if str(error) != last_error_message:
                log.warning("Cannot take jobs; retrying", cause=str(error))
            has_run_job, last_error_message = False, str(error)
        monitor.record_poll(last_error_message or None)
        if not has_run_job:
            stop_event.wait(JOB_POLL_INTERVAL_SECONDS)
    if correction_thread.is_alive():
        correction_thread.join(SHUTDOWN_TIMEOUT_SECONDS)


def run_next_job(
    registry: Registry,
    settings: Settings,
    stop_event: threading.Event,
    monitor: TrainerMonitor | None = None,
) -> bool:
    """Run one attempt at the oldest available job. Return False at once if there is none."""
    registry.jobs.migrate_redis_jobs()
    _remove_finished_job_directories(registry, settings)
    lease = registry.jobs.acquire_lease(settings.trainer.lease_seconds)
    if lease is None:
        return False
    with structlog.contextvars.bound_contextvars(job=lease.job.id):
        log.info("Took a job", attempt=lease.state.attempt)
        JobAttempt(registry, settings, lease, stop_event, monitor or TrainerMonitor()).run_job()
    return True


def _remove_finished_job_directories(registry: Registry, settings: Settings) -> None:
    """Delete this host's files of each job that has finished, here or on another host."""
    for directory in settings.cache_dir.glob("jobs/*"):
        state = registry.jobs.get_state(directory.name)
        if state and state.is_finished:
            shutil.rmtree(directory, ignore_errors=True)


def _run_correction_loop(
    registry: Registry, settings: Settings, stop_event: threading.Event
) -> None:
    """Ingest corrections and start retraining rounds when due, until `stop_event` is set.

    Jobs do not need Kafka, so no error here stops the trainer. An error that repeats is logged
    only the first time.
    """
    scheduler = RetrainingScheduler(registry)
    last_error_message = ""

    def log_new_error(error: Exception) -> None:
        nonlocal last_error_message
        error_message = describe_error(error)
        if error_message != last_error_message:
            log.warning("Cannot process corrections; retrying", cause=error_message)
        last_error_message = error_message

    while not stop_event.is_set():
        try:
            with closing(CorrectionConsumer(registry, settings.kafka)) as consumer:
                while not stop_event.is_set():
                    _ingest_burst(consumer, stop_event)
                    try:
                        requester = f"trainer ({get_user_at_host()})"
                        scheduler.start_round_if_due(settings.trainer, requester)
                        last_error_message = ""
                    except SluglineError as error:  # ingestion continues without retraining
                        log_new_error(error)
        except Exception as error:
            log_new_error(error)
            stop_event.wait(CORRECTION_RETRY_SECONDS)


def _ingest_burst(consumer: CorrectionConsumer, stop_event: threading.Event) -> None:
    """Ingest until a burst of corrections ends, or for at most `MAX_INGESTION_SECONDS`."""
    deadline = time.monotonic() + MAX_INGESTION_SECONDS
    is_in_burst = False
    while time.monotonic() < deadline and not stop_event.is_set():
        if consumer.ingest_batch():
            is_in_burst = True
        elif is_in_burst:
            return
