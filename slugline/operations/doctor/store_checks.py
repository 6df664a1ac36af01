"""Checks of the store, and that it belongs with Redis."""

from collections.abc import Iterator
from contextlib import suppress

from slugline.errors import ServiceUnavailableError, SluglineError, StoreMismatchError
from slugline.operations.doctor.findings import CheckFailedError, Finding
from slugline.registry.registry import Registry
from slugline.registry.release_log import ReleaseLog
from slugline.registry.store import Store
from slugline.settings import Settings
from slugline_schemas.fields import generate_id


def check_matching_store(settings: Settings) -> Iterator[Finding]:
    """Check that the release in Redis, if there is one, is in the store's release log."""
    try:
        Registry(settings).require_matching_store()
    except StoreMismatchError as error:
        yield Finding("release", str(error), "store")
    except SluglineError:
        return  # `check_redis` or `check_store` reports it
    else:
        yield Finding("release", "Redis has no release that the store lacks.")


def check_store(settings: Settings) -> Iterator[Finding]:
    """Check that the store has every file of the desired version, and supports each write."""
    store = Store(settings.store.url)
    release = ReleaseLog(store, settings.deployment).read_latest_record()
    had_root = store.exists()
    if release is None:
        state = "is readable" if had_root else "does not exist yet"
        yield Finding(
            "store",
            f"The store {state}, and nothing is promoted. If that is wrong, check store.url.",
        )
    else:
        _require_version_files(store, release.version)
        yield Finding("store", f"The store has the desired version, {release.version}.")
    directory = f"doctor-{generate_id()}"
    try:
        yield _check_writes(store, directory, may_be_read_only=release is not None)
    finally:
        with suppress(ServiceUnavailableError):
            store.remove_path(directory)
        if not had_root:
            store.remove_empty_directories("")


def _require_version_files(store: Store, version: str) -> None:
    """Raise `CheckFailedError` if the store lacks a file of `version`."""
    manifest, _ = store.read_manifest(version)
    for file_name in manifest.files:
        if not store.exists(f"checkpoints/{version}/{file_name}"):
            raise CheckFailedError(
                "store", f"Version {version} lacks {file_name}. Publish it again."
            )


def _check_writes(store: Store, directory: str, *, may_be_read_only: bool) -> Finding:
    """Write in `directory` as locks and journals do, and return the outcome.

    A store that refuses every write is only a warning if `may_be_read_only`, as workers only read.
    """
    try:
        store.touch_file(f"{directory}/lock")
    except ServiceUnavailableError as error:
        if not may_be_read_only:
            raise
        detail = f"Workers can use the store, but the trainer and `promote` cannot. {error}"
        return Finding("store", detail, is_warning=True)
    record_path = f"{directory}/record"
    if not store.create_file(record_path, b"first") or store.create_file(record_path, b"second"):
        detail = (
            "A conditional write (If-None-Match) replaced an existing file, so concurrent "
            "releases could overwrite each other. Use a store that supports conditional writes."
        )
        return Finding("store", detail, "store")
    store.remove_file(record_path)
    if set(store.list_files(directory)) != {"lock"}:
        detail = (
            "A listing does not show the latest writes, which the locks of `prune` require. "
            "Use a store with consistent listings."
        )
        return Finding("store", detail, "store")
    return Finding("store", "Conditional writes, listings and deletions work.")
