"""Run a consumer from Kafka to Kafka, with confluent-kafka as its producer and subscriber."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from slugline.classifier.cascade import Scores
from slugline.evaluation.metrics import build_target_matrix, compute_metrics
from slugline.local.stack import Stack
from slugline.tables.rows import Row
from tests.support.deployment import Deployment, ServiceProcess, wait_until

WARM_UP_ROWS = [Row(index, f"预热 {index}") for index in range(32)]


@contextmanager
def open_deployment(stack: Stack) -> Iterator[Deployment]:
    """Yield a deployment with new topics and an empty store, and close it afterwards."""
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Deployment(stack, Path(directory))) as deployment,
    ):
        del deployment.env["SLUGLINE_KAFKA__SESSION_TIMEOUT_SECONDS"]  # measure the default
        yield deployment


def start_worker(
    deployment: Deployment, checkpoint_directory: Path, **settings: Any
) -> ServiceProcess:
    """Promote the checkpoint, start a worker with `settings`, and block until it is ready."""
    deployment.promote_checkpoint(checkpoint_directory)
    return deployment.start_service("worker", **settings).wait_until_ready()


def measure_drain_rate(
    deployment: Deployment,
    consumer: ServiceProcess,
    rows: Sequence[Row],
    send_rows: Callable[[Sequence[Row]], None] | None = None,
) -> float:
    """Return the headlines per second at which `consumer` drains a backlog of `rows`.

    The consumer is suspended while the backlog is written, so that producing is not timed.
    `send_rows` writes it, by default as JSON.
    """
    send_rows = send_rows or deployment.send_headlines
    send_rows(WARM_UP_ROWS)
    wait_until(
        lambda: deployment.count_records(deployment.output_topic) >= deployment.sent_count, 180
    )
    parent = psutil.Process(consumer.pid)
    processes = [parent, *parent.children()]
    for process in processes:
        process.suspend()
    send_rows(rows)
    start_time = time.perf_counter()
    for process in processes:
        process.resume()
    wait_until(
        lambda: deployment.count_records(deployment.output_topic) >= deployment.sent_count, 900
    )
    return len(rows) / (time.perf_counter() - start_time)


def audit_results(deployment: Deployment, rows: Sequence[Row]) -> dict[str, Any]:
    """Return the missing and repeated counts and the quality metrics of the published results.

    `rows` must be the last rows that were sent.
    """
    first_id = deployment.sent_count - len(rows)
    received = [
        result
        for result in deployment.read_values(deployment.output_topic)
        if int(result["id"]) >= first_id
    ]
    results = {int(result["id"]) - first_id: result for result in received}
    labels = sorted({row.labels[0] for row in rows})
    probabilities = np.full((len(rows), len(labels)), -1.0)
    for index, result in results.items():
        for rank, prediction in enumerate([result, *result["alternatives"]]):
            # Published confidences are rounded, so the published order breaks their ties.
            probabilities[index, labels.index(prediction["label"])] = (
                prediction["confidence"] - rank * 1e-9
            )
    escalated = np.array([result["tier"] == "transformer" for result in results.values()])
    uncertain = np.array([result["uncertain"] for result in results.values()])
    targets = build_target_matrix(labels, [row.labels for row in rows])
    quality = compute_metrics(Scores(probabilities, escalated, uncertain), targets).model_dump()
    counts = {"missing": len(rows) - len(results), "repeated": len(received) - len(results)}
    return counts | quality | {"uncertain": uncertain.mean()}
