"""Naming topics, creating them, and checking that they exist."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import lru_cache
from typing import NamedTuple

from kafka import KafkaAdminClient
from kafka.errors import KafkaError, TopicAlreadyExistsError

from slugline.errors import SluglineError
from slugline.kafka.connection import open_admin_client, translate_errors
from slugline.kafka.producer import Producer
from slugline.settings import KafkaSettings

# With three replicas, of which two acknowledge each write, one broker can fail with no loss of
# records and no pause in writing.
SAFE_REPLICA_COUNT = 3
SAFE_MIN_IN_SYNC_COUNT = 2
MIN_IN_SYNC_KEY = "min.insync.replicas"


def get_worker_topics(settings: KafkaSettings) -> list[str]:
    """Return the topics that every worker needs: inputs, output and dead letters.

    A pattern names no topic, and workers wait for one that matches it.
    """
    input_topics = () if settings.input_pattern else settings.input_topics
    return [*input_topics, settings.output_topic, settings.dead_letter_topic]


def get_configured_topics(settings: KafkaSettings) -> list[str]:
    """Return every topic that the settings name: the workers' topics and the corrections topic."""
    return [*get_worker_topics(settings), settings.corrections_topic]


@lru_cache(maxsize=4096)
def get_label_topic(output_topic: str, label: str) -> str:
    """Return the name of the topic for results with `label`.

    A label that is not valid in a topic name is replaced by its ASCII words and a hash. The name
    does not depend on a model's other labels, so it is the same for every version.
    """
    if re.fullmatch(r"[A-Za-z0-9_-]{1,100}", label):
        return f"{output_topic}.{label}"
    ascii_words = "-".join(re.findall(r"[A-Za-z0-9]+", label))[:60]
    digest = hashlib.sha256(label.encode()).hexdigest()[:8]
    return f"{output_topic}.{ascii_words}-{digest}" if ascii_words else f"{output_topic}.{digest}"


class Replication(NamedTuple):
    """A topic's replication factor, and how many replicas must acknowledge each write."""

    replica_count: int
    min_in_sync_count: int


def get_safe_replication(broker_count: int) -> Replication:
    """Return the replication that the no-loss guarantee needs, as far as `broker_count` allows.

    Two replicas cannot both be required, as writing would then stop whenever a broker restarts.
    """
    if broker_count >= SAFE_REPLICA_COUNT:
        return Replication(SAFE_REPLICA_COUNT, SAFE_MIN_IN_SYNC_COUNT)
    return Replication(broker_count, 1)


def create_topics(
    settings: KafkaSettings,
    names: Iterable[str],
    partitions: int,
    replicas: int | None = None,
    timeout_seconds: float = 5,
) -> set[str]:
    """Create the topics in `names` that do not exist, wait until they do, and return their names.

    `partitions` and `replicas` are counts. The default for `replicas` is the greater of the
    cluster's default and `get_safe_replication`. Raises `ServiceUnavailableError` if no broker
    responds within `timeout_seconds`, or creation fails.
    """
    # The broker's clock orders corrections across partitions, whatever the editors' clocks say.
    extra_configs = {settings.corrections_topic: {"message.timestamp.type": "LogAppendTime"}}
    with open_admin_client(settings, timeout_seconds) as admin_client:
        missing_topics = set(names) - set(admin_client.list_topics())
        if missing_topics:
            replica_count, configs = _choose_replication(
                admin_client, min(missing_topics), replicas
            )
            options_by_topic = {
                topic: {
                    "num_partitions": partitions,
                    "replication_factor": replica_count,
                    "configs": configs | extra_configs.get(topic, {}),
                }
                for topic in missing_topics
            }
            with suppress(TopicAlreadyExistsError):
                admin_client.create_topics(options_by_topic)
            admin_client.wait_for_topics(list(missing_topics))
        return missing_topics


def require_label_topics(settings: KafkaSettings, topics: Iterable[str], version: str) -> None:
    """Raise `SluglineError` unless the label `topics` exist. `version` is for the message.

    A missing topic is first requested through a producer, as a worker would request it, so a
    broker that creates topics automatically passes the check.
    """
    missing_topics = _find_missing_topics(settings, topics)
    if not missing_topics:
        return
    with translate_errors(settings), closing(Producer(settings)) as producer:
        client = producer.connect()
        try:
            for topic in missing_topics:
                client.partitions_for(topic)
        except KafkaError:
            raise SluglineError(
                f"Kafka lacks the label topics {', '.join(missing_topics[:5])}. Run "
                f"`slugline create-topics --version {version}` first."
            ) from None


def require_topics(settings: KafkaSettings, names: Iterable[str]) -> None:
    """Raise `SluglineError` unless every topic in `names` exists. Creates no topic."""
    missing_topics = _find_missing_topics(settings, names)
    if missing_topics:
        raise SluglineError(
            f"Kafka has no topic {', '.join(missing_topics)}. Run `slugline create-topics`, or "
            "correct the SLUGLINE_KAFKA__*_TOPIC settings. If an ACL may hide it, run "
            "`slugline doctor`."
        )


def count_partitions(settings: KafkaSettings, topics: Iterable[str]) -> int:
    """Return the total number of partitions of those `topics` that exist. Creates no topic."""
    with open_admin_client(settings) as admin_client:
        descriptions = admin_client.describe_topics(list(topics))
    return sum(len(description["partitions"]) for description in descriptions)


def _choose_replication(
    admin_client: KafkaAdminClient, new_topic: str, replica_count: int | None
) -> tuple[int, dict[str, str]]:
    """Return a replication factor and topic configs that raise the cluster's defaults to safe ones.

    The defaults come from validating the creation of `new_topic`, which needs no ACL but CREATE.
    """
    response = admin_client.create_topics([new_topic], validate_only=True, raise_errors=False)
    (defaults,) = response["topics"]
    if replica_count is None:
        broker_count = len(admin_client.describe_cluster()["brokers"])
        replica_count = max(
            defaults.get("replication_factor", -1), get_safe_replication(broker_count).replica_count
        )
    default_in_sync_count = int(
        defaults.get("configs", {}).get(MIN_IN_SYNC_KEY, {}).get("value", 1)
    )
    min_in_sync_count = get_safe_replication(replica_count).min_in_sync_count
    if default_in_sync_count < min_in_sync_count:
        return replica_count, {MIN_IN_SYNC_KEY: str(min_in_sync_count)}
    return replica_count, {}


def _find_missing_topics(settings: KafkaSettings, names: Iterable[str]) -> list[str]:
    """Return the topics in `names` that the cluster does not list, sorted.

    This uses the admin client, because the other clients make a broker create a mistyped topic.
    """
    with open_admin_client(settings) as admin_client:
        return sorted(set(names) - set(admin_client.list_topics()))
