"""The ASGI application: its routes, its probes and its background tasks."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from slugline.settings import Settings
from slugline.web.serve.batcher import Batcher
from slugline.web.serve.endpoint import ClassifyEndpoint
from slugline.web.serve.metrics import ServeMetrics
from slugline.web.serve.models import ModelSource
from slugline.web.serve.openapi import build_openapi_document

MODEL_CHECK_INTERVAL_SECONDS = 0.05
# A batch holds whole requests, so it can take much longer than a worker's.
STALL_TIMEOUT_SECONDS = 300


class ServeApp(Starlette):
    """Classifies with the model from `models`, and sets `stop` if that model stops working."""

    def __init__(
        self, settings: Settings, models: ModelSource, metrics: ServeMetrics, stop: threading.Event
    ) -> None:
        self._models = models
        self._metrics = metrics
        self._stop = stop
        self._document = build_openapi_document(settings)
        self.batcher = Batcher(models.get_scorer, settings, metrics)
        metrics.queued_headlines.set_function(lambda: self.batcher.queued_headline_count)
        metrics.ready.set_function(lambda: self.check_readiness() is None)
        classify = ClassifyEndpoint(settings.serve, models, self.batcher, metrics)
        routes = [
            Route("/classify", classify, methods=["POST"]),
            _create_probe_route("/healthz", self.check_liveness),
            _create_probe_route("/readyz", self.check_readiness),
            Route("/metrics", self._get_metrics),
            Route("/openapi.json", self._get_document),
        ]
        super().__init__(routes=routes, lifespan=self._run_tasks)

    def check_liveness(self) -> str | None:
        """Return why the process needs a restart, or None."""
        start_times = self.batcher.batch_start_times
        if start_times and time.monotonic() - start_times[0] > STALL_TIMEOUT_SECONDS:
            return f"Scoring has stalled: a batch has waited for over {STALL_TIMEOUT_SECONDS} s."
        return None

    def check_readiness(self) -> str | None:
        """Return why the process should get no requests, or None."""
        if self._stop.is_set():
            return "The server is stopping."
        return self._models.check_model() or self.check_liveness()

    async def _get_metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _get_document(self, _: Request) -> Response:
        return JSONResponse(self._document)

    @asynccontextmanager
    async def _run_tasks(self, _: Starlette) -> AsyncIterator[None]:
        """Run the batcher and watch the model while the server runs."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.batcher.run()), group.create_task(self._watch_model())]
            try:
                yield
            finally:
                self._stop.set()  # if a task has failed, no request can be answered
            for task in tasks:
                task.cancel()

    async def _watch_model(self) -> None:
        """Make each new model live even if no request arrives, until a model stops working."""
        while not self.batcher.model_error:
            if self._models.check_model() is None:
                self._models.get_scorer()
            await asyncio.sleep(MODEL_CHECK_INTERVAL_SECONDS)
        self._stop.set()


def _create_probe_route(path: str, check_health: Callable[[], str | None]) -> Route:
    """Return a route that answers 200, or 503 with the reason that `check_health` returns."""

    async def get_probe(_: Request) -> Response:
        reason = check_health()
        status = HTTPStatus.SERVICE_UNAVAILABLE if reason else HTTPStatus.OK
        return PlainTextResponse(f"{reason or 'ok'}\n", status)

    return Route(path, get_probe)
