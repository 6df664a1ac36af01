"""The top-level settings, which hold every section."""

from pathlib import Path
from typing import Literal, Self

import platformdirs
from pydantic import Field, model_validator

from slugline.settings.console import ConsoleSettings
from slugline.settings.fields import Name, Section
from slugline.settings.kafka import KafkaSettings
from slugline.settings.llm import LlmSettings
from slugline.settings.notifications import NotificationSettings
from slugline.settings.redis import RedisSettings
from slugline.settings.serve import ServeSettings
from slugline.settings.store import StoreSettings
from slugline.settings.trainer import TrainerSettings
from slugline.settings.worker import WorkerSettings


class Settings(Section):
    """All settings. The constructor applies only defaults; `load_settings` reads the sources."""

    deployment: Name = Field(
        default="slugline",
        description="The name that separates the releases, workers and jobs of deployments that "
        "share a Redis or a store.",
    )
    cache_dir: Path = Field(
        default_factory=lambda: platformdirs.user_cache_path("slugline"),
        description="The directory for workers' copies of checkpoints and the local stack's "
        "programs. The default is the user's cache directory.",
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info",
        description="The lowest level that is logged. `debug` adds the Kafka client's warnings.",
    )
    kafka: KafkaSettings = KafkaSettings()
    redis: RedisSettings = RedisSettings()
    store: StoreSettings = Field(default_factory=StoreSettings)
    worker: WorkerSettings = WorkerSettings()
    serve: ServeSettings = ServeSettings()
    console: ConsoleSettings = ConsoleSettings()
    notifications: NotificationSettings = NotificationSettings()
    trainer: TrainerSettings = TrainerSettings()
    llm: LlmSettings = LlmSettings()

    @model_validator(mode="after")
    def _check_routing_topics(self) -> Self:
        """Raise `ValueError` if results would be copied to a topic that has another purpose."""
        kafka, worker = self.kafka, self.worker
        reserved_topics = {kafka.output_topic, kafka.dead_letter_topic, kafka.corrections_topic}
        reserved_topics.update(() if kafka.input_pattern else kafka.input_topics)
        topics = {f"labels.{label}.topic": name for label, name in worker.named_topics.items()}
        for key, topic in (*topics.items(), ("uncertain_topic", worker.uncertain_topic)):
            if topic in reserved_topics:
                raise ValueError(
                    f"worker.{key} {topic!r} must differ from the input, output, dead-letter and "
                    "corrections topics"
                )
        return self
