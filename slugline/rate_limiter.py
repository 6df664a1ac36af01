"""Limiting how many records are processed per second."""

import time

_MAX_BURST_SECONDS = 1


class RateLimiter:
    """Limits a caller to `rate` records a second, or not at all if `rate` is None.

    After a pause, the caller may catch up by at most one second's worth of records.
    """

    def __init__(self, rate: float | None, tick_seconds: float) -> None:
        self._rate = rate
        self._tick_seconds = tick_seconds
        self._next_allowed_time: float | None = None

    def get_batch_size(self, max_size: int) -> int:
        """Return how many records the rate allows in `tick_seconds`, from 1 to `max_size`."""
        if not self._rate:
            return max_size
        return min(max_size, max(1, int(self._rate * self._tick_seconds)))

    def acquire(self, record_count: int) -> None:
        """Block until the rate allows `record_count` more records."""
        if not self._rate:
            return
        allowed_time = self._next_allowed_time or time.monotonic()
        time.sleep(max(0, allowed_time - time.monotonic()))
        start_time = max(allowed_time, time.monotonic() - _MAX_BURST_SECONDS)
        self._next_allowed_time = start_time + record_count / self._rate
