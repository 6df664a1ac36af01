"""A soak test: three workers and three brokers under faults and swaps, independently audited.

It needs no data. The headlines are generated, and each model has its own labels, so a label shows
which model produced it. `tests/services/test_soak.py` runs a short form.
"""

import argparse
import itertools
import json
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.bench import describe_hardware, summarize_values
from slugline import checkpoint
from slugline.errors import ServiceUnavailableError
from slugline.logs import configure_logs
from slugline.settings import KafkaSettings
from slugline_schemas.releases import Release
from slugline_worker.service import check_prerequisites
from tests.support.auditor import FAILURE_KINDS, Auditor
from tests.support.cluster import ReplicatedDeployment, open_cluster_stack
from tests.support.deployment import PARTITION_COUNT, ServiceProcess, http_get, wait_until
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines

WORKER_COUNT = 3
RECORDS_PER_SECOND = 2000
SEND_INTERVAL_SECONDS = 0.05
SWAP_COUNT = 200
SWAP_INTERVAL_SECONDS = 1.2
MAX_REFILL_COUNT = 50_000
# Each check first tries a random broker.
STARTUP_CHECK_COUNT = 10
# A worker that leaked one of these models at each swap would grow by gigabytes.
MAX_MEMORY_GROWTH_MB = 64
# How many times a full run injects each fault. A key names the `Soak` method that injects it.
FAULT_COUNTS = {
    "kill_worker": 4,
    "freeze_worker": 2,
    "kill_leader": 4,
    "restart_leader": 2,
    "recreate_input_topic": 3,
    "empty_redis": 10,
    "fill_disk": 10,
    "add_partition": 5,
}
# Invalid records, and a tombstone.
INVALID_VALUES = [
    b"",
    b"[]",
    b'{"title": " "}',
    b'{"title": "cut',
    '{"title": "新闻"}'.encode("gbk"),
    None,
]
INVALID_FRACTION = 0.002


class Soak:
    """Starts the workers, the auditor and three models, and injects faults into `deployment`."""

    def __init__(self, deployment: ReplicatedDeployment, exactly_once: bool, seed: int) -> None:
        self.deployment = deployment
        self._random = random.Random(seed)
        deployment.env["SLUGLINE_WORKER__EXACTLY_ONCE"] = str(exactly_once)
        self._session_timeout_seconds = float(
            deployment.env.get(
                "SLUGLINE_KAFKA__SESSION_TIMEOUT_SECONDS", KafkaSettings().session_timeout_seconds
            )
        )
        models = {label_prefix: self._train_model(label_prefix) for label_prefix in "abc"}
        self._label_prefix_by_version = {
            checkpoint.verify_checkpoint(directory).version: label_prefix
            for label_prefix, directory in models.items()
        }
        self._model_cycle = itertools.cycle(models.values())
        self._cache_directory_by_pid: dict[int, Path] = {}
        deployment.promote_checkpoint(next(self._model_cycle))
        self._workers = [self._start_worker() for _ in range(WORKER_COUNT)]
        for worker in self._workers:
            worker.wait_until_ready()
        self._input_lock = threading.Lock()
        """Held to send records, or to change the input topic."""
        self._titles = [row.text for row in make_headlines(10_000, noise=0.3)]
        self._random.shuffle(self._titles)  # or the labels would cycle in step with the partitions
        self._value_random = random.Random(seed)
        self.total_sent_count = 0
        self.partition_count = PARTITION_COUNT
        self.sent_counts = Counter[int]()
        """The number of records sent to each partition of the current input topic."""
        self.recovery_seconds: list[float] = []
        self.failover_seconds: list[float] = []
        self.memory_samples_mb: list[float] = []
        self.crash_count = 0
        self.auditor = Auditor.from_deployment(
            deployment, is_from_named_version=self._is_from_named_version
        )

    def send_records(self, rate: int, stop: threading.Event) -> None:
        """Send about `rate` records a second until `stop`, and wait for their acknowledgement."""
        while not stop.wait(SEND_INTERVAL_SECONDS):
            with self._input_lock:
                self._produce_records(round(rate * SEND_INTERVAL_SECONDS))
        assert self.deployment.producer.flush(120) == 0

    def swap_models(self, swap_count: int, interval_seconds: float) -> None:
        """Promote the three models in rotation, at most once every `interval_seconds` on average.

        Each swap waits until the first worker, which `kill_worker` never picks, serves it, and then
        records that worker's resident memory.
        """
        start_time = time.monotonic()
        for index in range(swap_count):
            time.sleep(max(0, start_time + index * interval_seconds - time.monotonic()))
            release = wait_until(partial(self._try_promotion, next(self._model_cycle)))
            self._wait_until_served(release.version)
            memory_info = psutil.Process(self._workers[0].pid).memory_info()
            self.memory_samples_mb.append(memory_info.rss / 2**20)

    def replace_crashed_workers(self) -> None:
        """Count and restart each worker that has exited by itself, and print its log's end."""
        for index, worker in enumerate(self._workers):
            if worker.poll() is not None:
                self.crash_count += 1
                print(worker.log_path.read_text()[-2000:], file=sys.stderr)
                self._workers[index] = self._start_worker()

    def kill_worker(self) -> None:
        """Kill and replace a worker, and record the time until every partition makes progress."""
        index = self._random.randrange(1, WORKER_COUNT)
        self._workers[index].wait_until_ready().kill()
        kill_time, end_offsets = time.monotonic(), Counter(self.sent_counts)
        self._workers[index].wait()
        self._workers[index] = self._start_worker()
        self._wait_for_outputs_from(end_offsets, timeout_seconds=120)
        self.recovery_seconds.append(time.monotonic() - kill_time)

    def freeze_worker(self) -> None:
        """Suspend a worker for longer than its session timeout, and then resume it."""
        worker = self._random.choice(self._workers)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(self._session_timeout_seconds + 2)
        worker.send_signal(signal.SIGCONT)
        time.sleep(2)

    def kill_leader(self) -> None:
        """Kill a partition's leader, and start it again once every partition makes progress.

        A worker's startup checks must pass while the cluster still lists the dead broker.
        """
        node_id = self._choose_leader()
        self.deployment.stack.kafka.kill_node(node_id)
        kill_time = time.monotonic()
        end_offsets = Counter(self.sent_counts)
        for _ in range(STARTUP_CHECK_COUNT):
            check_prerequisites(self.deployment.settings)
        self._wait_for_outputs_from(end_offsets, timeout_seconds=180)
        self.failover_seconds.append(time.monotonic() - kill_time)
        self._start_node(node_id)

    def restart_leader(self) -> None:
        """Restart a partition's leader gracefully, as a rolling upgrade does."""
        node_id = self._choose_leader()
        self.deployment.stack.kafka.nodes[node_id].stop()
        self._start_node(node_id)

    def recreate_input_topic(self) -> None:
        """Delete, create and refill the input topic while every worker is suspended.

        The workers first commit the old topic's records, which the deletion would destroy.
        """
        with self._input_lock:
            assert self.deployment.producer.flush(120) == 0
            self.wait_until_drained()
            for worker in self._workers:
                worker.send_signal(signal.SIGSTOP)
            with self.auditor.expect_recreated_input():
                self.deployment.recreate_input_topic()
            self.partition_count = PARTITION_COUNT
            # If the new topic passes the old positions, no fetch is out of range.
            refill_count = min(MAX_REFILL_COUNT, self.sent_counts.total() + 100)
            self.sent_counts = Counter[int]()
            self._produce_records(refill_count)
            assert self.deployment.producer.flush(120) == 0
            for worker in self._workers:
                worker.send_signal(signal.SIGCONT)
        self._wait_for_outputs_from(Counter(self.sent_counts), timeout_seconds=120)

    def empty_redis(self) -> None:
        """Restart Redis, which loses all of its keys."""
        self.deployment.stack.redis.stop()
        time.sleep(self._random.random())
        self.deployment.stack.redis.start()
        time.sleep(1)

    def fill_disk(self) -> None:
        """Invalidate a worker's model cache, and for 2 s fail its writes to its cache and log."""
        worker = self._random.choice(self._workers).wait_until_ready()
        process = psutil.Process(worker.pid)
        soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, hard_limit))
        cache_directory = self._cache_directory_by_pid[worker.pid]
        for manifest_path in cache_directory.glob(f"deployments/*/*/{checkpoint.MANIFEST_FILE}"):
            manifest_path.unlink(missing_ok=True)
        time.sleep(2)
        with suppress(psutil.NoSuchProcess):
            process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))

    def add_partition(self) -> None:
        """Add a partition to the input topic, and start sending to it."""
        self.deployment.set_input_partition_count(self.partition_count + 1)
        self.partition_count += 1
        time.sleep(1.5)

    def wait_until_drained(self) -> None:
        """Block until the workers have committed every record, and the auditor has every output.

        A missing output is not an error here, as the report counts it.
        """
        with suppress(AssertionError):
            wait_until(lambda: self.auditor.has_caught_up(self.total_sent_count), 120)
        wait_until(
            lambda: (
                self.deployment.count_committed(self.partition_count) == self.sent_counts.total()
            )
        )

    def has_converged(self) -> bool:
        """Return True if exactly `WORKER_COUNT` workers are running, all on the desired version."""
        registry = self.deployment.registry
        release = registry.get_desired_release()
        versions = [worker.version for worker in registry.deployment_state.list_workers()]
        return release is not None and versions == [release.version] * WORKER_COUNT

    def _produce_records(self, record_count: int) -> None:
        """Queue `record_count` records for the input topic, round robin. Hold `_input_lock`."""
        producer, generator = self.deployment.producer, self._value_random
        for index in range(self.total_sent_count, self.total_sent_count + record_count):
            while len(producer) > 90_000:  # the producer's queue is nearly full
                producer.poll(0.1)
            if generator.random() < INVALID_FRACTION:
                value = generator.choice(INVALID_VALUES)
            else:
                headline = {"id": index, "title": self._titles[index % len(self._titles)]}
                value = json.dumps(headline, ensure_ascii=False).encode()
            partition = index % self.partition_count
            producer.produce(self.deployment.input_topic, value, partition=partition)
            self.sent_counts[partition] += 1
        self.total_sent_count += record_count
        producer.poll(0)

    def _choose_leader(self) -> int:
        """Return the id of the node that leads a random partition of the input or output topic."""
        topic = self._random.choice([self.deployment.input_topic, self.deployment.output_topic])
        partitions = wait_until(lambda: self.deployment.list_partitions(topic))
        return int(self._random.choice(partitions).leader)

    def _start_node(self, node_id: int) -> None:
        """Start a stopped node, and block until it has caught up."""
        self.deployment.stack.kafka.nodes[node_id].start()
        self.deployment.wait_until_in_sync()

    def _try_promotion(self, directory: Path) -> Release | None:
        """Promote the checkpoint in `directory`, or return None while Redis is restarting."""
        with suppress(ServiceUnavailableError):
            return self.deployment.promote_checkpoint(directory)
        return None

    def _wait_until_served(self, version: str) -> None:
        """Block until the first worker serves `version`."""
        port = self._workers[0].port

        def is_served() -> bool:
            with suppress(OSError):  # a suspended worker does not answer
                _, metrics = http_get(port, "/metrics")
                return f'version="{version}"}} 1.0' in metrics
            return False

        wait_until(is_served, 120)

    def _wait_for_outputs_from(self, offsets: Counter[int], timeout_seconds: float) -> None:
        """Block until, in each partition, a record at or after its offset has an output."""
        answered = self.auditor.latest_answered_offsets
        wait_until(
            lambda: all(
                answered.get(partition, -1) >= offset for partition, offset in offsets.items()
            ),
            timeout_seconds,
        )

    def _start_worker(self) -> ServiceProcess:
        """Start a worker with a new, empty cache directory."""
        cache_directory = self.deployment.directory / f"cache-{len(self._cache_directory_by_pid)}"
        worker = self.deployment.start_service("worker", cache_dir=cache_directory)
        self._cache_directory_by_pid[worker.pid] = cache_directory
        return worker

    def _train_model(self, label_prefix: str) -> Path:
        """Train an n-gram model whose labels all start with `label_prefix`."""
        rows = [
            row._replace(labels=(f"{label_prefix}-{row.labels[0]}",)) for row in make_headlines(300)
        ]
        return train_checkpoint(self.deployment.directory / label_prefix, rows, "ngram")

    def _is_from_named_version(self, result: dict[str, Any]) -> bool:
        return result["label"][0] == self._label_prefix_by_version.get(result["model_version"])


def run_soak(
    deployment: ReplicatedDeployment,
    faults: list[str],
    swap_count: int,
    *,
    exactly_once: bool,
    rate: int = RECORDS_PER_SECOND,
    seed: int = 0,
) -> dict[str, Any]:
    """Inject `faults` in random order, under `rate` records a second. Return the report.

    Meanwhile, another thread makes `swap_count` swaps, so that swaps and faults overlap.
    """
    start_time = time.monotonic()
    soak = Soak(deployment, exactly_once, seed)
    stop_sending = threading.Event()
    with ThreadPoolExecutor() as executor:
        sending = executor.submit(soak.send_records, rate, stop_sending)
        try:
            swapping = executor.submit(soak.swap_models, swap_count, SWAP_INTERVAL_SECONDS)
            for index, fault in enumerate(random.Random(seed).sample(faults, len(faults))):
                elapsed_seconds = time.monotonic() - start_time
                print(f"{elapsed_seconds:4.0f} s: fault {index + 1}, {fault}", file=sys.stderr)
                getattr(soak, fault)()
                soak.replace_crashed_workers()
                if swapping.done():
                    swapping.result()  # raises now if a swap has failed
            swapping.result()
        finally:
            stop_sending.set()
        sending.result()
    soak.wait_until_drained()
    wait_until(soak.has_converged, 90)
    time.sleep(1)  # for any late duplicate
    memory_by_fifth = [
        round(statistics.median(samples))
        for samples in itertools.batched(soak.memory_samples_mb, max(1, swap_count // 5))
    ]
    return soak.auditor.stop_and_report() | {
        "sent": soak.total_sent_count,
        "seconds": round(time.monotonic() - start_time),
        "faults": Counter(faults),
        "swaps": len(soak.memory_samples_mb),
        "crashes": soak.crash_count,
        "recovery_seconds_after_kill": summarize_values(soak.recovery_seconds),
        "recovery_seconds_after_leader_kill": summarize_values(soak.failover_seconds),
        "median_mb_in_each_fifth": memory_by_fifth,
        "peak_mb": round(max(soak.memory_samples_mb)),
    }


def list_failures(report: dict[str, Any], *, exactly_once: bool) -> list[str]:
    """Return the name of each figure in `report` that breaks a guarantee."""
    names = [*FAILURE_KINDS, "crashes", *(["repeated"] if exactly_once else [])]
    failures = [name for name in names if report[name]]
    if report["inputs"] != report["sent"]:
        failures.append("inputs")
    # The first fifth is left out, as the allocator's pools are still growing then.
    memory_by_fifth = report["median_mb_in_each_fifth"]
    if memory_by_fifth[-1] - memory_by_fifth[1] > MAX_MEMORY_GROWTH_MB:
        failures.append("median_mb_in_each_fifth")
    return failures


def main() -> None:
    """Run the full soak test, print its report, and exit with status 1 if a guarantee failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exactly-once", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    configure_logs("error")
    faults = list(Counter(FAULT_COUNTS).elements())
    with (
        tempfile.TemporaryDirectory(prefix="slugline-soak-") as directory,
        open_cluster_stack(Path(directory)) as stack,
        closing(ReplicatedDeployment(stack, Path(directory))) as deployment,
    ):
        del deployment.env["SLUGLINE_KAFKA__SESSION_TIMEOUT_SECONDS"]  # measure the default
        report = run_soak(
            deployment, faults, SWAP_COUNT, exactly_once=arguments.exactly_once, seed=arguments.seed
        )
    failures = list_failures(report, exactly_once=arguments.exactly_once)
    print(json.dumps({"hardware": describe_hardware()} | report | {"failures": failures}, indent=1))
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
