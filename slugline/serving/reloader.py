"""Hot reload: loading the desired release in the background while the live model serves."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import structlog

from slugline.errors import ServiceUnavailableError, StoreMismatchError, describe_error
from slugline.registry.registry import Registry
from slugline.routing.router import TopicRouter
from slugline.serving.metrics import ModelMetrics
from slugline.serving.model_cache import ModelCache
from slugline.serving.scorer import Scorer
from slugline.settings import Settings
from slugline_schemas.releases import Release

CHECK_INTERVAL_SECONDS = 1
CHECK_INTERVAL_AFTER_ERROR_SECONDS = 3
# The release log is read this often even if Redis shows no change, as Redis may be down or stale.
LOG_READ_INTERVAL_SECONDS = 5
RETRY_REFUSED_SECONDS = 60
STALE_LOG_MESSAGE = (
    "The release log is older than the release that this worker serves. "
    "Restore the store, or restart the worker."
)
NO_RELEASE_MESSAGE = "No version is promoted yet. Run `slugline promote MODEL`."

log = structlog.get_logger()


@dataclass(frozen=True)
class ReloadFailure:
    """Why the desired release is not loaded, or is not known."""

    message: str
    refused_generation: int | None = None
    retry_at: float = 0
    """The `time.monotonic()` before which `refused_generation` is not loaded again."""


@dataclass(frozen=True)
class StandbyModel:
    """The most recently replaced model, kept in memory so that a rollback to it loads nothing."""

    digest: str
    scorer: Scorer


class Reloader:
    """Keeps the desired release loaded.

    `run`, on its own thread, sets `loaded_scorer`. The serving thread makes that the `live_scorer`
    by calling `activate_latest_scorer`. Either thread calls `on_change` when `live_scorer` or
    `failure` changes.
    """

    def __init__(
        self,
        registry: Registry,
        settings: Settings,
        metrics: ModelMetrics,
        on_change: Callable[[], None],
    ) -> None:
        self._registry = registry
        self._settings = settings
        self._metrics = metrics
        self._on_change = on_change
        self._cache = ModelCache(registry.store, settings)
        self._loaded_release: Release | None = None
        self._is_loaded_release_in_log = False
        self._log_read_at = float("-inf")
        self._unusable_releases: list[Release] = []
        self._standby: StandbyModel | None = None
        self.loaded_scorer: Scorer | None = None
        self.live_scorer: Scorer | None = None
        self.failure: ReloadFailure | None = None

    def activate_latest_scorer(self) -> Scorer:
        """Make the most recently loaded scorer live, and return it. Does not block.

        Call it between batches, once `loaded_scorer` is set. A batch in flight keeps its scorer.
        """
        scorer = self.loaded_scorer
        assert scorer
        if scorer is not self.live_scorer:
            self.live_scorer = scorer
            classifier = scorer.classifier
            unknown_label_count = len(scorer.router.tables.unknown_keys)
            self._metrics.set_live_model(
                classifier.version, classifier.engine_name, unknown_label_count
            )
            log.info(
                "Serving",
                version=classifier.version,
                engine=classifier.engine_name,
                device=classifier.device,
                device_reason=classifier.device_reason,
            )
            self._on_change()
        return scorer

    def run(self, stop: threading.Event) -> None:
        """Load each new desired release until `stop` is set. Blocks; errors go to `failure`."""
        while not stop.is_set():
            interval_seconds = CHECK_INTERVAL_SECONDS
            is_store_wrong = False
            try:
                self._reload_if_changed()
            except Exception as error:  # the live model keeps serving, whatever the error
                self._set_failure(ReloadFailure(describe_error(error)))
                interval_seconds = CHECK_INTERVAL_AFTER_ERROR_SECONDS
                is_store_wrong = isinstance(error, StoreMismatchError)
            if self.loaded_scorer is None and not is_store_wrong:
                self._load_fallback_release()
            self._registry.deployment_state.wait_for_release_change(interval_seconds)

    def _reload_if_changed(self) -> None:
        """Load the desired release if it supersedes the loaded one, and update `failure`."""
        if self._can_skip_log_read():
            return
        self._log_read_at = time.monotonic()
        desired = self._registry.poll_desired_release()
        loaded = self._loaded_release
        if desired is None:
            self._set_failure(None if self.loaded_scorer else ReloadFailure(NO_RELEASE_MESSAGE))
        elif loaded and not self._is_superseded(loaded, desired):
            if desired.digest == loaded.digest:
                self._set_failure(None)
            else:
                self._set_failure(ReloadFailure(STALE_LOG_MESSAGE, desired.generation))
        elif not self._is_recently_refused(desired):
            self._load_or_refuse_release(desired)

    def _can_skip_log_read(self) -> bool:
        """Return True if the log was read recently, nothing fails, and Redis shows no change."""
        if self.failure or time.monotonic() - self._log_read_at >= LOG_READ_INTERVAL_SECONDS:
            return False
        with suppress(ServiceUnavailableError):
            release_in_redis, _ = self._registry.deployment_state.read_desired_release()
            return release_in_redis == self._loaded_release
        return False

    def _is_superseded(self, loaded: Release, desired: Release) -> bool:
        """Return True if `desired` should replace `loaded`.

        The higher generation wins, except that a release known only from Redis always yields to
        one in the release log.
        """
        if (
            not self._is_loaded_release_in_log
            and desired != loaded
            and self._registry.is_in_release_log(desired)
        ):
            return True
        return desired.generation > loaded.generation

    def _is_recently_refused(self, release: Release) -> bool:
        """Return True if `release` failed to load within the last `RETRY_REFUSED_SECONDS`."""
        failure = self.failure
        return (
            failure is not None
            and failure.refused_generation == release.generation
            and time.monotonic() < failure.retry_at
        )

    def _load_or_refuse_release(self, release: Release) -> None:
        """Load `release`, or record its refusal in `failure`.

        `ServiceUnavailableError` propagates, as an outage says nothing about the checkpoint.
        """
        try:
            self._load_release(release)
        except ServiceUnavailableError:
            self._metrics.set_release_refused(True)
            raise
        except Exception as error:
            self._metrics.count_reload("refused")
            message = f"Refused {release.version}: {describe_error(error)}"
            retry_at = time.monotonic() + RETRY_REFUSED_SECONDS
            self._set_failure(ReloadFailure(message, release.generation, retry_at))
        else:
            self._set_failure(None)

    def _load_release(self, release: Release) -> None:
        """Set `loaded_scorer` to the model of `release`. The model it replaces is the standby."""
        previous_release = self._loaded_release
        if previous_release is None or previous_release.digest != release.digest:
            previous_scorer = self.loaded_scorer
            scorer = self._pop_standby_scorer(release.digest)
            if scorer is None:
                classifier = self._cache.load_classifier(release)
                router = TopicRouter.from_settings(self._settings, classifier.manifest)
                scorer = Scorer(classifier, router)
            self.loaded_scorer = scorer
            if previous_release and previous_scorer:
                self._standby = StandbyModel(previous_release.digest, previous_scorer)
            self._metrics.count_reload("loaded")
        self._is_loaded_release_in_log = self._registry.is_in_release_log(release)
        self._loaded_release = release
        self._cache.save_last_served(release)

    def _pop_standby_scorer(self, digest: str) -> Scorer | None:
        """Clear the standby, and return its scorer if its checkpoint has `digest`.

        Any other standby is dropped too, so that a swap never holds three models in memory.
        """
        standby = self._standby
        self._standby = None
        return standby.scorer if standby and standby.digest == digest else None

    def _load_fallback_release(self) -> None:
        """Load the first usable fallback release, for a process that has no model yet."""
        for release in self._iter_fallback_releases():
            if release in self._unusable_releases:
                continue
            try:
                self._load_release(release)
            except Exception as error:
                if not isinstance(error, ServiceUnavailableError):
                    self._unusable_releases.append(release)
                log.warning(
                    "Cannot load an earlier release",
                    version=release.version,
                    cause=describe_error(error),
                )
            else:
                log.warning("Starting on an earlier release", version=release.version)
                return

    def _iter_fallback_releases(self) -> Iterator[Release]:
        """Yield successive rollback targets, then the release last served on this host.

        The last of these is what remains when the release log is unavailable.
        """
        release_log = self._registry.release_log
        with suppress(ServiceUnavailableError):
            release = release_log.get_rollback_target(release_log.read_latest_record())
            while release:
                yield release
                release = release_log.get_rollback_target(release)
        if self.failure and self.failure.message != NO_RELEASE_MESSAGE:
            last_served = self._cache.read_last_served()
            if last_served:
                yield last_served

    def _set_failure(self, failure: ReloadFailure | None) -> None:
        """Set or clear `failure`, update the refusal metric, and log a message that is new."""
        if failure is None or failure.refused_generation:
            self._metrics.set_release_refused(failure is not None)
        previous = self.failure
        self.failure = failure
        if failure and (previous is None or previous.message != failure.message):
            log.warning(failure.message)
        if previous != failure:
            self._on_change()
