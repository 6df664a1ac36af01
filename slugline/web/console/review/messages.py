"""The Kafka records that a decision, or its undoing, turns into."""

from typing import Any

import orjson
import structlog

from slugline.classifier.results import MAX_ALTERNATIVES
from slugline.errors import describe_error
from slugline.kafka.records import OutgoingRecord, Record, get_headers
from slugline.routing.router import TopicRouter
from slugline.web.console.review.log import get_label_keys
from slugline_schemas.messages import Result
from slugline_schemas.results import update_result
from slugline_schemas.reviews import ReviewEvent
from slugline_schemas.taxonomy import Taxonomy

log = structlog.get_logger()


def build_correction(event: ReviewEvent, topic: str, context: dict[str, str]) -> OutgoingRecord:
    """Return the correction of a decision, or the retraction of an undone one.

    `context` has the fields of the input record that training reads, where they are known.
    """
    fields = {
        "title": event.item.title,
        "label": event.labels,
        "editor": event.by,
        "correction_id": event.id,
        "retracted": event.action == "undo",
    }
    # With no key, all go to one partition, so their order is exact.
    return OutgoingRecord(topic, orjson.dumps(fields | context))


def build_resent_results(
    event: ReviewEvent,
    record: Record,
    result: Result,
    router: TopicRouter,
    taxonomy: Taxonomy | None,
    *,
    send_withdrawals: bool,
) -> list[OutgoingRecord]:
    """Return the records that replace `result`, which is in `record`, or that restore it.

    There are none if the decision changes neither its labels nor its topics. Otherwise there is
    one for the output topic, and for each topic of the labels that it now has. With
    `send_withdrawals`, there is also one for each topic that it no longer belongs in.
    """
    model_labels = result.labels or [result.label]
    model_topics = router.route_labels([] if result.uncertain else model_labels)
    decided_topics = router.route_labels(event.labels)
    has_same_labels = get_label_keys(model_labels) == get_label_keys(event.labels)
    if has_same_labels and set(model_topics) == set(decided_topics):
        return []
    is_undo = event.action == "undo"
    topics = [record.topic, *(model_topics if is_undo else decided_topics)]
    if send_withdrawals:
        topics += decided_topics if is_undo else model_topics
    changes: dict[str, Any] = {
        "corrected": not is_undo,
        "classified_at": event.model_dump(mode="json", include={"at"})["at"],
    }
    if not is_undo:
        changes |= _build_label_fields(result, event.labels, taxonomy)
    try:
        value = update_result(record.value or b"", changes)
    except (ValueError, TypeError) as error:  # a retry would fail too, and delay later decisions
        log.error("Cannot send a result again", offset=record.offset, cause=describe_error(error))
        return []
    label = changes.get("label", result.label).encode()
    headers = [(name, label if name == "label" else data) for name, data in get_headers(record)]
    return [
        OutgoingRecord(topic, value, record.key, headers, record.partition)
        for topic in dict.fromkeys(topics)
    ]


def _build_label_fields(
    result: Result, labels: list[str], taxonomy: Taxonomy | None
) -> dict[str, Any]:
    """Return the fields that give `result` the reviewer's `labels`, with the model's after them."""
    confidences = {item.label: item.confidence for item in result.alternatives}
    confidences |= {result.label: result.confidence} | dict.fromkeys(labels, 1.0)
    del confidences[labels[0]]
    alternatives = [
        {"label": label, "confidence": confidences[label]}
        for label in sorted(confidences, key=confidences.__getitem__, reverse=True)
    ]
    fields: dict[str, Any] = {
        "label": labels[0],
        "confidence": 1.0,
        "alternatives": alternatives[:MAX_ALTERNATIVES],
        "uncertain": False,
    }
    if result.labels is not None or len(labels) > 1:
        fields["labels"] = labels
    if result.path is not None or (taxonomy and taxonomy.has_hierarchy):
        fields["path"] = taxonomy.get_path(labels[0]) if taxonomy else labels[:1]
    return fields
