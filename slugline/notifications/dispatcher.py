"""Sending the outbox's events to the webhook, with retries."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from slugline.errors import ServiceUnavailableError
from slugline.notifications.outbox import MAX_EVENT_AGE_SECONDS, Outbox
from slugline.notifications.webhook import WebhookError, post_event
from slugline.registry.connection import RedisConnection, parse_record
from slugline.settings import Settings
from slugline.settings.notifications import NotificationSettings
from slugline_schemas.events import Event
from slugline_schemas.fields import get_utc_now

POLL_INTERVAL_SECONDS = 0.5
MIN_RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 600
SHUTDOWN_TIMEOUT_SECONDS = 2

log = structlog.get_logger()


def attempt_delivery(settings: NotificationSettings, event: Event) -> float | None:
    """Send `event` once. Return the delay in seconds before a retry, or None if it needs none.

    The delay is the event's age, so it doubles with each attempt, whichever process makes it.
    """
    age_seconds = (get_utc_now() - event.timestamp).total_seconds()
    if age_seconds > MAX_EVENT_AGE_SECONDS:
        log.error("Dropped a notification that is over a day old", text=event.text)
        return None
    try:
        post_event(settings, event)
    except WebhookError as error:
        log.warning("The webhook failed; retrying", event_id=event.id, cause=str(error))
        delay_seconds = max(MIN_RETRY_SECONDS, age_seconds, error.retry_after_seconds)
        return min(delay_seconds, MAX_RETRY_SECONDS)
    return None


def dispatch_next_event(outbox: Outbox, settings: NotificationSettings) -> bool:
    """Make one attempt at the event that is due first. Return False if none is due."""
    entry = outbox.claim_entry()
    if entry is None:
        return False
    event = parse_record(Event, entry)
    delay_seconds = attempt_delivery(settings, event) if event else None
    if delay_seconds is None:
        outbox.remove_entry(entry)
    else:
        outbox.postpone_entry(entry, delay_seconds)
    return True


@contextmanager
def dispatch_in_background(settings: Settings) -> Iterator[None]:
    """Send the deployment's events from a thread until the context exits, if a URL is set."""
    if not settings.notifications.webhook_url:
        yield
        return
    outbox, stop_event = Outbox(RedisConnection(settings)), threading.Event()

    def dispatch_until_stopped() -> None:
        while not stop_event.is_set():
            with suppress(ServiceUnavailableError):  # the service itself logs a Redis outage
                outbox.register_dispatcher()
                if dispatch_next_event(outbox, settings.notifications):
                    continue
            stop_event.wait(POLL_INTERVAL_SECONDS)

    thread = threading.Thread(target=dispatch_until_stopped, name="notifications", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(SHUTDOWN_TIMEOUT_SECONDS)
