"""Returns unused GPU memory to the driver, on a thread that does nothing else.

Freeing device memory waits for the whole device, and must not overlap a graph capture. The last
reference to a model is dropped by whichever thread scored its last batch, or by the garbage
collector in the middle of a capture, so neither may free the memory itself.
"""

import atexit
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

import structlog
import torch

from slugline.errors import describe_error

# Held while a graph is captured, and while memory is freed.
CAPTURE_LOCK = threading.Lock()

log = structlog.get_logger()


class MemoryReleaser:
    """Runs release callbacks in order on its own thread, and empties torch's cache after each."""

    def __init__(self) -> None:
        # Unlike an executor's `submit`, `SimpleQueue.put` is safe to call from a finalizer.
        self._queue: SimpleQueue[Callable[[], None] | threading.Event] = SimpleQueue()
        threading.Thread(target=self._process_queue, name="gpu-memory", daemon=True).start()
        # A daemon thread that is inside torch when the interpreter exits aborts the process.
        atexit.register(self.wait_until_idle)

    def schedule_release(self, drop_tensors: Callable[[], None] = lambda: None) -> None:
        """Queue `drop_tensors`, and the emptying of torch's cache after it. Never blocks."""
        self._queue.put(drop_tensors)

    def wait_until_idle(self) -> None:
        """Block until every release that was scheduled before this call has finished."""
        finished = threading.Event()
        self._queue.put(finished)
        finished.wait()

    def _process_queue(self) -> None:
        while True:
            self._process_item(self._queue.get())

    def _process_item(self, item: Callable[[], None] | threading.Event) -> None:
        if isinstance(item, threading.Event):
            item.set()
            return
        try:
            with CAPTURE_LOCK:
                item()
                torch.cuda.empty_cache()
        except Exception as error:
            log.warning("Cannot release GPU memory", cause=describe_error(error))


@cache
def get_memory_releaser() -> MemoryReleaser:
    """Return the process's one `MemoryReleaser`."""
    return MemoryReleaser()
