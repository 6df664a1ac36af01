"""The settings, with one module for each section.

The settings reference in the manual is generated from the descriptions of their fields.
"""

from slugline.settings.console import ConsoleSettings
from slugline.settings.fields import Device
from slugline.settings.kafka import KafkaSettings
from slugline.settings.labels import LabelSettings
from slugline.settings.llm import LlmSettings
from slugline.settings.notifications import NotificationSettings
from slugline.settings.redis import RedisSettings
from slugline.settings.root import Settings
from slugline.settings.serve import ServeSettings
from slugline.settings.sources import ENVIRONMENT_PREFIX, SECRETS, load_settings, read_toml
from slugline.settings.store import StoreSettings
from slugline.settings.trainer import TrainerSettings
from slugline.settings.worker import WorkerSettings

__all__ = [
    "ENVIRONMENT_PREFIX",
    "SECRETS",
    "ConsoleSettings",
    "Device",
    "KafkaSettings",
    "LabelSettings",
    "LlmSettings",
    "NotificationSettings",
    "RedisSettings",
    "ServeSettings",
    "Settings",
    "StoreSettings",
    "TrainerSettings",
    "WorkerSettings",
    "load_settings",
    "read_toml",
]
