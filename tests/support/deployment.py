"""An isolated Slugline deployment on the local stack, which tests operate as a user would.

It reaches Kafka through confluent-kafka, which shares no code with the worker's client.
"""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import suppress
from unittest import mock

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
)
from typer.testing import CliRunner

from slugline.cli import app
from slugline.promotion.promotion import Promotion
from slugline.registry.registry import Registry
from slugline.settings import load_settings

SLUGLINE_COMMAND = [sys.executable, "-m", "slugline"]
PARTITION_COUNT = 4
_THROTTLE_SCRIPT = """
import time
from slugline.classifier.classifier import Classifier
from slugline.cli import main
submit_texts = Classifier.submit_texts
def submit_slowly(self, texts, *arguments):
    time.sleep(len(texts) / 500)
    return submit_texts(self, texts, *arguments)
Classifier.submit_texts = submit_slowly
main()
"""
# It labels 500 headlines a second, so that a test can act while a small backlog remains.
THROTTLED_COMMAND = [sys.executable, "-c", _THROTTLE_SCRIPT]


def run_cli(*arguments, env=None, stdin=None, expect_success=True, cwd=None):
    """Run `slugline`, and return the completed process.

    Asserts that its exit status matches `expect_success`, and that it printed no traceback.
    """
    result = subprocess.run(
        [*SLUGLINE_COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        cwd=cwd,
        check=False,
    )
    assert (result.returncode == 0) == expect_success, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def wait_until(condition, timeout_seconds=120):
    """Call `condition` until it returns a truthy value, and return that. Fail on timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s"
        time.sleep(0.05)
    return value


def filter_running(processes):
    """Return the psutil `processes` that still exist and are not zombies."""
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def http_get(port, path):
    """Return the status code and the body of a GET request to a loopback `port`."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=5) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class ServiceProcess(subprocess.Popen):
    """A running Slugline command whose standard error is written to `log_path`."""

    def __init__(self, command, env, log_path):
        self.log_path = log_path
        with log_path.open("wb") as file:
            super().__init__(command, env=os.environ | env, stderr=file)

    def read_log_events(self):
        """Return the JSON events logged so far, ignoring an incomplete last line."""
        lines = self.log_path.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def find_log_events(self, text):
        """Return the events logged so far whose message contains `text`."""
        return [event for event in self.read_log_events() if text in event["event"]]

    @property
    def port(self):
        """The service's HTTP port. Blocks until the service has logged it."""
        return wait_until(lambda: self.find_log_events("Started"))[0]["http_port"]

    def read_metric(self, prefix):
        """Return the sum of the samples at /metrics whose line starts with `prefix`."""
        _, body = http_get(self.port, "/metrics")
        return sum(float(line.split()[-1]) for line in body.splitlines() if line.startswith(prefix))

    def wait_until_ready(self):
        """Block until /readyz returns 200, and return this process."""
        wait_until(lambda: http_get(self.port, "/readyz")[0] == 200)
        return self

    def terminate_and_wait(self):
        """Send SIGTERM, and return the exit status."""
        self.terminate()
        return self.wait(40)


class Deployment:
    """Topics, a consumer group, Redis keys and a store that no other test shares."""

    def __init__(self, stack, directory):
        name = uuid.uuid4().hex[:8]
        self.stack = stack
        self.directory = directory
        self.group = name
        self.input_topic = f"{name}.in"
        self.output_topic = f"{name}.out"
        self.dead_letter_topic = f"{name}.dead"
        self.corrections_topic = f"{name}.corrections"
        self.env = stack.environment | {
            "SLUGLINE_DEPLOYMENT": name,
            "SLUGLINE_CACHE_DIR": str(directory / "cache"),
            "SLUGLINE_STORE__URL": str(directory / "store"),
            "SLUGLINE_KAFKA__GROUP": name,
            "SLUGLINE_KAFKA__INPUT_TOPIC": self.input_topic,
            "SLUGLINE_KAFKA__OUTPUT_TOPIC": self.output_topic,
            "SLUGLINE_KAFKA__DEAD_LETTER_TOPIC": self.dead_letter_topic,
            "SLUGLINE_KAFKA__CORRECTIONS_TOPIC": self.corrections_topic,
            "SLUGLINE_KAFKA__SESSION_TIMEOUT_SECONDS": "6",
            "SLUGLINE_WORKER__DEVICE": "cpu",
        }
        with mock.patch.dict(os.environ, self.env):
            self.settings = load_settings()
        self.registry = Registry(self.settings)
        self._client_options = {"bootstrap.servers": stack.kafka.address, "log_level": 0}
        self.admin = AdminClient(self._client_options)
        self.producer = self._create_producer()
        self._readers = {}
        self._services = []
        self.sent_count = 0
        self._create_topics()

    def close(self):
        """Kill the services that are still running, with their children, and close the readers."""
        for service in self._services:
            if service.poll() is None:
                parent = psutil.Process(service.pid)
                for process in [parent, *parent.children()]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            service.wait()
        for consumer, _ in self._readers.values():
            consumer.close()

    def run_cli(self, *arguments, env=None, **options):
        """Call the module's `run_cli` with this deployment's environment, plus `env`."""
        return run_cli(*arguments, env=self.env | (env or {}), **options)

    def invoke_cli(self, *arguments, env=None, expect_success=True):
        """Run a command in this process, which is quicker, and return its standard output."""
        result = CliRunner().invoke(app, list(map(str, arguments)), env=self.env | (env or {}))
        assert (result.exit_code == 0) == expect_success, result.exception
        return result.stdout

    def start_service(self, *arguments, program=SLUGLINE_COMMAND, **settings):
        """Start a command in the background. `worker__device=x` sets SLUGLINE_WORKER__DEVICE."""
        env = self.env | {f"SLUGLINE_{key.upper()}": str(value) for key, value in settings.items()}
        log_path = self.directory / f"{arguments[0]}-{len(self._services)}.log"
        service = ServiceProcess([*program, *arguments], env, log_path)
        self._services.append(service)
        return service

    def publish_checkpoint(self, checkpoint_directory):
        """Copy a checkpoint to the store, and return its version."""
        return self.registry.store.publish_checkpoint(checkpoint_directory).version

    def promote_checkpoint(self, checkpoint_directory):
        """Publish a checkpoint, force its promotion, and return the release."""
        version = self.publish_checkpoint(checkpoint_directory)
        promotion = Promotion(self.registry, self.settings, version, "test", force=True)
        return promotion.release_candidate(promotion.get_live_release())

    def get_status(self):
        """Return the parsed output of `slugline status --json`."""
        return json.loads(self.invoke_cli("status", "--json"))

    def set_input_partition_count(self, partition_count):
        """Add partitions to the input topic, and block until `producer` knows of them."""
        topic = self.input_topic
        self.admin.create_partitions([NewPartitions(topic, partition_count)])[topic].result()
        wait_until(
            lambda: (
                len(self.producer.list_topics(topic).topics[topic].partitions) == partition_count
            )
        )

    def create_topic(self, topic, **config):
        """Create `topic` with `config`, and block until each partition has a leader."""
        new_topic = NewTopic(topic, PARTITION_COUNT, config=config)
        self.admin.create_topics([new_topic])[topic].result()
        self.count_records(topic)

    def delete_topic(self, topic):
        """Delete `topic`, and block until the broker no longer lists it."""
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in self.admin.list_topics().topics)
        # Both clients remember the old topic's offsets or sequence numbers.
        self.producer = self._create_producer()
        if topic in self._readers:
            self._readers.pop(topic)[0].close()

    def set_output_max_message_bytes(self, size):
        """Make the broker reject batches larger than `size` bytes on the output topic."""
        entry = ConfigEntry(
            "max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET
        )
        topic = ConfigResource(ResourceType.TOPIC, self.output_topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([topic])[topic].result()

    def send_raw_record(self, value, **options):
        """Send `value` to the input topic as it is. `options` go to `Producer.produce`."""
        self.producer.produce(self.input_topic, value, **options)
        assert self.producer.flush(30) == 0

    def send_headlines(self, rows, partition_count=PARTITION_COUNT):
        """Send `rows` to the input topic, round robin. Ids count up from 0 across all calls."""
        for row in rows:
            value = json.dumps({"id": self.sent_count, "title": row.text}, ensure_ascii=False)
            partition = self.sent_count % partition_count
            self.producer.produce(self.input_topic, value, partition=partition)
            self.sent_count += 1
            if self.sent_count % 50_000 == 0:  # before the producer's queue is full
                self.producer.flush(30)
        assert self.producer.flush(30) == 0

    def send_corrections(self, rows):
        """Send each row's text and first label to the corrections topic."""
        for row in rows:
            value = json.dumps({"title": row.text, "label": row.labels[0]}, ensure_ascii=False)
            self.producer.produce(self.corrections_topic, value)
        assert self.producer.flush(30) == 0

    def count_records(self, topic):
        """Return the sum of the end offsets of `topic`, without reading its records."""
        consumer, _ = self._get_reader(topic)
        partitions = [TopicPartition(topic, index) for index in range(PARTITION_COUNT)]

        def get_end_offsets():
            with suppress(KafkaException):  # a new or restarted partition has no leader at first
                return [
                    consumer.get_watermark_offsets(partition, 30)[1] for partition in partitions
                ]

        return sum(wait_until(get_end_offsets))

    def read_messages(self, topic):
        """Return every record that `topic` holds now, as confluent-kafka messages."""
        consumer, messages = self._get_reader(topic)
        record_count = self.count_records(topic)
        if not consumer.assignment():
            consumer.assign(
                [TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(PARTITION_COUNT)]
            )
        while len(messages) < record_count:
            batch = consumer.consume(min(record_count - len(messages), 10_000), 1)
            messages.extend(message for message in batch if not message.error())
        return messages

    def read_values(self, topic, min_count=0):
        """Wait until `topic` has `min_count` records, and return every record's parsed JSON."""
        wait_until(lambda: len(self.read_messages(topic)) >= min_count)
        return [json.loads(message.value()) for message in self.read_messages(topic)]

    def wait_for_all_results(self):
        """Wait until every headline from `send_headlines` has a result, and return all results."""
        missing_ids = {str(index) for index in range(self.sent_count)}
        parsed_count = 0

        def has_all_results():
            nonlocal parsed_count
            new_messages = self.read_messages(self.output_topic)[parsed_count:]
            parsed_count += len(new_messages)
            missing_ids.difference_update(
                json.loads(message.value())["id"] for message in new_messages
            )
            return not missing_ids

        wait_until(has_all_results)
        return self.read_values(self.output_topic)

    def count_committed(self, partition_count=PARTITION_COUNT):
        """Return the sum of the workers' committed offsets in the input topic."""
        consumer = Consumer(self._client_options | {"group.id": self.group})
        partitions = [TopicPartition(self.input_topic, index) for index in range(partition_count)]

        def get_committed():
            with suppress(KafkaException):  # a restarted broker has no coordinator at first
                return consumer.committed(partitions, 30)

        committed = wait_until(get_committed)
        consumer.close()
        return sum(max(0, partition.offset) for partition in committed)

    def _create_producer(self):
        options = {"enable.idempotence": True, "message.max.bytes": 4_000_000}
        return Producer(self._client_options | options)

    def _create_topics(self):
        """Create the four topics, and block until each partition has a leader."""
        topics = [
            NewTopic(self.input_topic, PARTITION_COUNT, config={"max.message.bytes": "4000000"}),
            NewTopic(self.output_topic, PARTITION_COUNT),
            NewTopic(self.dead_letter_topic, PARTITION_COUNT),
            NewTopic(self.corrections_topic, PARTITION_COUNT),
        ]
        for future in self.admin.create_topics(topics).values():
            future.result()
        for topic in topics:
            self.count_records(topic.topic)

    def _get_reader(self, topic):
        """Return the consumer of `topic`, and the list of the messages that it has read."""
        if topic not in self._readers:
            options = self._client_options | {"group.id": "reader", "fetch.wait.max.ms": 50}
            self._readers[topic] = (Consumer(options), [])
        return self._readers[topic]
