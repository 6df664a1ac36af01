"""The temporary directory in which a checkpoint is built, so that it appears atomically."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from slugline.errors import SluglineError

SNAPSHOT_FILE = "snapshot.safetensors"


def get_workspace_path(output_directory: Path) -> Path:
    """Return the directory that holds the lock, the snapshot and the unfinished checkpoint."""
    return Path(f"{output_directory.resolve()}.partial")


@contextmanager
def open_workspace(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory, and rename it to `output_directory` if the block succeeds.

    After a failure, only the training snapshot is kept, so that the next run can resume. Raises
    SluglineError if `output_directory` is not empty, or if another process is building it.
    """
    is_empty_directory = output_directory.is_dir() and not any(output_directory.iterdir())
    if output_directory.exists() and not is_empty_directory:
        raise SluglineError(
            f"{output_directory} is in use, and a checkpoint is never overwritten. "
            "Choose another --out."
        )
    workspace = get_workspace_path(output_directory)
    checkpoint_directory = workspace / "checkpoint"
    snapshot_path = workspace / SNAPSHOT_FILE
    workspace.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workspace / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise SluglineError(
            f"Another run is writing {output_directory}. Choose another --out."
        ) from None
    try:
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
        checkpoint_directory.mkdir()
        yield checkpoint_directory
        checkpoint_directory.replace(output_directory.resolve())
        snapshot_path.unlink(missing_ok=True)
    finally:
        if snapshot_path.exists():
            shutil.rmtree(checkpoint_directory, ignore_errors=True)
        else:
            shutil.rmtree(workspace, ignore_errors=True)
        lock.release()
