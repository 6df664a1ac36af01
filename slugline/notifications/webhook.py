"""One webhook request: a body that Slack reads as it is, signed as Standard Webhooks specifies."""

import hmac
import html
import time
from base64 import b64encode

import orjson

from slugline.settings.notifications import NotificationSettings
from slugline.terminal import escape_control_characters
from slugline_schemas.events import Event

REQUEST_TIMEOUT_SECONDS = 10
# Slack then shows `text` literally, resolves no @name, and fetches no URL that is in it.
SLACK_OPTIONS = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


class WebhookError(Exception):
    """The receiver did not accept an event. The message omits the URL, which is a secret."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


def encode_event(event: Event) -> bytes:
    """Return the request's body. In `text`, Slack's control characters `&<>` are escaped."""
    text = html.escape(escape_control_characters(event.text), quote=False)
    return orjson.dumps(event.model_dump(mode="json") | {"text": text} | SLACK_OPTIONS)


def compute_signature(key: bytes, event_id: str, timestamp: int, body: bytes) -> str:
    """Return the value of the header `webhook-signature`."""
    digest = hmac.digest(key, f"{event_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{b64encode(digest).decode()}"


def post_event(settings: NotificationSettings, event: Event) -> None:
    """Send `event` to `settings.webhook_url` once. Raise `WebhookError` unless it gets a 2xx."""
    # requests is imported late, because most commands import this module and send no event.
    from slugline.http_session import create_session, find_root_cause

    assert settings.webhook_url
    body, timestamp = encode_event(event), int(time.time())
    headers = {
        "content-type": "application/json",
        "user-agent": "slugline",
        "webhook-id": event.id,
        "webhook-timestamp": str(timestamp),
    }
    if key := settings.signing_key:
        headers["webhook-signature"] = compute_signature(key, event.id, timestamp, body)
    url = settings.webhook_url.get_secret_value()
    try:
        with create_session() as session:
            # A redirect would be followed with a GET, which drops the event.
            response = session.post(
                url,
                body,
                headers=headers,
                timeout=REQUEST_TIMEOUT_SECONDS,
                allow_redirects=False,
                stream=True,
            )
            response.close()
    except (OSError, ValueError) as error:  # the exceptions of requests are OSErrors
        cause = find_root_cause(error)
        raise WebhookError(getattr(cause, "strerror", None) or type(cause).__name__) from None
    if not 200 <= response.status_code < 300:
        retry_after = response.headers.get("retry-after", "")
        retry_after_seconds = float(retry_after) if retry_after.isdecimal() else 0
        raise WebhookError(f"HTTP status {response.status_code}", retry_after_seconds)
