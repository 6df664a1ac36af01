"""Detects records that descend from this deployment's own output.

If `kafka.input_pattern` matches the topics of a deployment that reads this one's output, records
would circulate between the two without end.
"""

from typing import Any

import structlog

from slugline.kafka.inputs import is_reserved_topic
from slugline.settings import KafkaSettings, WorkerSettings

# Every result and dead letter contains these bytes, so other values need no inspection.
ORIGIN_KEY = b'"origin"'

log = structlog.get_logger()


class LoopGuard:
    """Recognizes another deployment's result or dead letter for a record that this one wrote."""

    def __init__(self, kafka: KafkaSettings, worker: WorkerSettings) -> None:
        self._kafka = kafka
        self._worker = worker
        self._has_warned = False

    def is_returned_record(self, fields: dict[str, Any]) -> bool:
        """Return True if `fields`, or a result in it, came from a topic of this deployment."""
        for message in (fields, *fields.values()):
            # An enriched record holds each result that it replaced under `previous`.
            while isinstance(message, dict) and "schema_version" in message:
                match message:
                    case {"origin": {"topic": str(topic)}} if self._is_own_topic(topic):
                        self._warn_once(topic)
                        return True
                message = message.get("previous")
        return False

    def _is_own_topic(self, topic: str) -> bool:
        return is_reserved_topic(self._kafka, self._worker, topic)

    def _warn_once(self, topic: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Skipping records that another deployment made from this one's output. "
                "Narrow kafka.input_pattern",
                origin_topic=topic,
            )
