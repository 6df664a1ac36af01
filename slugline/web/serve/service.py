"""`slugline serve`: assembles the parts of the server, and starts and stops them."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

import structlog

from slugline.classifier.classifier import Classifier
from slugline.classifier.engines.devices import resolve_device
from slugline.process.garbage_collection import GarbageCollector, reduce_collection_frequency
from slugline.settings import Settings
from slugline.web.serve.app import ServeApp
from slugline.web.serve.metrics import ServeMetrics
from slugline.web.serve.models import FixedModel, ModelSource, ReleaseFollower
from slugline.web.server import format_url, open_server_socket, run_server

# After a stop, requests are still accepted for this long, while a load balancer withdraws the port.
DRAIN_SECONDS = 1
GARBAGE_COLLECTION_INTERVAL_SECONDS = 1
# The live model, and the previous one for a rollback.
RESIDENT_MODEL_COUNT = 2

log = structlog.get_logger()


def run_serve(
    settings: Settings, stop: threading.Event, load_model: Callable[[], Classifier] | None = None
) -> None:
    """Classify over HTTP until `stop` is set. Blocks.

    It serves the classifier that `load_model` returns, or else follows the desired release. Raises
    `SluglineError` if it cannot listen, and `ModelError` if the live model stops working.
    """
    if settings.worker.device == "cuda":
        resolve_device("cuda")
    metrics = ServeMetrics()
    with ExitStack() as cleanup:
        listener = open_server_socket(
            settings.serve.host,
            settings.serve.port,
            section="serve",
            is_authenticated=settings.serve.token is not None,
            credential_setting="serve.token",
        )
        cleanup.enter_context(listener)
        port = listener.getsockname()[1]
        models: ModelSource
        if load_model:
            models = FixedModel(load_model(), settings, metrics)
        else:
            models = ReleaseFollower(settings, metrics, port)
            cleanup.enter_context(models.run_background_threads())
        app = ServeApp(settings, models, metrics, stop)
        threading.Thread(target=_collect_garbage, args=(stop,), name="gc", daemon=True).start()
        log.info("Started", url=format_url(listener), http_port=port)
        grace_seconds = settings.worker.grace_seconds
        run_server(app, listener, stop, grace_seconds=grace_seconds, drain_seconds=DRAIN_SECONDS)
    if app.batcher.model_error:
        raise app.batcher.model_error
    log.info("Stopped")


def _collect_garbage(stop: threading.Event) -> None:
    """Collect garbage at intervals, so that replaced models are freed. Blocks until `stop`."""
    reduce_collection_frequency()
    collector = GarbageCollector()
    collector.freeze_imported_objects()
    while not stop.wait(GARBAGE_COLLECTION_INTERVAL_SECONDS):
        collector.collect_garbage(RESIDENT_MODEL_COUNT)
