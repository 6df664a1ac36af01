"""Detecting the brokers that have no transactions, or on which one can hang.

If a partition has no leader when a transaction ends, Kafka 4.3.0 to 4.4.0 never write its marker to
that partition (KAFKA-20734). Every `read_committed` consumer of it then stalls, workers included.
"""

from kafka import KafkaAdminClient
from kafka.errors import IncompatibleBrokerVersion
from kafka.protocol.api_key import ApiKey

from slugline.errors import SluglineError
from slugline.kafka.connection import open_admin_client
from slugline.settings import KafkaSettings

# A broker does not report its release, but it reports the highest `metadata.version` that it
# supports: 29 in 4.2, 30 in 4.3 and 33 in 4.4. Patch releases cannot be told apart.
AFFECTED_METADATA_VERSIONS = range(30, 34)
# From this version, which came with Kafka 2.5, the request fences a member that was evicted.
MIN_TXN_OFFSET_COMMIT_VERSION = 3


def find_transaction_fault(settings: KafkaSettings) -> str | None:
    """Return why transactions cannot be used on this cluster, with the remedy, or else None.

    Blocks on the broker, and raises `ServiceUnavailableError` if it fails.
    """
    with open_admin_client(settings) as admin_client:
        _, max_version = admin_client.api_versions().get(ApiKey.TxnOffsetCommit, (0, -1))
        if max_version < MIN_TXN_OFFSET_COMMIT_VERSION:
            return (
                "This broker has no transactions, or they predate Kafka 2.5. If kafka.api_version "
                "is older than that, raise it."
            )
        if settings.trust_broker_transactions:
            return None
        if _read_max_metadata_version(admin_client) in AFFECTED_METADATA_VERSIONS:
            return (
                "Transactions can hang on this broker's release, Kafka 4.3 or 4.4 (KAFKA-20734). "
                "Set kafka.trust_broker_transactions if the brokers have the fix."
            )
    return None


def require_safe_transactions(settings: KafkaSettings) -> None:
    """Raise `SluglineError` if `find_transaction_fault` finds one."""
    if fault := find_transaction_fault(settings):
        raise SluglineError(f"{fault} Otherwise turn off worker.exactly_once, which needs them.")


def _read_max_metadata_version(admin_client: KafkaAdminClient) -> int:
    """Return the highest `metadata.version` that the broker supports, or 0 if it reports none."""
    try:
        features = admin_client.describe_features()
    except IncompatibleBrokerVersion:  # a service that implements only part of the protocol
        return 0
    _, max_version = features.get("metadata.version", {}).get("supported", (0, 0))
    return int(max_version)
