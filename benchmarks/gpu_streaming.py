"""Measure GPU workers and their peers from Kafka to Kafka, on thucnews.

It trains its two checkpoints if WORK lacks them. With `--backbone DIRECTORY`, and Kafka's jars,
Java and Redis installed, it needs no network. The parts for `--only` are `throughput`, `latency`
and `swaps`. To rehearse it with no GPU, use `--device cpu --backlog 5000` and small checkpoints.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench import (
    ROUND_COUNT,
    BenchmarkContext,
    create_parser,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.load_generator import LoadGenerator
from benchmarks.streaming import open_deployment
from benchmarks.train import get_data_arguments
from slugline.checkpoint import TRANSFORMER_DIRECTORY
from slugline.local.stack import Stack, open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row
from tests.support.deployment import SLUGLINE_COMMAND, wait_until
from tests.support.models import copy_modified_checkpoint

CHECKPOINT_RECIPES = {"gpu-default": "default", "gpu-bert-base": "transformer"}
PEER_SCRIPT = Path(__file__).parent / "peers" / "gpu_workers.py"
TEST_ROW_COUNT = 10_000
IDLE_RATE = 20
STREAM_SECONDS = 5
# A worker keeps the previous model in memory, so a swap loads a model only with three in rotation.
ROTATED_VERSION_COUNT = 3
# These override the local stack's flags, which suit a broker that shares two cores.
BROKER_JAVA_OPTIONS = "-Xmx4g -XX:TieredStopAtLevel=4 -XX:-UseSerialGC -XX:+UseG1GC"


@dataclass(frozen=True)
class Runner:
    """Starts Slugline workers and peers, each on its own topics of one stack."""

    context: BenchmarkContext
    arguments: argparse.Namespace
    stack: Stack
    rows: list[Row]

    @contextmanager
    def open_worker(self, checkpoint_name: str, *flags: str) -> Iterator[LoadGenerator]:
        """Yield the load generator of a ready `slugline worker FLAGS` on `checkpoint_name`."""
        with open_deployment(self.stack) as deployment:
            generator = LoadGenerator(deployment, self.rows)
            del deployment.env["SLUGLINE_WORKER__DEVICE"]
            deployment.promote_checkpoint(self.context.get_checkpoint(checkpoint_name))
            worker = deployment.start_service("worker", *flags)
            list_workers = deployment.registry.deployment_state.list_workers
            wait_until(lambda: worker.poll() is not None or list_workers(), 180)
            assert worker.poll() is None, worker.log_path.read_text()
            supervisor_events = worker.find_log_events("Started the supervisor")
            generator.wait_for_members(
                supervisor_events[0]["processes"] if supervisor_events else 1
            )
            generator.measure_drain_rate(self.arguments.backlog // 10)
            yield generator

    @contextmanager
    def open_peer(self, kind: str, process_count: int) -> Iterator[LoadGenerator]:
        """Yield the load generator of `process_count` ready peer processes on BERT-base."""
        directory = self.context.get_checkpoint("gpu-bert-base") / TRANSFORMER_DIRECTORY
        with open_deployment(self.stack) as deployment:
            generator = LoadGenerator(deployment, self.rows)
            peer_arguments = (kind, str(directory), self.arguments.device, str(process_count))
            deployment.start_service(*peer_arguments, program=[sys.executable, str(PEER_SCRIPT)])
            generator.wait_for_members(process_count)
            generator.measure_drain_rate(self.arguments.backlog // 500 * process_count)
            yield generator


def train_checkpoints(context: BenchmarkContext, arguments: argparse.Namespace) -> None:
    """Train the checkpoints that the work directory lacks, concurrently."""
    processes = []
    for name, recipe in CHECKPOINT_RECIPES.items():
        if not (context.work_directory / name).exists():
            command = [*SLUGLINE_COMMAND, "train", *get_data_arguments(context, "thucnews")]
            command += ["--recipe", recipe, "--backbone", arguments.backbone, "--out", name]
            processes.append(subprocess.Popen(command, cwd=context.work_directory))
    if any([process.wait() for process in processes]):  # noqa: C419 - it waits for every one
        sys.exit("Training failed.")


def find_best_expert_process_count(runner: Runner) -> tuple[int, dict[int, int]]:
    """Return the expert's fastest process count, and the rate of each count that was tried."""
    rates = {}
    for process_count in runner.arguments.expert_processes:
        with runner.open_peer("expert", process_count) as generator:
            rates[process_count] = round(
                generator.measure_drain_rate(runner.arguments.backlog // 4)
            )
    return max(rates, key=rates.__getitem__), rates


def measure_throughput(runner: Runner, default_worker: LoadGenerator) -> dict[str, Any]:
    """Return each system's rate, its ratios to the peers, and the audit of its results."""
    expert_process_count, expert_rates = find_best_expert_process_count(runner)
    bert_flags = ("--processes", str(runner.arguments.bert_processes))
    backlog = runner.arguments.backlog
    with ExitStack() as cleanup:
        start = cleanup.enter_context
        # Slower systems get smaller backlogs, so that each measurement takes a few seconds.
        systems = {
            "default": (default_worker, backlog),
            "bert-base": (start(runner.open_worker("gpu-bert-base", *bert_flags)), backlog // 2),
            "expert": (start(runner.open_peer("expert", expert_process_count)), backlog // 2),
            "pipeline": (start(runner.open_peer("pipeline", 1)), backlog // 50),
        }
        rates = run_interleaved(
            {
                name: partial(generator.measure_drain_rate, record_count)
                for name, (generator, record_count) in systems.items()
            }
        )
        results: dict[str, Any] = {
            name: {
                "rate": summarize_values(rates[name]),
                "over_expert": summarize_ratios(rates[name], rates["expert"]),
                "over_pipeline": summarize_ratios(rates[name], rates["pipeline"]),
                **generator.audit_results(TEST_ROW_COUNT),
            }
            for name, (generator, _) in systems.items()
        }
    return results | {"expert_rate_by_process_count": expert_rates}


def measure_latencies(generator: LoadGenerator, capacity: float) -> dict[str, Any]:
    """Return the latency percentiles of an idle worker, and of one at half of `capacity`."""
    results = {}
    for name, rate in {"idle": IDLE_RATE, "half_capacity": capacity / 2}.items():
        runs = [
            generator.measure_latency(rate, lambda seconds: seconds > STREAM_SECONDS)
            for _ in range(ROUND_COUNT)
        ]
        results[name] = {
            key: summarize_values([run[key] for run in runs]) for key in ("p50", "p99")
        }
    return results


def measure_swaps(runner: Runner, generator: LoadGenerator, rate: float) -> dict[str, Any]:
    """Swap models under a stream of `rate`. Return the pauses, and the card's memory after each."""
    deployment = generator.deployment
    source = runner.context.get_checkpoint("gpu-default")
    versions = [
        deployment.publish_checkpoint(
            copy_modified_checkpoint(source, deployment.directory / f"copy-{index}", lambda _: None)
        )
        for index in range(ROTATED_VERSION_COUNT)
    ]

    def swap_models() -> list[str]:
        used_memory = []
        for index in range(runner.arguments.swaps):
            deployment.run_cli("promote", versions[index % len(versions)], "--force", "--wait")
            used_memory.append(query_gpu("memory.used", runner.arguments.device))
        return used_memory

    with ThreadPoolExecutor(1) as pool:
        futures = []

        def is_done(elapsed_seconds: float) -> bool:
            if elapsed_seconds > 1 and not futures:
                futures.append(pool.submit(swap_models))
            return bool(futures) and futures[0].done()

        latency = generator.measure_latency(rate, is_done)
    return latency | {"rate": round(rate), "memory_after_each_swap": futures[0].result()}


def query_gpu(field: str, device: str) -> str:
    """Return one field of `nvidia-smi --query-gpu`, or "no GPU" in a rehearsal."""
    if device == "cpu":
        return "no GPU"
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    return subprocess.check_output(command, text=True).strip()


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--backbone", default="google-bert/bert-base-chinese")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--backlog", type=int, default=1_000_000)
    parser.add_argument("--bert-processes", type=int, default=4)
    parser.add_argument("--expert-processes", type=int, nargs="+", default=[4, 8, 12])
    parser.add_argument("--swaps", type=int, default=50)
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    train_checkpoints(context, arguments)
    if arguments.device == "cuda":
        os.environ["_JAVA_OPTIONS"] = BROKER_JAVA_OPTIONS
    with open_local_stack(Settings()) as stack:
        runner = Runner(context, arguments, stack, context.make_backlog(2 * TEST_ROW_COUNT))
        with runner.open_worker("gpu-default") as worker:
            capacity = worker.measure_drain_rate(arguments.backlog)
            heartbeats = worker.deployment.registry.deployment_state.list_workers()
            setup = {
                "gpu": query_gpu("name", arguments.device),
                "default_engine": heartbeats[0].engine,
                "default_processes": len(heartbeats),
                "default_capacity": round(capacity),
            }
            parts = {
                "throughput": partial(measure_throughput, runner, worker),
                "latency": partial(measure_latencies, worker, capacity),
                "swaps": partial(measure_swaps, runner, worker, capacity / 10),
            }
            for name, measure in parts.items():
                if context.is_selected(name):
                    context.write_report(f"gpu-{name}", setup | measure())


if __name__ == "__main__":
    main()
