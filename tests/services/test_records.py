"""Workers on schema-encoded input, and with enriched output."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from slugline.kafka.topic_reader import TopicReader
from slugline.operations.shadow import run_shadow
from slugline.progress import Progress
from slugline.serving.decoding.registry_client import SchemaRegistryError
from slugline_trainer.corrections.ingestion import CorrectionConsumer
from tests.support.deployment import Deployment, http_get, wait_until
from tests.support.news import make_headlines
from tests.support.schema_registry import (
    HEADLINE_FIELDS,
    create_registry_client,
    make_avro_serializer,
    make_environment,
    make_kafka_settings,
    serialize_value,
)


def add_schema_registry(deployment, url):
    """Give the services of `deployment` the registry at `url`, and return settings that have it."""
    deployment.env |= make_environment(url)
    registry_values = make_kafka_settings(url).model_dump(exclude_unset=True)
    kafka = deployment.settings.kafka.model_copy(update=registry_values)
    return deployment.settings.model_copy(update={"kafka": kafka})


def wait_for_committed_values(deployment, topic, count):
    """Return the parsed values that committed transactions wrote, once there are `count`."""

    def read_values():
        with closing(TopicReader(deployment.settings.kafka, topic)) as reader:
            values = [json.loads(item.value) for item in reader.read_records(reader.offset_ranges)]
        return len(values) >= count and values

    return wait_until(read_values)


@pytest.mark.parametrize("exactly_once", [False, True])
def test_a_registry_outage_pauses_the_worker_and_loses_nothing(
    deployment, ngram_model, schema_registry, registry_proxy, exactly_once
):
    version = deployment.promote_checkpoint(ngram_model).version
    deployment.env |= make_environment(registry_proxy.url) | {
        "SLUGLINE_WORKER__OUTPUT": "enriched",
        "SLUGLINE_WORKER__EXACTLY_ONCE": str(exactly_once),
    }
    client, sent = create_registry_client(schema_registry.url), []

    def send_records(new_field_name):
        fields = [*HEADLINE_FIELDS, {"name": new_field_name, "type": "double", "default": 0}]
        serializer = make_avro_serializer(client, fields)
        for partition in [0, 1, 2, 3] * 5:
            sent.append({"id": len(sent), "title": "足球比赛", new_field_name: 0.25})
            value, _ = serialize_value(serializer, sent[-1])
            deployment.send_raw_record(value, partition=partition)

    worker = deployment.start_service("worker")
    send_records("first")
    wait_until(lambda: deployment.count_committed() == 20)

    registry_proxy.intercept = lambda _: (503, b"")
    send_records("second")
    send_records("first")
    wait_until(lambda: "HTTP 503" in http_get(worker.port, "/readyz")[1])
    wait_until(lambda: worker.read_metric("slugline_lag_seconds") > 0)
    assert http_get(worker.port, "/healthz")[0] == 200
    registry_proxy.intercept = None
    wait_until(lambda: deployment.count_committed() == 60)
    worker.wait_until_ready()

    # The worker stops while a request is still unanswered.
    is_requested, is_stopped = threading.Event(), threading.Event()
    registry_proxy.intercept = lambda _: (is_requested.set(), is_stopped.wait(60)) and (503, b"")
    send_records("third")
    assert is_requested.wait(60)
    assert worker.terminate_and_wait() == 0
    is_stopped.set()
    assert len(worker.find_log_events("Joined the group")) == 1
    assert not worker.find_log_events("not committed")
    assert deployment.count_committed() == 60
    assert deployment.count_records(deployment.dead_letter_topic) == 0
    enriched = wait_for_committed_values(deployment, deployment.output_topic, 60)
    assert all(fields.pop("slugline")["id"] == str(fields["id"]) for fields in enriched)
    assert sorted(enriched, key=lambda fields: fields["id"]) == sent[:60]

    if not exactly_once:  # `relabel` reads the same input, and finds its origins in the output
        registry_proxy.intercept = None
        deployment.run_cli("relabel", version, "--written-by", version)
        enriched = wait_for_committed_values(deployment, deployment.output_topic, 120)
        relabelled = [fields for fields in enriched if fields.pop("slugline").get("relabelled")]
        assert sorted(relabelled, key=lambda fields: fields["id"]) == sent[:60]


@pytest.mark.parametrize("exactly_once", [False, True])
def test_an_enriched_record_that_the_broker_refuses_is_a_dead_letter(
    deployment, ngram_model, exactly_once
):
    deployment.promote_checkpoint(ngram_model)
    for topic in (deployment.output_topic, deployment.dead_letter_topic):
        entry = ConfigEntry(
            "max.message.bytes", "5000", incremental_operation=AlterConfigOpType.SET
        )
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        deployment.admin.incremental_alter_configs([resource])[resource].result()
    page_sizes = [10, 4800, 10, 90_000, 3000, 1_000_000, 10]
    for index, size in enumerate(page_sizes):
        value = json.dumps({"id": index, "title": "足球比赛", "page": "x" * size})
        deployment.send_raw_record(value, partition=0)
    options = {"worker__output": "enriched", "worker__exactly_once": exactly_once}
    worker = deployment.start_service("worker", **options)
    wait_until(lambda: deployment.count_committed() == len(page_sizes))
    enriched = wait_for_committed_values(deployment, deployment.output_topic, 4)
    assert [fields["id"] for fields in enriched] == [0, 2, 4, 6]
    dead_letters = wait_for_committed_values(deployment, deployment.dead_letter_topic, 3)
    assert sorted(letter["origin"]["offset"] for letter in dead_letters) == [1, 3, 5]
    assert {(letter["reason"], letter["truncated"]) for letter in dead_letters} == {
        ("too_large", True)
    }
    wait_until(lambda: worker.read_metric('slugline_dead_letters_total{reason="too_large"') == 3)
    worker.wait_until_ready()


def test_two_deployments_chain_on_avro_input_while_the_first_is_shadowed(
    deployment, ngram_model, two_label_model, schema_registry, tmp_path
):
    first_version = deployment.promote_checkpoint(ngram_model).version
    candidate_version = deployment.publish_checkpoint(two_label_model)
    settings = add_schema_registry(deployment, schema_registry.url)
    serializer = make_avro_serializer(create_registry_client(schema_registry.url))
    rows = make_headlines(40, labels=["health"])
    sent = [{"id": index, "title": row.text} for index, row in enumerate(rows)]
    (tmp_path / "second").mkdir()
    with (
        closing(Deployment(deployment.stack, tmp_path / "second")) as second,
        ThreadPoolExecutor(1) as executor,
    ):
        second_version = second.promote_checkpoint(two_label_model).version
        options = {"worker__output": "enriched", "worker__exactly_once": True}
        worker = deployment.start_service("worker", **options)
        second.start_service(
            "worker",
            kafka__input_topic=deployment.output_topic,
            worker__enrich_field="urgency",
            **options,
        )
        worker.wait_until_ready()
        state, stop_event = deployment.registry.deployment_state, threading.Event()
        wait_until(state.list_workers)
        arguments = (settings, candidate_version, 1, 120, stop_event, Progress())
        shadow = executor.submit(run_shadow, *arguments, by="test")
        try:
            wait_until(lambda: worker.find_log_events("Shadowing"))
            for fields in sent:
                deployment.send_raw_record(serialize_value(serializer, fields)[0], partition=0)
            outputs = wait_for_committed_values(second, second.output_topic, len(sent))
            wait_until(lambda: (stats := state.list_workers()[0].shadow) and stats.examples)
        finally:
            stop_event.set()
        disagreements = shadow.result()["disagreements"]

    assert disagreements
    assert {example["title"] for example in disagreements} <= {row.text for row in rows}
    for fields in outputs:
        topic, urgency = fields.pop("slugline"), fields.pop("urgency")
        assert (topic["model_version"], topic["label"]) == (first_version, "health")
        assert urgency["model_version"] == second_version
        assert urgency["origin"]["topic"] == deployment.output_topic
    assert outputs == sent


def test_an_avro_correction_is_stored_after_a_registry_outage(deployment, registry_proxy):
    kafka = add_schema_registry(deployment, registry_proxy.url).kafka
    optional_types = {"editor": "string", "correction_id": "string", "retracted": "boolean"}
    fields = [{"name": name, "type": "string"} for name in ("title", "label")] + [
        {"name": name, "type": ["null", field_type], "default": None}
        for name, field_type in optional_types.items()
    ]
    serializer = make_avro_serializer(create_registry_client(registry_proxy.url), fields, "header")
    value, headers = serialize_value(serializer, {"title": "x", "label": "sports"}, "corrections")
    deployment.producer.produce(deployment.corrections_topic, value, headers=headers)
    assert deployment.producer.flush(30) == 0

    def ingest_corrections():
        with closing(CorrectionConsumer(deployment.registry, kafka)) as consumer:
            journal = deployment.registry.corrections
            return wait_until(lambda: consumer.ingest_batch() and journal.read_records_after())

    registry_proxy.intercept = lambda _: (503, b"")
    with pytest.raises(SchemaRegistryError):
        ingest_corrections()
    registry_proxy.intercept = None
    [batch] = ingest_corrections()
    [correction] = batch.corrections
    assert (correction.title, correction.label, correction.retracted) == ("x", ["sports"], False)
