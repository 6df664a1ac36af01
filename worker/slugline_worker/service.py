"""`slugline worker`: assembles the parts of one worker, and starts and stops its threads."""

import threading
import time
from contextlib import ExitStack
from functools import partial

import structlog

from slugline.classifier.engines.devices import resolve_device
from slugline.errors import ServiceUnavailableError
from slugline.kafka.admin.broker_version import require_safe_transactions
from slugline.kafka.consumer import GroupConsumer, TransactionalConsumer
from slugline.kafka.groups import inherit_worker_offsets
from slugline.kafka.inputs import is_input_topic, list_input_topics
from slugline.kafka.producer import Producer
from slugline.kafka.topics import get_worker_topics, require_topics
from slugline.kafka.transactions import TransactionalProducer, TransactionError
from slugline.notifications.dispatcher import dispatch_in_background
from slugline.process.garbage_collection import GarbageCollector, reduce_collection_frequency
from slugline.registry.registry import Registry
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.health_endpoints import serve_health_endpoints
from slugline.serving.heartbeat import build_heartbeat, generate_process_id, send_heartbeats
from slugline.serving.pipeline import Pipeline
from slugline.serving.reloader import Reloader
from slugline.settings import Settings
from slugline_schemas.workers import Heartbeat
from slugline_worker.delivery import Delivery, TransactionalDelivery
from slugline_worker.health import WorkerHealth
from slugline_worker.loop import ConsumerLoop
from slugline_worker.monitoring.lag import LagMonitor
from slugline_worker.monitoring.metrics import WorkerMetrics
from slugline_worker.monitoring.shadow import ShadowScorer
from slugline_worker.monitoring.traffic import TrafficMonitor

RECONNECT_DELAY_SECONDS = 1
THREAD_JOIN_TIMEOUT_SECONDS = 3
# The live model, and the previous one for a rollback.
RESIDENT_MODEL_COUNT = 2

log = structlog.get_logger()


def check_prerequisites(settings: Settings) -> None:
    """Raise `SluglineError` unless Kafka has the topics and supports the delivery mode.

    A mistake in the settings thus fails at startup, whereas a later outage is retried.
    """
    require_topics(settings.kafka, get_worker_topics(settings.kafka))
    if settings.worker.exactly_once:
        require_safe_transactions(settings.kafka)
    input_topics = list_input_topics(settings)
    if not input_topics:
        log.warning("No topic matches yet", input_pattern=settings.kafka.input_pattern)
    inherit_worker_offsets(settings.kafka, input_topics)


class Worker:
    """One member of the consumer group. It runs until `stop` is set.

    The calling thread runs the consumer loop. Only the background threads (heartbeat, reload and
    shadow) use Redis, so a Redis outage cannot delay a record.
    """

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self.id = generate_process_id()
        self._settings = settings
        self._stop = stop
        self._stop_background = threading.Event()
        self._heartbeat_due = threading.Event()
        self._registry = Registry(settings)
        # It outlives each connection to Kafka, so that its schemas are fetched once.
        self._deserializer = RecordDeserializer(settings.worker, settings.kafka)
        self._health = WorkerHealth()
        self._metrics = WorkerMetrics()
        self._reloader = Reloader(self._registry, settings, self._metrics, self._heartbeat_due.set)
        self._garbage_collector = GarbageCollector()
        self._lag = LagMonitor()
        self._traffic = TrafficMonitor(self._lag, settings, self._registry.connection)
        self._shadow = ShadowScorer(self._registry, settings, self._metrics, self._lag)

    def run(self) -> None:
        """Run as a standalone process, with its own health endpoints. Blocks until `stop`."""
        if self._settings.worker.device == "cuda":
            resolve_device("cuda")
        check_prerequisites(self._settings)
        with serve_health_endpoints(
            self._settings.worker, self.check_liveness, self.check_readiness, self._metrics.registry
        ) as http_port:
            self.process_records(http_port)

    def process_records(self, http_port: int) -> None:
        """Wait for a model, then label records until `stop`, reconnecting after any Kafka outage.

        `http_port` is the port of the health endpoints, for the log and the heartbeat. Raises
        `ModelError` if the live model stops working.
        """
        reduce_collection_frequency()
        log.info("Started", worker=self.id, http_port=http_port)
        with ExitStack() as cleanup:
            cleanup.enter_context(dispatch_in_background(self._settings))
            self._start_background_threads(http_port, cleanup)
            # Joining the group with no model would take partitions from workers that have one.
            while self._reloader.loaded_scorer is None and not self._stop.is_set():
                self._health.record_progress()
                time.sleep(0.02)
            self._garbage_collector.freeze_imported_objects()
            while not self._stop.is_set():
                self._health.record_progress()
                try:
                    self._connect_and_consume()
                except ServiceUnavailableError as error:
                    log.warning("Reconnecting to Kafka", cause=str(error))
                    self._health.consumer_error = str(error)
                    self._health.scoring_since = None
                    time.sleep(RECONNECT_DELAY_SECONDS)
        log.info("Stopped")

    def check_liveness(self) -> str | None:
        """Return why the worker needs a restart, or None. Any thread may call it."""
        return self._health.check_liveness(time.monotonic())

    def check_readiness(self) -> str | None:
        """Return why the worker cannot process records, or None. Any thread may call it."""
        if self._stop.is_set():
            return "The worker is stopping."
        if self._reloader.live_scorer is None:
            failure = self._reloader.failure
            return failure.message if failure else "The worker is loading a model."
        return self._health.check_readiness(time.monotonic())

    def _start_background_threads(self, http_port: int, cleanup: ExitStack) -> None:
        """Start the heartbeat, reload and shadow threads, which stop when `cleanup` exits."""
        stop = self._stop_background
        get_heartbeat = partial(self._prepare_heartbeat, http_port)
        heartbeat_args = (self._registry.deployment_state, get_heartbeat, self._heartbeat_due, stop)
        threads = [
            threading.Thread(target=send_heartbeats, args=heartbeat_args, name="heartbeat"),
            # These are daemons, so that a slow download cannot delay a stop.
            threading.Thread(target=self._reloader.run, args=(stop,), name="reload", daemon=True),
            threading.Thread(target=self._shadow.run, args=(stop,), name="shadow", daemon=True),
        ]
        for thread in threads:
            thread.start()
            cleanup.callback(thread.join, THREAD_JOIN_TIMEOUT_SECONDS)
        cleanup.callback(self._heartbeat_due.set)
        cleanup.callback(stop.set)

    def _connect_and_consume(self) -> None:
        """Run the loop on new Kafka clients until `stop`, or raise `ServiceUnavailableError`.

        A new consumer starts from the committed offsets, so a failed one loses no record.
        """
        settings = self._settings
        consumer_class = TransactionalConsumer if settings.worker.exactly_once else GroupConsumer
        is_match = partial(is_input_topic, settings) if settings.kafka.input_pattern else None
        with ExitStack() as cleanup:
            consumer = consumer_class(settings.kafka, self._metrics, is_match)
            self._health.consumer_error = None
            pipeline = Pipeline()
            # The worker leaves its group before it waits for a model that may have hung.
            cleanup.callback(pipeline.wait_until_idle, settings.worker.grace_seconds)
            cleanup.callback(consumer.close)
            delivery = self._create_delivery(consumer)
            cleanup.callback(delivery.close)
            cleanup.callback(pipeline.close)
            self._lag.attach_consumer(consumer, pipeline)
            while not self._stop.is_set():
                loop = ConsumerLoop(
                    consumer=consumer,
                    deserializer=self._deserializer,
                    activate_latest_scorer=self._reloader.activate_latest_scorer,
                    deliver_batch=delivery.deliver_batch,
                    pipeline=pipeline,
                    health=self._health,
                    time_stage=self._metrics.time_stage,
                    stop=self._stop,
                    grace_seconds=settings.worker.grace_seconds,
                )
                try:
                    loop.run()
                except TransactionError:
                    assert isinstance(consumer, TransactionalConsumer)
                    pipeline.reset_after_failure()
                    consumer.rewind()

    def _create_delivery(self, consumer: GroupConsumer) -> Delivery:
        """Return a delivery on a new producer, transactional if `worker.exactly_once` is set."""
        settings, kafka = self._settings, self._settings.kafka
        observers = (
            self._metrics.observe_batch,
            self._traffic.observe_batch,
            self._shadow.observe_batch,
        )
        if not settings.worker.exactly_once:
            return Delivery(Producer(kafka), settings, self._health, self._metrics, observers)
        transactional_id = f"{kafka.group}.{self.id}"
        producer = TransactionalProducer(
            kafka, transactional_id, kafka.transaction_timeout_seconds, consumer.get_offset_metadata
        )
        return TransactionalDelivery(producer, settings, self._health, self._metrics, observers)

    def _prepare_heartbeat(self, http_port: int) -> Heartbeat:
        """Return the worker's current state, and update the gauges from it.

        It also collects garbage, which would otherwise keep replaced models in memory.
        """
        self._garbage_collector.collect_garbage(RESIDENT_MODEL_COUNT + self._shadow.has_session)
        settings, scorer = self._settings, self._reloader.live_scorer
        heartbeat = build_heartbeat(
            self._reloader,
            error=self._health.kafka_error,
            id=self.id,
            ready=self.check_readiness() is None,
            http_port=http_port,
            input_topics=sorted({topic for topic, _ in self._lag.assigned_partitions}),
            label_topics=settings.kafka.output_topic if settings.worker.label_topics else None,
            named_topics=settings.worker.named_topics,
            traffic=self._traffic.collect_stats(scorer.classifier if scorer else None),
            shadow=self._shadow.get_stats(),
        )
        self._metrics.update_gauges(heartbeat)
        return heartbeat
