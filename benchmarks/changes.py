"""Measure the cost of changing models: the gate, a rollback, a shadow run and relabelling."""

import json
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial

from benchmarks.bench import (
    ROUND_COUNT,
    BenchmarkContext,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.latency import measure_latency
from benchmarks.streaming import measure_drain_rate, open_deployment, start_worker
from slugline.local.stack import Stack, open_local_stack
from slugline.settings import Settings
from tests.support.deployment import Deployment, wait_until
from tests.support.models import copy_modified_checkpoint

WORKER_COUNT = 3
# The shadow run must last longer than the backlog that is timed during it.
BACKLOG_SECONDS = 8
SHADOW_SECONDS = 15


def time_command(deployment: Deployment, *arguments: object) -> float:
    """Return the seconds that `slugline` takes to run with `arguments`."""
    start_time = time.perf_counter()
    deployment.run_cli(*arguments)
    return time.perf_counter() - start_time


def publish_copy(context: BenchmarkContext, deployment: Deployment, name: str) -> str:
    """Publish a copy of the default checkpoint, and return its new version."""
    directory = copy_modified_checkpoint(
        context.get_checkpoint("thucnews"), deployment.directory / name, lambda _: None
    )
    return deployment.publish_checkpoint(directory)


def measure_gate_and_rollback(context: BenchmarkContext, stack: Stack) -> None:
    """Time `promote --dry-run`, and `rollback` while a backlog keeps every core busy."""
    runs: dict[str, list[float]] = defaultdict(list)
    with open_deployment(stack) as deployment:
        first = deployment.promote_checkpoint(context.get_checkpoint("thucnews"))
        second, third = (publish_copy(context, deployment, name) for name in ("second", "third"))
        runs["promote"] = [
            time_command(deployment, "promote", second, "--dry-run") for _ in range(ROUND_COUNT)
        ]
        workers = [
            deployment.start_service("worker", worker__threads=1) for _ in range(WORKER_COUNT)
        ]
        for worker in workers:
            worker.wait_until_ready()
        deployment.send_headlines(context.make_backlog(400_000))
        for _ in range(ROUND_COUNT):
            for version in (second, third):
                deployment.run_cli("promote", version, "--force", "--wait")
            for kind in ("rollback", "rollback_from_cache"):
                runs[kind].append(time_command(deployment, "rollback", "--wait"))
                last_swap_time = max(
                    worker.find_log_events("Serving")[-1]["timestamp"] for worker in workers
                )
                delay = (
                    datetime.fromisoformat(last_swap_time)
                    - deployment.registry.release_log.read_latest_record().at
                )
                runs[f"{kind}_after_the_release"].append(delay.total_seconds())
            assert deployment.registry.release_log.read_latest_record().version == first.version
        assert deployment.count_committed() < deployment.sent_count, (
            "the backlog must outlast the rollbacks"
        )
    context.write_report(
        "rollback", {name: summarize_values(values) for name, values in runs.items()}
    )


def measure_shadow_overhead(context: BenchmarkContext, stack: Stack) -> None:
    """Compare the rate and p99 latency with and without a shadow run.

    The candidate is as large as the live model, and gets the default fraction of the traffic.
    """
    test_rows = context.read_rows("thucnews", "test")
    shadow_counts = {}
    with open_deployment(stack) as deployment, ThreadPoolExecutor() as pool:
        worker = start_worker(deployment, context.get_checkpoint("thucnews"))
        capacity = measure_drain_rate(deployment, worker, test_rows)
        backlog = context.make_backlog(int(capacity * BACKLOG_SECONDS))
        shadow_arguments = [
            "shadow",
            publish_copy(context, deployment, "twin"),
            "--seconds",
            SHADOW_SECONDS,
            "--json",
        ]

        def measure_with_shadow(name: str, measure: partial[float]) -> float:
            event_count = len(worker.find_log_events("Shadowing"))
            command = pool.submit(deployment.run_cli, *shadow_arguments)
            wait_until(lambda: len(worker.find_log_events("Shadowing")) > event_count)
            value = measure()
            assert not command.done(), "the shadow must outlast the measurement"
            shadow_counts[name] = {
                key: json.loads(command.result().stdout)[key] for key in ("compared", "shed")
            }
            wait_until(
                lambda: deployment.registry.deployment_state.list_workers()[0].shadow is None
            )
            return value

        measure_backlog_rate = partial(measure_drain_rate, deployment, worker, backlog)
        measure_p99 = partial(lambda: measure_latency(deployment, test_rows, capacity / 2)["p99"])
        runs = run_interleaved(
            {
                "rate": measure_backlog_rate,
                "rate, shadowed": partial(measure_with_shadow, "backlog", measure_backlog_rate),
                "p99": measure_p99,
                "p99, shadowed": partial(measure_with_shadow, "steady", measure_p99),
            }
        )
    results = {name: summarize_values(values) for name, values in runs.items()}
    results["rate_ratio"] = summarize_ratios(runs["rate, shadowed"], runs["rate"])
    context.write_report("shadow", results | {"last_round": shadow_counts})


def measure_relabel_rate(
    context: BenchmarkContext, stack: Stack, checkpoint_name: str, row_count: int
) -> None:
    """Compare `relabel`, including its start-up, with a running worker on the same records."""
    rows = context.make_backlog(row_count)
    directory = context.get_checkpoint(checkpoint_name)

    def measure_worker() -> float:
        with open_deployment(stack) as deployment:
            return measure_drain_rate(deployment, start_worker(deployment, directory), rows)

    def measure_relabel() -> float:
        with open_deployment(stack) as deployment:
            deployment.send_headlines(rows)
            return row_count / time_command(
                deployment, "relabel", deployment.publish_checkpoint(directory)
            )

    rates = run_interleaved({"relabel": measure_relabel, "worker": measure_worker})
    results = {
        "rate": summarize_values(rates["relabel"]),
        "over_worker": summarize_ratios(*rates.values()),
    }
    context.write_report(f"relabel-{checkpoint_name}", results)


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    with open_local_stack(Settings()) as stack:
        if context.is_selected("rollback"):
            measure_gate_and_rollback(context, stack)
        if context.is_selected("shadow"):
            measure_shadow_overhead(context, stack)
        if context.is_selected("relabel"):
            measure_relabel_rate(context, stack, "ngram", 300_000)
            measure_relabel_rate(context, stack, "thucnews", 30_000)


if __name__ == "__main__":
    main()
