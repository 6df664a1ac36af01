"""Resolving which topics the workers read: those of `kafka.input_topic`, or of the pattern."""

import re

from slugline.errors import SluglineError
from slugline.kafka.connection import open_admin_client
from slugline.settings import KafkaSettings, Settings, WorkerSettings

# Kafka, the schema registry and Confluent's services name their own topics in this way.
INTERNAL_TOPIC_PREFIX = "_"


def is_input_topic(settings: Settings, topic: str) -> bool:
    """Return True if the workers read `topic`, or would if it existed.

    `kafka.input_pattern` must match the whole name. It never selects an internal topic, or one
    that this deployment writes, because the workers would then label their own results for ever.
    """
    kafka = settings.kafka
    if not kafka.input_pattern:
        return topic in kafka.input_topics
    return bool(
        re.fullmatch(kafka.input_pattern, topic)
        and not topic.startswith(INTERNAL_TOPIC_PREFIX)
        and not is_reserved_topic(kafka, settings.worker, topic)
    )


def list_input_topics(settings: Settings) -> list[str]:
    """Return the topics of `kafka.input_topic`, or else those that match the pattern now, sorted.

    With a pattern it blocks on the broker, raises `ServiceUnavailableError` if that fails, and may
    return no topic. Without one it does not check that the topics exist.
    """
    if not settings.kafka.input_pattern:
        return list(settings.kafka.input_topics)
    with open_admin_client(settings.kafka) as admin_client:
        topics = admin_client.list_topics()
    return sorted(topic for topic in topics if is_input_topic(settings, topic))


def describe_inputs(settings: Settings) -> str:
    """Return the input topics or their pattern, as a message names them."""
    kafka = settings.kafka
    if kafka.input_pattern:
        return f"the topics that match {kafka.input_pattern}"
    return ", ".join(kafka.input_topics)


def require_input_topic(settings: Settings, topic: str) -> None:
    """Raise `SluglineError` unless `topic`, which is the value of `--topic`, is an input topic."""
    if not is_input_topic(settings, topic):
        raise SluglineError(
            f"Workers do not read {topic}; they read {describe_inputs(settings)}. Correct --topic."
        )


def is_reserved_topic(kafka: KafkaSettings, worker: WorkerSettings, topic: str) -> bool:
    """Return True for the deployment's output, label, dead-letter and corrections topics.

    Label topics are reserved even while they are turned off, as they may hold earlier results.
    """
    return topic.startswith(f"{kafka.output_topic}.") or topic in (
        kafka.output_topic,
        kafka.dead_letter_topic,
        kafka.corrections_topic,
        worker.uncertain_topic,
        *(label.topic for label in worker.labels.values()),
    )
