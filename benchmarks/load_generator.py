"""Backlogs and fixed-rate streams of millions of headlines, written and read by confluent-kafka."""

import multiprocessing
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from multiprocessing.synchronize import Event
from typing import Any

import numpy as np
import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec

from slugline.tables.rows import Row
from tests.support.deployment import Deployment, wait_until

# It divides evenly among 1, 2, 3, 4, 6, 8, 12 or 16 processes.
PARTITION_COUNT = 48
TIMEOUT_SECONDS = 120
START_DELAY_SECONDS = 0.5
PRODUCER_CONFIG = {"queue.buffering.max.messages": 0, "queue.buffering.max.kbytes": 2**21}


class LoadGenerator:
    """Gives `deployment` topics of `PARTITION_COUNT` partitions, and feeds them with `rows`.

    The record with id N holds the text of row N modulo the row count.
    """

    def __init__(self, deployment: Deployment, rows: Sequence[Row]) -> None:
        self.deployment = deployment
        self._rows = rows
        self._config = {"bootstrap.servers": deployment.stack.kafka.address, "log_level": 0}
        self._input_topic = f"{deployment.input_topic}.wide"
        self._output_topic = f"{deployment.output_topic}.wide"
        topics = [
            NewTopic(name, PARTITION_COUNT) for name in (self._input_topic, self._output_topic)
        ]
        for future in deployment.admin.create_topics(topics).values():
            future.result()
        deployment.env["SLUGLINE_KAFKA__INPUT_TOPIC"] = self._input_topic
        deployment.env["SLUGLINE_KAFKA__OUTPUT_TOPIC"] = self._output_topic
        self._titles = [orjson.dumps(row.text) for row in rows]
        self._sent_count = 0

    def wait_for_members(self, member_count: int) -> None:
        """Block until the consumer group is stable with at least `member_count` members."""
        group = self.deployment.group

        def is_stable() -> bool:
            future = self.deployment.admin.describe_consumer_groups([group])[group]
            if future.exception():
                return False
            description = future.result()
            return description.state.name == "STABLE" and len(description.members) >= member_count

        wait_until(is_stable, 3 * TIMEOUT_SECONDS)

    def measure_drain_rate(self, record_count: int) -> float:
        """Return the headlines per second at which a backlog of `record_count` becomes results.

        The backlog is written in one transaction, so the consumers get all of it at the commit.
        """
        producer = Producer(
            self._config | PRODUCER_CONFIG | {"transactional.id": uuid.uuid4().hex, "linger.ms": 50}
        )
        producer.init_transactions(TIMEOUT_SECONDS)
        producer.begin_transaction()
        record_ids = range(self._sent_count, self._sent_count + record_count)
        _produce_records(producer, self._input_topic, self._titles, record_ids)
        producer.flush()
        self._sent_count += record_count
        start_time = time.perf_counter()
        producer.commit_transaction(TIMEOUT_SECONDS)
        wait_until(lambda: sum(self._fetch_end_offsets()) >= self._sent_count, TIMEOUT_SECONDS)
        return record_count / (time.perf_counter() - start_time)

    def audit_results(self, scored_row_count: int) -> dict[str, float]:
        """Read every result. Return the missing and repeated counts, and the accuracy.

        The accuracy is that of the first `scored_row_count` rows.
        """
        result_count = sum(self._fetch_end_offsets())
        ids: list[int] = []
        correct: list[bool] = []
        with closing(self._open_consumer([OFFSET_BEGINNING] * PARTITION_COUNT)) as consumer:
            while len(ids) < result_count:
                for message in consumer.consume(min(10_000, result_count - len(ids)), 1):
                    result = orjson.loads(message.value())
                    ids.append(int(result["id"]))
                    if ids[-1] < scored_row_count:
                        correct.append(result["label"] in self._rows[ids[-1]].labels)
        distinct_count = len(set(ids))
        return {
            "missing": self._sent_count - distinct_count,
            "repeated": len(ids) - distinct_count,
            "accuracy": float(np.mean(correct)),
            "accuracy_rows": len(correct),
        }

    def measure_latency(self, rate: float, is_done: Callable[[float], bool]) -> dict[str, float]:
        """Stream `rate` records a second until `is_done(elapsed_seconds)`; return times in ms.

        A latency runs from a record's scheduled send time to its result's arrival. The longest
        pause is the longest gap between two results on any one partition.
        """
        context = multiprocessing.get_context("spawn")
        stop_event = context.Event()
        next_id = context.Value("q", -1)
        first_id = self._sent_count
        shared_start_time = context.Value("d", 0)
        target = (self._config, self._input_topic, self._titles)
        schedule = (first_id, shared_start_time, rate)
        sender = context.Process(
            target=_send_on_schedule, args=(*target, *schedule, stop_event, next_id)
        )
        ids: list[int] = []
        arrival_times: list[float] = []
        with closing(self._open_consumer(self._fetch_end_offsets())) as consumer:
            sender.start()
            start_time = wait_until(lambda: shared_start_time.value)
            while next_id.value < 0 or len(ids) < next_id.value - first_id:
                message = consumer.poll(0.05)
                messages = [message, *consumer.consume(2000, 0)] if message is not None else []
                now = time.monotonic()
                ids += [int(message.key()) for message in messages]
                arrival_times += [now] * len(messages)
                if now - (arrival_times[-1] if ids else start_time) > TIMEOUT_SECONDS:
                    stop_event.set()
                    raise TimeoutError(f"No result arrived for {TIMEOUT_SECONDS} s.")
                if is_done(now - start_time):
                    stop_event.set()
        sender.join()
        self._sent_count = next_id.value
        record_ids, arrivals = np.array(ids), np.array(arrival_times)
        latencies_ms = 1000 * (arrivals - start_time - (record_ids - first_id) / rate)
        partitions = record_ids % PARTITION_COUNT
        pauses = [np.diff(arrivals[partitions == index]) for index in range(PARTITION_COUNT)]
        return {
            "p50": float(np.percentile(latencies_ms, 50)),
            "p99": float(np.percentile(latencies_ms, 99)),
            "longest_pause": float(1000 * np.concatenate(pauses).max(initial=0)),
        }

    def _fetch_end_offsets(self) -> list[int]:
        """Return the end offset of each partition of the output topic."""
        partitions = [TopicPartition(self._output_topic, index) for index in range(PARTITION_COUNT)]
        futures = self.deployment.admin.list_offsets(dict.fromkeys(partitions, OffsetSpec.latest()))
        offsets = {
            partition.partition: future.result().offset for partition, future in futures.items()
        }
        return [offsets[index] for index in range(PARTITION_COUNT)]

    def _open_consumer(self, offsets: Sequence[int]) -> Consumer:
        """Return a consumer of the output topic that starts at each partition's offset."""
        consumer = Consumer(
            self._config
            | {"group.id": "reader", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
        )
        consumer.assign(
            [TopicPartition(self._output_topic, *entry) for entry in enumerate(offsets)]
        )
        return consumer


def _produce_records(producer: Producer, topic: str, titles: Sequence[bytes], ids: range) -> None:
    """Queue one record for each of `ids`, keyed by its id. `titles` are JSON strings."""
    for record_id in ids:
        value = b'{"id":%d,"title":%b}' % (record_id, titles[record_id % len(titles)])
        producer.produce(topic, value, b"%d" % record_id, record_id % PARTITION_COUNT)
        if record_id % 1000 == 0:
            producer.poll(0)


def _send_on_schedule(
    config: dict[str, Any],
    topic: str,
    titles: Sequence[bytes],
    first_id: int,
    shared_start_time: Any,
    rate: float,
    stop_event: Event,
    next_id: Any,
) -> None:
    """Set `shared_start_time`, send `rate` records a second until `stop_event`, and set `next_id`.

    The schedule starts `START_DELAY_SECONDS` after this process is ready.
    """
    producer = Producer(config | PRODUCER_CONFIG | {"linger.ms": 2 if rate > 1000 else 0})
    producer.list_topics(topic)
    start_time = shared_start_time.value = time.monotonic() + START_DELAY_SECONDS
    sent_count = 0
    while not stop_event.is_set():
        time.sleep(max(0, start_time + sent_count / rate - time.monotonic()))
        due_count = max(sent_count, int((time.monotonic() - start_time) * rate) + 1)
        _produce_records(
            producer, topic, titles, range(first_id + sent_count, first_id + due_count)
        )
        sent_count = due_count
    producer.flush()
    next_id.value = first_id + sent_count
