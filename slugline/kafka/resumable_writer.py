"""Writing records with the input offsets that they came from, for `replay` and `relabel`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import structlog

from slugline.kafka.admin.broker_version import find_transaction_fault
from slugline.kafka.connection import open_admin_client
from slugline.kafka.groups import commit_offsets
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.partitioning import Outgoing
from slugline.kafka.producer import Producer
from slugline.kafka.transactions import TransactionalProducer, TransactionsUnsupportedError
from slugline.settings import KafkaSettings

TRANSACTION_TIMEOUT_SECONDS = 60

WriteBatch = Callable[[Outgoing, NextOffsets], None]
"""Sends the records, and commits the next offset of each partition. Blocks until both are done."""

log = structlog.get_logger()


@contextmanager
def open_resumable_writer(
    settings: KafkaSettings, group: str, **producer_options: Any
) -> Iterator[WriteBatch]:
    """Yield a function that writes a batch, and commits its input offsets for `group`.

    Each batch is one transaction, and entering the context fences any other writer for `group`, so
    read the committed offsets afterwards. On a broker that has no safe transactions, the offsets
    are instead committed after the records are acknowledged, so a kill can repeat one batch.
    Raises `KafkaError` or `SluglineError` on any failure.
    """
    fault = find_transaction_fault(settings)
    if fault is None:
        transactional_producer = TransactionalProducer(
            settings, group, TRANSACTION_TIMEOUT_SECONDS, **producer_options
        )
        with closing(transactional_producer):
            try:
                transactional_producer.init_transactions()
            except TransactionsUnsupportedError as error:
                fault = str(error)
            else:
                yield lambda records, next_offsets: transactional_producer.commit(
                    records, next_offsets, group
                )
                return

    log.info("Writing without transactions", cause=fault)
    with (
        closing(Producer(settings, **producer_options)) as producer,
        open_admin_client(settings) as admin_client,
    ):

        def write_batch(records: Outgoing, next_offsets: NextOffsets) -> None:
            producer.send(records)
            commit_offsets(admin_client, group, next_offsets)

        yield write_batch
