"""A contract test for each use of kafka-python's private API, to fail if the library changes.

Those of the record decoder are in test_record_format.py.
"""

import ast
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest
from confluent_kafka import TopicCollection
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import (
    IllegalStateError,
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    UnknownTopicOrPartitionError,
)
from kafka.future import Future

from slugline.kafka import internals
from slugline.kafka.connection import create_client, open_admin_client, retry_transient_errors
from slugline.kafka.partitioning import group_by_topic
from slugline.kafka.record_format import encode_records
from slugline.kafka.records import OutgoingRecord
from slugline.kafka.topic_reader import TopicReader
from slugline.local.servers import HOST, find_free_ports
from slugline.settings import KafkaSettings
from tests.support.deployment import PARTITION_COUNT, wait_until
from tests.support.news import make_headlines

# With this linger, a producer sends a batch only if it is full or flushed.
LONG_LINGER = {"linger_ms": 60_000}


@pytest.fixture
def unreachable_settings():
    return KafkaSettings(bootstrap_servers=f"{HOST}:{find_free_ports(1)[0]}")


@pytest.fixture
def consumer(deployment):
    """A plain kafka-python consumer that has subscribed to the input topic, but not joined."""
    options = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
    settings = deployment.settings.kafka
    client = create_client(KafkaConsumer, settings, group_id=deployment.group, **options)
    with closing(client):
        client.subscribe([deployment.input_topic])
        client.partitions_for_topic(deployment.input_topic)
        yield client


@contextmanager
def open_producer(deployment, **options):
    """Yield a plain kafka-python producer that has the output topic's metadata."""
    with closing(create_client(KafkaProducer, deployment.settings.kafka, **options)) as producer:
        producer.partitions_for(deployment.output_topic)
        yield producer


def append_to_output_topic(deployment, producer, records):
    """Queue `records` as one batch for partition 2 of the output topic, and return the batch."""
    payload = encode_records(group_by_topic(records)[0])
    partition = TopicPartition(deployment.output_topic, 2)
    batch = internals.QueuedBatch(producer, partition, payload, len(records))
    internals.wake_sender(producer)
    return batch


@pytest.mark.parametrize("client_class", [KafkaAdminClient, KafkaConsumer])
def test_close_failed_client_stops_the_network_thread(unreachable_settings, client_class):
    threads_before = set(threading.enumerate())
    client = client_class.__new__(client_class)
    with pytest.raises(KafkaError):
        client.__init__(
            bootstrap_servers=unreachable_settings.bootstrap_servers, bootstrap_timeout_ms=100
        )
    leaked_threads = set(threading.enumerate()) - threads_before
    assert leaked_threads
    internals.close_failed_client(client)
    wait_until(lambda: not any(thread.is_alive() for thread in leaked_threads), 10)


def test_capture_bootstrap_errors_collects_the_cause_from_the_log(unreachable_settings):
    with pytest.raises(KafkaTimeoutError), internals.capture_bootstrap_errors() as causes:
        create_client(KafkaAdminClient, unreachable_settings, timeout_seconds=1)
    assert "KafkaConnectionError" in causes[0]
    assert "backoff" not in causes[0]


def test_get_broker_addresses_returns_the_advertised_address(deployment):
    with closing(create_client(KafkaAdminClient, deployment.settings.kafka)) as admin_client:
        assert internals.get_broker_addresses(admin_client) == [(HOST, deployment.stack.kafka.port)]


def test_an_admin_client_keeps_to_its_connected_broker_while_that_is_throttled(deployment):
    with open_admin_client(deployment.settings.kafka) as admin_client:
        manager = admin_client._manager
        [broker] = manager.cluster.brokers()
        manager._conns[broker.node_id].paused.add("test")
        assert type(manager).least_loaded_node(manager) is None
        assert manager.least_loaded_node() == broker.node_id


def test_only_join_group_joins_once_the_coordinator_is_wrapped(deployment, consumer):
    deployment.send_headlines(make_headlines(4))
    coordinator = internals.GroupCoordinator(consumer, poll_delay_seconds=0.02)
    assert coordinator.is_rejoin_pending()
    wait_until(lambda: coordinator.join_group(1000))
    assert not coordinator.is_rejoin_pending()
    assert len(consumer.assignment()) == PARTITION_COUNT
    generation = consumer.group_metadata().generation_id

    coordinator.request_rejoin()
    assert consumer.poll(1000) == {}
    assert coordinator.is_rejoin_pending()
    assert consumer.group_metadata().generation_id == generation

    wait_until(lambda: coordinator.join_group(1000))
    assert consumer.group_metadata().generation_id == generation + 1


def test_discard_offset_requests_forgets_a_request_that_timed_out(deployment, consumer):
    partition = TopicPartition(deployment.input_topic, 0)
    coordinator = internals.GroupCoordinator(consumer, poll_delay_seconds=0.02)
    wait_until(lambda: coordinator.join_group(1000))
    consumer.commit({partition: OffsetAndMetadata(3)})
    # The library keeps a request that timed out here, and its response may come later.
    stale_request = Future()
    stale_request.success({partition: OffsetAndMetadata(1)})
    pending_requests = consumer._coordinator._offset_fetch_futures

    pending_requests[frozenset([partition])] = stale_request
    assert consumer.committed(partition) == 1
    pending_requests[frozenset([partition])] = stale_request
    coordinator.discard_offset_requests()
    assert consumer.committed(partition) == 3


def test_filter_committed_offsets_hides_an_offset_by_its_metadata(deployment, consumer):
    partitions = [TopicPartition(deployment.input_topic, index) for index in range(2)]
    coordinator = internals.GroupCoordinator(consumer, poll_delay_seconds=0.02)
    coordinator.filter_committed_offsets(lambda _, metadata: metadata == "valid")
    wait_until(lambda: coordinator.join_group(1000))
    offsets = [OffsetAndMetadata(3, "valid"), OffsetAndMetadata(4, "stale")]
    consumer.commit(dict(zip(partitions, offsets, strict=True)))
    assert list(map(consumer.committed, partitions)) == [3, None]


def test_the_reader_and_the_monitor_report_ids_positions_and_resets(deployment, consumer):
    topic, may_read = deployment.input_topic, threading.Event()
    partition = TopicPartition(topic, 0)
    deployment.send_headlines(make_headlines(10), partition_count=1)
    monitor = internals.FetchMonitor(consumer, max_interval_seconds=60)
    reader = internals.RecordReader(consumer, lambda _: may_read.is_set())
    wait_until(lambda: reader.poll(3, 100) or monitor.was_interrupted)  # the first response
    assert (len(reader.poll(3, 100)), internals.get_positions(consumer)[partition]) == (0, 0)

    may_read.set()
    records = wait_until(lambda: reader.poll(3, 1000))
    assert (records.offsets, internals.get_positions(consumer)[partition]) == ([0, 1, 2], 3)
    internals.refresh_metadata(consumer, 20_000)
    description = deployment.admin.describe_topics(TopicCollection([topic]))[topic].result()
    # librdkafka prints ids in standard base64, and Kafka's tools in the URL-safe alphabet.
    expected_id = str(description.topic_id).replace("+", "-").replace("/", "_")
    assert records[0].topic_id == internals.get_topic_id(consumer, topic) == expected_id
    assert internals.get_cluster_id(consumer) == deployment.admin.list_topics().cluster_id

    monitor.was_interrupted = False
    consumer.seek(partition, 99)
    assert wait_until(lambda: reader.poll(1, 100)).offsets == [0]
    assert (list(monitor.offset_resets), monitor.was_interrupted) == ([(partition, 99, 0)], True)


def test_a_join_with_an_unknown_member_id_is_validated_and_adds_no_member(deployment):
    with open_admin_client(deployment.settings.kafka) as admin_client:
        send_join = retry_transient_errors(
            partial(internals.send_unknown_member_join, admin_client, deployment.group)
        )
        wait_until(lambda: send_join(10_000).__name__ == "UnknownMemberIdError")
        assert send_join(1).__name__ == "InvalidSessionTimeoutError"
        assert not admin_client.describe_groups([deployment.group])[deployment.group]["members"]


def test_a_pattern_subscription_calls_the_matcher(deployment):
    kafka = deployment.settings.kafka
    with closing(create_client(KafkaConsumer, kafka, group_id=deployment.group)) as client:
        internals.subscribe_to_matching_topics(client, deployment.input_topic.__eq__)
        wait_until(lambda: client.subscription() == {deployment.input_topic})


def test_a_producer_gets_its_id_without_sending_a_record(deployment):
    with closing(create_client(KafkaProducer, deployment.settings.kafka)) as client:
        wait_until(lambda: internals.has_producer_id(client))


def test_count_unread_records_is_the_distance_to_the_high_watermark(deployment, consumer):
    deployment.send_headlines(make_headlines(10), partition_count=1)
    assert internals.count_unread_records(consumer) == 0
    (records,) = wait_until(lambda: consumer.poll(1000, max_records=3)).values()
    assert internals.count_unread_records(consumer) == 10 - len(records)


def test_a_queued_batch_sends_every_field_and_needs_no_flush(deployment):
    topic = deployment.output_topic
    records = [
        OutgoingRecord(topic, b"a" * 600, b"key", [("name", b"value")]),
        OutgoingRecord(topic, b"b" * 600),
    ]
    with open_producer(deployment, compression_type="zstd", **LONG_LINGER) as producer:
        batches = [append_to_output_topic(deployment, producer, records) for _ in range(2)]
        assert [(batch.wait(20), batch.get_errors()) for batch in batches] == [(True, {})] * 2
    messages = deployment.read_messages(topic)
    assert [
        (message.partition(), message.value(), message.key(), message.headers())
        for message in messages
    ] == [(2, b"a" * 600, b"key", [("name", b"value")]), (2, b"b" * 600, None, None)] * 2
    assert messages[-1].timestamp()[1] / 1000 == pytest.approx(time.time(), abs=120)


def test_a_queued_batch_that_the_library_splits_reports_each_record(deployment):
    topic = deployment.output_topic
    deployment.set_output_max_message_bytes(1000)
    records = [OutgoingRecord(topic, bytes([index]) * 600) for index in range(3)]
    with open_producer(deployment) as producer:

        def is_limit_applied():
            batch = append_to_output_topic(
                deployment, producer, [OutgoingRecord(topic, bytes(2000))]
            )
            return batch.wait(20) and batch.get_errors()

        wait_until(is_limit_applied)
    with open_producer(deployment) as producer:
        batch = append_to_output_topic(
            deployment, producer, [*records, OutgoingRecord(topic, bytes(2000))]
        )
        assert batch.wait(20)
        assert {index: type(error) for index, error in batch.get_errors().items()} == {
            3: MessageSizeTooLargeError
        }
    values = [message.value() for message in deployment.read_messages(topic)]
    assert values[-3:] == [record.value for record in records]


def test_stop_sender_fails_pending_records_and_rejects_new_ones(deployment):
    records = [OutgoingRecord(deployment.output_topic, b"value")]
    with closing(create_client(KafkaProducer, deployment.settings.kafka)) as producer:
        batch = append_to_output_topic(deployment, producer, records)  # it has no known leader
        assert (batch.wait(0.1), list(batch.get_errors())) == (False, [0])
        internals.stop_sender(producer)
        wait_until(lambda: not producer._sender.is_alive(), 20)
        assert (batch.wait(0), type(batch.get_errors()[0])) == (True, IllegalStateError)
        with pytest.raises(IllegalStateError):
            append_to_output_topic(deployment, producer, records)


def test_producer_metadata_finds_many_topics_together_and_names_a_missing_one(deployment):
    colliding_topic = deployment.output_topic.replace(".", "_")  # the broker cannot create it
    topics = [deployment.output_topic, deployment.dead_letter_topic, colliding_topic]
    settings = deployment.settings.kafka
    with closing(create_client(KafkaProducer, settings)) as producer:
        metadata = internals.ProducerMetadata(producer)
        metadata.request_topics(topics)
        wait_until(lambda: metadata.wait_for_update(5) and metadata.count_partitions(topics[0]))
        assert list(map(metadata.count_partitions, topics)) == [PARTITION_COUNT] * 2 + [0]
        assert metadata.get_error(topics[0]) is None
        assert isinstance(metadata.get_error(topics[2]), UnknownTopicOrPartitionError)


def test_the_transaction_requests_commit_records_and_offsets_together(deployment):
    topic = deployment.output_topic
    offsets = {TopicPartition(deployment.input_topic, 0): OffsetAndMetadata(7)}
    with open_producer(deployment, transactional_id=deployment.group) as producer:
        assert internals.start_init_transactions(producer).wait(60_000)
        producer.begin_transaction()
        internals.add_partitions_to_transaction(producer, [TopicPartition(topic, 2)])
        assert append_to_output_topic(deployment, producer, [OutgoingRecord(topic, b"value")]).wait(
            20
        )
        assert internals.start_send_offsets(producer, offsets, deployment.group).wait(60_000)
        assert read_committed_values(deployment) == []
        assert internals.start_commit_transaction(producer).wait(60_000)
    assert wait_until(lambda: read_committed_values(deployment)) == [b"value"]
    assert deployment.count_committed() == 7


def read_committed_values(deployment):
    with closing(TopicReader(deployment.settings.kafka, deployment.output_topic)) as reader:
        return [record.value for record in reader.read_records(reader.offset_ranges)]


def find_private_accesses(source):
    """Return the private attribute names that `source` uses on anything but `self` and `cls`."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case ast.Attribute(attr=name):
                names.add(name)
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr" | "hasattr"),
                args=[_, ast.Constant(value=str(name)), *_],
            ):
                names.add(name)
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def test_find_private_accesses_sees_attributes_and_getattr():
    source = "self._own; self._own._sender.wakeup(); getattr(client, '_net'); client.__init__"
    assert find_private_accesses(source) == {"_sender", "_net"}


def test_no_other_source_module_uses_a_private_attribute_of_the_client(pytestconfig):
    internals_path = Path(internals.__file__).resolve()
    client_attributes = find_private_accesses(internals_path.read_text())
    violations = {}
    for package in ("slugline", "worker", "trainer", "schemas", "examples"):
        for path in (pytestconfig.rootpath / package).resolve().rglob("*.py"):
            names = find_private_accesses(path.read_text())
            # The Kafka package may use no private attribute at all. Other code has private
            # attributes of its own, so only the client's names are forbidden there.
            if path.parent != internals_path.parent:
                names &= client_attributes
            if names and path != internals_path:
                violations[str(path)] = names
    assert violations == {}
