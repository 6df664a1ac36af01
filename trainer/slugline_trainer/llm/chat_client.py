"""Requests to an OpenAI-compatible `/chat/completions` endpoint, with a rate limit and retries."""

import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
import structlog
import tenacity

from slugline.errors import SluglineError
from slugline.feeds.http_client import parse_retry_after
from slugline.http_session import create_session
from slugline.settings import LlmSettings

INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 600
MAX_QUOTED_CHARS = 200
TRANSIENT_STATUSES = (408, 409, 429)
REJECTION_STATUSES = (400, 413, 422)
AUTHENTICATION_STATUSES = (401, 403)
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

log = structlog.get_logger()


class RequestRejectedError(Exception):
    """The endpoint does not accept this request, and may accept one with other messages."""


class _TransientError(Exception):
    """The same request may succeed later."""


class ChatClient:
    """Sends chat requests from any number of threads, until `cancel_requests` is called."""

    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self._host = urlsplit(settings.completions_url).hostname
        self._api_key = settings.api_key.get_secret_value() if settings.api_key else ""
        self._cancel_event = threading.Event()
        self._lock = threading.Lock()
        self._next_request_time = 0.0
        self._options_index = 0

    def complete_chat(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> str:
        """Block until the model replies to `messages`, and return its text, which may be empty.

        The reply follows the JSON `schema` only if the endpoint supports that. Raise
        `RequestRejectedError`, `CancelledError`, or `SluglineError` if no request can succeed.
        """
        json_schema = {"name": "answer", "strict": True, "schema": schema}
        structured = {"response_format": {"type": "json_schema", "json_schema": json_schema}}
        # Some servers reject `response_format`, and reasoning models reject `temperature`.
        greedy = {"temperature": 0}
        option_sets: list[dict[str, Any]] = [structured | greedy, structured, greedy, {}]
        index = self._options_index
        while True:
            body = {"model": self._settings.model, "messages": messages, **option_sets[index]}
            try:
                reply = self._post_with_retries(body)
            except RequestRejectedError:
                index += 1
                if index == len(option_sets):
                    raise
            else:
                self._options_index = index
                return reply

    def cancel_requests(self) -> None:
        """Make every request that has not been sent raise `CancelledError`."""
        self._cancel_event.set()

    def quote_response(self, text: str) -> str:
        """Return the start of the endpoint's `text` for a message, without the API key."""
        redacted = text.replace(self._api_key, "***") if self._api_key else text
        return repr(redacted[:MAX_QUOTED_CHARS])

    def _post_with_retries(self, body: dict[str, Any]) -> str:
        """Call `_post_request` up to `max_attempts` times, with exponential backoff."""
        max_attempts = self._settings.max_attempts
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(max_attempts),
            wait=tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS),
            sleep=self._sleep_unless_cancelled,
            before_sleep=lambda state: log.warning(
                "Retrying a request to the LLM",
                cause=state.outcome and str(state.outcome.exception()),
            ),
            reraise=True,
        )
        try:
            return retrying(self._post_request, body)
        except _TransientError as error:
            raise self._build_error(
                f"{error}, in attempt {max_attempts} of llm.max_attempts",
                "llm.url, llm.timeout_seconds and llm.requests_per_minute",
            ) from None

    def _post_request(self, body: dict[str, Any]) -> str:
        """Wait for the rate limit, send `body` once, and return the reply's text."""
        self._wait_for_rate_limit()
        try:
            with create_session() as session:
                # A proxy from the environment would carry a local model's headlines off the host.
                session.trust_env = self._host not in LOOPBACK_HOSTS
                response = session.post(
                    self._settings.completions_url,
                    json=body,
                    headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else {},
                    timeout=self._settings.timeout_seconds,
                    allow_redirects=False,
                )
        except requests.exceptions.SSLError:
            raise self._build_error("a TLS error", "llm.url and the system's CAs") from None
        except requests.exceptions.InvalidURL:
            raise self._build_error("an invalid URL", "llm.url") from None
        except OSError as error:  # The exceptions of requests are OSErrors.
            raise _TransientError(type(error).__name__) from None
        if response.status_code != HTTPStatus.OK:
            raise self._build_status_error(response)
        try:
            content = response.json()["choices"][0]["message"].get("content")
        except (ValueError, LookupError, TypeError, AttributeError):
            # Some gateways report their upstream's failure with the status 200.
            raise _TransientError("a response that is not a chat completion") from None
        return content if isinstance(content, str) else ""

    def _build_status_error(self, response: requests.Response) -> Exception:
        """Return the exception for a status other than 200, and apply any `Retry-After`."""
        status = response.status_code
        if status in AUTHENTICATION_STATUSES:  # The body may quote a part of the key.
            return self._build_error(f"HTTP {status}", "llm.api_key and its access to llm.model")
        message = response.text
        with suppress(ValueError, LookupError, TypeError):
            message = str(response.json()["error"]["message"])
        cause = f"HTTP {status} {self.quote_response(message)}"
        if status in REJECTION_STATUSES:
            return RequestRejectedError(cause)
        if status not in TRANSIENT_STATUSES and status < HTTPStatus.INTERNAL_SERVER_ERROR:
            return self._build_error(cause, "llm.url and llm.model")
        delay_seconds = parse_retry_after(response.headers.get("Retry-After", "")) or 0
        if delay_seconds > MAX_RETRY_AFTER_SECONDS or "insufficient_quota" in response.text:
            return self._build_error(cause, "the account's quota")
        with self._lock:
            self._next_request_time = max(self._next_request_time, time.monotonic() + delay_seconds)
        return _TransientError(cause)

    def _build_error(self, cause: str, suspects: str) -> SluglineError:
        return SluglineError(
            f"The LLM at {self._host} failed with {cause}. Check {suspects}, and train again; the "
            "answers so far are cached."
        )

    def _wait_for_rate_limit(self) -> None:
        """Block until `requests_per_minute` and every `Retry-After` allow one more request."""
        delay_seconds = 0.0
        while True:
            self._sleep_unless_cancelled(delay_seconds)
            with self._lock:
                now = time.monotonic()
                delay_seconds = self._next_request_time - now
                if delay_seconds <= 0:
                    self._next_request_time = now + 60 / self._settings.requests_per_minute
                    return

    def _sleep_unless_cancelled(self, seconds: float) -> None:
        if self._cancel_event.wait(seconds):
            raise CancelledError
