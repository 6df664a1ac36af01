"""Detecting that an input topic was deleted and created again."""

from kafka import KafkaConsumer

from slugline.kafka import internals


class TopicIds:
    """The id that each topic had when `consumer` first used it. Any thread may call the methods.

    A fetch names its topic but not the topic's id, so by itself it would continue in a recreated
    topic at the old offsets. The consumer therefore checks the id, and commits it with each offset.
    """

    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer = consumer
        self._cluster_prefix = f"{internals.get_cluster_id(consumer)}/"
        self._first_ids: dict[str, str | None] = {}
        for topic in consumer.subscription() or ():
            self._get_first_id(topic)

    def get_offset_metadata(self, topic: str) -> str:
        """Return the ids of the cluster and of `topic`, which every committed offset must carry."""
        return f"{self._cluster_prefix}{self._get_first_id(topic) or ''}"

    def is_offset_valid(self, topic: str, offset_metadata: str | None) -> bool:
        """Return False for a committed offset that names another id of `topic` in this cluster.

        An offset that was set by a tool, or mirrored from another cluster, is trusted.
        """
        first_id = self._get_first_id(topic)
        cluster_id, separator, topic_id = (offset_metadata or "").rpartition("/")
        is_comparable = cluster_id + separator == self._cluster_prefix and topic_id and first_id
        return not is_comparable or topic_id == first_id

    def has_new_id(self, topic: str) -> bool:
        """Return True if the cached metadata has another id for `topic` than at its first use."""
        first_id = self._get_first_id(topic)
        return internals.get_topic_id(self._consumer, topic) not in (None, first_id)

    def find_recreated_topic(self) -> str | None:
        """Return a topic that has been used and has a new id, or None."""
        return next(filter(self.has_new_id, list(self._first_ids)), None)

    def _get_first_id(self, topic: str) -> str | None:
        if topic not in self._first_ids:
            self._first_ids.setdefault(topic, internals.get_topic_id(self._consumer, topic))
        return self._first_ids[topic]
