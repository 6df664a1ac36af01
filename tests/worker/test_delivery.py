"""Retries and back-off of a delivery, with a mock producer."""

from concurrent.futures import CancelledError
from unittest import mock

import pytest

from slugline.kafka.producer import DeliveryError
from slugline.kafka.records import OutgoingColumns
from slugline.kafka.transactions import TransactionError
from slugline.settings import Settings
from slugline_worker.delivery import Delivery, TransactionalDelivery
from slugline_worker.health import WorkerHealth
from slugline_worker.monitoring.metrics import WorkerMetrics

TOPIC = Settings().kafka.output_topic
FIRST, SECOND = (OutgoingColumns(TOPIC, [value], [None], [b"\0"], [0]) for value in (b"a", b"b"))


@pytest.fixture(autouse=True)
def _stub_serializer(monkeypatch):
    monkeypatch.setattr("slugline_worker.delivery.serialize_batch", lambda *_: [FIRST, SECOND])


def make_delivery(delivery_class, producer, observers=()):
    return delivery_class(producer, Settings(), WorkerHealth(), WorkerMetrics(), observers)


def record_delays(delivery):
    """Make the back-off of `delivery` return at once, and return a list that gets each delay."""
    delays = []
    delivery._closed.wait = delays.append
    return delays


def test_only_unacknowledged_records_are_retried_with_a_capped_exponential_backoff():
    producer, observed = mock.Mock(), []
    error = DeliveryError([SECOND], {TOPIC: TimeoutError()})
    producer.send.side_effect = [*[error] * 7, None, error, None]
    delivery = make_delivery(Delivery, producer, [observed.append])
    delays = record_delays(delivery)
    scored = mock.Mock()
    delivery.deliver_batch(scored)
    assert [call.args[0] for call in producer.send.call_args_list] == [
        [FIRST, SECOND],
        *[[SECOND]] * 7,
    ]
    assert observed == [scored]
    delivery.deliver_batch(scored)
    assert delays == pytest.approx([0.2, 0.4, 0.8, 1.6, 3.2, 5, 5, 0.2])


def test_a_closed_delivery_raises_instead_of_retrying():
    producer, observed = mock.Mock(), []
    producer.send.side_effect = DeliveryError([FIRST], {TOPIC: TimeoutError()})
    delivery = make_delivery(Delivery, producer, [observed.append])
    delivery.close()
    with pytest.raises(CancelledError):
        delivery.deliver_batch(mock.Mock())
    assert (producer.send.call_count, observed) == (1, [])


def test_a_failed_transaction_raises_after_a_backoff_that_a_success_resets():
    producer = mock.Mock()
    delivery = make_delivery(TransactionalDelivery, producer)
    delays = record_delays(delivery)
    for should_fail in (True, True, False, True):
        if should_fail:
            producer.commit.side_effect = TransactionError("aborted")
            with pytest.raises(TransactionError):
                delivery.deliver_batch(mock.Mock())
        else:
            producer.commit.side_effect = None
            delivery.deliver_batch(mock.Mock())
    assert delays == pytest.approx([0.2, 0.4, 0.2])
