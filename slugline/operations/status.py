"""A snapshot of a deployment's release, workers, traffic and jobs, for `slugline status`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from slugline.errors import ServiceUnavailableError
from slugline.operations.agreement import summarize_agreement
from slugline.operations.live_accuracy import format_live_accuracy
from slugline.registry.registry import Registry
from slugline.terminal import format_table, format_timestamp
from slugline_schemas.corrections import RetrainingRound, get_held_groups
from slugline_schemas.jobs import JobState
from slugline_schemas.releases import Release
from slugline_schemas.reviews import VersionAccuracy
from slugline_schemas.workers import Heartbeat, ShadowRequest, TrafficStats

MAX_LABELS_SHOWN = 8
WORKER_TABLE_HEADER = ("Worker", "Version", "Engine", "State", "Rate", "Lag", "Behind by")


@dataclass(frozen=True)
class DeploymentStatus:
    """The state of a deployment at one time, which can be formatted as JSON or as text."""

    desired_release: Release | None
    workers: list[Heartbeat]
    jobs: list[JobState]
    """The training jobs that have not finished."""
    shadow: ShadowRequest | None
    retraining: RetrainingRound | None
    """The latest round of retraining on corrections."""
    held_group_count: int = 0
    """The number of groups of corrections that wait for a person's review."""
    live_accuracy: list[VersionAccuracy] = field(default_factory=list)
    """Each version's accuracy on the results that reviewers have checked."""
    min_accuracy: float = 0
    """A live accuracy below this is pointed out."""

    @classmethod
    def from_registry(cls, registry: Registry, min_accuracy: float = 0) -> Self:
        """Read the current status. Raises `ServiceUnavailableError` if Redis does not respond."""
        workers = registry.deployment_state.list_workers()
        last_round, jobs, held_group_count = None, [], 0
        live_accuracy = []
        with suppress(ServiceUnavailableError):  # the workers are shown while the store is down
            jobs = registry.jobs.list_unfinished_states()
            held_group_count = len(get_held_groups(registry.reviews.read_records_after()))
            live_accuracy = list(registry.review_state.read_accuracy().versions)
            last_round = registry.rounds.read_latest_record()
            if last_round and not last_round.outcome:
                # A job that failed before the gate leaves its error in the job's state only.
                job_state = registry.jobs.get_state(last_round.job)
                if job_state:
                    last_round = last_round.model_copy(update={"error": job_state.error})
        return cls(
            desired_release=registry.get_desired_release(),
            workers=workers,
            jobs=jobs,
            shadow=registry.deployment_state.get_shadow_request(),
            retraining=last_round,
            held_group_count=held_group_count,
            live_accuracy=live_accuracy,
            min_accuracy=min_accuracy,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `slugline status --json` prints."""
        release = self.desired_release
        return {
            "wanted": release.version if release else None,
            "generation": release.generation if release else None,
            "workers": [worker.model_dump(mode="json") for worker in self.workers],
            "jobs": [job.model_dump(mode="json") for job in self.jobs],
            "drift": sorted({signal for worker in self.workers for signal in worker.traffic.drift}),
            "shadow": self.shadow.model_dump(mode="json") if self.shadow else None,
            "held_correction_groups": self.held_group_count,
            "retraining": self.retraining.model_dump(mode="json") if self.retraining else None,
            "live_accuracy": [estimate.model_dump(mode="json") for estimate in self.live_accuracy],
        }

    def format_lines(self) -> list[str]:
        """Return the lines of text that `slugline status` prints."""
        return [
            *self._format_release(),
            "",
            *self._format_workers(),
            "",
            *self._format_traffic(),
            *self._format_shadow(),
            *self._format_training(),
        ]

    def _format_release(self) -> Iterator[str]:
        """Yield the desired version, and who released it and when."""
        release = self.desired_release
        if release is None:
            yield "Desired release: nothing yet. Run `slugline promote MODEL`."
            return
        yield (
            f"Desired release: {release.version} "
            f"({release.action} by {release.by}, {format_timestamp(release.at)})"
        )
        yield format_live_accuracy(self.live_accuracy, release.version, self.min_accuracy)
        if release.action == "rollback":
            yield "Automatic retraining waits for a person to promote a version."

    def _format_workers(self) -> list[str]:
        """Return a table with a row for each worker, followed by the workers' errors."""
        if not self.workers:
            return ["No worker is running."]
        desired_version = self.desired_release.version if self.desired_release else None
        rows = []
        for worker in self.workers:
            version = worker.version or "no model"
            if worker.version != desired_version:
                version += " (not the desired version)"
            lag = (f"{worker.traffic.lag_seconds:,.1f} s", f"{worker.traffic.lag_records:,}")
            rows.append(
                (
                    worker.id if worker.service == "worker" else f"{worker.id} (serve)",
                    version,
                    worker.engine or "",
                    "ready" if worker.ready else "not ready",
                    f"{worker.traffic.rate:,.0f}/s",
                    *(lag if worker.service == "worker" else ("", "")),
                )
            )
        errors = [f"{worker.id}: {worker.error}" for worker in self.workers if worker.error]
        return format_table(WORKER_TABLE_HEADER, rows) + errors

    def _format_traffic(self) -> Iterator[str]:
        """Yield the input topics, and the most frequent labels and the drift of recent traffic."""
        if topics := sorted({topic for worker in self.workers for topic in worker.input_topics}):
            yield f"Input: {', '.join(topics)}"
        worker_traffic = [worker.traffic for worker in self.workers]
        label_mix = compute_label_mix(worker_traffic)
        if not label_mix:
            return
        label_fractions = [
            f"{label} {fraction:.0%}"
            for label, fraction in islice(label_mix.items(), MAX_LABELS_SHOWN)
        ]
        yield f"Labels: {', '.join(label_fractions)}"

        drifting_signals = {
            signal: traffic.shifts[signal] for traffic in worker_traffic for signal in traffic.drift
        }
        if drifting_signals:
            yield f"Drift: DRIFTING: {TrafficStats(shifts=drifting_signals).format_drift()}"
        elif any(traffic.shifts for traffic in worker_traffic):
            yield "Drift: none"
        else:
            yield "Drift: not evaluated yet"

    def _format_shadow(self) -> Iterator[str]:
        """Yield the agreement so far of the shadow that is in progress, if there is one."""
        request = self.shadow
        if request is None:
            return
        worker_stats = [
            worker.shadow
            for worker in self.workers
            if worker.shadow and worker.shadow.id == request.id
        ]
        summary = summarize_agreement(worker_stats)
        yield (
            f"Shadow: {request.version} on {request.share:.0%}, by {request.by}. It agrees on "
            f"{summary['agreement'] or 0:.1%} of {summary['compared']:,}; {summary['shed']:,} shed."
        )

    def _format_training(self) -> Iterator[str]:
        """Yield each unfinished job's progress, and the outcome of the last retraining."""
        for job in self.jobs:
            yield f"Job {job.id}: {job.state}. {job.progress or ''}"
        if self.held_group_count:
            yield f"Held groups of corrections: {self.held_group_count}. See `slugline review`."
        last_round = self.retraining
        if last_round and (last_round.outcome or last_round.error):
            outcome = last_round.error or f"{last_round.version} went live."
            yield f"Last retraining ({format_timestamp(last_round.at)}): {outcome}"


def compute_label_mix(worker_traffic: Sequence[TrafficStats]) -> dict[str, float]:
    """Return each label's fraction of all workers' recent headlines, largest first."""
    headline_count = sum(traffic.window for traffic in worker_traffic)
    label_counts = Counter[str]()
    for traffic in worker_traffic:
        label_counts.update(
            {label: fraction * traffic.window for label, fraction in traffic.labels.items()}
        )
    return {label: count / headline_count for label, count in label_counts.most_common() if count}
