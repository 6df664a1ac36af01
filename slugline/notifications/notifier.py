"""Reporting an occurrence to the webhook, without waiting for it."""

from contextlib import suppress

import structlog

from slugline.errors import ServiceUnavailableError, describe_error
from slugline.notifications import events
from slugline.notifications.outbox import MAX_EVENT_AGE_SECONDS, Outbox
from slugline.notifications.sender_process import start_sender_process
from slugline.registry.connection import RedisConnection
from slugline.settings import Settings
from slugline_schemas.events import Event
from slugline_schemas.jobs import JobState
from slugline_schemas.releases import Refusal, Release
from slugline_schemas.workers import TrafficStats

# A drift alarm has ended once no worker has reported it for this long.
ALARM_TTL_SECONDS = 300

log = structlog.get_logger()


class Notifier:
    """Queues one event for each occurrence, however often it is reported. No method raises.

    A process with no `webhook_url` queues events only if a service that has one is running.
    `is_service` says that this process runs `dispatch_in_background`. Any other process starts a
    sender process, which outlives it.
    """

    def __init__(
        self, settings: Settings, connection: RedisConnection, *, is_service: bool = False
    ) -> None:
        self._settings = settings
        self._outbox = Outbox(connection)
        self._is_service = is_service

    def report_release(self, release: Release) -> None:
        """Report a promotion or a rollback that is in the release log."""
        self._publish_event(events.build_release_event(self._settings.deployment, release))

    def report_refusal(self, refusal: Refusal) -> None:
        """Report a promotion that the gate refused."""
        self._publish_event(events.build_refusal_event(self._settings.deployment, refusal))

    def report_finished_job(self, state: JobState) -> None:
        """Report a job's final state."""
        self._publish_event(events.build_job_event(self._settings.deployment, state))

    def report_drift(self, version: str, traffic: TrafficStats) -> None:
        """Report that `traffic` is drifting. Every worker repeats this for as long as it lasts."""
        event = events.build_drift_event(self._settings.deployment, version, traffic)
        with suppress(ServiceUnavailableError):
            self._queue_event(event, "drift", ALARM_TTL_SECONDS)

    def _publish_event(self, event: Event) -> None:
        """Queue `event`, and see that a process sends it. Without Redis, it bypasses the queue."""
        unqueued_event = None
        try:
            is_queued = self._queue_event(event, event.id, MAX_EVENT_AGE_SECONDS)
            needs_sender = is_queued and not self._is_service
        except ServiceUnavailableError:
            unqueued_event, needs_sender = event, True
        if needs_sender and self._settings.notifications.webhook_url:
            try:
                start_sender_process(self._settings, unqueued_event)
            except OSError as error:
                log.warning("Cannot start the webhook's sender", cause=describe_error(error))

    def _queue_event(self, event: Event, occurrence: str, ttl_seconds: int) -> bool:
        """Add `event` to the outbox. Return False if it is a repeat, or nothing would send it."""
        if not (self._settings.notifications.webhook_url or self._outbox.has_dispatcher()):
            return False
        return self._outbox.add_event(event, occurrence, ttl_seconds)
