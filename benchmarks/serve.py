"""Compare `serve` with a Kafka worker, and with a FastAPI server around BERT-base."""

import json
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from benchmarks.bench import (
    BenchmarkContext,
    create_parser,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.http_load import LoadResult, post_bodies
from benchmarks.streaming import WARM_UP_ROWS, measure_drain_rate, open_deployment, start_worker
from slugline.local.stack import open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row
from tests.support.deployment import Deployment, ServiceProcess, http_get, wait_until

PEER_SCRIPT = Path(__file__).parent / "peers" / "pipeline_server.py"
CONNECTION_COUNT = 64
LIST_SIZES = {"single headlines": 1, "lists of 100": 100}
IDLE_PAUSE_SECONDS = 0.01
COMPARED_FIELDS = ("label", "confidence", "alternatives", "uncertain", "tier")


def build_bodies(rows: Sequence[Row], list_size: int) -> list[bytes]:
    """Return a request for each row, or for each `list_size` rows. An id is the row's index."""
    headlines = [{"id": index, "title": row.text} for index, row in enumerate(rows)]
    if list_size == 1:
        return list(map(orjson.dumps, headlines))
    starts = range(0, len(rows), list_size)
    return [orjson.dumps(headlines[start : start + list_size]) for start in starts]


def measure_http_rate(
    server: ServiceProcess, rows: Sequence[Row], list_size: int, results: list[LoadResult]
) -> float:
    """Return the headlines per second at which `server` answers `rows`, and extend `results`."""
    results.append(post_bodies(server.port, build_bodies(rows, list_size), CONNECTION_COUNT))
    return len(rows) / results[-1].elapsed_seconds


def measure_idle_latency(server: ServiceProcess, rows: Sequence[Row], list_size: int) -> float:
    """Return the median latency in milliseconds of requests that are sent one at a time."""
    result = post_bodies(server.port, build_bodies(rows, list_size), 1, IDLE_PAUSE_SECONDS)
    return round(1000 * statistics.median(result.latencies), 2)


def count_differences(deployment: Deployment, result: LoadResult) -> int:
    """Return how many answers in `result` differ from the worker's results of the first round."""
    worker_results = {
        int(worker_result["id"]) - len(WARM_UP_ROWS): worker_result
        for worker_result in deployment.read_values(deployment.output_topic)
    }
    documents = map(orjson.loads, result.bodies)
    answers = [item for body in documents for item in (body if type(body) is list else [body])]
    return sum(
        any(answer[field] != worker_results[int(answer["id"])][field] for field in COMPARED_FIELDS)
        for answer in answers
    )


def start_peer(deployment: Deployment, model: str, tuning_rows: Sequence[Row]) -> ServiceProcess:
    """Start the FastAPI server, and block until it has chosen its settings on `tuning_rows`."""
    path = deployment.directory / "tuning.txt"
    path.write_text("\n".join(row.text for row in tuning_rows))
    peer = deployment.start_service(
        "peer", model, str(path), program=[sys.executable, str(PEER_SCRIPT)]
    )
    wait_until(lambda: peer.poll() is not None or peer.find_log_events("Started"), 300)
    assert peer.poll() is None, peer.log_path.read_text()
    return peer.wait_until_ready()


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--checkpoint", default="thucnews", help="its name under WORK")
    parser.add_argument("--rows", type=int, default=6400, help="headlines in each measurement")
    parser.add_argument("--peer-rows", type=int, default=200, help="the same, for the peer")
    parser.add_argument("--peer-model", default="google-bert/bert-base-chinese")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    rows = context.make_backlog(arguments.rows)
    peer_rows = rows[: arguments.peer_rows]
    tuning_rows = context.read_rows("thucnews", "dev")[: min(CONNECTION_COUNT, len(peer_rows))]
    with open_local_stack(Settings()) as stack, open_deployment(stack) as deployment:
        worker = start_worker(deployment, context.get_checkpoint(arguments.checkpoint))
        server = deployment.start_service("serve", "--port", "0").wait_until_ready()
        peer = start_peer(deployment, arguments.peer_model, tuning_rows)
        loads: dict[str, list[LoadResult]] = {name: [] for name in LIST_SIZES}
        measurements = {"worker": partial(measure_drain_rate, deployment, worker, rows)}
        for name, size in LIST_SIZES.items():
            measurements[name] = partial(measure_http_rate, server, rows, size, loads[name])
            measurements[f"peer, {name}"] = partial(measure_http_rate, peer, peer_rows, size, [])
        rates = run_interleaved(measurements)
        report: dict[str, Any] = {
            "worker_rate": summarize_values(rates["worker"]),
            "peer_settings": json.loads(http_get(peer.port, "/readyz")[1]),
        }
        for name, size in LIST_SIZES.items():
            results = loads[name]
            report[name] = {
                "rate": summarize_values(rates[name]),
                "peer_rate": summarize_values(rates[f"peer, {name}"]),
                "over_peer": summarize_ratios(rates[name], rates[f"peer, {name}"]),
                "over_worker": summarize_ratios(rates[name], rates["worker"]),
                "idle_p50_ms": measure_idle_latency(server, rows[: max(300, 10 * size)], size),
                "peer_idle_p50_ms": measure_idle_latency(peer, peer_rows[: max(20, size)], size),
                "loaded_p50_ms": summarize_values(
                    [1000 * statistics.median(result.latencies) for result in results]
                ),
                "load_generator_cores": summarize_values(
                    [result.cpu_seconds / result.elapsed_seconds for result in results]
                ),
                "answers_unlike_the_workers": count_differences(deployment, results[0]),
            }
    context.write_report("serve", report)


if __name__ == "__main__":
    main()
