"""Asking the workers to score live traffic with a candidate version, and collecting the results."""

import threading
import time
from contextlib import suppress
from typing import Any

import structlog

from slugline.errors import ServiceUnavailableError, SluglineError, describe_error
from slugline.kafka.topic_reader import open_topic_readers
from slugline.operations.agreement import summarize_agreement
from slugline.progress import Progress
from slugline.registry.registry import Registry
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import Settings
from slugline_schemas.fields import generate_id
from slugline_schemas.workers import Disagreement, ShadowRequest, ShadowStats

POLL_INTERVAL_SECONDS = 0.5
MAX_EXAMPLES = 12

log = structlog.get_logger()


def run_shadow(
    settings: Settings,
    version: str,
    fraction: float,
    duration_seconds: float,
    stop_event: threading.Event,
    progress: Progress,
    *,
    by: str,
) -> dict[str, Any]:
    """Have the workers also score `fraction` of their traffic with `version`, and compare labels.

    Blocks for `duration_seconds`, or until `stop_event` is set. The request expires unless it is
    renewed, so the workers stop by themselves if this process is killed. Returns the summary of
    `summarize_agreement`, with `version` and example `disagreements`. Raises `SluglineError` if no
    worker is running, another shadow is in progress, or a worker reports an error.
    """
    registry = Registry(settings)
    deployment_state = registry.deployment_state
    _, digest = registry.store.read_manifest(version)
    if not any(worker.service == "worker" for worker in deployment_state.list_workers()):
        raise SluglineError("No worker is running, so there is no traffic to shadow. Start one.")
    request = ShadowRequest(id=generate_id(), version=version, digest=digest, share=fraction, by=by)
    stats_by_worker: dict[str, ShadowStats] = {}
    deadline = time.monotonic() + duration_seconds
    try:
        while time.monotonic() < deadline and not stop_event.is_set():
            if not deployment_state.renew_shadow_request(request):
                active = deployment_state.get_shadow_request() or request
                raise SluglineError(
                    f"{active.by} is shadowing {active.version}. Wait for it to end."
                )
            time.sleep(POLL_INTERVAL_SECONDS)
            for worker in deployment_state.list_workers():
                if worker.shadow and worker.shadow.id == request.id:
                    stats_by_worker[worker.id] = worker.shadow
                    if worker.shadow.error:
                        raise SluglineError(f"On worker {worker.id}: {worker.shadow.error}")
            summary = summarize_agreement(stats_by_worker.values())
            progress.report(
                f"Shadowing: {summary['compared']:,} compared, {summary['shed']:,} shed"
            )
    finally:
        with suppress(ServiceUnavailableError):
            deployment_state.renew_shadow_request(request, 0)  # a lifetime of 0 withdraws it
    disagreements = [example for stats in stats_by_worker.values() for example in stats.examples]
    return {
        "version": version,
        **summarize_agreement(stats_by_worker.values()),
        "disagreements": _add_titles(settings, disagreements[-MAX_EXAMPLES:]),
    }


def _add_titles(settings: Settings, disagreements: list[Disagreement]) -> list[dict[str, Any]]:
    """Return each disagreement as a dict, with its `title` read from the input topic.

    A title is None if it cannot be read, since the rest of the summary is useful without it.
    """
    examples: list[dict[str, Any]] = [
        disagreement.model_dump() | {"title": None} for disagreement in disagreements
    ]
    topics = {example["origin"]["topic"] for example in examples}
    deserializer = RecordDeserializer(settings.worker, settings.kafka)
    try:
        with open_topic_readers(settings.kafka, topics) as readers:
            for example in examples:
                origin = example["origin"]
                offset_ranges = {origin["partition"]: range(origin["offset"], origin["offset"] + 1)}
                records = list(readers[origin["topic"]].read_records(offset_ranges))
                for title in deserializer.deserialize_batch(records).titles:
                    example["title"] = title[:200]
    except ServiceUnavailableError as error:
        log.warning("Cannot read the examples' titles", cause=describe_error(error))
    return examples
