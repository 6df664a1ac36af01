"""Checks a deployment's topics against the delivery guarantees, using none of Slugline's code."""

import base64
import json
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException, TopicPartition

FAILURE_KINDS = ("lost", "invented", "mismatched", "wrong_version", "out_of_order")


class Output(NamedTuple):
    """A result or a dead letter, reduced to a hash of the input that it must reproduce."""

    is_result: bool
    content_hash: int


def compute_expected_output(input_value):
    """Return the output that a worker should produce for an input record's value."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        fields = json.loads(input_value)
        if fields["title"].strip():
            return Output(True, hash((str(fields["id"]), fields["title"])))
    return Output(False, hash(input_value))


def compute_actual_output(fields, is_result):
    """Return the `Output` for the parsed `fields` of a result or a dead letter."""
    if is_result:
        return Output(True, hash((fields["id"], fields["title"])))
    return Output(False, hash(base64.b64decode(fields["value_base64"])))


class TopicFollower:
    """Reads every partition of `topics` from its start, and looks for new ones once a second."""

    def __init__(self, bootstrap_servers, topics):
        self._topics = topics
        self._consumer = Consumer(
            {
                "bootstrap.servers": bootstrap_servers,
                "group.id": "auditor",
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "log_level": 0,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 50,
            }
        )
        self._assigned_partitions = set()
        self._last_assignment_time = 0

    def consume_messages(self):
        """Return the messages that arrive within a twentieth of a second."""
        if time.monotonic() - self._last_assignment_time > 1:
            self._assign_new_partitions()
            self._last_assignment_time = time.monotonic()
        return [message for message in self._consumer.consume(5000, 0.05) if not message.error()]

    def close(self):
        self._consumer.close()

    def _assign_new_partitions(self):
        with suppress(KafkaException):  # the broker may be down
            for topic in self._topics:
                for partition in self._consumer.list_topics(topic, 1).topics[topic].partitions:
                    if (topic, partition) not in self._assigned_partitions:
                        self._consumer.incremental_assign([TopicPartition(topic, partition, 0)])
                        self._assigned_partitions.add((topic, partition))


class Auditor:
    """Reads the three topics on a thread as records arrive, as a `read_committed` subscriber does.

    `is_from_named_version(result)` returns whether the version that a result names produced it.
    """

    def __init__(
        self,
        bootstrap_servers,
        input_topic,
        output_topic,
        dead_letter_topic,
        is_from_named_version=lambda _: True,
    ):
        self._input_topic = input_topic
        self._output_topic = output_topic
        self._is_from_named_version = is_from_named_version
        self._bootstrap_servers = bootstrap_servers
        self._inputs = TopicFollower(bootstrap_servers, [input_topic])
        self._outputs = TopicFollower(bootstrap_servers, [output_topic, dead_letter_topic])
        self._generation = 0
        """How many times the input topic has been recreated."""
        self._generation_by_topic_id = {}
        # These three are keyed by origin: the input record's (generation, partition, offset).
        self._expected_outputs = {}
        self._actual_outputs = {}
        self._tombstones = set()
        self._last_offset_by_route = defaultdict(lambda: -1)
        self._violation_counts = Counter()
        self.latest_answered_offsets = {}
        """For each input partition, the offset that most recently got its first output."""
        self._start_reading()

    @classmethod
    def from_deployment(cls, deployment, **options):
        """Return an auditor of the topics of a test `Deployment`."""
        topics = (deployment.input_topic, deployment.output_topic, deployment.dead_letter_topic)
        return cls(deployment.stack.kafka.address, *topics, **options)

    def has_caught_up(self, input_count):
        """Return True once it has read `input_count` inputs, and as many outputs as they need."""
        expected_count = len(self._expected_outputs)
        has_all_inputs = expected_count + len(self._tombstones) >= input_count
        return has_all_inputs and len(self._actual_outputs) >= expected_count

    @contextmanager
    def expect_recreated_input(self):
        """Stop reading while the block recreates the input topic, and then read the new topic.

        An output belongs to the topic that was current when its `origin.topic_id` first appeared.
        So if a worker reuses the old topic's origins, the new topic's records count as lost.
        """
        self._stop_reading()
        self._inputs.close()
        yield
        self._generation += 1
        self.latest_answered_offsets.clear()
        self._inputs = TopicFollower(self._bootstrap_servers, [self._input_topic])
        self._start_reading()

    def stop_and_report(self):
        """Stop reading, and return the counts. Each of `FAILURE_KINDS` should be 0."""
        self._stop_reading()
        self._inputs.close()
        self._outputs.close()
        expected, actual = self._expected_outputs, self._actual_outputs
        common_origins = expected.keys() & actual.keys()
        mismatched_count = sum(actual[origin] != expected[origin] for origin in common_origins)
        return {
            "inputs": len(expected) + len(self._tombstones),
            "tombstones": len(self._tombstones),
            "repeated": self._violation_counts["repeated"],
            "lost": len(expected.keys() - actual.keys()),
            "invented": len(actual.keys() - expected.keys()),
            "mismatched": mismatched_count + self._violation_counts["conflicting"],
            "wrong_version": self._violation_counts["wrong_version"],
            "out_of_order": self._violation_counts["out_of_order"],
        }

    def _start_reading(self):
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._consume_topics, daemon=True)
        self._thread.start()

    def _stop_reading(self):
        self._stop_event.set()
        self._thread.join()

    def _consume_topics(self):
        """Record every message until stopped."""
        while not self._stop_event.is_set():
            for message in self._inputs.consume_messages():
                self._record_input(message)
            for message in self._outputs.consume_messages():
                self._record_output(message)

    def _record_input(self, message):
        """Store the output that an input record should get. A tombstone gets none."""
        origin = (self._generation, message.partition(), message.offset())
        if message.value() is None:
            self._tombstones.add(origin)
        else:
            self._expected_outputs[origin] = compute_expected_output(message.value())

    def _record_output(self, message):
        """Store a result or dead letter, and count a wrong version, a repeat or a wrong order."""
        fields = json.loads(message.value())
        is_result = message.topic() == self._output_topic
        if is_result:
            header_version = dict(message.headers())["model_version"].decode()
            if header_version != fields["model_version"] or not self._is_from_named_version(fields):
                self._violation_counts["wrong_version"] += 1
        output = None
        if fields["origin"]["topic"] == self._input_topic:
            output = compute_actual_output(fields, is_result)
        partition, offset = fields["origin"]["partition"], fields["origin"]["offset"]
        topic_id = fields["origin"].get("topic_id")
        generation = self._generation_by_topic_id.setdefault(topic_id, self._generation)
        origin = (generation, partition, offset)
        if origin in self._actual_outputs:
            is_same = self._actual_outputs[origin] == output
            self._violation_counts["repeated" if is_same else "conflicting"] += 1
            return
        self._actual_outputs[origin] = output
        # Order is guaranteed from one input partition to one output partition.
        route = (is_result, generation, partition, message.partition())
        if offset < self._last_offset_by_route[route]:
            self._violation_counts["out_of_order"] += 1
        self._last_offset_by_route[route] = offset
        self.latest_answered_offsets[partition] = offset


def assert_each_answered_once(deployment, input_count):
    """Wait until `input_count` records are committed, and assert that each has one right output."""
    auditor = Auditor.from_deployment(deployment)
    deadline = time.monotonic() + 60
    try:
        while deployment.count_committed() != input_count or not auditor.has_caught_up(input_count):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        report = auditor.stop_and_report()
        print(report)
    assert {name for name, count in report.items() if count} == {"inputs"}
