"""Sending the records in the dead-letter topic to the topics that they were meant for."""

import base64
import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, closing
from operator import attrgetter
from typing import NamedTuple

import structlog
from pydantic import ValidationError

from slugline.kafka.connection import translate_errors
from slugline.kafka.inputs import is_input_topic, list_input_topics
from slugline.kafka.offsets import get_next_offsets
from slugline.kafka.records import OutgoingRecord, PartialValue, Record, get_headers
from slugline.kafka.resumable_writer import open_resumable_writer
from slugline.kafka.topic_reader import TopicReader, open_topic_readers, take_batch
from slugline.kafka.topics import require_topics
from slugline.registry.store import Store
from slugline.settings import KafkaSettings, Settings
from slugline_schemas.messages import MAX_RECORD_BYTES, DeadLetter
from slugline_schemas.replay import ReplayPosition

BATCH_SIZE = 200

log = structlog.get_logger()


def replay_dead_letters(settings: Settings, *, dry_run: bool) -> Counter[str]:
    """Send the original record of each dead letter since the last replay to its input topic.

    A result that its label topic did not take is sent to that topic instead. A replay that was
    killed is resumed; `open_resumable_writer` has the guarantee. With `dry_run`, nothing is sent or
    saved. Blocks until done, and raises `SluglineError` on any failure.

    Returns the number of dead letters with each outcome: the dead letter's reason if it was sent,
    or else a text that starts with `skipped`.
    """
    kafka, store = settings.kafka, Store(settings.store.url)
    group = f"{get_replay_scope(kafka)}.replay"
    outcome_counts = Counter[str]()
    named_topics = () if kafka.input_pattern else kafka.input_topics
    require_topics(kafka, [*named_topics, kafka.dead_letter_topic])
    with ExitStack() as cleanup, translate_errors(kafka):
        if not dry_run:
            write_batch = cleanup.enter_context(
                open_resumable_writer(kafka, group, compression_type="gzip")
            )
        # A pattern is resolved second, so that it lists the topic of every dead letter to be read.
        reader = cleanup.enter_context(closing(TopicReader(kafka, kafka.dead_letter_topic, group)))
        input_topics = list_input_topics(settings)
        input_readers = cleanup.enter_context(open_topic_readers(kafka, input_topics))
        positions = {topic: read_position(store, kafka, topic) for topic in input_topics}
        history = _ReplayHistory(reader.get_committed_offsets(), positions)

        pending = _iterate_pending_records(reader, input_readers, settings, history)
        while batch := take_batch(
            pending, BATCH_SIZE, lambda item: item.original and item.original.value
        ):
            outcome_counts.update(item.outcome for item in batch)
            if not dry_run:
                originals = [item.original for item in batch if item.original is not None]
                write_batch(originals, get_next_offsets(item.record for item in batch))
        if not dry_run:
            ends = {partition: offsets.stop for partition, offsets in reader.offset_ranges.items()}
            for topic in input_topics:
                write_position(store, kafka, ReplayPosition(ends=ends, input_topic=topic))
    return outcome_counts


def get_replay_scope(kafka: KafkaSettings) -> str:
    """Return the name under which this deployment's replays record their progress.

    A replay passes the dead letters of other input topics, so deployments that share the default
    group and a dead-letter topic must not share their progress.
    """
    if "group" in kafka.model_fields_set:
        return kafka.group
    if _has_several_inputs(kafka):
        inputs = kafka.input_pattern or ",".join(sorted(kafka.input_topics))
        return f"{kafka.group}.{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    is_default_input = kafka.input_topic == KafkaSettings().input_topic
    return kafka.group if is_default_input else f"{kafka.group}.{kafka.input_topic}"


def read_position(store: Store, kafka: KafkaSettings, input_topic: str) -> ReplayPosition | None:
    """Return the stored position of the last replay to `input_topic`, or None.

    It holds whichever other inputs the deployment had then. Release 0.1.0 stored it under
    `kafka.group`, and recorded no input topic.
    """
    paths = [
        _get_position_path(scope, kafka) for scope in (f"{kafka.group}.{input_topic}", kafka.group)
    ]
    positions = [
        ReplayPosition.model_validate_json(store.read_file(path))
        for path in paths
        if store.exists(path)
    ]
    return max(
        (position for position in positions if position.input_topic in (None, input_topic)),
        key=attrgetter("at"),
        default=None,
    )


def write_position(store: Store, kafka: KafkaSettings, position: ReplayPosition) -> None:
    """Store the `position` of one input topic, where `read_position` finds it."""
    scope = get_replay_scope(kafka)
    if _has_several_inputs(kafka):
        scope = f"{kafka.group}.{position.input_topic}"
    store.write_file(_get_position_path(scope, kafka), position.model_dump_json().encode())


def _has_several_inputs(kafka: KafkaSettings) -> bool:
    return bool(kafka.input_pattern) or len(kafka.input_topics) > 1


def _get_position_path(scope: str, kafka: KafkaSettings) -> str:
    return f"replays/{scope}/{kafka.dead_letter_topic}.json"


class _ReplayHistory(NamedTuple):
    """How far earlier replays got. The store has a copy, as Kafka expires a group's offsets."""

    committed_offsets: dict[int, int]
    stored_positions: dict[str, ReplayPosition | None]
    """The position of each input topic."""

    def is_replayed(self, record: Record, dead_letter: DeadLetter | None) -> bool:
        """Return True if an earlier replay processed this record of the dead-letter topic."""
        if record.offset < self.committed_offsets[record.partition]:
            return True
        topic = dead_letter.origin.topic if dead_letter else ""
        # Every replay passes the records that belong to no input topic.
        positions = self.stored_positions
        return any(
            position
            and record.offset < position.ends.get(record.partition, 0)
            # If the topic was recreated, a newer dead letter can have an offset that was replayed.
            and (dead_letter is None or dead_letter.failed_at <= position.at)
            for position in ([positions[topic]] if topic in positions else positions.values())
        )


class _PendingDeadLetter(NamedTuple):
    """A `record` of the dead-letter topic, and the `original` to send, or None to skip it."""

    record: Record
    original: OutgoingRecord | None
    outcome: str


def _iterate_pending_records(
    reader: TopicReader,
    input_readers: Mapping[str, TopicReader],
    settings: Settings,
    history: _ReplayHistory,
) -> Iterator[_PendingDeadLetter]:
    """Yield each record of the dead-letter topic that no earlier replay has processed."""
    # A worker that crashed may have written two dead letters for one record, and an earlier replay
    # may have sent the first. So a first pass reads the whole topic.
    seen_keys = set()
    for record in reader.read_records(reader.offset_ranges):
        dead_letter = _parse_dead_letter(record)
        if dead_letter and history.is_replayed(record, dead_letter):
            seen_keys.add(_get_duplicate_key(dead_letter))

    for record in reader.read_records(reader.offset_ranges):
        dead_letter = _parse_dead_letter(record)
        if history.is_replayed(record, dead_letter):
            continue
        if dead_letter is None or not is_input_topic(settings, dead_letter.origin.topic):
            yield _PendingDeadLetter(record, None, "skipped: not from the input topic")
            continue
        if _get_duplicate_key(dead_letter) in seen_keys:
            yield _PendingDeadLetter(record, None, "skipped: a duplicate")
            continue
        seen_keys.add(_get_duplicate_key(dead_letter))
        input_reader = input_readers.get(dead_letter.origin.topic)
        if input_reader is None and dead_letter.destination is None:
            yield _PendingDeadLetter(record, None, "skipped: its input topic is deleted")
            continue
        original = _restore_original_record(record, dead_letter, input_reader)
        if original is None:
            outcome = "skipped: truncated, and the original is deleted"
            yield _PendingDeadLetter(record, None, outcome)
        elif isinstance(original.value, PartialValue) or len(original.value) > MAX_RECORD_BYTES:
            yield _PendingDeadLetter(record, None, "skipped: too large for any worker")
        else:
            yield _PendingDeadLetter(record, original, dead_letter.reason)


def _get_duplicate_key(dead_letter: DeadLetter) -> Hashable:
    """Return a key that is equal for dead letters of which only one should be sent."""
    # For a truncated dead letter the input is sent, whatever its destination.
    if dead_letter.destination is None or dead_letter.truncated:
        return dead_letter.origin
    # One input can have several results, each for several label topics.
    return dead_letter.origin, dead_letter.destination, hash(dead_letter.value_base64)


def _parse_dead_letter(record: Record) -> DeadLetter | None:
    """Return the dead letter in `record`, or None if its value is not one."""
    try:
        return DeadLetter.model_validate_json(record.value or b"")
    except ValidationError:
        return None


def _restore_original_record(
    record: Record, dead_letter: DeadLetter, input_reader: TopicReader | None
) -> OutgoingRecord | None:
    """Return the input record, or the result for a label topic, that became `dead_letter`.

    If the dead letter is truncated, read it from the input topic; return None if it is not there.
    """
    origin = dead_letter.origin
    if not dead_letter.truncated:
        headers = [(name, base64.b64decode(data)) for name, data in dead_letter.headers_base64]
        value = base64.b64decode(dead_letter.value_base64)
        topic = dead_letter.destination or origin.topic
        return OutgoingRecord(topic, value, record.key, headers, origin.partition)
    offset_range = range(origin.offset, origin.offset + 1)
    originals = input_reader.read_records({origin.partition: offset_range}) if input_reader else ()
    original = next(iter(originals), None)
    # A recreated topic has another record at that offset.
    if original is None or origin.topic_id not in (None, original.topic_id):
        log.warning("The input topic no longer has this record", **dict(origin))
        return None
    return OutgoingRecord(
        origin.topic, original.value or b"", original.key, get_headers(original), origin.partition
    )
