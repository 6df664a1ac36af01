"""Listing the versions in the store, and removing those that are no longer needed."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from slugline import checkpoint
from slugline.atomic_write import TEMPORARY_SUFFIX
from slugline.errors import InvalidCheckpointError
from slugline.registry import locks
from slugline.registry.job_log import SNAPSHOTS_DIRECTORY, JobLog, list_queue_deployments
from slugline.registry.registry import Registry
from slugline.registry.release_log import RELEASES_DIRECTORY, ReleaseLog
from slugline.registry.store import Store
from slugline_schemas.fields import is_version
from slugline_schemas.jobs import is_job_id
from slugline_schemas.manifest import Manifest

# A file that nothing refers to is removed only at this age, as its writer may still be running.
ORPHAN_AGE_SECONDS = locks.TTL_SECONDS["use"]
ABANDONED_LOCK_AGE_SECONDS = 24 * 3600

_DIGEST_PATTERN = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Garbage:
    """Something in the store that is no longer needed."""

    name: str
    """The version, object digest or job id by which it is locked."""
    path: str
    file_paths: tuple[str, ...]
    """Its files, in the order in which to remove them."""
    is_version: bool = False
    """True for a published version, and False for data, snapshots and incomplete uploads."""


def list_manifests(store: Store) -> list[Manifest]:
    """Return the manifest of each stored version, newest first.

    A version that is unreadable, or is still being published, is omitted.
    """
    manifests = []
    for version in store.list_directory("checkpoints"):
        with suppress(InvalidCheckpointError):
            manifest, _ = store.read_manifest(version)
            manifests.append(manifest)
    return sorted(manifests, key=lambda manifest: manifest.created_at, reverse=True)


def get_release_roles(store: Store, deployment: str) -> dict[str, str]:
    """Map versions to "live" or "rollback target", for every deployment that shares `store`.

    A role in a deployment other than `deployment` has the suffix " of NAME".
    """
    roles: dict[str, str] = {}
    # `deployment` sorts last, so that its roles overwrite those of the other deployments.
    names = sorted(store.list_directory(RELEASES_DIRECTORY), key=lambda name: name == deployment)
    for name in names:
        release_log = ReleaseLog(store, name)
        suffix = "" if name == deployment else f" of {name}"
        live = release_log.read_latest_record()
        if rollback_target := release_log.get_rollback_target(live):
            roles[rollback_target.version] = f"rollback target{suffix}"
        if live:
            roles[live.version] = f"live{suffix}"
    return roles


def prune_store(registry: Registry, keep_count: int, *, dry_run: bool) -> list[Garbage]:
    """Remove all but the newest `keep_count` versions, and orphaned files; return what is removed.

    Whatever a release, a worker, a shadow run, an unfinished job or a running command needs is
    kept. With `dry_run`, change nothing and return what would be removed.
    """
    registry.require_matching_store()
    store = registry.store
    lock_times = store.list_files(locks.LOCKS_DIRECTORY)
    locked_names = locks.select_locked_names(lock_times, "use", time.time())
    garbage = _find_garbage(registry, keep_count, locked_names)
    if dry_run:
        return garbage
    if garbage:
        names = {item.name for item in garbage}
        lock = locks.StoreLock(store, "delete", names)
        with lock.hold():
            # The search is repeated under the lock. Use locks are listed before references are
            # read, because a writer releases its lock only after it has stored its reference.
            garbage = _find_garbage(registry, keep_count, lock.list_conflicting_names(), names)
            for item in garbage:
                for file_path in item.file_paths:
                    lock.require_lock_held()
                    store.remove_file(file_path)
                store.remove_empty_directories(item.path)
    locks.remove_abandoned_locks(store, ABANDONED_LOCK_AGE_SECONDS)
    return garbage


def _find_garbage(
    registry: Registry,
    keep_count: int,
    locked_names: set[str],
    candidate_names: set[str] | None = None,
) -> list[Garbage]:
    """Return what can be removed, versions first, except `locked_names`.

    If `candidate_names` is given, everything that it does not name is kept.
    """
    store = registry.store
    names_in_use = locked_names | _collect_names_in_use(registry)

    def is_removable(name: str) -> bool:
        return name not in names_in_use and (candidate_names is None or name in candidate_names)

    old_manifests = [
        manifest
        for manifest in list_manifests(store)[keep_count:]
        if is_removable(manifest.version)
    ]
    garbage = [_build_version_garbage(store, manifest.version) for manifest in old_manifests]
    # These objects need no minimum age, because their writer is known to have finished.
    released_digests = _collect_job_sources(store)
    for manifest in old_manifests:
        released_digests.update(manifest.provenance.sources)

    orphans = []
    old_versions = {manifest.version for manifest in old_manifests}
    all_versions = set(filter(is_version, store.list_directory("checkpoints")))
    for version in sorted(all_versions - old_versions):
        orphans += _find_orphaned_uploads(store, version)
        # The manifest is not parsed, so that one of a later format also keeps its sources.
        with suppress(FileNotFoundError):
            data = store.read_file(f"checkpoints/{version}/{checkpoint.MANIFEST_FILE}")
            names_in_use.update(_DIGEST_PATTERN.findall(data.decode(errors="replace")))
    for digest, modified_time in sorted(store.list_files("objects").items()):
        if digest in released_digests or _is_orphan_age(modified_time):
            orphans.append(Garbage(digest, f"objects/{digest}", (f"objects/{digest}",)))
    for job_id in sorted(filter(is_job_id, store.list_directory(SNAPSHOTS_DIRECTORY))):
        directory = f"{SNAPSHOTS_DIRECTORY}/{job_id}"
        orphans += _select_if_old(job_id, directory, store.list_files(directory))
    return garbage + [item for item in orphans if is_removable(item.name)]


def _collect_names_in_use(registry: Registry) -> set[str]:
    """Return the versions, digests and job ids that a release, job, worker or shadow run needs."""
    store = registry.store
    # Jobs are read before releases, because a job's version passes from the one to the other.
    records = registry.jobs.list_unfinished_records()
    names: set[str | None] = set()
    for deployment in list_queue_deployments(store):
        job_log = JobLog(store, deployment)
        # Such a job may be restored, or run by a later Slugline.
        names.update(job_log.collect_unreadable_references())
        if deployment != registry.deployment:
            records += job_log.list_queue()
    for record in records:
        job = record.job
        names.update((job.id, job.teacher, job.parent, record.state.version, *job.sources))
    names.update(get_release_roles(store, registry.deployment))
    names.update(worker.version for worker in registry.deployment_state.list_workers())
    if shadow_request := registry.deployment_state.get_shadow_request():
        names.add(shadow_request.version)
    return {name for name in names if name}


def _collect_job_sources(store: Store) -> set[str]:
    """Return the digests of the inputs of every job that any deployment has started or ended."""
    return {
        digest
        for deployment in list_queue_deployments(store)
        for record in JobLog(store, deployment).list_history()
        for digest in record.job.sources
    }


def _build_version_garbage(store: Store, version: str) -> Garbage:
    """Return a version's files, manifest first, so that it is never listed while incomplete."""
    directory = f"checkpoints/{version}"
    other_names = sorted(store.list_files(directory).keys() - {checkpoint.MANIFEST_FILE})
    paths = tuple(f"{directory}/{name}" for name in [checkpoint.MANIFEST_FILE, *other_names])
    return Garbage(version, directory, paths, is_version=True)


def _find_orphaned_uploads(store: Store, version: str) -> list[Garbage]:
    """Return the old files of `version` if it has no manifest, or else its old temporary files."""
    directory = f"checkpoints/{version}"
    modified_times = store.list_files(directory)
    if checkpoint.MANIFEST_FILE not in modified_times:
        return _select_if_old(version, directory, modified_times)
    # A temporary file has a unique name, and can be removed even if its version is in use.
    return [
        Garbage(name.rpartition("/")[2], f"{directory}/{name}", (f"{directory}/{name}",))
        for name, modified_time in modified_times.items()
        if name.endswith(TEMPORARY_SUFFIX) and _is_orphan_age(modified_time)
    ]


def _select_if_old(name: str, directory: str, modified_times: dict[str, float]) -> list[Garbage]:
    """Return `directory` as garbage if all of its files, `modified_times`, are old enough."""
    if not all(map(_is_orphan_age, modified_times.values())):
        return []
    return [Garbage(name, directory, tuple(f"{directory}/{file}" for file in modified_times))]


def _is_orphan_age(modified_time: float) -> bool:
    """Return whether a file last written at `modified_time` is old enough to be an orphan."""
    return time.time() - modified_time > ORPHAN_AGE_SECONDS
