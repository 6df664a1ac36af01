"""Deciding which topics, besides the output topic, get each result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from slugline.classifier.arrays import BoolArray
from slugline.classifier.cascade import Scores
from slugline.kafka.topics import get_label_topic
from slugline.routing.label_tables import LabelTables
from slugline.settings import LabelSettings, Settings
from slugline_schemas.manifest import ModelSpec
from slugline_schemas.taxonomy import Taxonomy


class TopicRouter:
    """The label topics and the uncertain topic of one model. It is immutable.

    A label's result goes to the topic of the label, of each ancestor, and of each of their
    aliases. Such a topic is the one that `tables` names, or else is derived from `prefix`. With no
    `prefix`, only the named topics are used. A topic gets a result once, however many of the
    result's labels lead to it.
    """

    def __init__(
        self,
        labels: Sequence[str] = (),
        taxonomy: Taxonomy | None = None,
        *,
        prefix: str | None = None,
        tables: Mapping[str, LabelSettings] | None = None,
        uncertain_topic: str | None = None,
    ) -> None:
        self.tables = LabelTables(labels, taxonomy, tables or {})
        self._prefix = prefix
        self._uncertain_topic = uncertain_topic
        self._columns_by_topic: dict[str, list[int]] = {}
        for column, label in enumerate(labels):
            for topic in self._list_label_topics(label):
                self._columns_by_topic.setdefault(topic, []).append(column)
        self._routed_columns = sorted(set[int]().union(*self._columns_by_topic.values()))
        self.labels_by_topic = {
            topic: [labels[column] for column in columns]
            for topic, columns in self._columns_by_topic.items()
        }
        """Every topic that the model's results can reach, with the labels that lead to it."""
        if uncertain_topic:
            self.labels_by_topic.setdefault(uncertain_topic, [])
        self.topics = tuple(self.labels_by_topic)

    @classmethod
    def from_settings(cls, settings: Settings, model: ModelSpec) -> Self:
        """Return the router that a worker with `settings` uses for `model`."""
        worker = settings.worker
        return cls(
            model.labels,
            model.taxonomy,
            prefix=settings.kafka.output_topic if worker.label_topics else None,
            tables=worker.labels,
            uncertain_topic=worker.uncertain_topic,
        )

    def route_scores(self, scores: Scores) -> dict[str, list[int]]:
        """Return the row indices of `scores` that each topic gets, for each topic that gets any."""
        if not self.topics:
            return {}
        routed_labels = scores.routed_labels
        masks = {
            topic: routed_labels[:, columns].any(axis=1)
            for topic, columns in self._columns_by_topic.items()
        }
        if topic := self._uncertain_topic:
            masks[topic] = self.get_unrouted_mask(scores) | masks.get(topic, False)
        return {topic: np.flatnonzero(mask).tolist() for topic, mask in masks.items() if mask.any()}

    def route_labels(self, labels: Iterable[str]) -> list[str]:
        """Return the topics of one result whose `labels` all reach their thresholds."""
        labels = list(labels)
        topics = [topic for label in labels for topic in self._list_label_topics(label)]
        if self._uncertain_topic and not topics and (self._routed_columns or not labels):
            return [self._uncertain_topic]
        return list(dict.fromkeys(topics))

    def get_unrouted_mask(self, scores: Scores) -> BoolArray:
        """Return a mask of the rows that reach no label topic.

        If no label has a topic, these are the uncertain rows rather than all of them.
        """
        if len(self._routed_columns) in (0, scores.probabilities.shape[1]):
            return scores.uncertain
        unrouted: BoolArray = ~scores.routed_labels[:, self._routed_columns].any(axis=1)
        return unrouted

    def _list_label_topics(self, label: str) -> list[str]:
        """Return the distinct topics of `label`, of its ancestors, and of their aliases."""
        topics = [
            self.tables.get_topic(name) or (self._prefix and get_label_topic(self._prefix, name))
            for names in self.tables.list_names(label)
            for name in names
        ]
        return list(dict.fromkeys(filter(None, topics)))
