"""Keeping the output topic going while a label topic is missing or rejects records."""

import time
from collections.abc import Mapping, Sequence

import structlog

from slugline.kafka.dead_letters import build_label_topic_dead_letters
from slugline.kafka.partitioning import group_by_topic
from slugline.kafka.producer import Producer
from slugline.kafka.records import OutgoingColumns
from slugline.settings import KafkaSettings

# How long a broker may take to create a label topic that a worker asks for.
TOPIC_CREATION_TIMEOUT_SECONDS = 2
REJECTED_TOPIC_RETRY_SECONDS = 30

log = structlog.get_logger()


class LabelTopicFallback:
    """Turns the copies for an unavailable label topic into dead letters, which `replay` sends."""

    def __init__(self, producer: Producer, settings: KafkaSettings) -> None:
        self._producer = producer
        self._settings = settings
        self._main_topics = {settings.output_topic, settings.dead_letter_topic}
        self._model_topics: Sequence[str] = ()
        self._rejections: dict[str, tuple[float, str]] = {}
        """For each topic that rejected records, the monotonic time to retry it, and the cause."""
        self._logged_topics: set[str] = set()

    def divert_records(
        self, outgoing: Sequence[OutgoingColumns], model_topics: Sequence[str]
    ) -> tuple[list[OutgoingColumns], int]:
        """Return `outgoing` with its undeliverable copies as dead letters, and their number.

        `model_topics` are all the topics that the model's results can reach. When they change,
        this blocks for one request for their metadata.
        """
        topics = {records.topic for records in outgoing} - self._main_topics
        if not topics:
            return list(outgoing), 0
        causes = self._find_unavailable_topics(topics, model_topics)
        self._logged_topics -= topics - causes.keys()
        deliverable, dead_letters = [], []
        for records in outgoing:
            cause = causes.get(records.topic)
            if cause is None:
                deliverable.append(records)
                continue
            if records.topic not in self._logged_topics:
                self._logged_topics.add(records.topic)
                log.error(
                    "A label topic is unavailable, so its copies go to the dead-letter topic. "
                    "Run `slugline create-topics` or `slugline doctor`, then `slugline replay`",
                    topic=records.topic,
                    cause=cause,
                )
            dead_letters += build_label_topic_dead_letters(
                records, cause, self._settings.dead_letter_topic
            )
        return deliverable + group_by_topic(dead_letters), len(dead_letters)

    def record_rejections(self, rejections: Mapping[str, str]) -> None:
        """Divert the label topics in `rejections` for `REJECTED_TOPIC_RETRY_SECONDS`."""
        retry_at = time.monotonic() + REJECTED_TOPIC_RETRY_SECONDS
        self._rejections |= {topic: (retry_at, cause) for topic, cause in rejections.items()}

    def _find_unavailable_topics(
        self, topics: set[str], model_topics: Sequence[str]
    ) -> dict[str, str]:
        """Return the cause for each of the label `topics` that cannot take records now."""
        requested_topics = topics | self._main_topics
        if model_topics != self._model_topics:
            self._model_topics = model_topics
            requested_topics.update(model_topics)
        unavailable_topics = self._producer.find_unavailable_topics(
            requested_topics, TOPIC_CREATION_TIMEOUT_SECONDS
        )
        causes = {topic: unavailable_topics[topic] for topic in topics & unavailable_topics.keys()}
        now = time.monotonic()
        for topic, (retry_at, cause) in self._rejections.items():
            if topic in topics and now < retry_at:
                causes[topic] = cause
        return causes
