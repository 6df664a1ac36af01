"""One trainer's attempt at one job: train, publish and promote while holding the job's lease."""

import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import structlog

from slugline.checkpoint import verify_checkpoint
from slugline.errors import (
    GateRefusedError,
    InvalidCheckpointError,
    ServiceUnavailableError,
    SluglineError,
    StoreMismatchError,
    describe_error,
)
from slugline.notifications.notifier import Notifier
from slugline.progress import Progress, create_log_reporter
from slugline.promotion.gate import CandidateRefusedError
from slugline.promotion.promotion import Promotion
from slugline.promotion.rules import require_no_conflicting_release
from slugline.registry.job_log import SNAPSHOTS_DIRECTORY
from slugline.registry.job_queue import LeaseLostError
from slugline.registry.registry import Registry
from slugline.settings import Settings
from slugline_schemas.jobs import JobRecord, JobStateName
from slugline_trainer.corrections.retraining import download_warm_start
from slugline_trainer.corrections.tracker import CorrectionTracker
from slugline_trainer.export.workspace import SNAPSHOT_FILE, get_workspace_path
from slugline_trainer.jobs.monitor import TrainerMonitor
from slugline_trainer.jobs.submission import load_training_request
from slugline_trainer.llm.teacher import attach_llm_teacher
from slugline_trainer.recipe import TrainingRequest
from slugline_trainer.training import train

MAX_HEARTBEAT_INTERVAL_SECONDS = 0.5
LEASE_CHECK_INTERVAL_SECONDS = 2
RETRY_INTERVAL_SECONDS = 2

log = structlog.get_logger()


class TrainerStoppingError(BaseException):
    """The trainer is stopping, so another trainer must run the job.

    It derives from `BaseException` so that no `except Exception` in the training code catches it.
    """


class JobAttempt:
    """Runs one leased job. Snapshots go to the store, so a trainer on any host can resume it.

    Each step that needs the store or Redis is repeated until they respond, so an outage neither
    uses an attempt nor discards a finished training.
    """

    def __init__(
        self,
        registry: Registry,
        settings: Settings,
        lease: JobRecord,
        stop_event: threading.Event,
        monitor: TrainerMonitor,
    ) -> None:
        self._monitor = monitor
        self._notifier = Notifier(settings, registry.connection, is_service=True)
        self._registry = registry
        self._settings = settings
        self._lease = lease
        self._stop_event = stop_event
        self._job = lease.job
        self._job_directory = settings.cache_dir / "jobs" / self._job.id
        self._snapshot_store_path = f"{SNAPSHOTS_DIRECTORY}/{self._job.id}/{SNAPSHOT_FILE}"
        self._log_progress = create_log_reporter()
        self._progress_message: str | None = None
        self._progress_fraction: float | None = None
        self._is_lease_lost = False

    def run_job(self) -> None:
        """Run the job and record its outcome. Block until then, or until it is interrupted.

        If `stop_event` is set, release the lease. If the lease is lost, record nothing.
        """
        self._monitor.record_job_progress(0)
        finished_event = threading.Event()
        # These are separate threads, so that a store that hangs does not delay the heartbeats.
        threads = [
            threading.Thread(target=target, args=(finished_event,), daemon=True)
            for target in (self._send_heartbeats_until, self._check_lease_until)
        ]
        for thread in threads:
            thread.start()
        try:
            self._run_to_outcome()
        except TrainerStoppingError:
            finished_event.set()
            threads[0].join()
            with suppress(ServiceUnavailableError, LeaseLostError):
                self._registry.jobs.release_lease(self._lease)
            log.info("Left the job for another trainer")
        except LeaseLostError:
            log.info("The job was cancelled, or another trainer has taken it")
        finally:
            finished_event.set()

    def _run_to_outcome(self) -> None:
        """Do what earlier attempts left undone, and finish the job as succeeded or otherwise."""
        version = self._lease.state.version
        state_name: JobStateName = "succeeded"
        error_message = None
        try:
            version = version or self._train_and_publish()
            if self._job.promote:
                self._promote_and_record_outcome(version)
        except Exception as error:
            state_name = "refused" if isinstance(error, GateRefusedError) else "failed"
            error_message = describe_error(error)
            is_unexpected = not isinstance(error, SluglineError)
            log.error("The job failed", cause=error_message, exc_info=is_unexpected)
        state = self._run_step(
            lambda: self._registry.jobs.finish_job(self._lease, state_name, error_message)
        )
        self._monitor.record_finished_job(state)
        self._notifier.report_finished_job(state)
        if not error_message:
            log.info("Finished the job", version=version)

    def _run_step[ResultT](self, step: Callable[[], ResultT]) -> ResultT:
        """Call the idempotent `step` until no outage stops it, and return its result."""
        jobs = self._registry.jobs
        while True:
            try:
                # An unmounted store has no files, rather than errors. The job's record tells the
                # two apart, both before `step` writes and after it has missed a file.
                jobs.require_lease(self._lease)
                try:
                    return step()
                except (SluglineError, FileNotFoundError):
                    jobs.require_lease(self._lease)
                    raise
            except (ServiceUnavailableError, StoreMismatchError) as error:
                self._report_progress(0, f"Waiting to retry: {describe_error(error)}")
                self._monitor.record_job_progress(0, describe_error(error))
                self._stop_event.wait(RETRY_INTERVAL_SECONDS)

    def _require_remaining_attempt(self) -> None:
        """Raise `SluglineError` if this attempt exceeds `trainer.max_attempts`."""
        max_attempts = self._settings.trainer.max_attempts
        if self._lease.state.attempt > max_attempts:
            raise SluglineError(
                f"The job was interrupted {max_attempts} times (trainer.max_attempts). Check the "
                "trainers' logs; if they ran out of memory, submit the job with a smaller "
                "batch_size."
            )

    def _train_and_publish(self) -> str:
        """Train, unless an earlier attempt on this host finished, and return the stored version."""
        self._require_remaining_attempt()
        directory = self._find_finished_checkpoint() or self._train_checkpoint()
        self._report_progress(1, "Publishing")

        def publish_checkpoint() -> str:
            with self._registry.store.publish_and_lock(directory) as manifest:
                self._registry.jobs.save_version(self._lease, manifest.version)
                return manifest.version

        return self._run_step(publish_checkpoint)

    def _find_finished_checkpoint(self) -> Path | None:
        """Return the job's complete checkpoint in this host's cache, if there is one."""
        for directory in sorted(self._job_directory.glob("*/checkpoint")):
            with suppress(InvalidCheckpointError):
                verify_checkpoint(directory)
                return directory
        return None

    def _train_checkpoint(self) -> Path:
        """Train, resuming from any stored snapshot, and return the checkpoint's directory."""
        shutil.rmtree(self._job_directory, ignore_errors=True)
        output_directory = self._job_directory / str(self._lease.number) / "checkpoint"
        request = self._run_step(lambda: self._download_inputs(output_directory))
        progress = Progress(self._report_progress)
        store = self._registry.store
        request = attach_llm_teacher(request, self._job.llm, self._settings, progress, store)
        train(request, output_directory, self._settings.trainer, progress, self._upload_snapshot)
        return output_directory

    def _download_inputs(self, output_directory: Path) -> TrainingRequest:
        """Download any snapshot, teacher and parent beside `output_directory`; return a request."""
        store = self._registry.store
        with suppress(FileNotFoundError):
            snapshot_file = get_workspace_path(output_directory) / SNAPSHOT_FILE
            store.download_file(self._snapshot_store_path, snapshot_file)
        teacher_directory = None
        if self._job.teacher:
            teacher_directory = output_directory.with_name("teacher")
            store.download_checkpoint(self._job.teacher, teacher_directory)
        request = load_training_request(self._registry, self._job, teacher_directory)
        if self._job.parent:
            warm_start = download_warm_start(store, request, output_directory.with_name("parent"))
            request = replace(request, warm_start=warm_start)
        return request

    def _promote_and_record_outcome(self, version: str) -> None:
        """Promote `version`, and record the outcome in the job's retraining round, if any."""
        # The round names its version first, so that it is complete as soon as the release exists.
        self._update_round(version=version)
        try:
            self._run_step(lambda: self._promote_version(version))
        except SluglineError as error:
            outcome = "refused" if isinstance(error, CandidateRefusedError) else "held"
            self._update_round(outcome=outcome, error=str(error))
            raise
        self._update_round(outcome="promoted", error=None)

    def _promote_version(self, version: str) -> None:
        """Promote `version` through the gate, or complete the release that has passed it."""
        job, registry = self._job, self._registry
        promotion = Promotion(
            registry,
            self._settings,
            version,
            by=job.by,
            reason=job.reason,
            force=job.force,
            accept_labels=job.accept_labels,
            progress=Progress(self._report_progress),
            retrained=job.parent is not None and not job.reviewed,
            job_id=job.id,
            notifier=self._notifier,
            list_corrections=CorrectionTracker(registry).list_usable_rows,
        )
        # No lock is needed, because `prune` keeps the version of an unfinished job.
        release = registry.jobs.require_lease(self._lease).release
        if release is None:
            live = promotion.get_live_release()
            newer_releases = registry.release_log.read_records_after(job.generation)
            if any(newer.version == version for newer in newer_releases):
                return
            self._require_remaining_attempt()
            require_no_conflicting_release(version, job, newer_releases)
            release = promotion.prepare_release(live)
            registry.jobs.save_pending_release(self._lease, release)
        promotion.commit_release(release)

    def _update_round(self, **fields: str | None) -> None:
        """Set `fields` in the job's retraining round. Other jobs have no round."""
        rounds, round_number = self._registry.rounds, self._job.round
        if round_number:
            self._run_step(
                lambda: rounds.overwrite_record(
                    round_number, rounds.read_record(round_number).model_copy(update=fields)
                )
            )

    def _upload_snapshot(self, snapshot_file: Path) -> None:
        """Copy a training snapshot to the store, and only log a warning if that fails."""
        try:
            self._registry.jobs.require_lease(self._lease)
            self._registry.store.upload_file(snapshot_file, self._snapshot_store_path)
        except ServiceUnavailableError as error:
            log.warning("Cannot store the snapshot; training continues", cause=str(error))

    def _report_progress(self, fraction: float, message: str) -> None:
        """Log and record progress, or raise if the trainer is stopping or has lost the lease."""
        if self._is_lease_lost:
            raise LeaseLostError
        if self._stop_event.is_set():
            raise TrainerStoppingError
        self._log_progress(fraction, message)
        self._progress_message, self._progress_fraction = message, fraction
        self._monitor.record_job_progress(fraction)

    def _send_heartbeats_until(self, finished_event: threading.Event) -> None:
        """Periodically renew the lease and publish the progress, until `finished_event` is set."""
        lease_seconds = self._settings.trainer.lease_seconds
        while not finished_event.wait(min(MAX_HEARTBEAT_INTERVAL_SECONDS, lease_seconds / 4)):
            # If Redis is down, no other trainer can see the lease expire, so the job continues.
            with suppress(ServiceUnavailableError):
                self._registry.jobs.send_heartbeat(
                    self._lease, self._progress_message, self._progress_fraction
                )

    def _check_lease_until(self, finished_event: threading.Event) -> None:
        """Poll the store for a cancellation or a takeover, until `finished_event` is set."""
        while not finished_event.wait(LEASE_CHECK_INTERVAL_SECONDS):
            try:
                with suppress(ServiceUnavailableError):
                    self._registry.jobs.require_lease(self._lease)
            except LeaseLostError:
                self._is_lease_lost = True
                return
