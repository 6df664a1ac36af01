"""Writing a file so that readers see all of it or none of it, even after a power failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

TEMPORARY_SUFFIX = ".tmp"


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move what is written there to `path`.

    With `overwrite=False`, raise `FileExistsError` if `path` exists; of several concurrent
    writers, exactly one succeeds. The temporary file is removed if the block raises.
    """
    temporary_path = path.with_name(f".{path.name}.{uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        _sync_to_disk(temporary_path)
        if overwrite:
            temporary_path.replace(path)
        else:
            path.hardlink_to(temporary_path)
        _sync_to_disk(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_to_disk(path: Path) -> None:
    """Block until the file or directory at `path` is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
