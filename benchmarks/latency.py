"""Measure the default checkpoint's latency, from each record's scheduled send to its result."""

import itertools
import json
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.bench import ROUND_COUNT, BenchmarkContext, summarize_values
from benchmarks.streaming import measure_drain_rate, open_deployment, start_worker
from slugline.local.stack import open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row
from tests.support.deployment import PARTITION_COUNT, Deployment
from tests.support.models import copy_modified_checkpoint

IDLE_RATE = 20
STREAM_SECONDS = 8


def measure_latency(deployment: Deployment, rows: Sequence[Row], rate: float) -> dict[str, float]:
    """Send `rows` at `rate` records per second for STREAM_SECONDS, and wait for the results.

    Returns the p50 and p99 latencies and the longest gap between results, in milliseconds.
    """
    client_config = {"bootstrap.servers": deployment.stack.kafka.address}
    producer = Producer(client_config | {"linger.ms": 0 if rate <= IDLE_RATE else 2})
    consumer = Consumer(client_config | {"group.id": "latency", "fetch.wait.max.ms": 100})
    partitions = [
        TopicPartition(deployment.output_topic, index) for index in range(PARTITION_COUNT)
    ]
    for partition in partitions:
        partition.offset = consumer.get_watermark_offsets(partition)[1]
    consumer.assign(partitions)
    producer.list_topics(deployment.input_topic)
    send_times = time.perf_counter() + 1 + np.arange(int(rate * STREAM_SECONDS)) / rate

    def send_on_schedule() -> None:
        for index, (send_time, row) in enumerate(zip(send_times, itertools.cycle(rows))):
            time.sleep(max(0, send_time - time.perf_counter()))
            value = json.dumps({"id": index, "title": row.text}, ensure_ascii=False)
            producer.produce(deployment.input_topic, value, partition=index % PARTITION_COUNT)
        producer.flush()

    sender = threading.Thread(target=send_on_schedule)
    sender.start()
    arrivals = []
    while len(arrivals) < len(send_times) and (message := consumer.poll(30)) is not None:
        arrivals.append((time.perf_counter(), message.value()))
    sender.join()
    deployment.sent_count += len(send_times)
    consumer.close()
    assert len(arrivals) == len(send_times)
    latencies_ms = [
        1000 * (arrival_time - send_times[int(json.loads(value)["id"])])
        for arrival_time, value in arrivals
    ]
    return {
        "p50": np.percentile(latencies_ms, 50),
        "p99": np.percentile(latencies_ms, 99),
        "longest_pause": 1000 * np.diff([arrival_time for arrival_time, _ in arrivals]).max(),
    }


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    test_rows = context.read_rows("thucnews", "test")
    checkpoint_directory = context.get_checkpoint("thucnews")
    runs: dict[str, list[dict[str, float]]] = {"idle": [], "half": [], "swap_at_half": []}
    with (
        open_local_stack(Settings()) as stack,
        open_deployment(stack) as deployment,
        ThreadPoolExecutor() as pool,
    ):
        worker = start_worker(deployment, checkpoint_directory)
        capacity = summarize_values(
            [measure_drain_rate(deployment, worker, test_rows) for _ in range(ROUND_COUNT)]
        )[0]
        for index in range(ROUND_COUNT):
            runs["idle"].append(measure_latency(deployment, test_rows[index * 200 :], IDLE_RATE))
            runs["half"].append(measure_latency(deployment, test_rows, capacity / 2))
            copy = copy_modified_checkpoint(
                checkpoint_directory, deployment.directory / f"copy-{index}", lambda _: None
            )
            version = deployment.publish_checkpoint(copy)
            latency_future = pool.submit(measure_latency, deployment, test_rows, capacity / 2)
            time.sleep(1.5)
            deployment.run_cli("promote", version, "--force", "--wait")
            assert not latency_future.done(), "the swap must finish before the stream does"
            runs["swap_at_half"].append(latency_future.result())
    results = {
        name: {key: summarize_values([run[key] for run in rounds]) for key in rounds[0]}
        for name, rounds in runs.items()
    }
    context.write_report("latency", {"capacity": capacity} | results)


if __name__ == "__main__":
    main()
