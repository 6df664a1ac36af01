"""The workers' rate, lag, label mix and drift over the last minutes, for the charts."""

from collections import deque
from collections.abc import Sequence
from datetime import datetime

from pydantic import Field

from slugline.operations.status import compute_label_mix
from slugline_schemas.fields import Contract, get_utc_now
from slugline_schemas.workers import DriftSignal, Heartbeat

MAX_TRAFFIC_POINTS = 300


class TrafficPoint(Contract):
    """The traffic of all workers at one time."""

    at: datetime
    rate: float = Field(description="Headlines a second.")
    lag_seconds: float = Field(description="Of the worker that is furthest behind.")
    drift: float | None = Field(description="The largest of `shifts`, if any is evaluated.")


class TrafficSummary(Contract):
    """The current traffic, and its recent history."""

    workers: int = 0
    labels: dict[str, float] = Field(default_factory=dict, description="Largest fraction first.")
    shifts: dict[DriftSignal, float] = Field(
        default_factory=dict, description="Each signal's largest shift, as a multiple of its limit."
    )
    points: list[TrafficPoint] = Field(default_factory=list, description="Oldest first.")


class TrafficHistory:
    """One thread records heartbeats, and any may read `summary`."""

    def __init__(self) -> None:
        self._points: deque[TrafficPoint] = deque(maxlen=MAX_TRAFFIC_POINTS)
        self.summary = TrafficSummary()

    def record_heartbeats(self, workers: Sequence[Heartbeat]) -> None:
        """Add a point for the current heartbeats of all workers."""
        worker_traffic = [worker.traffic for worker in workers]
        shifts: dict[DriftSignal, float] = {}
        for traffic in worker_traffic:
            for signal, shift in traffic.shifts.items():
                shifts[signal] = max(shifts.get(signal, 0), shift.size / shift.limit)
        point = TrafficPoint(
            at=get_utc_now(),
            rate=sum(traffic.rate for traffic in worker_traffic),
            lag_seconds=max((traffic.lag_seconds for traffic in worker_traffic), default=0),
            drift=max(shifts.values(), default=None),
        )
        self._points.append(point)
        self.summary = TrafficSummary(
            workers=len(workers),
            labels=compute_label_mix(worker_traffic),
            shifts=shifts,
            points=list(self._points),
        )
