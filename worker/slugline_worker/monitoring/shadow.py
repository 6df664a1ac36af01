"""Shadow scoring: comparing a candidate with the live model on a sample of delivered headlines."""

import random
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from slugline.classifier.classifier import Classifier
from slugline.errors import ServiceUnavailableError, describe_error
from slugline.kafka.dead_letters import get_origin
from slugline.kafka.records import Record
from slugline.process.garbage_collection import track_model
from slugline.registry.deployment_state import SHADOW_TTL_SECONDS
from slugline.registry.registry import Registry
from slugline.serving.model_cache import ModelCache
from slugline.serving.scorer import ScoredBatch
from slugline.settings import Settings
from slugline_schemas.workers import Disagreement, ShadowRequest, ShadowStats
from slugline_worker.monitoring.lag import LagMonitor
from slugline_worker.monitoring.metrics import WorkerMetrics

REQUEST_CHECK_INTERVAL_SECONDS = 1
QUEUE_CHECK_INTERVAL_SECONDS = 0.2
MAX_QUEUED_HEADLINES = 2048
MAX_QUEUED_CHARS = 8 * 1024 * 1024
SHADOW_BATCH_SIZE = 64
MAX_DISAGREEMENTS = 20

log = structlog.get_logger()


class SampledHeadline(NamedTuple):
    """A delivered headline that the candidate has yet to score."""

    title: str
    body: str | None
    publisher: str | None
    live_label: str
    record: Record
    """The input record's position, without its content."""

    @property
    def char_count(self) -> int:
        """The length of the title and the body."""
        return len(self.title) + len(self.body or "")


@dataclass
class ShadowSession:
    """This worker's state for one shadow request."""

    request: ShadowRequest
    candidate: Classifier | None = None
    error: str | None = None
    queue: deque[SampledHeadline] = field(default_factory=deque)
    enqueued_char_count: int = 0
    dequeued_char_count: int = 0
    """The queue's size is the difference of the two counts, each of which one thread writes."""
    label_pair_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of headlines for each (live label, candidate label) pair."""
    disagreements: deque[Disagreement] = field(
        default_factory=lambda: deque(maxlen=MAX_DISAGREEMENTS)
    )
    shed_count: int = 0
    """The number of sampled headlines that were dropped unscored, to shed load."""


class ShadowScorer:
    """Runs the shadow request in Redis, if there is one, on its own thread.

    It sees a batch only after its delivery, so it cannot change or delay that batch's results.
    """

    def __init__(
        self, registry: Registry, settings: Settings, metrics: WorkerMetrics, lag: LagMonitor
    ) -> None:
        self._registry = registry
        self._cache = ModelCache(registry.store, settings)
        self._metrics = metrics
        self._lag = lag
        self._session: ShadowSession | None = None
        self._request_read_at = float("-inf")

    def observe_batch(self, scored: ScoredBatch) -> None:
        """Queue the requested fraction of a delivered batch for the candidate. Never blocks.

        Sampled headlines are shed while the worker is behind or the queue is full.
        """
        session = self._session
        if session is None or session.error:
            return
        batch, fraction = scored.batch, session.request.share
        sampled_indices = [index for index in range(len(batch)) if random.random() < fraction]
        capacity = 0 if self._lag.is_behind else MAX_QUEUED_HEADLINES - len(session.queue)
        shed_count = len(sampled_indices)
        for index in random.sample(sampled_indices, min(capacity, len(sampled_indices))):
            if session.enqueued_char_count - session.dequeued_char_count >= MAX_QUEUED_CHARS:
                break
            headline = SampledHeadline(
                batch.titles[index],
                batch.bodies[index],
                batch.publishers[index] if batch.publishers else None,
                scored.labels[scored.label_indices[index]],
                batch.records[index]._replace(key=None, value=None, headers=()),
            )
            session.enqueued_char_count += headline.char_count
            session.queue.append(headline)
            shed_count -= 1
        session.shed_count += shed_count
        self._metrics.shadow.labels("shed").inc(shed_count)

    @property
    def has_session(self) -> bool:
        """Whether a shadow request is being followed, so that a candidate may be in memory."""
        return self._session is not None

    def get_stats(self) -> ShadowStats | None:
        """Return the counts for the current request, or None. Any thread may call it."""
        session = self._session
        if session is None:
            return None
        pair_counts = list(session.label_pair_counts.items())  # a copy: another thread updates it
        return ShadowStats(
            id=session.request.id,
            pairs=[(live, candidate, count) for (live, candidate), count in pair_counts],
            shed=session.shed_count,
            examples=list(session.disagreements),
            error=session.error,
        )

    def run(self, stop: threading.Event) -> None:
        """Follow the shadow request and score the queued headlines. Blocks until `stop`."""
        checked_at = float("-inf")
        while not stop.is_set():
            if time.monotonic() - checked_at >= REQUEST_CHECK_INTERVAL_SECONDS:
                self._refresh_session()
                checked_at = time.monotonic()
            if self._process_next_batch():
                continue
            stop.wait(
                QUEUE_CHECK_INTERVAL_SECONDS if self._session else REQUEST_CHECK_INTERVAL_SECONDS
            )

    def _refresh_session(self) -> None:
        """Start, replace or end the session to match the request in Redis.

        During a Redis outage, the session lasts until its request would have expired.
        """
        try:
            request = self._registry.deployment_state.get_shadow_request()
            self._request_read_at = time.monotonic()
        except ServiceUnavailableError:
            if time.monotonic() - self._request_read_at < SHADOW_TTL_SECONDS:
                return
            request = None
        if request is None:
            self._session = None
        elif self._session is None or self._session.request != request:
            self._session = ShadowSession(request)

    def _process_next_batch(self) -> bool:
        """Load the candidate if necessary, and compare one batch. Return True if more is queued.

        It does nothing, and returns False, with no working session or while the worker is behind.
        """
        session = self._session
        if session is None or session.error or self._lag.is_behind:
            return False
        try:
            if session.candidate is None:
                session.candidate = self._load_candidate(session.request)
                track_model(session.candidate)
                log.info("Shadowing", version=session.request.version, share=session.request.share)
            self._compare_labels(session, session.candidate)
        except Exception as error:  # no failure of a candidate may stop the stream
            session.candidate = None
            session.error = describe_error(error)
            log.warning("The shadow failed", cause=session.error)
        return bool(session.queue)

    def _load_candidate(self, request: ShadowRequest) -> Classifier:
        """Load the requested checkpoint, limited to one thread unless its CPU engine is torch.

        torch's thread count is process-wide, so that limit would also slow the live model.
        """
        manifest, _ = self._registry.store.read_manifest(request.version)
        uses_torch = manifest.transformer is not None and manifest.transformer.cpu_engine == "torch"
        return self._cache.load_classifier(request, threads=None if uses_torch else 1)

    def _compare_labels(self, session: ShadowSession, candidate: Classifier) -> None:
        """Classify up to `SHADOW_BATCH_SIZE` queued headlines, and count the label pairs."""
        batch = [session.queue.popleft() for _ in range(min(SHADOW_BATCH_SIZE, len(session.queue)))]
        session.dequeued_char_count += sum(headline.char_count for headline in batch)
        results = candidate.classify(
            [headline.title for headline in batch],
            [headline.body for headline in batch],
            [headline.publisher for headline in batch],
        )
        for headline, result in zip(batch, results, strict=True):
            live_label, candidate_label = headline.live_label, result["label"]
            session.label_pair_counts[live_label, candidate_label] += 1
            if candidate_label == live_label:
                self._metrics.shadow.labels("agreed").inc()
            else:
                self._metrics.shadow.labels("differed").inc()
                origin = get_origin(headline.record)
                session.disagreements.append(
                    Disagreement(origin=origin, live=live_label, candidate=candidate_label)
                )
