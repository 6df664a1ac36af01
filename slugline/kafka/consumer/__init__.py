"""Consuming topics as a member of a consumer group."""

from slugline.kafka.consumer.group_consumer import (
    METADATA_TIMEOUT_MS,
    POLL_TIMEOUT_MS,
    TRANSIENT_ERRORS,
    GroupConsumer,
    ResetReason,
    TopicRecreatedError,
)
from slugline.kafka.consumer.transactional_consumer import TransactionalConsumer

__all__ = [
    "METADATA_TIMEOUT_MS",
    "POLL_TIMEOUT_MS",
    "TRANSIENT_ERRORS",
    "GroupConsumer",
    "ResetReason",
    "TopicRecreatedError",
    "TransactionalConsumer",
]
