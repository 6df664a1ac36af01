"""The Prometheus metrics that both a worker and `serve` export, about the model that they serve."""

from collections.abc import Sequence
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

ReloadOutcome = Literal["loaded", "refused"]
Aggregation = Literal["livesum", "livemin", "livemax"]
"""How the supervisor combines a gauge over its running processes."""

SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
BATCH_SIZE_BUCKETS = (1, 8, 64, 512, 2048)


class ModelMetrics:
    """The metrics of one process, in a `registry` of their own. Each service adds its own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._live_model_labels: tuple[str, str] | None = None

        self.model = self._add_gauge(
            "model", "Processes that serve this model.", "livesum", "version", "engine"
        )
        self.ready = self._add_gauge("ready", "1 while the process is ready.", "livemin")
        self.reloads = self._add_counter("reloads", "Attempts to load a release.", "outcome")
        self.release_refused = self._add_gauge(
            "release_refused", "1 while the process cannot load the desired release.", "livemax"
        )
        self.unknown_label_settings = self._add_gauge(
            "unknown_label_settings",
            "Labels in `worker.labels` that the live model lacks.",
            "livemax",
        )
        for outcome in get_args(ReloadOutcome):
            self.reloads.labels(outcome)

    def set_live_model(self, version: str, engine_name: str, unknown_label_count: int = 0) -> None:
        """Set the `model` gauge to 1 for this model, and to 0 for the one that it replaces.

        `unknown_label_count` is the number of labels in `worker.labels` that the model lacks.
        """
        if self._live_model_labels:
            self.model.labels(*self._live_model_labels).set(0)
        self._live_model_labels = (version, engine_name)
        self.model.labels(version, engine_name).set(1)
        self.unknown_label_settings.set(unknown_label_count)

    def count_reload(self, outcome: ReloadOutcome) -> None:
        """Count one attempt to load a release."""
        self.reloads.labels(outcome).inc()

    def set_release_refused(self, is_refused: bool) -> None:
        """Record whether the desired release cannot be loaded."""
        self.release_refused.set(is_refused)

    def _add_counter(self, name: str, description: str, *label_names: str) -> Counter:
        return Counter(f"slugline_{name}", description, label_names, registry=self.registry)

    def _add_histogram(
        self, name: str, description: str, buckets: Sequence[float], *label_names: str
    ) -> Histogram:
        return Histogram(
            f"slugline_{name}", description, label_names, registry=self.registry, buckets=buckets
        )

    def _add_gauge(
        self, name: str, description: str, aggregation: Aggregation, *label_names: str
    ) -> Gauge:
        return Gauge(
            f"slugline_{name}",
            description,
            label_names,
            registry=self.registry,
            multiprocess_mode=aggregation,
        )
