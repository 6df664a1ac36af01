"""Where `serve` gets its live model: one fixed checkpoint, or the deployment's desired release."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from slugline.classifier.classifier import Classifier
from slugline.registry.registry import Registry
from slugline.routing.label_tables import LabelTables
from slugline.serving.heartbeat import build_heartbeat, generate_process_id, send_heartbeats
from slugline.serving.reloader import Reloader
from slugline.serving.scorer import Scorer
from slugline.settings import Settings
from slugline.web.serve.metrics import ServeMetrics
from slugline_schemas.workers import Heartbeat, TrafficStats

THREAD_JOIN_TIMEOUT_SECONDS = 3


class ModelSource(Protocol):
    """Provides the live scorer. Neither method blocks."""

    def check_model(self) -> str | None:
        """Return why there is no model yet, or None. Once there is a model, there always is."""

    def get_scorer(self) -> Scorer:
        """Return the scorer for the next batch. There must be a model."""


class FixedModel:
    """One classifier, which needs neither Redis nor the store."""

    def __init__(self, classifier: Classifier, settings: Settings, metrics: ServeMetrics) -> None:
        self._scorer = Scorer(classifier)
        taxonomy = classifier.manifest.taxonomy
        unknown_keys = LabelTables(classifier.labels, taxonomy, settings.worker.labels).unknown_keys
        metrics.set_live_model(classifier.version, classifier.engine_name, len(unknown_keys))

    def check_model(self) -> None:
        """Return None, because the model is loaded."""

    def get_scorer(self) -> Scorer:
        """Return the one scorer."""
        return self._scorer


class ReleaseFollower:
    """The desired release, which is reloaded and reported in heartbeats as in a worker."""

    def __init__(self, settings: Settings, metrics: ServeMetrics, port: int) -> None:
        self._id = generate_process_id()
        self._port = port
        self._metrics = metrics
        self._registry = Registry(settings)
        self._heartbeat_due = threading.Event()
        self._reloader = Reloader(self._registry, settings, metrics, self._heartbeat_due.set)
        self._last_sample = (time.monotonic(), 0)

    def check_model(self) -> str | None:
        """Return why no release is loaded yet, or None."""
        if self._reloader.loaded_scorer:
            return None
        failure = self._reloader.failure
        return failure.message if failure else "The server is loading a model."

    def get_scorer(self) -> Scorer:
        """Make the most recently loaded release live, and return its scorer."""
        return self._reloader.activate_latest_scorer()

    @contextmanager
    def run_background_threads(self) -> Iterator[None]:
        """Reload and send heartbeats until the context exits. Only these threads use Redis."""
        stop = threading.Event()
        arguments = (
            self._registry.deployment_state,
            self._get_heartbeat,
            self._heartbeat_due,
            stop,
        )
        heartbeat_thread = threading.Thread(
            target=send_heartbeats, args=arguments, name="heartbeat"
        )
        heartbeat_thread.start()
        # It is a daemon, so that a slow download cannot delay a stop.
        threading.Thread(
            target=self._reloader.run, args=(stop,), name="reload", daemon=True
        ).start()
        try:
            yield
        finally:
            stop.set()
            self._heartbeat_due.set()
            heartbeat_thread.join(THREAD_JOIN_TIMEOUT_SECONDS)

    def _get_heartbeat(self) -> Heartbeat:
        """Return the live model, and the rate of results since the last heartbeat."""
        last_time, last_count = self._last_sample
        now, count = self._last_sample = (time.monotonic(), self._metrics.result_count)
        return build_heartbeat(
            self._reloader,
            id=self._id,
            service="serve",
            ready=self._reloader.live_scorer is not None,
            http_port=self._port,
            traffic=TrafficStats(rate=(count - last_count) / max(now - last_time, 1)),
        )
