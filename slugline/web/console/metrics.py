"""The console's Prometheus metrics."""

import threading
from collections.abc import Collection, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from slugline.web.console.health import Component
from slugline_schemas.reviews import VersionAccuracy


class ConsoleMetrics:
    """The metrics of one console. Every replica reports the same live accuracy."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._lock = threading.Lock()
        ProcessCollector(registry=self._registry)
        self.accuracy = self._add_gauge(
            "live_accuracy", "A version's accuracy on random results, from 30 reviews on."
        )
        self.lower_bound = self._add_gauge(
            "live_accuracy_lower_bound", "The lower bound of its 95% interval."
        )
        self.upper_bound = self._add_gauge(
            "live_accuracy_upper_bound", "The upper bound of its 95% interval."
        )
        self.samples = self._add_gauge(
            "live_accuracy_samples", "The reviewed random results in the estimate."
        )
        self.alarm = self._add_gauge(
            "live_accuracy_alarm",
            "1 while the live version's upper bound is below `console.min_accuracy`.",
        )
        self.component_up = self._add_gauge(
            "console_component_up",
            "0 while the console cannot use Kafka, Redis or the store, or cannot send decisions.",
            "component",
        )

    def render_metrics(
        self,
        estimates: Sequence[VersionAccuracy],
        live_version: str | None,
        min_accuracy: float,
        failed_components: Collection[Component],
    ) -> bytes:
        """Return the metrics for the given state, in Prometheus's text format."""
        with self._lock:
            for gauge in (self.accuracy, self.lower_bound, self.upper_bound, self.samples):
                gauge.clear()
            self.alarm.clear()
            for estimate in estimates:
                self.samples.labels(estimate.version).set(estimate.reviewed)
                if estimate.accuracy is not None:
                    self.accuracy.labels(estimate.version).set(estimate.accuracy)
                    self.lower_bound.labels(estimate.version).set(estimate.low)
                    self.upper_bound.labels(estimate.version).set(estimate.high)
                if estimate.version == live_version:
                    self.alarm.labels(live_version).set(estimate.is_below(min_accuracy))
            for component in get_args(Component):
                self.component_up.labels(component).set(component not in failed_components)
            return generate_latest(self._registry)

    def _add_gauge(self, name: str, description: str, label_name: str = "version") -> Gauge:
        return Gauge(f"slugline_{name}", description, [label_name], registry=self._registry)
