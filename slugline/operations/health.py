"""The checks of `slugline status --check`: that a worker serves, and that lag does not grow."""

from collections.abc import Sequence

from slugline.errors import ServiceUnavailableError
from slugline.settings import Settings
from slugline_schemas.workers import Heartbeat

DEFAULT_DURATION_SECONDS = 6
MIN_DURATION_SECONDS = 3
SAMPLE_INTERVAL_SECONDS = 0.5


def has_serving_worker(workers: Sequence[Heartbeat]) -> bool:
    """Return whether any of `workers` is ready and has a model."""
    return any(worker.ready and worker.version for worker in workers)


def list_problems(samples: Sequence[Sequence[Heartbeat]]) -> list[str]:
    """Return a sentence for each failed check. `samples` are the heartbeats at successive times.

    A backlog of under a second of work is no lag, and one that is shrinking is no problem.
    """
    if not has_serving_worker(samples[-1]):
        return ["No worker is ready to serve a model."]
    kafka_workers = _select_kafka_workers(samples[-1])
    if kafka_workers and not has_serving_worker(kafka_workers):
        return ["No worker is ready to read from Kafka."]
    record_counts = [sum(worker.traffic.lag_records for worker in sample) for sample in samples]
    if record_counts[-1] <= sum(worker.traffic.rate for worker in kafka_workers):
        return []
    if _is_growing(record_counts):
        return [f"The lag has grown from {record_counts[0]:,} to {record_counts[-1]:,} records."]
    # A worker that cannot deliver stops fetching, so only the age of its records grows.
    ages = [max((worker.traffic.lag_seconds for worker in sample), default=0) for sample in samples]
    if _is_growing(ages) and record_counts[-1] >= record_counts[0]:
        return [f"The lag has grown from {ages[0]:,.1f} to {ages[-1]:,.1f} s."]
    return []


def check_unread_input(settings: Settings, workers: Sequence[Heartbeat]) -> list[str]:
    """Return a sentence if `workers` are only `serve` processes, and the input has a backlog.

    No heartbeat reports the lag in that case, so this blocks on Kafka. A deployment of `serve`
    alone needs no Kafka, so an unreachable one is no problem.
    """
    if _select_kafka_workers(workers):
        return []
    from slugline.kafka.groups import read_worker_lag  # only this case needs a Kafka client

    try:
        record_count = read_worker_lag(settings.kafka)
    except ServiceUnavailableError:
        return []
    if not record_count:
        return []
    return [f"No worker reads from Kafka, and the lag is {record_count:,} records."]


def _select_kafka_workers(workers: Sequence[Heartbeat]) -> list[Heartbeat]:
    """Return `workers` without the `serve` processes."""
    return [worker for worker in workers if worker.service == "worker"]


def _is_growing(values: Sequence[float]) -> bool:
    """Return whether every value in the last third exceeds every value in the first third."""
    count = max(1, len(values) // 3)
    return min(values[-count:]) > max(values[:count])
