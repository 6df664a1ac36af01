"""The liveness and readiness of a worker, as its probes and its heartbeat report them."""

import time

STALL_TIMEOUT_SECONDS = 60
# A rebalance waits up to five minutes for a slow member, so a join may normally take that long.
JOIN_TIMEOUT_SECONDS = 330
# An idle worker has no successful delivery to clear `delivery_error`, so the error expires.
DELIVERY_ERROR_IDLE_SECONDS = 10
# The loop turns more often than this, unless the whole process is suspended.
SUSPENSION_SECONDS = 10


class WorkerHealth:
    """The state that the loop and the delivery thread write, and that other threads check."""

    def __init__(self) -> None:
        self.delivery_error: str | None = None
        self.consumer_error: str | None = None
        self.scoring_since: float | None = None
        """The monotonic time since which the oldest batch has awaited its scores, or None."""
        self._last_progress_at = self._last_busy_at = self._resumed_at = time.monotonic()
        self._left_group_at: float | None = None
        self._is_in_group = False

    @property
    def kafka_error(self) -> str | None:
        """The current consumer error, or else the current delivery error, or None."""
        return self.consumer_error or self.delivery_error

    def record_progress(self, *, is_idle: bool = False) -> None:
        """Record that the main thread is running. `is_idle` means that no batch is in flight."""
        now = time.monotonic()
        if now - self._last_progress_at > SUSPENSION_SECONDS:
            self._resumed_at = now
        self._last_progress_at = now
        if not is_idle:
            self._last_busy_at = now
        elif now - self._last_busy_at > DELIVERY_ERROR_IDLE_SECONDS:
            self.delivery_error = None

    def record_group_leave(self) -> None:
        """Record that the consumer must join its group. The first call starts the join timeout."""
        self._is_in_group = False
        if self._left_group_at is None:
            self._left_group_at = time.monotonic()

    def record_group_join(self) -> None:
        """Record that the consumer is a member of its group."""
        self._is_in_group = True
        self._left_group_at = None

    def check_scoring(self, now: float) -> str | None:
        """Return why the model is considered hung at monotonic time `now`, or None."""
        since = self.scoring_since
        if since is None or now - max(since, self._resumed_at) <= STALL_TIMEOUT_SECONDS:
            return None
        return f"Scoring has stalled: a batch has waited for over {STALL_TIMEOUT_SECONDS} s."

    def check_liveness(self, now: float) -> str | None:
        """Return why the worker needs a restart at monotonic time `now`, or None."""
        if now - self._last_progress_at > STALL_TIMEOUT_SECONDS:
            return f"The loop has stalled for over {STALL_TIMEOUT_SECONDS} s."
        left_group_at = self._left_group_at
        if left_group_at is not None and now - left_group_at > JOIN_TIMEOUT_SECONDS:
            return f"The worker cannot join the consumer group within {JOIN_TIMEOUT_SECONDS} s."
        return self.check_scoring(now)

    def check_readiness(self, now: float) -> str | None:
        """Return why the worker cannot process records at monotonic time `now`, or None."""
        reason = self.check_liveness(now) or self.kafka_error
        if reason:
            return reason
        return None if self._is_in_group else "The worker is not in the consumer group yet."
