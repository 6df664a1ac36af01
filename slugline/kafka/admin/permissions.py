"""Whether the cluster allows what the services do, found without writing a record or an offset.

Each function blocks on the broker, and raises `ServiceUnavailableError` if it fails.
"""

import uuid
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Literal

from kafka import KafkaAdminClient
from kafka.errors import (
    AuthorizationError,
    GroupAuthorizationFailedError,
    GroupIdNotFoundError,
    KafkaTimeoutError,
    NoError,
    TopicAuthorizationFailedError,
    UnknownMemberIdError,
)
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from slugline.kafka import internals
from slugline.kafka.connection import open_admin_client, retry_transient_errors, translate_errors
from slugline.kafka.producer import Producer
from slugline.kafka.transactions import TransactionalProducer
from slugline.settings import KafkaSettings

PRODUCER_ID_TIMEOUT_SECONDS = 15

TopicAccess = Literal["allowed", "denied", "missing", "unreported"]


def get_topic_access(
    settings: KafkaSettings, operations: Sequence[tuple[str, str]]
) -> list[TopicAccess]:
    """Return the access for each pair of a topic and an operation, such as READ.

    It is `unreported` for a topic that exists on a service that does not list permissions.
    """
    with open_admin_client(settings) as admin_client:
        descriptions = admin_client.describe_topics(list({topic for topic, _ in operations}))
    by_topic = {description["name"]: description for description in descriptions}
    return [_get_access(by_topic[topic], operation) for topic, operation in operations]


def can_join_group(settings: KafkaSettings, group: str) -> bool:
    """Return False if the ACLs deny joining `group`. Its members are not disturbed.

    Raises `SluglineError` if the broker rejects `kafka.session_timeout_seconds`.
    """
    with open_admin_client(settings) as admin_client:
        try:
            _request_join(admin_client, group, int(settings.session_timeout_seconds * 1000))
        except GroupAuthorizationFailedError:
            return False
    return True


def can_start_producer(settings: KafkaSettings) -> bool:
    """Return False if the ACLs deny the producer id that idempotent writes need.

    Raises `SluglineError` if a producer cannot start with `kafka.client`.
    """
    wait_for_id = Retrying(
        retry=retry_if_result(lambda has_id: not has_id),
        stop=stop_after_delay(PRODUCER_ID_TIMEOUT_SECONDS),
        wait=wait_fixed(0.02),
        retry_error_callback=lambda _: False,
    )
    with translate_errors(settings), closing(Producer(settings)) as producer:
        try:
            if wait_for_id(internals.has_producer_id, producer.connect()):
                return True
        except AuthorizationError:
            return False
        raise KafkaTimeoutError(f"no producer id within {PRODUCER_ID_TIMEOUT_SECONDS} s")


def can_start_transactions(settings: KafkaSettings) -> bool:
    """Return False if the ACLs deny a transactional id like a worker's. No worker is fenced.

    Raises `SluglineError` if the broker rejects `kafka.transaction_timeout_seconds`.
    """
    transactional_id = f"{settings.group}.doctor-{uuid.uuid4().hex[:6]}"
    producer = TransactionalProducer(
        settings, transactional_id, settings.transaction_timeout_seconds
    )
    with translate_errors(settings), closing(producer):
        try:
            producer.init_transactions()
        except AuthorizationError:
            return False
    return True


@retry_transient_errors
def _request_join(admin_client: KafkaAdminClient, group: str, session_timeout_ms: int) -> None:
    """Raise the error that a new member would get on joining `group`, if any."""
    error_class = internals.send_unknown_member_join(admin_client, group, session_timeout_ms)
    if error_class not in (UnknownMemberIdError, GroupIdNotFoundError, NoError):
        raise error_class(group)


def _get_access(topic_description: dict[str, Any], operation: str) -> TopicAccess:
    if topic_description["error_code"] == TopicAuthorizationFailedError.errno:
        return "denied"
    if topic_description["error_code"]:
        return "missing"
    # A real list is never empty, as a client that is shown the topic may at least describe it.
    allowed_operations = topic_description.get("authorized_operations")
    if not allowed_operations:
        return "unreported"
    return "allowed" if operation in allowed_operations else "denied"
