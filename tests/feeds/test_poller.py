"""Polling a feed on a loopback server: deduplication, stored state, outages and secrets."""

import gzip
import json
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from slugline.errors import ServiceUnavailableError, SluglineError
from slugline.feeds.poller import FeedPoller
from slugline.local.servers import find_free_ports
from slugline.settings import Settings
from tests.support.deployment import wait_until
from tests.support.feeds import (
    LAST_MODIFIED,
    make_item,
    make_numbered_feed,
    make_rss,
    open_feed_server,
)

TIMEOUT_SECONDS = 5


class FakeWriter:
    """A `HeadlineWriter` that acknowledges `capacity` rows, and then fails."""

    def __init__(self, capacity=1000, batch_size=2048):
        self.capacity = capacity
        self.batch_size = batch_size
        self.topic = "news.headlines"
        self.rows = []
        self.sent_count = 0

    def send_batch(self, batch):
        if self.sent_count + len(batch) > self.capacity:
            raise ServiceUnavailableError("Kafka is down.")
        self.rows += batch
        self.sent_count += len(batch)


@pytest.fixture
def server():
    with open_feed_server() as feed_server:
        yield feed_server


@pytest.fixture
def settings(tmp_path):
    return Settings(store={"url": str(tmp_path)})


def poll_once(url, settings, writer=None):
    """Run a new poller for one poll, and return the ids of the rows that it sent."""
    writer = writer or FakeWriter()
    FeedPoller(url, writer, settings, threading.Event()).run(None)
    return [row.id for row in writer.rows]


@contextmanager
def poll_in_background(server, settings, writer):
    """Poll on a thread, and yield the captured log events. Check that they hold no secret."""
    stop_event = threading.Event()
    poller = FeedPoller(server.url, writer, settings, stop_event)
    thread = threading.Thread(target=poller.run, args=[0.01])
    with capture_logs() as log_events:
        thread.start()
        try:
            wait_until(lambda: server.response_statuses, TIMEOUT_SECONDS)
            yield log_events
        finally:
            stop_event.set()
            thread.join()
    assert "hunter" not in str(log_events)


def wait_for_log(log_events, text):
    wait_until(lambda: text in str(log_events), TIMEOUT_SECONDS)


def test_a_restart_makes_a_conditional_request_and_sends_only_new_items(server, settings, tmp_path):
    server.content = make_numbered_feed(1, 2)
    assert poll_once(server.url, settings) == ["n1", "n2"]
    assert poll_once(server.url, settings) == []
    server.content = make_numbered_feed(2, 3)
    assert poll_once(server.url.replace("hunter2", "changed"), settings) == ["n3"]
    assert server.response_statuses == [200, 304, 200]
    assert server.request_headers[1]["If-Modified-Since"] == LAST_MODIFIED
    assert server.request_headers[0]["Authorization"] == "Basic cmVhZGVyOmh1bnRlcjI="
    (state_file,) = tmp_path.rglob("*.json")
    assert json.loads(state_file.read_text())["format"] == 1
    assert "hunter" not in f"{state_file.relative_to(tmp_path)} {state_file.read_text()}"


def test_only_acknowledged_items_are_recorded_as_sent(server, settings):
    server.content = make_numbered_feed(1, 2, 3)
    with pytest.raises(ServiceUnavailableError):
        poll_once(server.url, settings, FakeWriter(capacity=1, batch_size=1))
    assert poll_once(server.url, settings) == ["n2", "n3"]


def test_the_state_is_bounded_and_keeps_every_listed_key(server, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("slugline.feeds.poller.MAX_UNLISTED_KEYS", 2)
    server.content = make_numbered_feed(0)
    poll_once(server.url, settings)
    for start in (10, 20, 30):
        server.content = make_numbered_feed(0, *range(start, start + 4))
        assert len(poll_once(server.url, settings)) == 4
    (state_file,) = tmp_path.rglob("*.json")
    assert len(json.loads(state_file.read_text())["keys"]) == 2 * 5 + 2


def test_an_item_is_sent_once_although_its_guid_starts_and_stops_being_shared(server, settings):
    def poll_titles(*titles):
        items = [make_item(title=title, guid="same") for title in titles]
        server.content = make_rss(*items).encode()
        writer = FakeWriter()
        poll_once(server.url, settings, writer)
        return [row.text for row in writer.rows]

    assert poll_titles("A") == ["A"]
    assert poll_titles("A, edited") == []
    assert poll_titles("B", "A, edited") == ["B"]
    assert poll_titles("B") == []


def test_a_state_of_a_later_format_is_rejected(server, settings, tmp_path):
    poll_once(server.url, settings)
    next(tmp_path.rglob("*.json")).write_text('{"format": 2}')
    with pytest.raises(SluglineError, match="later release"):
        poll_once(server.url, settings)


def test_polling_continues_through_a_server_outage(server, settings):
    writer = FakeWriter()
    with poll_in_background(server, settings, writer) as log_events:
        server.status = 503
        wait_for_log(log_events, "HTTP 503")
        server.content, server.status = b"<html>Back soon</html>", 200
        wait_for_log(log_events, "not RSS or Atom")
        server.content = make_numbered_feed(1)
        wait_until(lambda: writer.sent_count == 1, TIMEOUT_SECONDS)


def test_an_item_that_leaves_the_feed_while_kafka_is_down_is_still_sent(server, settings):
    writer = FakeWriter(capacity=0)
    with poll_in_background(server, settings, writer) as log_events:
        server.content = make_numbered_feed(1)
        wait_for_log(log_events, "Kafka is down")
        server.content = make_numbered_feed(2)
        response_count = len(server.response_statuses)
        wait_until(lambda: len(server.response_statuses) > response_count + 1, TIMEOUT_SECONDS)
        writer.capacity = 10
        wait_until(lambda: writer.sent_count == 2, TIMEOUT_SECONDS)
    assert [row.id for row in writer.rows] == ["n1", "n2"]


def test_a_compressed_feed_is_decoded_in_its_declared_encoding(server, settings):
    document = make_rss(make_item(title="臺灣股市"), declared_encoding="Big5")
    server.content = gzip.compress(document.encode("big5"))
    server.headers = {"Content-Encoding": "gzip", "Content-Type": "text/xml"}
    writer = FakeWriter()
    poll_once(server.url, settings, writer)
    assert writer.rows[0].text == "臺灣股市"


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"status": 401}, "HTTP 401 Unauthorized"),
        ({"status": 302, "headers": {"Location": "/hunter5"}}, "TooManyRedirects"),
        ({"delay_seconds": 1}, "timed out"),
        ({"headers": {"Content-Length": "9999"}}, "IncompleteRead"),
        ({"content": b"<html><body>Sign in</body></html>"}, "web page"),
        ({"content": gzip.compress(b" " * 2**21), "headers": {"Content-Encoding": "gzip"}}, "MiB"),
    ],
)
def test_a_failed_first_poll_names_its_cause_and_no_secret(
    server, settings, monkeypatch, response, cause
):
    timeout_seconds = 0.2 if "delay_seconds" in response else 10
    monkeypatch.setattr("slugline.feeds.http_client.TIMEOUT_SECONDS", timeout_seconds)
    monkeypatch.setattr("slugline.feeds.http_client.MAX_RESPONSE_BYTES", 2**20)
    for name, value in response.items():
        setattr(server, name, value)
    with pytest.raises(SluglineError, match=cause) as raised:
        FeedPoller(server.url, FakeWriter(), settings, threading.Event()).run(60)
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    ("url_template", "cause"),
    [
        ("http://me:hunter2@127.0.0.1:{port}/?key=hunter3", "Connection refused"),
        ("ftp://me:hunter2@127.0.0.1:{port}/", "Cannot use that URL"),
        ("http://me:hunter2/x@127.0.0.1:{port}/", "percent-encode"),
    ],
)
def test_an_unusable_url_is_not_quoted_in_the_error(settings, url_template, cause):
    (port,) = find_free_ports(1)
    with pytest.raises(SluglineError, match=cause) as raised:
        poll_once(url_template.format(port=port), settings)
    assert "hunter" not in str(raised.value)


def test_the_charset_of_the_response_applies(server, settings):
    server.content = make_rss(make_item(title="Łódź"), declared_encoding=None).encode("iso8859_2")
    server.headers = {"Content-Type": 'text/xml; charset="ISO-8859-2"'}
    writer = FakeWriter()
    poll_once(server.url, settings, writer)
    assert writer.rows[0].text == "Łódź"


@pytest.mark.parametrize(
    "retry_after", ["3600", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"]
)
def test_no_request_is_made_before_the_retry_after_time(server, settings, monkeypatch, retry_after):
    server.status, server.headers = 429, {"Retry-After": retry_after}
    with pytest.raises(SluglineError, match=r"HTTP 429.*asks for a wait"):
        poll_once(server.url, settings)

    clock = SimpleNamespace(seconds=0.0)
    stop_event = threading.Event()
    request_counts = {}

    def advance_clock(_):
        request_counts[clock.seconds] = len(server.response_statuses) - 1
        server.status, server.content = 200, make_numbered_feed(1)
        clock.seconds += 600
        if writer.sent_count:
            stop_event.set()

    fake_time = SimpleNamespace(monotonic=lambda: clock.seconds, sleep=advance_clock)
    monkeypatch.setattr("slugline.feeds.poller.time", fake_time)
    writer = FakeWriter()
    FeedPoller(server.url, writer, settings, stop_event).run(60)
    assert (request_counts[3000], writer.sent_count) == (1, 1)
