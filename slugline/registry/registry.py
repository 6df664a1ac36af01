"""Access to one deployment's store and Redis, and synchronization of the desired release."""

from contextlib import suppress

import structlog

from slugline.errors import ServiceUnavailableError, StoreMismatchError
from slugline.registry.connection import RedisConnection
from slugline.registry.deployment_state import DeploymentState
from slugline.registry.job_queue import JobQueue
from slugline.registry.journal import Journal, PackedJournal
from slugline.registry.release_log import ReleaseLog, is_same_release
from slugline.registry.review_state import ReviewState
from slugline.registry.rollout import wait_for_rollout
from slugline.registry.store import Store
from slugline.settings import Settings
from slugline_schemas.corrections import CorrectionBatch, CorrectionReview, RetrainingRound
from slugline_schemas.releases import Refusal, Release

log = structlog.get_logger()


class Registry:
    """One deployment's control state.

    The release log in the store is the source of truth for the desired release. Redis holds a
    copy, through which workers are notified.
    """

    def __init__(self, settings: Settings) -> None:
        connection = RedisConnection(settings)
        self.connection = connection
        self.deployment = settings.deployment
        self._release_key = connection.build_key("wanted")
        self.store = Store(settings.store.url)
        self.release_log = ReleaseLog(self.store, settings.deployment)
        self.refusals = Journal(self.store, f"refusals/{settings.deployment}", Refusal)
        directory = f"corrections/{settings.deployment}"
        self.corrections = PackedJournal(self.store, f"{directory}/batches", CorrectionBatch)
        self.reviews = Journal(self.store, f"{directory}/reviews", CorrectionReview)
        self.rounds = Journal(self.store, f"{directory}/rounds", RetrainingRound)
        self.review_state = ReviewState(self.store, connection, settings.deployment)
        self.deployment_state = DeploymentState(connection)
        self.jobs = JobQueue(self.store, connection, settings.deployment)
        # The last release seen both in Redis and in the log, and the last one seen only in Redis.
        self._matched_release: Release | None = None
        self._unmatched_release: Release | None = None

    def require_matching_store(self) -> Release | None:
        """Return the log's latest release, if the store and Redis belong together. Writes nothing.

        Raise `StoreMismatchError` if Redis has a release that the log lacks, or has none while
        the workers serve only versions that the log lacks. Raise `ServiceUnavailableError` if
        either service fails.
        """
        if self._matched_release and not self.release_log.has_release(self._matched_release):
            raise StoreMismatchError(
                f"The store no longer has release {self._matched_release.generation}, which this "
                "process has read from it. Mount the store, or restart this process if the store "
                "was restored from a backup."
            )
        redis_release, _ = self.deployment_state.read_desired_release()
        latest = self._read_matching_log(redis_release)
        if redis_release is None:
            workers = self.deployment_state.list_workers()
            versions = {worker.version for worker in workers if worker.version}
            if versions and versions.isdisjoint(
                release.version for release in self.release_log.read_records_after()
            ):
                raise StoreMismatchError(
                    f"Workers serve {min(versions)}, which this store's release log lacks. Set "
                    "SLUGLINE_STORE__URL to their store, or restart them if it was replaced."
                )
        self._matched_release = latest or self._matched_release
        return latest

    def sync_desired_release(self) -> Release | None:
        """Copy the release log's latest release to Redis if Redis differs, and return it.

        Return None if the log is empty. Raise `StoreMismatchError` if Redis belongs to another
        store, and `ServiceUnavailableError` if either service fails.
        """
        while True:
            # Redis is read before the log, so that the compare-and-set prevents a slow caller
            # from overwriting a newer release with an older one.
            redis_release, raw_value = self.deployment_state.read_desired_release()
            latest = self._read_matching_log(redis_release)
            if latest is None or latest == redis_release:
                return latest
            if self.deployment_state.replace_desired_release(raw_value, latest):
                self._matched_release = latest
                return latest

    def notify_workers(self) -> None:
        """Copy a newly logged release to Redis, and only log a warning if that fails.

        A release takes effect once it is in the log, because workers also poll the store.
        """
        try:
            self.sync_desired_release()
        except (ServiceUnavailableError, StoreMismatchError) as error:
            log.warning("Released, and workers will find it in the store", cause=str(error))

    def get_desired_release(self) -> Release | None:
        """Return the desired release from the store or Redis, whichever has one. Writes nothing.

        Return None only if both respond and neither has a release. Raise `StoreMismatchError` if
        the log has releases but not the one in Redis, and `ServiceUnavailableError` if one
        service is unavailable and the other cannot supply a release.
        """
        try:
            redis_release, _ = self.deployment_state.read_desired_release()
        except ServiceUnavailableError:
            if latest := self.release_log.read_latest_record():
                return latest
            raise
        try:
            return self._read_matching_log(redis_release)
        except (ServiceUnavailableError, StoreMismatchError) as error:
            # An empty log is treated as an outage, because an unmounted store looks the same.
            is_outage = isinstance(error, ServiceUnavailableError)
            if redis_release and (is_outage or self.release_log.get_last_number() == 0):
                return redis_release
            raise

    def poll_desired_release(self) -> Release | None:
        """Return `get_desired_release()`, and update Redis if it is empty or behind the log."""
        with suppress(ServiceUnavailableError, StoreMismatchError):
            if latest := self.sync_desired_release():
                return latest
        return self.get_desired_release()

    def is_in_release_log(self, release: Release) -> bool:
        """Return whether the log contains `release`; False also if the store is unavailable."""
        with suppress(ServiceUnavailableError):
            return self.release_log.has_release(release)
        return False

    def wait_until_served(
        self, release: Release, timeout_seconds: float, *, require_worker: bool = True
    ) -> int:
        """Block until every live worker serves `release`, as `wait_for_rollout` describes."""
        return wait_for_rollout(
            self.deployment_state, release, timeout_seconds, require_worker=require_worker
        )

    def _read_matching_log(self, redis_release: Release | None) -> Release | None:
        """Return the log's latest release. Raise `StoreMismatchError` if it lacks `redis_release`.

        If this process has seen Redis agree with this log before, Redis is what changed, so the
        log prevails. A mismatch is remembered, so that emptying Redis does not resolve it.
        """
        latest = self.release_log.read_latest_record()
        release = redis_release or self._unmatched_release
        if release is None:
            return latest
        if is_same_release(release, latest) or self.release_log.has_release(release):
            self._matched_release, self._unmatched_release = release, None
        elif not (self._matched_release and self.release_log.has_release(self._matched_release)):
            self._unmatched_release = release
            raise StoreMismatchError(
                f"The store and Redis do not belong together: the store's log lacks release "
                f"{release.generation} ({release.version}), which Redis has for the deployment "
                f"{self.deployment!r}. Check SLUGLINE_STORE__URL and SLUGLINE_REDIS__URL. If both "
                "are right, as after restoring a backup, stop the services and delete the key "
                f"{self._release_key} in Redis."
            )
        return latest
