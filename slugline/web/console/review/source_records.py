"""Reading the output records that a decision overrules, and the input record behind them."""

import structlog

from slugline.errors import SluglineError, describe_error
from slugline.kafka.records import Record
from slugline.kafka.topic_reader import TopicReader
from slugline.kafka.topics import require_topics
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import KafkaSettings
from slugline.web.console.recent_results import compute_story_keys, decode_result
from slugline_schemas.messages import MAX_BODY_CHARS, MAX_TITLE_CHARS, Result
from slugline_schemas.reviews import ReviewItem

log = structlog.get_logger()


class SourceRecordReader:
    """Keeps one connection for each topic, and sees the records that existed when it opened it."""

    def __init__(self, kafka: KafkaSettings, deserializer: RecordDeserializer) -> None:
        self._kafka = kafka
        self._deserializer = deserializer
        self._readers: dict[str, TopicReader] = {}

    def read_results(self, item: ReviewItem) -> list[tuple[Record, Result]]:
        """Return the last result of each origin among the positions of `item`.

        A position is left out if Kafka has deleted it, or if it holds another story. Raise
        `SluglineError` if Kafka fails.
        """
        latest_results = {}
        for partition, offset in sorted(
            (position.partition, position.offset) for position in item.positions
        ):
            for record in self._read_offset(self._kafka.output_topic, partition, offset):
                result = decode_result(record)
                if result and result.origin and _is_same_story(result.title, item.title):
                    latest_results[result.origin] = (record, result)
        return list(latest_results.values())

    def read_context(self, result: Result, *, has_body: bool) -> dict[str, str]:
        """Return the input record's whole `title`, its `publisher` and, if `has_body`, its `body`.

        Return nothing if the record cannot be read, because a title alone can be trained on.
        """
        origin = result.origin
        assert origin
        try:
            records = self._read_offset(origin.topic, origin.partition, origin.offset)
            batch = self._deserializer.deserialize_batch(records)
        except SluglineError as error:
            log.warning("A correction has only its title", cause=describe_error(error))
            return {}
        if not batch.titles or not _is_same_story(batch.titles[0][:MAX_TITLE_CHARS], result.title):
            return {}
        fields = {
            "title": batch.titles[0],
            "body": batch.bodies[0] if has_body else None,
            "publisher": batch.publishers[0] if batch.publishers else None,
        }
        return {name: value[:MAX_BODY_CHARS] for name, value in fields.items() if value}

    def close(self) -> None:
        """Close the connections."""
        for reader in self._readers.values():
            reader.close()

    def _read_offset(self, topic: str, partition: int, offset: int) -> list[Record]:
        """Return the record at `offset`, or no record if there is none."""
        if topic not in self._readers:
            require_topics(self._kafka, [topic])  # a consumer would have the broker create it
            self._readers[topic] = TopicReader(self._kafka, topic)
        return list(self._readers[topic].read_records({partition: range(offset, offset + 1)}))


def _is_same_story(first_title: str, second_title: str) -> bool:
    first_key, second_key = compute_story_keys([first_title, second_title])
    return first_key == second_key
