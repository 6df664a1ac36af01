"""Every Prometheus metric that a trainer exports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

OUTCOMES = ("succeeded", "refused", "failed")


class TrainerMetrics:
    """The metrics of one trainer process, in a `registry` of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.jobs = Counter(
            "slugline_trainer_jobs",
            "Jobs that this trainer finished.",
            ["state"],
            registry=self.registry,
        )
        self.ready = self._add_gauge("ready", "1 while the trainer can take or run jobs.")
        self.running = self._add_gauge("running", "1 while the trainer runs a job.")
        self.job_progress = self._add_gauge(
            "job_progress", "The completed fraction of the running job's current stage."
        )
        self.queued_jobs = self._add_gauge("queued_jobs", "Jobs that wait for a trainer.")
        self.last_failure_timestamp_seconds = self._add_gauge(
            "last_failure_timestamp_seconds", "When a job last failed, or 0 if none has."
        )
        # Export these at 0, as a series that first appears at 1 does not show as an increase.
        for outcome in OUTCOMES:
            self.jobs.labels(outcome)

    def _add_gauge(self, name: str, description: str) -> Gauge:
        return Gauge(f"slugline_trainer_{name}", description, registry=self.registry)
