"""Read-only queries about a cluster's brokers and topics, and this client's permissions."""

from slugline.kafka.admin.cluster import (
    BootstrapError,
    TopicStorage,
    describe_topic_storage,
    list_advertised_addresses,
)

__all__ = ["BootstrapError", "TopicStorage", "describe_topic_storage", "list_advertised_addresses"]
