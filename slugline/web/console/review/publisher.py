"""Sending the review log's decisions to Kafka, in order and at least once."""

import threading
from contextlib import closing, suppress

import structlog

from slugline.errors import ServiceUnavailableError
from slugline.kafka.dead_letters import build_label_topic_dead_letters
from slugline.kafka.partitioning import group_by_topic
from slugline.kafka.producer import DeliveryError, Producer
from slugline.kafka.records import OutgoingRecord
from slugline.kafka.topics import require_topics
from slugline.registry.registry import Registry
from slugline.routing.router import TopicRouter
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import LabelSettings, Settings
from slugline.web.console.live_model import LiveModel
from slugline.web.console.review.messages import build_correction, build_resent_results
from slugline.web.console.review.source_records import SourceRecordReader
from slugline_schemas.fields import generate_id
from slugline_schemas.manifest import Manifest
from slugline_schemas.reviews import ReviewEvent

LEASE_NAME = "publisher"
LEASE_SECONDS = 15
TOPIC_TIMEOUT_SECONDS = 2
# How often the log is checked for events that another console has left unsent.
IDLE_SECONDS = 5

log = structlog.get_logger()


class DecisionPublisher:
    """Sends the events after the store's cursor. Every console runs one, on one thread.

    A lease keeps the others from repeating its records. If two do overlap, each continues to the
    end of the log, so the last record about a story is that of its last event.
    """

    def __init__(self, registry: Registry, settings: Settings, live_model: LiveModel) -> None:
        self._registry = registry
        self._state = registry.review_state
        self._settings = settings
        self._live_model = live_model
        self._producer = Producer(settings.kafka)
        self._deserializer = RecordDeserializer(settings.worker, settings.kafka)
        self._id = generate_id()
        self._has_new_event = threading.Event()
        self._position: int | None = None
        """The last event that this console has sent, until it reaches the end of the log."""

    def announce_event(self) -> None:
        """End the wait of `publish_events`. Any thread may call it."""
        self._has_new_event.set()

    def publish_events(self) -> None:
        """Wait for an event or for `IDLE_SECONDS`, and then send the unsent events.

        If it raises `SluglineError`, the next call continues where this one failed.
        """
        if self._position is None:
            self._has_new_event.wait(IDLE_SECONDS)
        self._has_new_event.clear()
        events = self._state.events
        if self._position is None:
            if self._state.read_cursor() >= events.get_last_number() or not self._renew_lease():
                return
            self._position = self._state.read_cursor()
        kafka = self._settings.kafka
        while self._position < (last_number := events.get_last_number()):
            require_topics(kafka, [kafka.corrections_topic, kafka.output_topic])
            with closing(SourceRecordReader(kafka, self._deserializer)) as reader:
                for number in range(self._position + 1, last_number + 1):
                    self._renew_lease()
                    event = events.read_record(number)
                    if event.action != "sample":
                        self._publish_event(event, reader)
                    self._position = number
                    self._state.write_cursor(number)
        self._position = None
        with suppress(ServiceUnavailableError):
            self._state.release_names([LEASE_NAME], self._id)

    def close(self) -> None:
        """Close the producer, so that a send in progress fails soon."""
        self._producer.close()

    def _renew_lease(self) -> bool:
        """Return False if another console has the lease. Without Redis, none has."""
        with suppress(ServiceUnavailableError):
            return bool(self._state.claim_names([LEASE_NAME], self._id, LEASE_SECONDS, 1))
        return True

    def _publish_event(self, event: ReviewEvent, reader: SourceRecordReader) -> None:
        """Send the corrected results of `event`, and then any correction."""
        context = {}
        if results := reader.read_results(event.item):
            manifest = self._live_model.get_manifest()
            router = self._build_router(manifest)
            records = []
            for record, result in results:
                records += build_resent_results(
                    event,
                    record,
                    result,
                    router,
                    manifest.taxonomy,
                    send_withdrawals=self._settings.console.send_withdrawals,
                )
            self._send_results(records)
            if event.action == "decide":
                context = reader.read_context(results[-1][1], has_body=manifest.text.body)
        if event.action != "repeat":
            topic = self._settings.kafka.corrections_topic
            self._producer.send([build_correction(event, topic, context)])

    def _build_router(self, manifest: Manifest) -> TopicRouter:
        """Return the router of the console's settings, plus the topics that the workers report."""
        settings = self._settings
        prefix = settings.kafka.output_topic if settings.worker.label_topics else None
        tables = dict(settings.worker.labels)
        with suppress(ServiceUnavailableError):
            for worker in self._registry.deployment_state.list_workers():
                prefix = worker.label_topics or prefix
                for label, topic in worker.named_topics.items():
                    tables[label] = LabelSettings(topic=topic)
        return TopicRouter(
            manifest.labels,
            manifest.taxonomy,
            prefix=prefix,
            tables=tables,
            uncertain_topic=settings.worker.uncertain_topic,
        )

    def _send_results(self, records: list[OutgoingRecord]) -> None:
        """Send `records`. Those that a topic cannot take become dead letters, as in a worker."""
        groups = group_by_topic(records)
        causes = self._producer.find_unavailable_topics(
            {group.topic for group in groups}, TOPIC_TIMEOUT_SECONDS
        )
        dead_letter_topic = self._settings.kafka.dead_letter_topic
        while groups:
            outgoing = [group for group in groups if group.topic not in causes]
            for group in groups:
                if cause := causes.get(group.topic):
                    log.error("A corrected result is a dead letter", topic=group.topic, cause=cause)
                    dead_letters = build_label_topic_dead_letters(group, cause, dead_letter_topic)
                    outgoing += group_by_topic(dead_letters)
            try:
                self._producer.send(outgoing)
                return
            except DeliveryError as error:
                if not error.rejections or dead_letter_topic in error.rejections:
                    raise
                groups, causes = list(error.records), error.rejections
