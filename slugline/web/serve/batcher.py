"""Micro-batching across requests: a batch is whatever has arrived, and there is no timer.

A single headline is first scored by the n-gram tier, with all the others that arrived in the same
turn of the event loop, and is answered at once unless it is escalated. Escalated headlines and
lists wait in a queue for the whole model. Most requests therefore never wait for the transformer,
and its batches hold only headlines that need it.
"""

import asyncio
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from slugline.errors import ModelError, describe_error
from slugline.kafka.records import MAX_BATCH_BYTES
from slugline.serving.scorer import ScoredBatch, Scorer
from slugline.settings import Settings
from slugline.web.serve.batches import BatchCodec
from slugline.web.serve.errors import RequestError
from slugline.web.serve.metrics import ServeMetrics
from slugline.web.serve.requests import Headlines

# One being computed, and one prepared for the engine so that it is never idle.
MAX_BATCHES_IN_FLIGHT = 2
# A larger headline is queued, so that scoring it cannot stall the event loop.
MAX_INLINE_BYTES = 4096
# A request that has waited this long is scored only if its client is still connected.
DISCONNECT_CHECK_SECONDS = 1

log = structlog.get_logger()


@dataclass(slots=True)
class PendingRequest:
    """A request that has no answer yet."""

    headlines: Headlines
    is_disconnected: Callable[[], Awaitable[bool]]
    response: asyncio.Future[bytes | RequestError | None] = field(default_factory=asyncio.Future)
    received_at: float = field(default_factory=time.monotonic)

    def set_response(self, response: bytes | RequestError | None) -> None:
        """Answer the request, unless it has an answer or the server has cancelled it."""
        if not self.response.done():
            self.response.set_result(response)


class Batcher:
    """Scores requests in batches. Only the event loop's thread may use it.

    `get_scorer` returns the live scorer. One scorer answers all of a request, so a swap never
    divides a list between two versions.
    """

    def __init__(
        self, get_scorer: Callable[[], Scorer], settings: Settings, metrics: ServeMetrics
    ) -> None:
        self._get_scorer = get_scorer
        self._codec = BatchCodec(settings.worker)
        self._max_queued_count = settings.serve.max_queued_headlines
        self._metrics = metrics
        self._arrivals: list[PendingRequest] = []
        self._queue: deque[PendingRequest] = deque()
        self._has_queued = asyncio.Event()
        # As in the worker, one thread prepares a batch while another waits for the engine.
        self._submit_thread = ThreadPoolExecutor(1, thread_name_prefix="score")
        self._collect_thread = ThreadPoolExecutor(1, thread_name_prefix="collect")
        self.queued_headline_count = 0
        self.batch_start_times: deque[float] = deque()
        """The monotonic time at which each batch in flight was submitted, the oldest first."""
        self.model_error: ModelError | None = None
        """Set once the live model has stopped working."""

    def submit_request(self, request: PendingRequest) -> None:
        """Start scoring `request`, which has at least one headline. Never blocks or raises.

        Its `response` becomes a body or an error, or None if its client has disconnected.
        """
        values = request.headlines.values
        if len(values) > 1 or len(values[0]) > MAX_INLINE_BYTES:
            self._enqueue_request(request)
            return
        if not self._arrivals:
            asyncio.get_running_loop().call_soon(self._score_arrivals)
        self._arrivals.append(request)

    async def run(self) -> None:
        """Score the queued requests, until it is cancelled."""
        slots = asyncio.Semaphore(MAX_BATCHES_IN_FLIGHT)
        async with asyncio.TaskGroup() as tasks:
            while True:
                await slots.acquire()
                await self._has_queued.wait()
                task = tasks.create_task(self._score_batch(await self._dequeue_batch()))
                task.add_done_callback(lambda _: slots.release())

    def _score_arrivals(self) -> None:
        """Answer the arrivals that need only the n-gram tier, and queue the others."""
        requests, self._arrivals = self._arrivals, []
        with suppress(Exception):  # `_score_batch` scores them again, and isolates the cause
            scorer = self._get_scorer()
            batch = self._codec.join_requests([request.headlines for request in requests])
            if scored := scorer.score_with_ngram_tier(batch):
                self._answer_requests(requests, scored, skip_escalated=True)
        for request in requests:
            if not request.response.done():
                self._enqueue_request(request)

    def _enqueue_request(self, request: PendingRequest) -> None:
        """Queue `request` for the whole model, or refuse it if the queue is full."""
        new_count = self.queued_headline_count + len(request.headlines.values)
        if self._queue and new_count > self._max_queued_count:
            detail = f"{self.queued_headline_count} headlines are waiting for the model. Retry."
            request.set_response(RequestError("overloaded", detail))
            return
        self._queue.append(request)
        self.queued_headline_count = new_count
        self._has_queued.set()

    async def _dequeue_batch(self) -> list[PendingRequest]:
        """Remove and return the oldest requests, until they fill a batch by count or by bytes."""
        requests = []
        capacity, byte_capacity = self._get_scorer().batch_size, MAX_BATCH_BYTES
        while self._queue and capacity > 0 and byte_capacity > 0:
            request = self._queue.popleft()
            self.queued_headline_count -= len(request.headlines.values)
            has_waited = time.monotonic() - request.received_at > DISCONNECT_CHECK_SECONDS
            if has_waited and await request.is_disconnected():
                request.set_response(None)
            else:
                requests.append(request)
                capacity -= len(request.headlines.values)
                byte_capacity -= sum(map(len, request.headlines.values))
        if not self._queue:
            self._has_queued.clear()
        return requests

    async def _score_batch(self, requests: list[PendingRequest]) -> None:
        """Score `requests` with the whole model, and answer each of them.

        After an error that is not the model's, each is scored alone, so that only its cause fails.
        """
        if not requests:
            return
        loop = asyncio.get_running_loop()
        self.batch_start_times.append(time.monotonic())
        try:
            batch = self._codec.join_requests([request.headlines for request in requests])
            submit_batch = self._get_scorer().submit_batch
            pending = self._submit_thread.submit(submit_batch, batch)
            scored = await loop.run_in_executor(
                self._collect_thread, lambda: pending.result().result()
            )
            self._answer_requests(requests, scored, skip_escalated=False)
        except Exception as error:
            if len(requests) == 1 or isinstance(error, ModelError):
                self._fail_requests(requests, error)
            else:
                for request in requests:
                    await self._score_batch([request])
        finally:
            self.batch_start_times.popleft()

    def _answer_requests(
        self, requests: list[PendingRequest], scored: ScoredBatch, *, skip_escalated: bool
    ) -> None:
        """Answer `requests` from `scored`, except with `skip_escalated` the escalated singles."""
        responses = self._codec.split_results([request.headlines for request in requests], scored)
        escalated = scored.scores.escalated.tolist()
        answered_rows: list[int] = []
        for request, (response, rows) in zip(requests, responses, strict=True):
            if not (skip_escalated and rows and escalated[rows[0]]):
                request.set_response(response)
                answered_rows += rows
        self._metrics.observe_results(scored, answered_rows)

    def _fail_requests(self, requests: list[PendingRequest], error: Exception) -> None:
        """Answer `requests` with status 503, because scoring them raised `error`."""
        if isinstance(error, ModelError):
            self.model_error = error
            log.error("Scoring failed", cause=describe_error(error))
        else:  # its message may quote a headline
            stack = "".join(traceback.format_tb(error.__traceback__))
            log.error("Scoring failed", cause=type(error).__name__, stack=stack)
        for request in requests:
            request.set_response(RequestError("unavailable", "Scoring failed. Retry."))
