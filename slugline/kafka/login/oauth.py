"""Tokens for Kafka and the schema registry, from OAuth's client credentials grant (RFC 6749)."""

import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote_plus, urlsplit

import requests
import structlog
from kafka.net.sasl.oauth import AbstractTokenProvider
from pydantic import BaseModel, Field, SecretStr, ValidationError

from slugline.http_session import create_session
from slugline.kafka.login.errors import CredentialsError
from slugline.settings import KafkaSettings
from slugline.tls import create_client_context

REQUEST_TIMEOUT_SECONDS = 5
RETRY_INTERVAL_SECONDS = 1
# kafka-python logs in again after 85% of a session's lifetime, and must get a newer token then.
REFRESH_FRACTION = 0.5

log = structlog.get_logger()


class TokenEndpoint(NamedTuple):
    """The settings that determine a token."""

    url: str
    client_id: str
    client_secret: SecretStr
    scope: str | None = None
    extensions: str | None = None
    ca_file: Path | None = None
    key_prefix: str = ""
    """The start of these settings' keys under `kafka`, for error messages."""


class _TokenResponse(BaseModel):
    # The SASL message separates its fields with a control character.
    access_token: str = Field(pattern=r"^[!-~]+$")
    expires_in: float = Field(default=60, gt=0)


class _ErrorResponse(BaseModel):
    error: str = Field(pattern=r"^[a-z_]{1,40}$")


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Caches a token of `endpoint`. Each client's network thread calls it to log in."""

    def __init__(self, endpoint: TokenEndpoint) -> None:
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._token = self._failure = ""
        # These are wall-clock times, because a token also ages while the host is suspended.
        self._refresh_time = self._expiry_time = 0.0

    def token(self) -> str:
        """Return an unexpired token, first requesting one after `REFRESH_FRACTION` of its life.

        While the endpoint fails it returns the old token, and raises `CredentialsError` once that
        has expired. It blocks while it makes a request.
        """
        with self._lock:
            if time.time() >= self._refresh_time:
                self._refresh_token()
            if self._failure and time.time() >= self._expiry_time:
                raise CredentialsError(self._failure)
            return self._token

    def extensions(self) -> dict[str, str]:
        """Return the SASL extensions to send with the token."""
        pairs = self._endpoint.extensions
        return dict(pair.split("=", 1) for pair in pairs.split(",")) if pairs else {}

    def _refresh_token(self) -> None:
        """Replace the token, or else record the failure and delay the next request."""
        request_time = time.time()
        try:
            response = _request_token(self._endpoint)
        except CredentialsError as error:
            if self._token and not self._failure:
                log.warning("Cannot refresh the OAuth token", cause=error.args[0])
            self._failure = error.args[0]
            self._refresh_time = time.time() + RETRY_INTERVAL_SECONDS
            return
        self._token, self._failure = response.access_token, ""
        self._refresh_time = request_time + REFRESH_FRACTION * response.expires_in
        self._expiry_time = request_time + response.expires_in


_get_shared_provider = cache(TokenProvider)


def get_token_provider(settings: KafkaSettings) -> TokenProvider:
    """Return the provider that all of this process's clients with `settings` share."""
    assert settings.oauth_token_url
    assert settings.username
    assert settings.password
    endpoint = TokenEndpoint(
        settings.oauth_token_url,
        settings.username,
        settings.password,
        settings.oauth_scope,
        settings.oauth_extensions,
        settings.oauth_ca_file,
    )
    return _get_shared_provider(endpoint)


def get_registry_token_provider(settings: KafkaSettings) -> TokenProvider:
    """Return the provider that this process's schema registry clients with `settings` share."""
    assert settings.schema_registry_oauth_token_url
    assert settings.schema_registry_username
    assert settings.schema_registry_password
    endpoint = TokenEndpoint(
        settings.schema_registry_oauth_token_url,
        settings.schema_registry_username,
        settings.schema_registry_password,
        settings.schema_registry_oauth_scope,
        ca_file=settings.schema_registry_oauth_ca_file,
        key_prefix="schema_registry_",
    )
    return _get_shared_provider(endpoint)


def _request_token(endpoint: TokenEndpoint) -> _TokenResponse:
    """Return a new token, or raise a `CredentialsError` that quotes no secret."""
    login = quote_plus(endpoint.client_id), quote_plus(endpoint.client_secret.get_secret_value())
    try:
        with create_session(create_client_context(endpoint.ca_file)) as session:
            response = session.post(
                endpoint.url,
                data={"grant_type": "client_credentials", "scope": endpoint.scope},
                auth=login,
                timeout=REQUEST_TIMEOUT_SECONDS,
                allow_redirects=False,
            )
    except (OSError, ValueError) as error:
        cause, keys = type(error).__name__, "oauth_token_url and oauth_ca_file"
    else:
        if response.status_code == requests.codes.ok:
            with suppress(ValidationError):
                return _TokenResponse.model_validate_json(response.content)
        cause, keys = f"HTTP {response.status_code}", "username, password and the oauth_ settings"
        with suppress(ValidationError):
            cause += f", {_ErrorResponse.model_validate_json(response.content).error}"
    host = urlsplit(endpoint.url).netloc
    raise CredentialsError(
        f"{host} issued no OAuth token ({cause}). Check kafka.{endpoint.key_prefix}{keys}."
    )
