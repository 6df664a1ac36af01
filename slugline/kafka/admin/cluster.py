"""A cluster's brokers, and how it stores its topics."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import IncompatibleBrokerVersion, KafkaConnectionError, KafkaError

from slugline.errors import ServiceUnavailableError, describe_error
from slugline.kafka.connection import create_client, open_admin_client
from slugline.kafka.internals import capture_bootstrap_errors, get_broker_addresses
from slugline.kafka.login import CredentialsError
from slugline.settings import KafkaSettings

BOOTSTRAP_TIMEOUT_SECONDS = 3


class BootstrapError(ServiceUnavailableError):
    """The client could not open a session with any broker. The message is the client's cause."""


class NoCredentialsError(BootstrapError):
    """The client had no token or AWS credentials to present. The message includes the remedy."""


class TopicStorage(NamedTuple):
    """How a topic is stored."""

    replica_count: int
    """The lowest number of replicas that a partition has, or 0 if the service reports none."""
    configs: dict[str, str]
    """The topic's configuration. It is empty if the ACLs deny DESCRIBE_CONFIGS."""


def describe_topic_storage(
    settings: KafkaSettings, topics: Sequence[str]
) -> dict[str, TopicStorage]:
    """Return how the cluster stores each of `topics` that exists and is visible to this client.

    Blocks on the broker, and raises `ServiceUnavailableError` if it fails.
    """
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    with open_admin_client(settings) as admin_client:
        descriptions = admin_client.describe_topics(list(topics))
        try:
            configs = admin_client.describe_configs(resources, config_filter="all")["topic"]
        except (IncompatibleBrokerVersion, KafkaConnectionError):
            configs = {}  # a service that implements only part of the protocol
    return {
        topic["name"]: TopicStorage(
            min(len(partition["replica_nodes"]) for partition in topic["partitions"]),
            {key: entry["value"] for key, entry in configs.get(topic["name"], {}).items()},
        )
        for topic in descriptions
        if topic["partitions"]
    }


def list_advertised_addresses(settings: KafkaSettings) -> list[tuple[str, int]]:
    """Connect, and return the host and port that each broker advertises.

    Raises `BootstrapError`, with the first failure's cause, if no session opens.
    """
    try:
        with capture_bootstrap_errors() as causes:
            admin_client = create_client(KafkaAdminClient, settings, BOOTSTRAP_TIMEOUT_SECONDS)
    except CredentialsError as error:
        raise NoCredentialsError(error.args[0]) from None
    except KafkaError as error:
        raise BootstrapError(causes[0] if causes else describe_error(error)) from None
    with closing(admin_client):
        return get_broker_addresses(admin_client)
