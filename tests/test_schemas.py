"""The generated schemas are up to date, and match the records that Slugline reads and writes."""

import json
import runpy
from pathlib import Path

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import ValidationError

from slugline.kafka.topics import get_configured_topics, get_label_topic
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import KafkaSettings, WorkerSettings
from slugline_schemas.messages import Correction
from tests.support.deployment import run_cli, wait_until
from tests.support.news import make_multi_label_headlines
from tests.support.records import make_records

SCHEMA_DIRECTORY = Path(__file__).parents[1] / "schemas"
ASYNCAPI = json.loads((SCHEMA_DIRECTORY / "asyncapi.json").read_text())
TRACE_HEADERS = {"traceparent": "00-ab-cd-01"}
TEXT_FIELD_CASES = [
    {"title": "足球"},
    {"headline": "足球"},
    {"text": "足球"},
    {"title": "足球", "text": 7},
    {"title": None, "text": "足球"},
    {"title": " ", "headline": "足球"},
    {"title": "\u3000"},
    {"title": ""},
    {"title": 7},
    {"name": "足球"},
]


def load_validator(name):
    schema = json.loads((SCHEMA_DIRECTORY / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def assert_valid(value, name):
    """Validate strictly: readers allow new fields, but Slugline must describe all of its own."""
    schema = load_validator(name).schema
    Draft202012Validator(schema | {"additionalProperties": False}).validate(value)


def validate_record(record, name, channel):
    """Validate a Kafka record's value, key and headers, and return the parsed value."""
    value = json.loads(record.value())
    assert_valid(value, name)
    (message_name,) = ASYNCAPI["channels"][channel]["messages"]
    message = ASYNCAPI["components"]["messages"][message_name]
    headers = {header: data.decode() for header, data in record.headers()}
    Draft7Validator(ASYNCAPI | message["payload"]).validate(value)
    Draft7Validator(message["headers"] | {"additionalProperties": False}).validate(headers)
    assert record.key() == b"story"
    assert TRACE_HEADERS.items() <= headers.items()
    return value


def test_the_committed_files_are_what_make_schemas_writes(tmp_path):
    runpy.run_path(SCHEMA_DIRECTORY / "generate.py")["write_files"](tmp_path)
    written, committed = (
        {file.name: file.read_text() for file in directory.glob("*.json")}
        for directory in (tmp_path, SCHEMA_DIRECTORY)
    )
    assert committed == written, "Run `make schemas`."


def test_asyncapi_names_every_topic():
    kafka = KafkaSettings()
    addresses = {
        channel["address"].format(label="sports") for channel in ASYNCAPI["channels"].values()
    }
    assert addresses == {
        *get_configured_topics(kafka),
        get_label_topic(kafka.output_topic, "sports"),
    }


@pytest.mark.parametrize(
    "fields",
    [
        *TEXT_FIELD_CASES,
        *(
            {"title": "a", "id": value}
            for value in ("a1", 7, 1.5, 10**30, None, True, [], "x" * 1025)
        ),
        *({"title": "a", "body": body} for body in ("b", None, {"html": "b"})),
        {"title": "a", "source": "wire"},
        ["title"],
    ],
)
def test_the_headline_schema_accepts_exactly_what_the_worker_does(fields):
    records = make_records([json.dumps(fields).encode()])
    accepted = bool(RecordDeserializer(WorkerSettings()).deserialize_batch(records).titles)
    assert load_validator("headline").is_valid(fields) == accepted


@pytest.mark.parametrize(
    "fields",
    [
        *(text | {"label": "sports"} for text in TEXT_FIELD_CASES),
        *({"title": "a", "label": label} for label in (["a", "b"], [], "", None, 7)),
        {"title": "a"},
    ],
)
def test_the_correction_schema_accepts_exactly_what_its_model_does(fields):
    try:
        accepted = bool(Correction.model_validate(fields))
    except ValidationError:
        accepted = False
    assert load_validator("correction").is_valid(fields) == accepted


def test_what_a_worker_writes_follows_the_schemas(deployment, ngram_model, multi_label_model):
    def send_values(*values):
        for value in values:
            data = value if isinstance(value, bytes) else json.dumps(value)
            deployment.send_raw_record(data, key="story", headers=TRACE_HEADERS)

    deployment.promote_checkpoint(ngram_model)
    send_values(
        {"id": 7, "title": "足球比赛冠军", "desk": {"city": "北京"}}, {"text": "lorem " * 999}
    )
    send_values(b"\xff", b"{", [], {}, {"title": "a", "id": []}, {"title": "a" * 2**20})
    worker = deployment.start_service(
        "worker", worker__carry_fields="desk", worker__label_topics=True
    )
    deployment.read_values(deployment.output_topic, 2)
    version = deployment.promote_checkpoint(multi_label_model).version
    wait_until(
        lambda: (
            [heartbeat.version for heartbeat in deployment.registry.deployment_state.list_workers()]
            == [version]
        )
    )
    send_values({"title": make_multi_label_headlines(3)[2].text})
    deployment.read_values(deployment.output_topic, 3)
    assert worker.terminate_and_wait() == 0

    single_label, long_text, multi_label = (
        validate_record(record, "result", "results")
        for record in deployment.read_messages(deployment.output_topic)
    )
    assert (single_label["carried"], long_text["id"]) == ({"desk": {"city": "北京"}}, None)
    assert len(multi_label["labels"]) == 2
    assert_valid(single_label | {"relabelled": True}, "result")
    assert not load_validator("result").is_valid(single_label | {"confidence": 2})
    first = deployment.read_messages(get_label_topic(deployment.output_topic, "sports"))[0]
    assert validate_record(first, "result", "resultsByLabel") == single_label
    dead_letters = [
        validate_record(record, "dead-letter", "deadLetters")
        for record in deployment.read_messages(deployment.dead_letter_topic)
    ]
    assert len({letter["reason"] for letter in dead_letters}) == 6


def test_what_classify_prints_follows_the_result_schema(ngram_model):
    text = '{"id": 1, "title": "足球"}\n{"title": "lorem"}\n'
    first, second = run_cli("classify", "--model", ngram_model, stdin=text).stdout.splitlines()
    assert_valid(json.loads(first), "result")
    assert_valid(json.loads(second), "result")
