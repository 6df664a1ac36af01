"""The store: checkpoints by version, and data sets and recipes by SHA-256 digest."""

import errno
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from slugline import checkpoint
from slugline.atomic_write import write_atomically
from slugline.errors import (
    InvalidCheckpointError,
    ServiceUnavailableError,
    SluglineError,
    describe_error,
)
from slugline.registry.locks import lock_for_use
from slugline_schemas.fields import is_version
from slugline_schemas.manifest import Manifest

# The pause before each further attempt of a conditional write that did not land.
CREATE_RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8)
NO_SPACE_ERRNOS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG})
NO_SPACE_REMEDY = (
    "To make room, run `slugline prune --keep 0`, which works on a full store and keeps the live "
    "version and the rollback target, or enlarge the volume."
)


class Store:
    """A local directory or an object store, at an fsspec URL. Every file write is atomic.

    A `path` is relative to the store's root. Reading a missing file raises `FileNotFoundError`,
    and any other I/O failure raises `ServiceUnavailableError`.
    """

    def __init__(self, url: str) -> None:
        try:
            self._filesystem, self.root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise SluglineError(
                f"Cannot use the store: {describe_error(error)}. Check SLUGLINE_STORE__URL; "
                "s3:// needs `pip install '.[s3]'`, run in the checkout."
            ) from None
        self._is_local = isinstance(self._filesystem, LocalFileSystem)

    def publish_checkpoint(self, directory: Path) -> Manifest:
        """Verify the checkpoint in `directory`, upload it with its sources, return its manifest.

        Publishing a version again repairs its stored copy. Raise `InvalidCheckpointError` if
        verification fails.
        """
        with self.publish_and_lock(directory) as manifest:
            return manifest

    @contextmanager
    def publish_and_lock(self, directory: Path) -> Iterator[Manifest]:
        """Publish as `publish_checkpoint` does, and keep `prune` from the version in the block."""
        manifest = checkpoint.verify_checkpoint(directory)
        sources = checkpoint.list_sources(directory, manifest)
        version_directory = f"checkpoints/{manifest.version}"
        with lock_for_use(self, {manifest.version, *manifest.provenance.sources}) as lock:
            for source in sources:
                self.upload_file(source, f"objects/{source.name}")
            for name in manifest.files:
                self.upload_file(directory / name, f"{version_directory}/{name}")
            # The manifest is uploaded last, because a version exists once its manifest does.
            lock.require_lock_held()
            name = checkpoint.MANIFEST_FILE
            self.upload_file(directory / name, f"{version_directory}/{name}")
            yield manifest

    def read_manifest(self, version: str) -> tuple[Manifest, str]:
        """Return the manifest and the digest of `version`, or raise `InvalidCheckpointError`."""
        if is_version(version):
            with suppress(FileNotFoundError):
                data = self.read_file(f"checkpoints/{version}/{checkpoint.MANIFEST_FILE}")
                manifest, digest = checkpoint.parse_manifest(data)
                if manifest.version == version:
                    return manifest, digest
        raise InvalidCheckpointError(
            f"The store has no version {version!r}. Pass a checkpoint directory or a version that "
            "`slugline versions` lists, and check SLUGLINE_STORE__URL."
        )

    def download_checkpoint(self, version: str, directory: Path) -> str:
        """Copy the checkpoint `version` into `directory`, and return its digest.

        The copy is not verified here: a missing or corrupt file is detected when it is loaded.
        """
        manifest, digest = self.read_manifest(version)
        for name in [*manifest.files, checkpoint.MANIFEST_FILE]:
            with suppress(FileNotFoundError):
                self.download_file(f"checkpoints/{version}/{name}", directory / name)
        return digest

    @contextmanager
    def open_checkpoint(self, version: str, parent_directory: Path) -> Iterator[Path]:
        """Download `version` to a temporary directory under `parent_directory`, and yield that.

        No cached copy is used, because one could hide corruption in the store.
        """
        parent_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent_directory, prefix="fetched-") as directory:
            self.download_checkpoint(version, Path(directory))
            yield Path(directory)

    def put_object(self, data: bytes) -> str:
        """Store `data` under its SHA-256 digest, and return the digest.

        `prune` removes an object that no manifest, unfinished job or lock names.
        """
        digest = compute_digest(data)
        self.write_file(f"objects/{digest}", data)
        return digest

    def get_object(self, digest: str) -> bytes:
        """Return the object `digest`. Raise `SluglineError` if it is missing or corrupt."""
        with suppress(FileNotFoundError):
            data = self.read_file(f"objects/{digest}")
            if compute_digest(data) == digest:
                return data
        raise SluglineError(
            f"The store lacks object {digest[:12]}, or it is corrupt. Check that `submit` and the "
            "trainer use the same SLUGLINE_STORE__URL, and submit again."
        )

    def find_object(self, digest: str | None) -> bytes | None:
        """Return the object `digest`, or None if it is absent. Raise if it is corrupt."""
        if digest and self.exists(f"objects/{digest}"):
            return self.get_object(digest)
        return None

    def exists(self, path: str = "") -> bool:
        """Return whether `path` exists. The default is the store's root."""
        # fsspec's own `exists` returns False for any error, including an outage.
        with suppress(FileNotFoundError), _translate_errors():
            self._filesystem.info(f"{self.root}/{path}")
            return True
        return False

    def get_file_size(self, path: str) -> int:
        """Return the size of the file `path` in bytes."""
        with _translate_errors():
            return int(self._filesystem.size(f"{self.root}/{path}"))

    def list_directory(self, path: str) -> list[str]:
        """Return the entry names of the directory `path`, or an empty list if it is missing."""
        with suppress(FileNotFoundError), _translate_errors():
            entries = self._filesystem.ls(f"{self.root}/{path}", detail=False)
            return [entry.rpartition("/")[2] for entry in entries]
        return []

    def list_files(self, path: str) -> dict[str, float]:
        """Map each file under the directory `path`, by relative path, to its Unix mtime."""
        entries = []
        with suppress(FileNotFoundError), _translate_errors():
            entries = self._filesystem.ls(f"{self.root}/{path}", detail=True)
        modified_times = {}
        for entry in entries:
            name = entry["name"].rpartition("/")[2]
            if not entry["name"].endswith(f"{path}/{name}") or not name:
                continue  # the entry is `path` itself
            if entry["type"] == "directory":
                for child, modified_time in self.list_files(f"{path}/{name}").items():
                    modified_times[f"{name}/{child}"] = modified_time
            else:
                with suppress(FileNotFoundError), _translate_errors():
                    modified_times[name] = self._get_modified_time(entry)
        return modified_times

    def read_file(self, path: str) -> bytes:
        """Return the contents of the file `path`."""
        with _translate_errors():
            return bytes(self._filesystem.cat_file(f"{self.root}/{path}"))

    def write_file(self, path: str, data: bytes) -> None:
        """Write `data` to the file `path`, replacing any existing file."""
        with self._open_write_target(path) as target:
            self._filesystem.pipe_file(target, data)

    def create_file(self, path: str, data: bytes) -> bool:
        """Write `data` to a new file `path`. Return False if the file exists with other contents.

        Of several concurrent writers with different data, exactly one succeeds. If this raises
        `ServiceUnavailableError`, the file may have been written; the same call can be repeated.
        """
        # On an object store, the mode "create" makes the request itself conditional.
        mode = "overwrite" if self._is_local else "create"
        retry_delays = list(CREATE_RETRY_DELAYS_SECONDS)
        while True:
            try:
                with self._open_write_target(path, overwrite=False) as target:
                    self._filesystem.pipe_file(target, data, mode=mode)
            except ServiceUnavailableError:
                # The error does not tell what happened. S3 answers 409 while another write is in
                # progress, and 500 or, to the client's own retry, 412 after this one has landed.
                with suppress(FileNotFoundError):
                    return self.read_file(path) == data
                if not retry_delays:
                    raise
                time.sleep(retry_delays.pop(0))
            else:
                return True

    def touch_file(self, path: str) -> None:
        """Create the empty file `path`, or update its modification time. It needs no free block."""
        if not self._is_local:
            self.write_file(path, b"")
            return
        with _translate_errors(is_write=True):
            file = Path(self.root, path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()

    def upload_file(self, local_file: Path, path: str) -> None:
        """Copy `local_file` to `path` in the store, replacing any existing file."""
        with self._open_write_target(path) as target:
            self._filesystem.put_file(str(local_file), target)

    def download_file(self, path: str, local_file: Path) -> None:
        """Copy `path` from the store to `local_file`, creating its parent directories.

        Raise `OSError` if the disk of `local_file` is full.
        """
        local_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _translate_errors():
                self._filesystem.get_file(f"{self.root}/{path}", str(local_file))
        except ServiceUnavailableError as error:
            cause = error.__cause__
            if isinstance(cause, OSError) and cause.errno in NO_SPACE_ERRNOS:
                raise OSError(cause.errno, cause.strerror, str(local_file)) from cause
            raise

    def remove_file(self, path: str) -> None:
        """Remove the file `path`, if it exists."""
        with suppress(FileNotFoundError), _translate_errors():
            self._filesystem.rm_file(f"{self.root}/{path}")

    def remove_empty_directories(self, path: str) -> None:
        """Remove the directories at and under `path` that contain no file."""
        if self._is_local:  # an object store has no directories
            for directory, _, _ in os.walk(Path(self.root, path), topdown=False):
                with suppress(OSError):
                    Path(directory).rmdir()

    def remove_path(self, path: str) -> None:
        """Remove the file or the directory tree `path`, if it exists."""
        with suppress(FileNotFoundError), _translate_errors():
            self._filesystem.rm(f"{self.root}/{path}", recursive=True)

    def _get_modified_time(self, entry: dict[str, Any]) -> float:
        """Return the Unix mtime of a listing's `entry`, with a request only if it has none."""
        value = entry.get("mtime") or entry.get("LastModified")
        value = value or self._filesystem.modified(entry["name"])
        return value.timestamp() if isinstance(value, datetime) else float(value)

    @contextmanager
    def _open_write_target(self, path: str, *, overwrite: bool = True) -> Iterator[str]:
        """Yield the fsspec path to write to, so that `path` appears atomically.

        For a local store this is a temporary file, and `overwrite` is as in `write_atomically`.
        For an object store, whose writes are already atomic, it is the final path.
        """
        with _translate_errors(is_write=True):
            if self._is_local:
                final_path = Path(self.root, path)
                final_path.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(final_path, overwrite=overwrite) as temporary_path:
                    yield str(temporary_path)
            else:
                yield f"{self.root}/{path}"


def compute_digest(data: bytes) -> str:
    """Return the SHA-256 digest under which `data` is stored as an object."""
    return hashlib.sha256(data).hexdigest()


@contextmanager
def _translate_errors(*, is_write: bool = False) -> Iterator[None]:
    """Re-raise errors as `ServiceUnavailableError`, except a missing file outside a write."""
    try:
        yield
    except Exception as error:  # each fsspec backend has its own exception types
        if isinstance(error, FileNotFoundError) and not is_write:
            raise
        cause = describe_error(error)
        message = f"The store failed ({cause}). Check SLUGLINE_STORE__URL and its permissions."
        if is_write and isinstance(error, OSError) and error.errno in NO_SPACE_ERRNOS:
            message = f"The store is full ({cause}). {NO_SPACE_REMEDY}"
        elif is_write:
            message += " If it is full, `slugline prune` makes room."
        raise ServiceUnavailableError(message) from error
