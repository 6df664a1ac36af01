"""Scheduling of retraining rounds.

A round is one job that trains on the live version's data and recipe, plus the usable corrections.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import structlog

from slugline.checkpoint import verify_checkpoint
from slugline.errors import InvalidCheckpointError, SluglineError
from slugline.registry.registry import Registry
from slugline.registry.store import Store, compute_digest
from slugline.settings import TrainerSettings
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline.tables.serialization import deserialize_rows, serialize_rows
from slugline.taxonomy.aliases import AliasResolver
from slugline_schemas.corrections import RetrainingRound, encode_ranges
from slugline_schemas.fields import generate_id, get_utc_now
from slugline_schemas.jobs import Job
from slugline_schemas.manifest import Manifest, Provenance
from slugline_schemas.releases import Release
from slugline_trainer.corrections.review import hold_suspect_corrections
from slugline_trainer.corrections.states import CorrectionState
from slugline_trainer.corrections.status import CorrectionStatus, Entry
from slugline_trainer.corrections.tracker import CorrectionTracker
from slugline_trainer.recipe import Recipe, TrainingRequest, WarmStart

# A round's job is queued just after the round is created. If the job is not in the queue after
# this long, the process that created the round was killed.
ENQUEUE_TIMEOUT = timedelta(seconds=30)

log = structlog.get_logger()


def is_retraining_due(
    status: CorrectionStatus,
    failed_round: RetrainingRound | None,
    settings: TrainerSettings,
    now: datetime,
) -> bool:
    """Return whether the waiting corrections have reached `retrain_after` or `retrain_hours`.

    A setting of 0 is disabled. `failed_round` is the last round, if it failed or was held; the
    count and the time then restart from it, so that the same corrections are not retried at once.
    Corrections that a person has just released are due at once, unless both settings are 0.
    """
    if status.waiting_since is None:
        return False
    if status.list_new_releases() and (settings.retrain_after or settings.retrain_hours):
        return True
    correction_count = status.get_count(CorrectionState.waiting)
    waiting_since = status.waiting_since
    if failed_round:
        correction_count = status.untried_count
        waiting_since = max(waiting_since, failed_round.at)
    waiting_hours = (now - waiting_since) / timedelta(hours=1)
    is_count_reached = 0 < settings.retrain_after <= correction_count
    is_time_reached = 0 < settings.retrain_hours <= waiting_hours
    return is_count_reached or is_time_reached


def get_training_sources(store: Store, manifest: Manifest) -> tuple[str, str]:
    """Return the digests of a version's training data and recipe.

    Raise `SluglineError` if the store lacks the data, because the version cannot be retrained.
    """
    data_digest = manifest.provenance.data_sha256
    recipe_digest = manifest.provenance.recipe_sha256
    if not (data_digest and recipe_digest and store.exists(f"objects/{data_digest}")):
        raise SluglineError(
            f"The store lacks the rows that {manifest.version} was trained on, so it cannot be "
            "retrained on corrections. Promote a version from `slugline train` or `submit`."
        )
    return data_digest, recipe_digest


def build_applied_recipe(submitted_recipe: Recipe, provenance: Provenance) -> Recipe:
    """Return the recipe as it was applied to a version, which is the same on every device."""
    fields = dict(provenance.recipe)
    # Provenance has only the name of a local backbone's directory.
    tables = (
        {"backbone": submitted_recipe.backbone},
        submitted_recipe.articles,
        submitted_recipe.cpu,
    )
    for backbone in filter(None, (table.get("backbone") for table in tables)):
        if Path(backbone).is_absolute() and Path(backbone).name == provenance.recipe["backbone"]:
            fields["backbone"] = backbone
    return Recipe.model_validate(fields)


def download_warm_start(
    store: Store, request: TrainingRequest, directory: Path
) -> WarmStart | None:
    """Download the version that `request` retrains to `directory`, if its weights are of use.

    Return None, so that the model is trained anew, if that version is missing or damaged.
    """
    recipe = request.recipe
    if not (request.parent and recipe.incremental and recipe.fine_tunes) or recipe.learns_words:
        return None
    try:
        store.download_checkpoint(request.parent, directory)
        manifest = verify_checkpoint(directory)
    except InvalidCheckpointError as error:
        log.warning("Training anew, without the parent's weights", cause=str(error))
        return None
    digest = manifest.provenance.corrections_sha256
    if digest and not store.exists(f"objects/{digest}"):
        return None
    corrections = deserialize_rows(store.get_object(digest)) if digest else []
    return WarmStart(directory, manifest, corrections)


class RetrainingScheduler:
    """Starts retraining rounds. It caches what it reads, so frequent calls are cheap."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._tracker = CorrectionTracker(registry)

    def start_round_if_due(self, settings: TrainerSettings, by: str) -> None:
        """Queue a retraining job on behalf of `by`, if one is due and none is running.

        After a rollback, no round is due until an operator promotes a version.
        """
        registry = self._registry
        live = registry.release_log.read_latest_record()
        last_round = registry.rounds.read_latest_record()
        if not live or live.action == "rollback" or self._is_running(last_round):
            return
        if registry.corrections.get_last_number() == 0:
            return
        manifest, _ = registry.store.read_manifest(live.version)
        failed_round = last_round if last_round and self._has_failed(last_round) else None
        status = self._tracker.get_status(manifest)
        if is_retraining_due(status, failed_round, settings, get_utc_now()):
            status = self._screen_corrections(manifest, [], by)
            if status.get_count(CorrectionState.waiting):
                self._create_round(live, manifest, last_round, status, [], by)

    def start_round(self, new_labels: Sequence[str], by: str) -> Job:
        """Queue and return a retraining job on behalf of `by`, whether or not one is due.

        `new_labels` are added to the live version's labels. Raise `SluglineError` if no version
        is live, a round is running, or there are no usable corrections.
        """
        live = self._registry.require_matching_store()
        last_round = self._registry.rounds.read_latest_record()
        if live is None:
            raise SluglineError("No version is live, so there is none to retrain. Promote one.")
        manifest, _ = self._registry.store.read_manifest(live.version)
        resolver = AliasResolver(manifest.taxonomy)
        for name in new_labels:
            label = resolver.resolve_label(name)
            if get_label_key(label) != get_label_key(name):
                raise SluglineError(
                    f"{name!r} is an alias of {label!r}, so its corrections count as that label. "
                    "To separate them, submit a taxonomy that has both as labels."
                )
        job = None
        if not self._is_running(last_round):
            status = self._screen_corrections(manifest, new_labels, by)
            if status.get_count(CorrectionState.held) and not status.waiting_since:
                raise SluglineError("Every new correction is held. See `slugline review`.")
            job = self._create_round(live, manifest, last_round, status, new_labels, by)
        if job is None:
            raise SluglineError("A retraining is in progress. See `slugline status`, then retry.")
        return job

    def _screen_corrections(
        self, manifest: Manifest, new_labels: Sequence[str], by: str
    ) -> CorrectionStatus:
        """Hold the suspect corrections, and return the states of those that were screened."""
        get_training_sources(self._registry.store, manifest)  # raises if there is no data to trust
        status = self._tracker.get_status(manifest, new_labels)
        # A hold restores the corrections that the held ones superseded, so they are screened too.
        while hold_suspect_corrections(self._registry, status, manifest, by):
            status = self._tracker.get_status(manifest, new_labels, read_batches=False)
        return status

    def _is_running(self, retraining_round: RetrainingRound | None) -> bool:
        """Return whether the round's job is queued, running, or about to be queued."""
        if retraining_round is None:
            return False
        if job_state := self._registry.jobs.get_state(retraining_round.job):
            return not job_state.is_finished
        is_recent = get_utc_now() - retraining_round.at < ENQUEUE_TIMEOUT
        return is_recent and not retraining_round.outcome

    def _has_failed(self, retraining_round: RetrainingRound) -> bool:
        """Return whether the round has ended with no decision, leaving its corrections waiting."""
        if retraining_round.outcome:
            return retraining_round.outcome == "held"
        job_state = self._registry.jobs.get_state(retraining_round.job)
        return job_state is not None and job_state.state in ("failed", "cancelled", "refused")

    def _find_teacher(self, manifest: Manifest, labels: Sequence[str]) -> str | None:
        """Return the version's teacher, if it is still in the store and has exactly `labels`."""
        teacher_version = manifest.provenance.teacher
        if not teacher_version:
            return None
        with suppress(InvalidCheckpointError):
            teacher_manifest, _ = self._registry.store.read_manifest(teacher_version)
            if set(teacher_manifest.labels) == set(labels):
                return teacher_version
        log.warning("Retraining without the teacher", teacher=teacher_version)
        return None

    def _create_round(
        self,
        live: Release,
        manifest: Manifest,
        last_round: RetrainingRound | None,
        status: CorrectionStatus,
        new_labels: Sequence[str],
        by: str,
    ) -> Job | None:
        """Record the round after `last_round`, then queue and return its job.

        Return None if another trainer created that round first.
        """
        registry = self._registry
        labels = [*manifest.labels, *new_labels]
        data_digest, recipe_digest = get_training_sources(registry.store, manifest)
        submitted_recipe = Recipe.model_validate_json(registry.store.get_object(recipe_digest))
        recipe = build_applied_recipe(submitted_recipe, manifest.provenance)
        # Released corrections get a round of their own, in which the gate does not doubt them.
        released = [] if new_labels else status.list_new_releases()
        new_entries = released or status.list_entries(CorrectionState.waiting)
        entries = status.list_applied_entries() + new_entries
        latest_entries = list({entry.title_key: entry for entry in entries}.values())
        rows = _build_correction_rows(latest_entries, labels, new_labels)
        rows_data, recipe_data = serialize_rows(rows), recipe.model_dump_json().encode()
        round_number = last_round.number + 1 if last_round else 1
        job = Job(
            id=generate_id(),
            data=data_digest,
            dev=manifest.provenance.dev_sha256,
            unlabelled=manifest.provenance.unlabelled_sha256
            if recipe.reads_unlabelled_text
            else None,
            taxonomy=manifest.provenance.taxonomy_sha256,
            seed_labels=manifest.provenance.seed_labels_sha256,
            corrections=compute_digest(rows_data),
            recipe=compute_digest(recipe_data),
            teacher=self._find_teacher(manifest, labels),
            promote=True,
            accept_labels=bool(new_labels),
            reason=f"Retrained on {len(rows):,} corrections, {len(new_entries):,} new",
            generation=live.generation,
            parent=live.version,
            reviewed=bool(released),
            round=round_number,
            by=by,
        )
        # If the round is rejected, a superseded correction must not apply instead of a new one.
        decided_entries = new_entries + status.list_superseded_entries(new_entries)
        new_round = RetrainingRound(
            number=round_number,
            through=self._tracker.batch_count,
            labels=labels,
            new_indices=encode_ranges(entry.correction_index for entry in decided_entries),
            job=job.id,
        )
        if not registry.rounds.create_record(round_number, new_round):
            return None
        registry.jobs.submit_job(job, [rows_data, recipe_data])
        log.info("Queued a retraining", job=job.id, corrections=len(rows))
        return job


def _build_correction_rows(
    entries: Sequence[Entry], labels: Sequence[str], new_labels: Sequence[str]
) -> list[Row]:
    """Convert `entries` to training rows, with each label spelled as in `labels`.

    Keeping the model's spelling means that no label changes for subscribers. Raise
    `SluglineError` if there are no corrections, or none for one of `new_labels`.
    """
    # In reverse order, the first spelling in `labels` overwrites any later one.
    labels_by_key = {get_label_key(label): label for label in reversed(labels)}
    rows = []
    used_keys: set[str] = set()
    for entry in entries:
        used_keys.update(entry.label_keys)
        row_labels = tuple(labels_by_key[get_label_key(label)] for label in entry.row.labels)
        rows.append(entry.row._replace(labels=row_labels))
    for label in new_labels:
        if get_label_key(label) not in used_keys:
            raise SluglineError(
                f"No usable correction has the label {label!r}. See `slugline corrections`; "
                "corrections that are set aside must be sent again."
            )
    if not rows:
        raise SluglineError(
            "There are no corrections of the live version's labels. See `slugline corrections`, or "
            "send some with `slugline correct FILE` while `slugline trainer` runs."
        )
    return rows
