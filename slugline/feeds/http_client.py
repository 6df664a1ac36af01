"""Fetching a feed over HTTP. Messages show only the URL's host, since the rest may be a secret."""

import hashlib
import time
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import responses
from typing import NamedTuple
from urllib.parse import urlsplit

import requests

from slugline.errors import ServiceUnavailableError, SluglineError
from slugline.http_session import find_root_cause
from slugline.tables.formats.feeds import parse_feed
from slugline.tables.formats.feeds.items import ParsedFeed
from slugline.tables.sources.source import Source

TIMEOUT_SECONDS = 20
MAX_RESPONSE_BYTES = 16 * 1024 * 1024
MAX_RETRY_AFTER_SECONDS = 24 * 3600
CHUNK_BYTES = 4096
REQUEST_HEADERS = {
    "User-Agent": "Slugline",
    "Accept": "application/rss+xml, application/atom+xml, application/xml;q=0.9, */*;q=0.8",
}
# Each response header, and the request header that sends its value back.
CONDITIONAL_HEADER_NAMES = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class RetryLaterError(ServiceUnavailableError):
    """The server asked for no request in the next `delay_seconds`."""

    def __init__(self, message: str, delay_seconds: float) -> None:
        super().__init__(message)
        self.delay_seconds = delay_seconds


class FeedResponse(NamedTuple):
    """The body of a successful response, and the headers for the next request."""

    content: bytes
    conditional_headers: dict[str, str]
    """Request headers that ask for the feed only if it has changed since this response."""
    charset: str | None
    """The encoding that the `Content-Type` header names."""


class FeedClient:
    """Fetches one feed. Creating one raises `SluglineError` unless `url` is a valid HTTP(S) URL.

    `display_name` names the feed in messages, and `url_digest` identifies it in the store.
    """

    def __init__(self, url: str) -> None:
        self._url = url.strip()
        if not _is_valid_http_url(self._url):
            raise SluglineError(
                "Cannot use that URL. Write it as http(s)://host/path, and percent-encode any "
                "password in it."
            )
        parts = urlsplit(self._url)
        self.display_name = f"the feed at {parts.hostname}"
        # Credentials are left out, so that a feed keeps its identity when its password changes.
        identity = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
        self.url_digest = hashlib.sha256(identity.geturl().encode()).hexdigest()

    def fetch_feed(self, conditional_headers: dict[str, str]) -> FeedResponse | None:
        """Download the feed, or return None if the server answers that it is not modified.

        This blocks. Raise `ServiceUnavailableError` on any other status than 200, a network
        error, a timeout, or a response larger than `MAX_RESPONSE_BYTES`. It is a `RetryLaterError`
        if the response has a `Retry-After` header.
        """
        deadline = time.monotonic() + TIMEOUT_SECONDS
        headers = REQUEST_HEADERS | conditional_headers
        try:
            with requests.get(
                self._url, headers=headers, timeout=TIMEOUT_SECONDS, stream=True
            ) as response:
                status = response.status_code
                if status == HTTPStatus.NOT_MODIFIED:
                    return None
                if status != HTTPStatus.OK:
                    raise self._build_status_error(response)
                content = self._read_content(response, deadline)
        except (OSError, ValueError) as error:  # The exceptions of requests are OSErrors.
            raise self._build_error(_describe_root_cause(error)) from None
        next_headers = {
            request_name: response.headers[response_name]
            for response_name, request_name in CONDITIONAL_HEADER_NAMES.items()
            if response_name in response.headers
        }
        content_type = Message()
        content_type["Content-Type"] = response.headers.get("Content-Type", "")
        return FeedResponse(content, next_headers, content_type.get_content_charset())

    def parse_response(self, response: FeedResponse, encoding: str | None) -> ParsedFeed:
        """Return the feed in `response`, oldest first. Raise `SluglineError` if it is not one."""
        try:
            source = Source.from_bytes(response.content, encoding, response.charset)
            return parse_feed(source, oldest_first=True)
        except SluglineError as error:
            raise SluglineError(f"Cannot read {self.display_name}: {error}") from None

    def _read_content(self, response: requests.Response, deadline: float) -> bytes:
        """Return the decompressed body, enforcing the size limit and the monotonic `deadline`."""
        content = bytearray()
        for chunk in response.iter_content(CHUNK_BYTES):
            content += chunk
            if len(content) > MAX_RESPONSE_BYTES:
                raise self._build_error(f"it is larger than {MAX_RESPONSE_BYTES // 2**20} MiB")
            if time.monotonic() > deadline:
                raise TimeoutError
        return bytes(content)

    def _build_status_error(self, response: requests.Response) -> ServiceUnavailableError:
        status = f"HTTP {response.status_code} {responses.get(response.status_code, '')}".strip()
        delay_seconds = parse_retry_after(response.headers.get("Retry-After", ""))
        if delay_seconds is None:
            return self._build_error(status)
        delay_seconds = min(delay_seconds, MAX_RETRY_AFTER_SECONDS)
        return RetryLaterError(
            f"Cannot fetch {self.display_name} ({status}). "
            f"Its server asks for a wait of {delay_seconds:,.0f} s.",
            delay_seconds,
        )

    def _build_error(self, cause: str) -> ServiceUnavailableError:
        return ServiceUnavailableError(
            f"Cannot fetch {self.display_name} ({cause}). "
            "Check the URL, any credentials in it, and the network."
        )


def parse_retry_after(value: str) -> float | None:
    """Return the delay in seconds that a `Retry-After` header gives as a number or a date."""
    if value.strip().isdecimal():
        return float(value)
    time_fields = parsedate_tz(value)
    try:
        return max(0, mktime_tz(time_fields) - time.time()) if time_fields else None
    except (OverflowError, ValueError):
        return None


def _is_valid_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        # Reading `port` raises ValueError if it is not a valid port number.
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _describe_root_cause(error: BaseException) -> str:
    """Return the innermost exception's OS message or type, since requests' own quote the URL."""
    root = find_root_cause(error)
    if isinstance(root, TimeoutError):
        return f"timed out after {TIMEOUT_SECONDS} s"
    return getattr(root, "strerror", None) or type(root).__name__
