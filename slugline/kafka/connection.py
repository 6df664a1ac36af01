"""Creating kafka-python clients from Slugline's settings, and translating their errors."""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import (
    AuthorizationError,
    InvalidSessionTimeoutError,
    KafkaConfigurationError,
    KafkaError,
    RetriableError,
)
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from slugline.errors import ServiceUnavailableError, SluglineError, describe_error
from slugline.kafka.internals import close_failed_client, prefer_connected_broker
from slugline.kafka.login import CredentialsError, build_sasl_options
from slugline.settings import KafkaSettings
from slugline.tls import create_client_context

CLIENT_CLASSES = (KafkaAdminClient, KafkaConsumer, KafkaProducer)
# `kafka.client` may not set these options: the delivery guarantees depend on them, or Slugline has
# settings of its own for them.
RESERVED_OPTIONS = {
    "acks",
    "api_version",
    "auto_offset_reset",
    "bootstrap_servers",
    "delivery_timeout_ms",
    "enable_auto_commit",
    "enable_idempotence",
    "group_id",
    "group_instance_id",
    "isolation_level",
    "key_deserializer",
    "key_serializer",
    "partitioner",
    "retries",
    "sasl_mechanism",
    "sasl_oauth_token_provider",
    "sasl_plain_password",
    "sasl_plain_username",
    "security_protocol",
    "session_timeout_ms",
    "transaction_timeout_ms",
    "transactional_id",
    "value_deserializer",
    "value_serializer",
}
# The reserved options that users are likely to try, each with the setting that replaces it.
SETTINGS_BY_OPTION = {
    "api_version": "api_version",
    "session_timeout_ms": "session_timeout_seconds",
    "transaction_timeout_ms": "transaction_timeout_seconds",
}
# Azure drops a connection that is idle for 240 s, and AWS after 350 s, without telling the client.
MAX_IDLE_MS = 180_000
# Each attempt goes to a random broker. Slow attempts stop at the minimum.
MIN_ADMIN_CONNECT_ATTEMPTS = 5
MAX_ADMIN_CONNECT_ATTEMPTS = 20
MAX_COORDINATOR_RETRIES = 20
# What a client's constructor raises for an option with an invalid value.
INVALID_OPTION_ERRORS = (TypeError, ValueError, AssertionError, KafkaConfigurationError)

# A new cluster has no group coordinator until shortly after a client first asks for one.
retry_transient_errors = retry(
    retry=retry_if_exception_type(RetriableError),
    stop=stop_after_attempt(1 + MAX_COORDINATOR_RETRIES),
    wait=wait_fixed(0.5),
    reraise=True,
)


def create_client(
    client_class: Any, settings: KafkaSettings, timeout_seconds: float = 5, **overrides: Any
) -> Any:
    """Return a connected instance of `client_class`, which is one of `CLIENT_CLASSES`.

    `overrides` are kafka-python options that replace the defaults here. The user's `kafka.client`
    options replace both, for each class that has them. Blocks up to `timeout_seconds`, and raises
    `KafkaError` if no broker responds, or `SluglineError` if a setting is invalid.
    """
    _validate_user_options(settings)
    default_options = {
        "bootstrap_servers": [server.strip() for server in settings.bootstrap_servers.split(",")],
        "client_id": "slugline",
        "bootstrap_timeout_ms": int(timeout_seconds * 1000),
        "reconnect_backoff_max_ms": 2000,
        "security_protocol": settings.protocol,
        "ssl_context": create_tls_context(settings),
        "api_version": settings.api_version_numbers,
        "connections_max_idle_ms": _get_max_idle_ms(settings),
        **build_sasl_options(settings),
    }
    user_options = {
        name: value
        for name, value in settings.client.items()
        if name in client_class.DEFAULT_CONFIG
    }
    # Construction is in two steps, so that there is an object to close if `__init__` raises.
    client = client_class.__new__(client_class)
    try:
        client.__init__(**(default_options | overrides | user_options))
    except Exception as error:
        close_failed_client(client)
        if user_options and isinstance(error, INVALID_OPTION_ERRORS):
            raise SluglineError(
                f"The Kafka client cannot use {', '.join(user_options)} ({type(error).__name__}). "
                "Correct kafka.client."
            ) from None
        raise
    return client


@contextmanager
def open_admin_client(
    settings: KafkaSettings, timeout_seconds: float = 5
) -> Iterator[KafkaAdminClient]:
    """Yield an admin client that is connected to a running broker, within `translate_errors`.

    The cluster lists a failed broker for some seconds more, and kafka-python does not retry a
    request that it sends there. Once it has a connection, it uses that for later requests.
    """
    with (
        translate_errors(settings),
        closing(create_client(KafkaAdminClient, settings, timeout_seconds)) as admin_client,
    ):
        prefer_connected_broker(admin_client)
        deadline = time.monotonic() + timeout_seconds
        for attempt in range(1, MAX_ADMIN_CONNECT_ATTEMPTS + 1):
            with suppress(RetriableError):
                admin_client.describe_topics([])
                break
            if attempt >= MIN_ADMIN_CONNECT_ATTEMPTS and time.monotonic() > deadline:
                break
        yield admin_client


def create_tls_context(settings: KafkaSettings) -> ssl.SSLContext | None:
    """Return a context that verifies the broker's certificate chain and host name.

    Returns None if the protocol does not use TLS. Raises `SluglineError` if a file does not load.
    """
    if not settings.protocol.endswith("SSL"):
        return None
    key_password = settings.key_password.get_secret_value() if settings.key_password else ""
    try:
        return create_client_context(
            settings.ca_file, settings.cert_file, settings.key_file, key_password
        )
    except OSError as error:
        raise SluglineError(
            f"Cannot load Kafka's TLS files ({describe_error(error)}). Check that kafka.ca_file, "
            "cert_file and key_file are PEM, and check key_password."
        ) from None


@contextmanager
def translate_errors(settings: KafkaSettings) -> Iterator[None]:
    """Re-raise any `KafkaError` in the block as a `ServiceUnavailableError` with a remedy.

    A rejected session timeout, which no retry can help, is raised as a plain `SluglineError`.
    """
    try:
        yield
    except InvalidSessionTimeoutError as error:
        raise SluglineError(
            f"Kafka rejects a session timeout of {settings.session_timeout_seconds:g} s. Set "
            "kafka.session_timeout_seconds between the broker's group.min.session.timeout.ms and "
            "group.max.session.timeout.ms."
        ) from error
    except CredentialsError as error:
        raise ServiceUnavailableError(error.args[0]) from error
    except AuthorizationError as error:
        raise ServiceUnavailableError(
            f"Kafka denied access ({describe_error(error)}). Add the ACL that `slugline doctor` "
            "names."
        ) from error
    except KafkaError as error:
        raise ServiceUnavailableError(
            f"Kafka at {settings.bootstrap_servers} failed ({describe_error(error)}). Check "
            "SLUGLINE_KAFKA__BOOTSTRAP_SERVERS with `slugline doctor`, or start a local one with "
            "`slugline stack`."
        ) from error


def _get_max_idle_ms(settings: KafkaSettings) -> int:
    """Return `MAX_IDLE_MS`, or more if the library requires that for the user's request timeout."""
    request_timeout_ms = settings.client.get("request_timeout_ms")
    return max(MAX_IDLE_MS, request_timeout_ms + 1 if isinstance(request_timeout_ms, int) else 0)


def _validate_user_options(settings: KafkaSettings) -> None:
    """Raise `SluglineError` if `kafka.client` has a reserved or unknown option."""
    for name in settings.client:
        if name in SETTINGS_BY_OPTION:
            raise SluglineError(
                f"Slugline sets {name} itself. Remove it from kafka.client, and set "
                f"kafka.{SETTINGS_BY_OPTION[name]}."
            )
        if name in RESERVED_OPTIONS or name.startswith("ssl_"):
            raise SluglineError(f"Slugline sets {name} itself. Remove it from kafka.client.")
        if not any(name in client_class.DEFAULT_CONFIG for client_class in CLIENT_CLASSES):
            raise SluglineError(f"kafka-python has no setting {name!r}. Correct kafka.client.")
