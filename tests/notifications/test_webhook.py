"""One request: its body, its signature, its failures and its settings."""

import hmac
import json
from base64 import b64encode
from datetime import timedelta

import pytest

from slugline.errors import SluglineError
from slugline.local.servers import HOST, find_free_ports
from slugline.notifications.dispatcher import attempt_delivery
from slugline.notifications.events import build_job_event
from slugline.notifications.webhook import WebhookError, compute_signature, post_event
from slugline.settings import NotificationSettings, Settings, load_settings
from slugline_schemas.fields import get_utc_now
from slugline_schemas.jobs import JobState


def build_event(error=None, age_seconds=0):
    at = get_utc_now() - timedelta(seconds=age_seconds)
    return build_job_event("desk", JobState(id="0" * 12, state="failed", error=error, at=at))


def test_the_signature_matches_the_standard_webhooks_example():
    key = NotificationSettings(webhook_secret="whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").signing_key
    message = ("msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert compute_signature(key, *message) == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_a_request_is_signed_and_keeps_users_text_as_text(receiver):
    error = "<!channel> *体育* & <https://example.com|click>\n\x1b[31m"
    post_event(
        NotificationSettings(webhook_url=receiver.url, webhook_secret="key"), build_event(error)
    )
    [(headers, body, _)] = receiver.requests
    message = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected_signature = b64encode(hmac.digest(b"key", message, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{expected_signature}"
    event = json.loads(body)
    assert event["text"].endswith(
        r"&lt;!channel&gt; *体育* &amp; &lt;https://example.com|click&gt; \x1b[31m"
    )
    assert (event["mrkdwn"], event["data"]["error"]) == (False, error)
    assert event["id"] == headers["webhook-id"]


@pytest.mark.parametrize("status", [302, 404, 500])
def test_a_redirect_or_an_error_is_a_failure_that_omits_the_url(receiver, status):
    receiver.statuses, receiver.response_headers = [status], {"location": receiver.url}
    with pytest.raises(WebhookError, match=f"^HTTP status {status}$"):
        post_event(NotificationSettings(webhook_url=receiver.url), build_event())


def test_a_connection_failure_omits_the_url():
    url = f"http://{HOST}:{find_free_ports(1)[0]}/secret-token"
    with pytest.raises(WebhookError, match=r"^Connection refused$"):
        post_event(NotificationSettings(webhook_url=url), build_event())


@pytest.mark.parametrize(
    ("age_seconds", "retry_after", "expected_seconds"),
    [(0, "", 1), (40, "", 40), (0, "30", 30), (5000, "", 600), (0, "9" * 400, 600)],
)
def test_the_retry_delay_follows_the_age_and_retry_after(
    receiver, age_seconds, retry_after, expected_seconds
):
    receiver.statuses, receiver.response_headers = [429], {"retry-after": retry_after}
    settings = NotificationSettings(webhook_url=receiver.url)
    delay_seconds = attempt_delivery(settings, build_event(age_seconds=age_seconds))
    assert delay_seconds == pytest.approx(expected_seconds, abs=5)


def test_an_event_is_dropped_after_a_day(receiver):
    settings = NotificationSettings(webhook_url=receiver.url)
    assert attempt_delivery(settings, build_event(age_seconds=25 * 3600)) is None
    assert receiver.requests == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("webhook_url", "file:///hunter2"),
        ("webhook_url", "https://user:hunter2@example.com/"),
        ("webhook_url", "https://example.com/hunter2 x"),
        ("webhook_secret", "whsec_hunter2!"),
    ],
)
def test_an_invalid_setting_is_named_without_its_value(key, value):
    with pytest.raises(SluglineError, match=key) as error_info:
        load_settings(flags={f"notifications.{key}": value})
    assert "hunter2" not in str(error_info.value)
    with pytest.raises(ValueError, match=key) as error_info:
        Settings(notifications={key: value})
    assert "hunter2" not in str(error_info.value)
