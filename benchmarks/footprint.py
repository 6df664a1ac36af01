"""Measure the start-up time and memory of the worker and of the commands."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.bench import ROUND_COUNT, BenchmarkContext, summarize_values
from benchmarks.streaming import open_deployment, start_worker
from slugline.local.stack import Stack, open_local_stack
from slugline.settings import Settings
from tests.support.deployment import SLUGLINE_COMMAND, Deployment

SAMPLING_SECONDS = 20


def measure_command(*arguments: str | Path, env: dict[str, str] | None = None) -> dict[str, float]:
    """Run `slugline` with `arguments`, and return its duration and peak resident memory."""
    start_time = time.perf_counter()
    peak_bytes = 0
    command = [*SLUGLINE_COMMAND, *arguments]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | (env or {})) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return {"seconds": time.perf_counter() - start_time, "peak_mb": peak_bytes / 2**20}


def measure_seconds_until_ready(deployment: Deployment) -> float:
    """Start a worker, stop it once it is ready, and return its start-up time."""
    start_time = time.perf_counter()
    worker = deployment.start_service("worker").wait_until_ready()
    seconds = time.perf_counter() - start_time
    worker.terminate_and_wait()
    return seconds


def measure_peak_mb(context: BenchmarkContext, stack: Stack, row_count: int) -> float:
    """Return a worker's peak resident memory while it reads a backlog of `row_count` records."""
    with open_deployment(stack) as deployment:
        deployment.send_headlines(context.make_backlog(row_count))
        worker = psutil.Process(start_worker(deployment, context.get_checkpoint("thucnews")).pid)
        peak_bytes = 0
        for _ in range(SAMPLING_SECONDS * 10):
            peak_bytes = max(peak_bytes, worker.memory_info().rss)
            time.sleep(0.1)
    return peak_bytes / 2**20


def measure_worker_footprint(context: BenchmarkContext) -> None:
    """Report the worker's start-up time and memory, and the duration of two short commands."""
    with open_local_stack(Settings()) as stack:
        with open_deployment(stack) as deployment:
            start_worker(deployment, context.get_checkpoint("thucnews")).terminate_and_wait()
            results = {
                "ready": summarize_values(
                    [measure_seconds_until_ready(deployment) for _ in range(ROUND_COUNT)]
                )
            }
            for command in ("--help", "status"):
                runs = [
                    measure_command(command, env=deployment.env)["seconds"]
                    for _ in range(ROUND_COUNT)
                ]
                results[command] = summarize_values(runs)
        peaks = {
            row_count: measure_peak_mb(context, stack, row_count) for row_count in (10**5, 10**6)
        }
    context.write_report("worker", results | {"peak_mb_by_backlog": peaks})


def measure_classify_footprint(context: BenchmarkContext, checkpoint_name: str) -> None:
    """Report the duration and memory of `slugline classify` on files of three sizes."""
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        for row_count in (10, 30_000, 10**6):
            file = Path(directory, "headlines.txt")
            file.write_text(
                "".join(f"{row.text}\n" for row in context.make_backlog(row_count)), "utf-8"
            )
            run = measure_command(
                "classify", "--model", context.get_checkpoint(checkpoint_name), file
            )
            results[str(row_count)] = run | {"rate": row_count / run["seconds"]}
    context.write_report(f"classify-{checkpoint_name}", results)


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    if context.is_selected("worker"):
        measure_worker_footprint(context)
    for checkpoint_name in filter(context.is_selected, ("ngram", "thucnews")):
        measure_classify_footprint(context, checkpoint_name)


if __name__ == "__main__":
    main()
