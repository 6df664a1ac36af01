import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest
import redis
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.compatibility.fixtures import extract_archive, read_fixture

TIMEOUT_SECONDS = 180


class RestoredDeployment:
    """The files of the 0.1.0 deployment. It uses only the CLI and third-party clients."""

    def __init__(self, directory, server_environment):
        self.directory = extract_archive("deployment.tar.xz", directory)
        self.environment = server_environment | read_fixture("deployment.json")["environment"]
        self.environment |= {
            "SLUGLINE_STORE__URL": str(directory / "store"),
            "SLUGLINE_CACHE_DIR": str(directory / "cache"),
            "SLUGLINE_WORKER__DEVICE": "cpu",
            "SLUGLINE_TRAINER__DEVICE": "cpu",
            "HF_HUB_CACHE": str(directory / "hub"),
            "HF_HUB_OFFLINE": "1",
        }
        self.redis = redis.Redis.from_url(self.environment["SLUGLINE_REDIS__URL"])
        servers = self.environment["SLUGLINE_KAFKA__BOOTSTRAP_SERVERS"]
        self._kafka_config = {"bootstrap.servers": servers, "log_level": 0}
        self._processes = []

    def restore_redis(self):
        """Restores the keys without their expiry, so that no test depends on timing."""
        for key, entry in read_fixture("redis.json").items():
            if entry["type"] == "string":
                self.redis.set(key, entry["value"])
            elif entry["type"] == "set":
                self.redis.sadd(key, *entry["members"])
            else:
                self._restore_stream(key, entry)

    def _restore_stream(self, key, stream):
        for entry_id, fields in stream["entries"].items():
            self.redis.xadd(key, fields, id=entry_id)
        for group in stream["groups"]:
            self.redis.xgroup_create(key, group["name"], id=group["last_delivered_id"])
            for pending in group["pending"]:
                self.redis.xclaim(
                    key,
                    group["name"],
                    pending["consumer"],
                    0,
                    [pending["message_id"]],
                    idle=pending["time_since_delivered"],
                    retrycount=pending["times_delivered"],
                    force=True,
                    justid=True,
                )

    @contextmanager
    def start_command(self, *arguments):
        with subprocess.Popen(
            [sys.executable, "-m", "slugline", *map(str, arguments)],
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as process:
            self._processes.append(process)
            try:
                yield process
            finally:
                self._processes.remove(process)
                process.kill()

    def run_command(self, *arguments):
        with self.start_command(*arguments) as process:
            output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == 0, arguments
        return output.strip()

    def run_json_command(self, *arguments):
        return json.loads(self.run_command(*arguments, "--json"))

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := condition()):
            assert all(process.poll() is None for process in self._processes), "a command exited"
            assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
            time.sleep(0.1)
        return value

    def get_topic(self, role):
        return self.environment[f"SLUGLINE_KAFKA__{role.upper()}_TOPIC"]

    def create_topics(self):
        """Creates each configured topic that does not exist, with one partition."""
        admin = AdminClient(self._kafka_config)
        names = set(map(self.get_topic, ("input", "output", "dead_letter", "corrections")))
        for name in names - admin.list_topics(timeout=30).topics.keys():
            error = admin.create_topics([NewTopic(name, 1)])[name].exception()
            # The broker's metadata may not list a topic that was created a moment ago.
            assert error is None or error.args[0].name() == "TOPIC_ALREADY_EXISTS"

    def produce_values(self, role, values):
        producer = Producer(self._kafka_config | {"enable.idempotence": True})
        for value in values:
            producer.produce(self.get_topic(role), value, partition=0)
        assert producer.flush(30) == 0

    def read_records(self, role):
        """Returns every committed record of the topic."""
        config = {"group.id": "reader", "enable.partition.eof": True, "fetch.wait.max.ms": 20}
        records = []
        with closing(Consumer(self._kafka_config | config)) as consumer:
            consumer.assign([TopicPartition(self.get_topic(role), 0, 0)])
            while not (record := consumer.poll(30)).error():
                records.append(record)
        return records


@pytest.fixture
def restored(stack, tmp_path):
    deployment = RestoredDeployment(tmp_path, stack.environment)
    deployment.create_topics()
    yield deployment
    for key in deployment.redis.keys("slugline:compatibility:*"):
        deployment.redis.delete(key)
    deployment.redis.close()
