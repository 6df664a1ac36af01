"""Orphaned files, expired locks and a full store. test_concurrency.py covers the races."""

import errno
import os
import time

import pytest
from fsspec.implementations.local import LocalFileSystem

from slugline.errors import ServiceUnavailableError
from slugline.registry import locks
from slugline.registry.pruning import ORPHAN_AGE_SECONDS, prune_store
from slugline.registry.store import compute_digest
from slugline_schemas.jobs import Job
from tests.support.models import copy_modified_checkpoint


def set_file_age(path, age_seconds):
    os.utime(path, (time.time() - age_seconds,) * 2)


def release_copies(registry, model, directory, count):
    """Publish and release `count` copies of `model`, and return their versions."""
    versions = []
    for index in range(count):
        copy = copy_modified_checkpoint(model, directory / str(index), lambda _: None)
        versions.append(registry.store.publish_checkpoint(copy).version)
        live = registry.release_log.read_latest_record()
        registry.release_log.append_promotion(versions[-1], "0" * 64, after=live, by="test")
    return versions


def test_orphans_are_removed_once_they_are_old(registry, ngram_model, tmp_path):
    (live,) = release_copies(registry, ngram_model, tmp_path, 1)
    live_paths = set(tmp_path.glob("store/**/*"))
    orphan_paths = [
        "checkpoints/20270101-00000000/transformer/model.safetensors",
        f"checkpoints/{live}/.ngram.safetensors.1a2b.tmp",
        f"objects/{'0' * 64}",
        f"objects/.{'1' * 64}.1a2b.tmp",
        f"jobs/{'a' * 12}/snapshot.safetensors",
    ]
    for path in orphan_paths:
        registry.store.write_file(path, b"data")
    assert prune_store(registry, 0, dry_run=False) == []
    for path in tmp_path.glob("store/**/*"):
        set_file_age(path, ORPHAN_AGE_SECONDS + 1)
    prune_store(registry, 0, dry_run=False)
    assert set(tmp_path.glob("store/**/*")) == live_paths | {tmp_path / "store/jobs"}


def test_a_failed_jobs_rows_are_removed_at_once(registry):
    digest = compute_digest(b"rows")
    job = Job(id="a" * 12, data=digest, dev=None, recipe=digest, promote=False, by="test")
    registry.jobs.submit_job(job, [b"rows"])
    assert prune_store(registry, 0, dry_run=False) == []
    registry.jobs.finish_job(registry.jobs.acquire_lease(60), "failed", "No memory")
    prune_store(registry, 0, dry_run=False)
    assert registry.store.list_directory("objects") == []


def test_a_manifest_of_a_later_format_keeps_its_files_and_sources(registry, tmp_path):
    digest = registry.store.put_object(b"rows")
    manifest_data = f'{{"format": 99, "rows": "{digest}"}}'.encode()
    registry.store.write_file("checkpoints/20270101-00000000/manifest.json", manifest_data)
    for path in tmp_path.glob("store/**/*"):
        set_file_age(path, ORPHAN_AGE_SECONDS + 1)
    assert prune_store(registry, 0, dry_run=False) == []


def test_a_stalled_process_does_not_act_on_its_lapsed_lock(registry, monkeypatch):
    with locks.lock_for_use(registry.store, ["name"]) as lock:
        resume_time = time.time() + locks.TTL_SECONDS["use"]
        monkeypatch.setattr(time, "time", lambda: resume_time)
        for method in (lock.renew, lock.require_lock_held):
            with pytest.raises(ServiceUnavailableError, match="not renewed"):
                method()


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EDQUOT])
def test_a_rollback_on_a_full_store_names_prune_which_then_makes_room(
    registry, ngram_model, tmp_path, monkeypatch, error_number
):
    oldest, target, _ = release_copies(registry, ngram_model, tmp_path, 3)
    open_file = LocalFileSystem._open

    def open_unless_full(filesystem, path, mode="rb", **options):
        if "r" not in mode and (tmp_path / "store/checkpoints" / oldest).exists():
            raise OSError(error_number, os.strerror(error_number))
        return open_file(filesystem, path, mode, **options)

    monkeypatch.setattr(LocalFileSystem, "_open", open_unless_full)
    with pytest.raises(ServiceUnavailableError, match=r"store is full.*slugline prune --keep 0"):
        registry.release_log.append_rollback("test")
    prune_store(registry, 0, dry_run=False)
    assert registry.release_log.append_rollback("test").version == target
