"""`Client`: every operation that changes or reads a deployment's versions, releases and jobs.

The command line and the console's API are thin callers of it. Methods import what only they need,
so that reading a status loads no model code and works in a serving-only installation.
"""

import copy
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from slugline.errors import DEFAULT_TIMEOUT_SECONDS, GateRefusedError, ServiceUnavailableError
from slugline.logs import redirect_default_logs
from slugline.notifications.notifier import Notifier
from slugline.operations import health
from slugline.operations.status import DeploymentStatus
from slugline.progress import Progress
from slugline.registry import job_wait, pruning
from slugline.registry.registry import Registry
from slugline.registry.release_log import get_user_at_host, require_generation
from slugline.settings import Settings, load_settings
from slugline.tables.options import ReadOptions
from slugline_schemas.jobs import JobState
from slugline_schemas.releases import GateReport, Refusal, Release, StoredVersion
from slugline_schemas.workers import Heartbeat, ShadowReport

if TYPE_CHECKING:
    from slugline.promotion.promotion import Promotion
    from slugline.tables.rows import Row
    from slugline_trainer.recipe import TrainingRequest

FilePath = str | PathLike[str]


class Client:
    """Controls one deployment. Threads may share it, and it connects on first use.

    `settings` defaults to what the command line reads: `slugline.toml` and the environment.
    `actor` is recorded as the author of releases and jobs, and defaults to `USER@HOST`.

    A `model` argument is a version in the store, or a checkpoint directory, which is published
    first. Any method raises `ServiceUnavailableError` if the store or Redis is down, and another
    `SluglineError` for a request that cannot be met.
    """

    def __init__(self, settings: Settings | None = None, *, actor: str | None = None) -> None:
        redirect_default_logs()
        self.settings = settings or load_settings()
        self.actor = actor or get_user_at_host()
        self.registry = Registry(self.settings)
        self._notifier = Notifier(self.settings, self.registry.connection)

    def with_actor(self, actor: str) -> Self:
        """Return a client that acts as `actor`, and shares this client's connections."""
        client = copy.copy(self)
        client.actor = actor
        return client

    def publish_checkpoint(self, directory: FilePath) -> str:
        """Verify the checkpoint in `directory`, copy it into the store, and return its version."""
        return self.registry.store.publish_checkpoint(Path(directory)).version

    def promote_version(
        self,
        model: FilePath,
        *,
        data: "FilePath | Sequence[Row] | None" = None,
        accept_labels: bool = False,
        force: bool = False,
        reason: str | None = None,
        expected_generation: int | None = None,
        progress: Progress | None = None,
    ) -> Release:
        """Run the gate, release `model`, and return the release without waiting for the workers.

        `data` is a labelled file to compare on, instead of the held-out rows. `accept_labels`
        allows a change of labels, and `force` skips the gate. Raise `GateRefusedError` if the gate
        refuses, and `ReleaseConflictError` if another release is made meanwhile or the live
        generation (0 for none) is not `expected_generation`.
        """
        with self._open_promotion(
            model, data, progress, accept_labels=accept_labels, force=force, reason=reason
        ) as promotion:
            live = promotion.get_live_release()
            require_generation(live, expected_generation)
            return promotion.release_candidate(live)

    def compare_version(
        self,
        model: FilePath,
        *,
        data: "FilePath | Sequence[Row] | None" = None,
        accept_labels: bool = False,
        force: bool = False,
        progress: Progress | None = None,
    ) -> GateReport:
        """Return what the gate finds about `model`. A refusal is in the report, and not raised.

        Nothing is released, recorded in the history or sent to the webhook.
        """
        with self._open_promotion(
            model, data, progress, accept_labels=accept_labels, force=force
        ) as promotion:
            try:
                return promotion.evaluate_candidate(promotion.get_live_release())
            except GateRefusedError as error:
                if error.report is None:
                    raise
                return error.report

    def roll_back_release(
        self,
        *,
        to_version: str | None = None,
        reason: str | None = None,
        expected_generation: int | None = None,
    ) -> Release:
        """Undo the last promotion, and return the new release. It works while Redis is down.

        With `to_version`, return to that earlier version instead. If it is live already, nothing
        changes, so that call is safe to retry. `expected_generation` is as in `promote_version`.
        """
        self._check_store()
        release_log = self.registry.release_log
        earlier_generation = release_log.get_last_number()
        release = release_log.append_rollback(
            self.actor, reason, to_version=to_version, expected_generation=expected_generation
        )
        self.registry.notify_workers()
        if release.generation > earlier_generation:
            self._notifier.report_release(release)
        return release

    def get_rollback_target(self) -> Release | None:
        """Return the release that `roll_back_release()` would restore, or None if there is none."""
        release_log = self.registry.release_log
        return release_log.get_rollback_target(release_log.read_latest_record())

    def wait_for_release(
        self,
        release: Release,
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
        *,
        require_worker: bool = True,
    ) -> int:
        """Block until every live worker serves `release`, and return their number.

        With `require_worker`, there must be at least one.
        Raise `WaitTimeoutError` after `timeout_seconds`, and `SluglineError` if a worker refuses
        the release or another replaces it. The release stays in effect in either case.
        """
        return self.registry.wait_until_served(
            release, timeout_seconds, require_worker=require_worker
        )

    def shadow_version(
        self,
        model: FilePath,
        *,
        fraction: float = 0.1,
        duration_seconds: float = 60,
        stop_event: threading.Event | None = None,
        progress: Progress | None = None,
    ) -> ShadowReport:
        """Compare `model` with the live version on `fraction` of the workers' traffic.

        Block for `duration_seconds`, or until `stop_event` is set. The output does not change.
        """
        from slugline.operations.shadow import run_shadow

        with self._open_version(model) as version:
            summary = run_shadow(
                self.settings,
                version,
                fraction,
                duration_seconds,
                stop_event or threading.Event(),
                progress or Progress(),
                by=self.actor,
            )
        return ShadowReport.model_validate(summary)

    def submit_job(
        self,
        data: "FilePath | TrainingRequest",
        *,
        promote: bool = False,
        accept_labels: bool = False,
        force: bool = False,
        reason: str | None = None,
        recipe: str | None = None,
        overrides: Sequence[str] = (),
        backbone: str | None = None,
        dev: FilePath | None = None,
        unlabelled: FilePath | None = None,
        taxonomy: str | None = None,
        ignore_labels: bool = False,
        teacher: FilePath | None = None,
        read_options: ReadOptions | None = None,
    ) -> JobState:
        """Queue a job that trains on the file `data`, and return its state.

        The arguments are the options of `slugline submit`; `overrides` are its `--set` values.
        If `data` is a request that has been read already, `read_options` and those from `recipe`
        to `ignore_labels` are unused.
        """
        from slugline_trainer.jobs.submission import submit_training_job
        from slugline_trainer.llm.teacher import build_llm_request

        request = data
        if isinstance(request, str | PathLike):
            from slugline_trainer.data.request_files import read_training_request

            request = read_training_request(
                Path(request),
                recipe=recipe,
                overrides=overrides,
                backbone=backbone,
                dev=Path(dev) if dev else None,
                unlabelled=Path(unlabelled) if unlabelled else None,
                taxonomy=taxonomy,
                ignore_labels=ignore_labels,
                read_options=read_options,
            )
        with ExitStack() as exit_stack:
            if teacher:
                directory = Path(teacher)
                if not directory.is_dir():
                    checkpoint = self.registry.store.open_checkpoint(
                        str(teacher), self.settings.cache_dir
                    )
                    directory = exit_stack.enter_context(checkpoint)
                request = replace(request, teacher=directory)
            job = submit_training_job(
                self.registry,
                request,
                by=self.actor,
                promote=promote,
                accept_labels=accept_labels,
                force=force,
                reason=reason,
                llm=build_llm_request(request, self.settings.llm),
            )
        return job.initial_state

    def start_retraining(self, new_labels: Sequence[str] = ()) -> JobState:
        """Queue a job that retrains the live version on its corrections, and return its state.

        The job learns `new_labels` too, and promotes its version if that passes the gate.
        """
        from slugline_trainer.corrections.retraining import RetrainingScheduler

        return RetrainingScheduler(self.registry).start_round(new_labels, self.actor).initial_state

    def wait_for_job(
        self,
        job_id: str,
        timeout_seconds: float | None = None,
        *,
        progress: Progress | None = None,
    ) -> JobState:
        """Block until the job has succeeded, and return its state, which has the `version`.

        Raise `GateRefusedError` if the gate refused it, `SluglineError` if it failed or was
        cancelled, and `WaitTimeoutError` after `timeout_seconds`, when the job continues.
        """
        with suppress(ServiceUnavailableError):  # the wait outlasts an outage, but not a wrong id
            self.registry.jobs.require_state(job_id)
        report_progress = (progress or Progress()).report
        return job_wait.wait_for_job(self.registry.jobs, job_id, report_progress, timeout_seconds)

    def get_job(self, job_id: str) -> JobState:
        """Return a job's state. Raise `NotFoundError` if there is no job `job_id`."""
        self._check_store()
        return self.registry.jobs.require_state(job_id)

    def list_jobs(self) -> list[JobState]:
        """Return the state of every job, most recently changed first."""
        self._check_store()
        return self.registry.jobs.list_states()

    def cancel_job(self, job_id: str) -> JobState:
        """Cancel a queued or running job, and return its state. It is safe to retry."""
        self._check_store()
        state = self.registry.jobs.cancel_job(job_id)
        self._notifier.report_finished_job(state)
        return state

    def list_versions(self) -> list[StoredVersion]:
        """Return the versions in the store, newest first."""
        store = self.registry.store
        roles = pruning.get_release_roles(store, self.settings.deployment)
        return [
            StoredVersion.from_manifest(manifest, roles.get(manifest.version))
            for manifest in pruning.list_manifests(store)
        ]

    def list_history(self, count: int = 20) -> list[Release | Refusal]:
        """Return the last `count` releases and up to `count` refusals since them, latest first.

        Refusals therefore never displace a release.
        """
        releases = self.registry.release_log.read_last_records(count)
        first_generation = releases[0].generation if releases else 0
        entries: list[Release | Refusal] = [*releases]
        entries += [
            refusal
            for refusal in self.registry.refusals.read_last_records(count)
            if refusal.live_generation >= first_generation
        ]
        # The sort is stable, so a release precedes its refusals, whatever the hosts' clocks say.
        return sorted(entries, key=_get_history_position)[::-1]

    def list_workers(self) -> list[Heartbeat]:
        """Return the latest heartbeat of each live worker."""
        return self.registry.deployment_state.list_workers()

    def get_status(self) -> DeploymentStatus:
        """Return the desired release, the workers, the unfinished jobs and any shadow."""
        return DeploymentStatus.from_registry(self.registry, self.settings.console.min_accuracy)

    def check_health(self, duration_seconds: float = health.DEFAULT_DURATION_SECONDS) -> list[str]:
        """Watch the workers for `duration_seconds`, and return a sentence for each problem.

        The list is empty if a worker serves and the lag does not grow. If no worker serves at the
        start, it returns at once.
        """
        deadline = time.monotonic() + max(duration_seconds, health.MIN_DURATION_SECONDS)
        samples = [self.list_workers()]
        while health.has_serving_worker(samples[0]) and time.monotonic() < deadline:
            time.sleep(health.SAMPLE_INTERVAL_SECONDS)
            samples.append(self.list_workers())
        return health.list_problems(samples) or health.check_unread_input(
            self.settings, samples[-1]
        )

    def prune_store(self, keep_count: int = 5, *, dry_run: bool = False) -> list[pruning.Garbage]:
        """Remove unused files and all but the newest `keep_count` versions, and return them.

        Whatever is in use is kept. With `dry_run`, nothing is removed.
        """
        return pruning.prune_store(self.registry, keep_count, dry_run=dry_run)

    def _check_store(self) -> None:
        """Raise `StoreMismatchError` if Redis is up and belongs to another store."""
        with suppress(ServiceUnavailableError):
            self.registry.require_matching_store()

    @contextmanager
    def _open_version(self, model: FilePath) -> Iterator[str]:
        """Yield the version of `model`. A directory is published, and locked against `prune`."""
        self.registry.require_matching_store()  # before anything is published into a wrong store
        if Path(model).is_dir():
            with self.registry.store.publish_and_lock(Path(model)) as manifest:
                yield manifest.version
        else:
            yield str(model)

    @contextmanager
    def _open_promotion(
        self,
        model: FilePath,
        data: "FilePath | Sequence[Row] | None",
        progress: Progress | None,
        **promotion_fields: Any,
    ) -> Iterator["Promotion"]:
        """Yield a promotion of `model` by this client's actor, which compares on `data`."""
        from slugline.promotion.promotion import Promotion
        from slugline.tables.reader import read_labelled_rows
        from slugline_trainer.corrections.tracker import CorrectionTracker

        if isinstance(data, str | PathLike):
            data = read_labelled_rows(Path(data), ReadOptions())
        with self._open_version(model) as version:
            yield Promotion(
                self.registry,
                self.settings,
                version,
                self.actor,
                rows=data or (),
                progress=progress or Progress(),
                notifier=self._notifier,
                list_corrections=CorrectionTracker(self.registry).list_usable_rows,
                **promotion_fields,
            )


def _get_history_position(entry: Release | Refusal) -> int:
    """Return the generation that `entry` made live or, for a refusal, left live."""
    return entry.generation if isinstance(entry, Release) else entry.live_generation
