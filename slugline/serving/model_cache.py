"""Local copies of checkpoints, from which a process can restart with Redis and the store down."""

import errno
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from slugline.atomic_write import write_atomically
from slugline.checkpoint import verify_checkpoint
from slugline.classifier.classifier import Classifier
from slugline.errors import InvalidCheckpointError, ServiceUnavailableError
from slugline.registry.connection import parse_record
from slugline.registry.store import Store
from slugline.routing.label_tables import apply_label_tables
from slugline.settings import Settings
from slugline_schemas.releases import CheckpointReference, Release

# The live version, the rollback target, a shadow candidate and the version being downloaded.
MAX_CACHED_CHECKPOINTS = 4
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class CacheFullError(ServiceUnavailableError):
    """A checkpoint does not fit in `cache_dir`. A retry helps once space is freed."""


class ModelCache:
    """One deployment's checkpoints under `cache_dir`. Processes share them through a file lock."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._worker_settings = settings.worker
        self._directory = settings.cache_dir / "deployments" / settings.deployment
        self._directory.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._directory / "lock")
        store_hash = hashlib.sha256(str(store.root).encode()).hexdigest()[:12]
        self._last_served_path = self._directory / f"served-{store_hash}.json"

    def load_classifier(
        self, reference: CheckpointReference, threads: int | None = None
    ) -> Classifier:
        """Load the checkpoint that `reference` names, downloading it first if necessary. Blocks.

        `threads` overrides `worker.threads`. Raises `InvalidCheckpointError` if the store's copy
        is damaged, and `ServiceUnavailableError` if it is needed and the store does not answer, or
        it does not fit in the cache.
        """
        with self._open_local_copy(reference) as directory:
            classifier = Classifier(
                directory,
                device=self._worker_settings.device,
                threads=threads or self._worker_settings.threads,
                max_loss=self._worker_settings.max_loss,
                digest=reference.digest,
            )
        return apply_label_tables(classifier, self._worker_settings.labels)

    def save_last_served(self, release: Release) -> None:
        """Record `release` as the last one served on this host.

        A write error is ignored, because a full disk must not prevent serving.
        """
        with self._lock, suppress(OSError), write_atomically(self._last_served_path) as path:
            path.write_text(release.model_dump_json())

    def read_last_served(self) -> Release | None:
        """Return the release that `save_last_served` last recorded for this store, if any."""
        with suppress(FileNotFoundError):
            return parse_record(Release, self._last_served_path.read_bytes())
        return None

    @contextmanager
    def _open_local_copy(self, reference: CheckpointReference) -> Iterator[Path]:
        """Yield the directory of a verified copy, downloaded if it is missing or damaged.

        No process evicts the copy until the context exits. A loaded model needs none of its files.
        """
        directory = self._directory / reference.version
        with ExitStack() as cleanup:
            with self._lock:
                try:
                    verify_checkpoint(directory, reference.digest)
                except InvalidCheckpointError:
                    self._evict_and_download(reference, directory)
                os.utime(directory)  # eviction reads the modification time as the time of last use
                cleanup.enter_context(_lock_directory(directory, fcntl.LOCK_SH))
            yield directory

    def _evict_and_download(self, reference: CheckpointReference, directory: Path) -> None:
        """Download a copy. If it does not fit, evict every copy that may go, and try once more."""
        shutil.rmtree(directory, ignore_errors=True)
        self._evict_checkpoints(keep_count=MAX_CACHED_CHECKPOINTS - 1)
        try:
            self._download_checkpoint(reference, directory)
        except CacheFullError:
            if not self._evict_checkpoints(keep_count=0):
                raise
            self._download_checkpoint(reference, directory)

    def _evict_checkpoints(self, keep_count: int) -> int:
        """Delete all but the `keep_count` most recently used copies. Return the number deleted.

        The last served version, and any copy that a process is loading, are kept too.
        """
        last_served = self.read_last_served()
        directories = [path for path in self._directory.iterdir() if path.is_dir()]
        directories.sort(key=lambda path: path.stat().st_mtime, reverse=True)
        evicted_count = 0
        for directory in directories[keep_count:]:
            if last_served and last_served.version == directory.name:
                continue
            with (
                suppress(BlockingIOError),
                _lock_directory(directory, fcntl.LOCK_EX | fcntl.LOCK_NB),
            ):
                shutil.rmtree(directory, ignore_errors=True)
                evicted_count += 1
        return evicted_count

    def _download_checkpoint(self, reference: CheckpointReference, directory: Path) -> None:
        """Write a verified copy from the store to `directory`. On any error, delete it."""
        try:
            self._store.download_checkpoint(reference.version, directory)
            verify_checkpoint(directory, reference.digest)
        except BaseException as error:
            shutil.rmtree(directory, ignore_errors=True)
            cause = error.__cause__ or error  # the store wraps the errors of local writes too
            if isinstance(cause, OSError) and cause.errno in NO_SPACE_ERRNOS:
                raise CacheFullError(
                    f"Version {reference.version} does not fit in the model cache "
                    f"{self._directory} ({cause.strerror}). Free space there, or change cache_dir."
                ) from error
            raise


@contextmanager
def _lock_directory(directory: Path, operation: int) -> Iterator[None]:
    """Hold the `fcntl.flock` lock that `operation` names on `directory`."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
