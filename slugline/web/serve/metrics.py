"""The Prometheus metrics of `serve`, besides those of `slugline.serving.metrics`."""

from collections import Counter
from collections.abc import Sequence
from http import HTTPStatus

from slugline.serving.metrics import BATCH_SIZE_BUCKETS, SECONDS_BUCKETS, ModelMetrics
from slugline.serving.scorer import ScoredBatch
from slugline.web.serve.errors import STATUS_BY_REASON


class ServeMetrics(ModelMetrics):
    """The metrics of one `serve` process."""

    def __init__(self) -> None:
        super().__init__()
        self.requests = self._add_counter(
            "serve_requests", "Requests to `/classify` that were answered.", "status"
        )
        self.request_seconds = self._add_histogram(
            "serve_request_seconds", "The time that a successful request takes.", SECONDS_BUCKETS
        )
        self.results = self._add_counter("serve_results", "Results returned.", "label", "tier")
        self.uncertain = self._add_counter("serve_uncertain", "Results marked uncertain.")
        self.batch_size = self._add_histogram(
            "serve_batch_size", "Headlines in a batch.", BATCH_SIZE_BUCKETS
        )
        self.queued_headlines = self._add_gauge(
            "serve_queued_headlines", "Headlines that wait for the model.", "livesum"
        )
        self.result_count = 0
        """The number of results so far, for the heartbeat's rate."""
        statuses = (HTTPStatus.OK, *STATUS_BY_REASON.values())
        self._requests_by_status = {
            status: self.requests.labels(status.value) for status in statuses
        }

    def observe_request(self, status: HTTPStatus, elapsed_seconds: float) -> None:
        """Count one request that was answered with `status`."""
        self._requests_by_status[status].inc()
        if status is HTTPStatus.OK:
            self.request_seconds.observe(elapsed_seconds)

    def observe_results(self, scored: ScoredBatch, rows: Sequence[int]) -> None:
        """Count a batch, of which the results at `rows` were returned."""
        self.batch_size.observe(len(scored.batch))
        self.result_count += len(rows)
        self.uncertain.inc(int(scored.scores.uncertain[rows].sum()))
        label_indices = scored.label_indices[rows].tolist()
        pairs = zip(label_indices, scored.scores.escalated[rows].tolist(), strict=True)
        for (label_index, is_escalated), count in Counter(pairs).items():
            tier = "transformer" if is_escalated else "ngram"
            self.results.labels(scored.labels[label_index], tier).inc(count)
