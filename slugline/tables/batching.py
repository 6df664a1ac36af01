"""Grouping rows into batches without waiting for a batch to fill."""

import queue
import threading
from collections.abc import Iterable, Iterator

from slugline.tables.rows import Row

READ_AHEAD_BATCHES = 2


def iter_available_batches(rows: Iterable[Row], max_batch_size: int) -> Iterator[list[Row]]:
    """Yield the rows read so far, at most `max_batch_size` at a time, blocking if there are none.

    A background thread reads `rows`, so a slow pipe is answered line by line and a file in full
    batches. An exception from `rows` is raised after the rows before it have been yielded.
    """
    # None marks the end of the rows.
    pending: queue.SimpleQueue[Row | BaseException | None] = queue.SimpleQueue()
    batch_capacity = threading.Semaphore(READ_AHEAD_BATCHES)

    def enqueue_rows() -> None:
        try:
            for index, row in enumerate(rows):
                if index % max_batch_size == 0:
                    batch_capacity.acquire()
                pending.put(row)
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    threading.Thread(target=enqueue_rows, name="row-reader", daemon=True).start()
    dequeued_count = 0
    while True:
        batch = []
        item = pending.get()
        while isinstance(item, Row):
            batch.append(item)
            dequeued_count += 1
            if dequeued_count % max_batch_size == 0:
                batch_capacity.release()
            if len(batch) == max_batch_size or pending.empty():
                break
            item = pending.get()
        if batch:
            yield batch
        if item is None:
            return
        if isinstance(item, BaseException):
            raise item
