"""Committing output records and the input offsets that they came from in one transaction."""

import time
from collections.abc import Callable
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import (
    InvalidTransactionTimeoutError,
    KafkaError,
    KafkaTimeoutError,
    UnsupportedForMessageFormatError,
    UnsupportedVersionError,
)

from slugline.errors import ServiceUnavailableError, SluglineError, describe_error
from slugline.kafka import internals
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.partitioning import Outgoing
from slugline.kafka.producer import DeliveryError, Producer
from slugline.settings import KafkaSettings

CLOSE_CHECK_INTERVAL_MS = 100


class TransactionError(ServiceUnavailableError):
    """A transaction may or may not have committed. Read again from the committed offsets."""


class TransactionsUnsupportedError(SluglineError):
    """The service refuses to start transactions. Write without them, or stop."""


class TransactionalProducer(Producer):
    """A producer that writes each batch of records, with its input offsets, atomically.

    The broker aborts a transaction that is open for `transaction_timeout_seconds`, and subscribers
    wait until it does. After any failure this creates a new client, whose initialization commits
    or aborts the transaction that the previous client left open. `get_offset_metadata` returns what
    to commit with each offset of a topic.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        transactional_id: str,
        transaction_timeout_seconds: float,
        get_offset_metadata: Callable[[str], str] = lambda _: "",
        **options: Any,
    ) -> None:
        super().__init__(
            settings,
            transactional_id=transactional_id,
            transaction_timeout_ms=int(transaction_timeout_seconds * 1000),
            **options,
        )
        self._timeout_seconds = min(self._timeout_seconds, transaction_timeout_seconds)
        self._get_offset_metadata = get_offset_metadata
        self._initialized_client: KafkaProducer | None = None

    def init_transactions(self) -> None:
        """Connect, and fence every other producer that has this transactional id.

        Does nothing if that is done already; `commit` calls it. Blocks, and may raise `KafkaError`,
        or `SluglineError` for a refusal that no retry can help.
        """
        client = self.connect()
        if client is not self._initialized_client:
            try:
                self._wait_for_request(client, internals.start_init_transactions(client))
            except KafkaError as error:
                raise _translate_init_error(error) from None
            self._initialized_client = client

    def commit(self, records: Outgoing, next_offsets: NextOffsets, group: Any) -> None:
        """Send `records` and commit the input's `next_offsets` in one transaction.

        `group` is a consumer group's name, or a consumer's `group_metadata`, which the broker
        rejects if the group has since rebalanced. Blocks until the transaction has committed, or
        raises `TransactionError`.
        """
        offsets = {
            partition: OffsetAndMetadata(offset, self._get_offset_metadata(partition[0]))
            for partition, offset in next_offsets.items()
        }
        try:
            self.init_transactions()
            client = self.connect()
            client.begin_transaction()
            # This waits for every acknowledgement: a commit would succeed despite a failed record.
            self.send(records)
            self._wait_for_request(client, internals.start_send_offsets(client, offsets, group))
            self._wait_for_request(client, internals.start_commit_transaction(client))
        except (KafkaError, DeliveryError) as error:
            self._close_client()
            raise TransactionError(
                f"A transaction did not commit: {describe_error(error)}"
            ) from error

    def _register_partitions(self, client: KafkaProducer, partitions: list[TopicPartition]) -> None:
        """Add `partitions` to the open transaction, before records are written to them."""
        internals.add_partitions_to_transaction(client, partitions)

    def _wait_for_request(
        self, client: KafkaProducer, request: internals.TransactionRequest
    ) -> None:
        """Block until `request` succeeds. Raise `KafkaError` on failure, timeout or `close`."""
        deadline = time.monotonic() + self._timeout_seconds
        while not request.wait(CLOSE_CHECK_INTERVAL_MS):
            if time.monotonic() > deadline or self._client is not client:
                raise KafkaTimeoutError("the transaction coordinator did not respond")


def _translate_init_error(error: Exception) -> Exception:
    """Return a `SluglineError` if `error`, from the start of transactions, needs other settings."""
    error = internals.unwrap_broker_error(error)
    if isinstance(error, InvalidTransactionTimeoutError):
        return SluglineError(
            "Kafka rejects the transaction timeout. Set kafka.transaction_timeout_seconds below "
            "the broker's transaction.max.timeout.ms."
        )
    if isinstance(error, UnsupportedForMessageFormatError | UnsupportedVersionError):
        return TransactionsUnsupportedError(
            f"This broker has no transactions ({describe_error(error)}). Turn off "
            "worker.exactly_once."
        )
    return error
