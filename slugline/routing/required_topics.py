"""The topics that must exist before a model goes live."""

from collections.abc import Iterable

from slugline.routing.router import TopicRouter
from slugline.settings import LabelSettings, Settings
from slugline_schemas.manifest import ModelSpec
from slugline_schemas.workers import Heartbeat


def describe_routing_topics(settings: Settings, model: ModelSpec | None) -> dict[str, str]:
    """Return each topic that `settings` name or route `model` to, with its labels as text."""
    worker = settings.worker
    topics = {topic: label for label, topic in worker.named_topics.items()}
    if worker.uncertain_topic:
        topics[worker.uncertain_topic] = ""
    if model:
        labels_by_topic = TopicRouter.from_settings(settings, model).labels_by_topic
        topics |= {topic: ", ".join(labels) for topic, labels in labels_by_topic.items()}
    return topics


def list_required_topics(
    settings: Settings, workers: Iterable[Heartbeat], model: ModelSpec
) -> list[str]:
    """Return the topics that `model` would reach, under `settings` or on any of `workers`."""
    topics = set(TopicRouter.from_settings(settings, model).topics)
    for worker in workers:
        tables = {label: LabelSettings(topic=name) for label, name in worker.named_topics.items()}
        router = TopicRouter(
            model.labels, model.taxonomy, prefix=worker.label_topics, tables=tables
        )
        topics.update(router.topics)
    return sorted(topics)
