"""Simulated processes that run one store or Redis request at a time, in a seeded order."""

import errno
import threading
import time
from pathlib import Path

from fsspec import AbstractFileSystem


class ProcessKilled(BaseException):
    """Raised at every request of a killed process, so that none of its cleanup takes effect."""


class SimulatedProcess(threading.Thread):
    """Runs `function`, pausing at each `wait_for_turn` until the test calls `run_step`."""

    def __init__(self, name, function):
        super().__init__(name=name, daemon=True)
        self._function = function
        self._turn, self._pause = threading.Semaphore(0), threading.Semaphore(0)
        self.is_killed = self.is_finished = self.is_sleeping = False
        self.result = self.error = None
        self.start()

    def run(self):
        self._turn.acquire()
        try:
            self.result = self._function()
        except BaseException as error:
            self.error = error
        self.is_finished = True
        self._pause.release()

    def run_step(self):
        """Let the process run until its next request, or until it ends."""
        self._turn.release()
        assert self._pause.acquire(timeout=60), f"{self.name} is blocked"

    def kill(self):
        """End the process before its next request."""
        self.is_killed = True
        self.run_step()


def wait_for_turn(*, is_sleeping=False):
    """Pause the calling simulated process. Return False if the caller is not one."""
    process = threading.current_thread()
    if not isinstance(process, SimulatedProcess):
        return False
    if not process.is_killed:
        process.is_sleeping = is_sleeping
        process._pause.release()
        process._turn.acquire()
    if process.is_killed:
        raise ProcessKilled
    return True


class ObjectStoreFileSystem(AbstractFileSystem):
    """S3's semantics in memory: flat keys, no rename, and errors that hide a write's outcome.

    `choose_fault` returns None, "rejected" (S3's 409) or "landed" (a 500 after the write).
    """

    cachable = False

    def __init__(self, choose_fault):
        super().__init__()
        self.objects = {}
        self.modified_times = {}
        self._choose_fault = choose_fault

    def ls(self, path, detail=True, **_):
        entries = {}
        for key in sorted(self.objects):
            if key.startswith(f"{path}/"):
                child, separator, _ = key.removeprefix(f"{path}/").partition("/")
                entry = {"type": "file", "mtime": self.modified_times[key]}
                entries[f"{path}/{child}"] = {"type": "directory"} if separator else entry
        if not entries:
            raise FileNotFoundError(path)
        return [{"name": key, **entry} for key, entry in entries.items()] if detail else [*entries]

    def info(self, path, **_):
        return {"name": path, "type": "file", "size": len(self.cat_file(path))}

    def cat_file(self, path, **_):
        if path not in self.objects:
            raise FileNotFoundError(path)
        return self.objects[path]

    def pipe_file(self, path, value, mode="overwrite", **_):
        if mode == "create" and path in self.objects:
            raise OSError(errno.EINVAL, "PreconditionFailed")
        fault = self._choose_fault() if mode == "create" else None
        if fault != "rejected":
            self.objects[path], self.modified_times[path] = value, time.time()
        if fault:
            raise OSError(errno.EIO, fault)

    def put_file(self, local_path, path, **_):
        self.pipe_file(path, Path(local_path).read_bytes())

    def get_file(self, path, local_path, **_):
        Path(local_path).write_bytes(self.cat_file(path))

    def rm_file(self, path):
        self.objects.pop(path, None)

    def rm(self, path, **_):
        for key in [key for key in self.objects if f"{key}/".startswith(f"{path}/")]:
            del self.objects[key]
