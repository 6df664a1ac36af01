"""One console's caches, and the background loops that keep them current."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from slugline.client import Client
from slugline.registry.connection import RedisUnavailableError
from slugline.settings import Settings
from slugline.web.console.access import Authenticator
from slugline.web.console.health import Component, ComponentHealth
from slugline.web.console.live_model import LiveModel
from slugline.web.console.recent_results import RecentResults
from slugline.web.console.review.log import ReviewHistory
from slugline.web.console.review.publisher import DecisionPublisher
from slugline.web.console.review.queue import ReviewQueue
from slugline.web.console.traffic_history import TrafficHistory
from slugline_schemas.releases import Release
from slugline_schemas.reviews import LiveAccuracy, VersionAccuracy
from slugline_trainer.corrections.tracker import CorrectionTracker

STOP_TIMEOUT_SECONDS = 2


class Console:
    """What the routes share. Creating it connects to nothing, so it starts during an outage."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self.settings = settings
        self.client = Client(settings)
        registry = self.client.registry
        self.stop = stop
        self.authenticator = Authenticator(settings.console)
        self.health = ComponentHealth()
        self.results = RecentResults()
        self.traffic = TrafficHistory()
        self.live_model = LiveModel(registry, settings)
        self.queue = ReviewQueue(registry, self.results, settings.console.sample_fraction)
        self.publisher = DecisionPublisher(registry, settings, self.live_model)
        self.release: Release | None = None
        """The desired release, as last read."""
        self.estimates: list[VersionAccuracy] = []
        """Each version's live accuracy, as last read."""
        self._correction_tracker = CorrectionTracker(registry)
        self._tracker_lock = threading.Lock()

    @contextmanager
    def run_loops(self) -> Iterator[None]:
        """Run a thread for each component until the context exits or `stop` is set."""
        report_success = partial(self.health.record_success, "kafka")
        follow = partial(self.results.follow_topic, self.settings.kafka, self.stop, report_success)
        loops: list[tuple[Component, Callable[[], None], float]] = [
            ("kafka", follow, 1),
            ("redis", self._record_traffic, 1),
            ("store", self._refresh_stored_state, 2),
            ("publisher", self.publisher.publish_events, 0.5),
        ]
        threads = [
            threading.Thread(target=self.health.run_loop, args=(*loop, self.stop), daemon=True)
            for loop in loops
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self.stop.set()
            self.publisher.announce_event()
            for thread in threads:  # a decision that is unsent by then is sent by the next console
                thread.join(STOP_TIMEOUT_SECONDS)
            self.publisher.close()

    def count_corrections(self) -> dict[str, int]:
        """Return the number of stored corrections in each state."""
        manifest = self.live_model.get_manifest()
        with self._tracker_lock:
            return self._correction_tracker.get_status(manifest).count_states()

    def _record_traffic(self) -> None:
        self.traffic.record_heartbeats(self.client.list_workers())

    def _refresh_stored_state(self) -> None:
        """Read the release and the estimates, update the summary, and correct new repeats."""
        registry = self.client.registry
        with suppress(RedisUnavailableError):
            registry.require_matching_store()
        self.release = registry.release_log.read_latest_record()
        self.estimates = self.queue.log.query_history(ReviewHistory.estimate_versions)
        accuracy = LiveAccuracy(versions=self.estimates)
        if accuracy != registry.review_state.read_accuracy():
            registry.review_state.write_accuracy(accuracy)
        if self.release and self.queue.extend_decisions(self.live_model.get_manifest().labels):
            self.publisher.announce_event()
