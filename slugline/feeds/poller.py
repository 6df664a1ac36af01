"""Polling a feed's URL, and sending each of its items once."""

import threading
import time
from collections.abc import Container
from itertools import islice
from typing import Literal

import structlog
from pydantic import Field, ValidationError

from slugline.errors import SluglineError, describe_error
from slugline.feeds.http_client import FeedClient, RetryLaterError
from slugline.feeds.writer import HeadlineWriter
from slugline.registry.store import Store
from slugline.settings import Settings
from slugline.tables.formats.feeds.items import ParsedFeed
from slugline.tables.rows import Row
from slugline_schemas.fields import Contract

# An item has up to two keys.
MAX_UNLISTED_KEYS = 20_000
STOP_CHECK_SECONDS = 0.1

log = structlog.get_logger()


class FeedState(Contract):
    """The stored state of one feed, which lets a restarted poller skip what it has sent."""

    format: Literal[1] = 1
    # The keys of the items that Kafka has acknowledged.
    keys: list[str] = Field(default_factory=list)
    # The headers for the next conditional request.
    conditions: dict[str, str] = Field(default_factory=dict)

    def merge_keys(self, new_keys: list[str], listed_keys: Container[str]) -> "FeedState":
        """Return a state that also has `new_keys`, and has no conditional headers.

        It keeps every key that the feed still lists, and the last `MAX_UNLISTED_KEYS` of the rest.
        """
        all_keys = dict.fromkeys([*self.keys, *new_keys])
        unlisted = [key for key in all_keys if key not in listed_keys]
        listed = [key for key in all_keys if key in listed_keys]
        return FeedState(keys=unlisted[-MAX_UNLISTED_KEYS:] + listed)


class FeedPoller:
    """Sends the new items of the feed at `url` through `writer`, with its state in the store."""

    def __init__(
        self,
        url: str,
        writer: HeadlineWriter,
        settings: Settings,
        stop_event: threading.Event,
        encoding: str | None = None,
    ) -> None:
        self._encoding = encoding
        # The monotonic time before which the server has asked for no request.
        self._next_fetch_time = 0.0
        self._client = FeedClient(url)
        self._writer = writer
        self._stop_event = stop_event
        self._store = Store(settings.store.url)
        self._state_path = f"feeds/{writer.topic}/{self._client.url_digest}.json"
        self._state = self._saved_state = self._load_state()
        self._conditional_headers = self._state.conditions
        self._latest_feed = ParsedFeed({}, [], {})
        # Kept between polls, because the feed may drop an item while Kafka is unavailable.
        self._pending_rows: dict[str, Row] = {}
        self._pending_aliases: dict[str, str] = {}

    def run(self, interval_seconds: float | None) -> None:
        """Poll every `interval_seconds` until the stop event is set, or once if it is None.

        A `SluglineError` in the first poll is raised, unless the server only asks for a wait and
        there will be another poll. Later errors are logged, and polling goes on.
        """
        try:
            self._fetch_new_rows()
        except RetryLaterError as error:
            if not interval_seconds:
                raise
            log.warning("Retrying later", cause=describe_error(error))
        self._send_pending_rows()
        if not interval_seconds:
            return
        while not self._wait_for_stop(interval_seconds):
            # Pending rows are sent even if the fetch fails.
            for step in (self._fetch_new_rows, self._send_pending_rows):
                try:
                    step()
                except SluglineError as error:
                    log.warning("Retrying later", cause=describe_error(error))

    def _fetch_new_rows(self) -> None:
        """Fetch the feed if the server allows it, and add the unsent items to the pending rows."""
        if time.monotonic() < self._next_fetch_time:
            return
        try:
            response = self._client.fetch_feed(self._conditional_headers)
        except RetryLaterError as error:
            self._next_fetch_time = time.monotonic() + error.delay_seconds
            raise
        if response is None:
            return
        feed = self._client.parse_response(response, self._encoding)
        for warning in feed.warnings:
            if warning not in self._latest_feed.warnings:
                log.warning(warning)
        self._latest_feed = feed
        self._queue_unsent_rows(feed)
        self._conditional_headers = response.conditional_headers

    def _queue_unsent_rows(self, feed: ParsedFeed) -> None:
        """Add the items that are not known by their key or their alias to the pending rows."""
        sent_keys = set(self._state.keys)
        pending_keys_by_alias = {alias: key for key, alias in self._pending_aliases.items()}
        sent_aliases = []
        for key, row in feed.rows_by_key.items():
            alias = feed.aliases_by_key.get(key, key)
            if key in sent_keys or alias in sent_keys:
                sent_aliases.append(alias)  # an edit of the title changes the alias
            elif pending_keys_by_alias.get(alias, key) == key:
                self._pending_rows[key], self._pending_aliases[key] = row, alias
        self._record_sent_keys(sent_aliases)

    def _record_sent_keys(self, keys: list[str]) -> None:
        feed = self._latest_feed
        listed_keys = {*feed.rows_by_key, *feed.aliases_by_key.values()}
        self._state = self._state.merge_keys(keys, listed_keys)

    def _send_pending_rows(self) -> None:
        """Send the pending rows in batches, saving the state after each acknowledged batch."""
        previous_sent_count = self._writer.sent_count
        while self._pending_rows and not self._stop_event.is_set():
            keys = list(islice(self._pending_rows, self._writer.batch_size))
            self._writer.send_batch([self._pending_rows[key] for key in keys])
            for key in keys:
                del self._pending_rows[key]
            self._record_sent_keys([*keys, *map(self._pending_aliases.pop, keys)])
            if self._pending_rows:
                self._save_state()
        # The conditional headers are saved only once nothing is pending. Otherwise, after a
        # restart, a "304 Not Modified" would hide the unsent items.
        if not self._pending_rows:
            self._state = FeedState(keys=self._state.keys, conditions=self._conditional_headers)
            self._save_state()
        sent_count = self._writer.sent_count - previous_sent_count
        if sent_count:
            log.info(f"Sent {sent_count:,} new items of {self._client.display_name}")

    def _wait_for_stop(self, timeout_seconds: float) -> bool:
        """Block until the stop event is set or the timeout passes. Return whether it is set."""
        # Event.wait() can deadlock with the signal handler that sets the event.
        deadline = time.monotonic() + timeout_seconds
        while not self._stop_event.is_set() and time.monotonic() < deadline:
            time.sleep(STOP_CHECK_SECONDS)
        return self._stop_event.is_set()

    def _save_state(self) -> None:
        if self._state != self._saved_state:
            self._store.write_file(self._state_path, self._state.model_dump_json().encode())
            self._saved_state = self._state

    def _load_state(self) -> FeedState:
        try:
            return FeedState.model_validate_json(self._store.read_file(self._state_path))
        except FileNotFoundError:
            return FeedState()
        except ValidationError:
            raise SluglineError(
                f"{self._state_path} in the store is damaged, or from a later release. "
                "Upgrade Slugline, or delete the file to send the feed's items again."
            ) from None
