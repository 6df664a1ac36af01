"""`slugline sample`, and reading its files back."""

import csv
import json
import time

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from slugline.operations.sample import clean_text, write_sample
from slugline.tables.rows import Row
from slugline.tables.writer import SUFFIXES
from slugline_trainer.data.request_files import read_training_request
from tests.support.schema_registry import (
    create_registry_client,
    make_avro_serializer,
    make_environment,
    serialize_value,
)

FORMULAS = ['=HYPERLINK("x")', "+5% growth", "-1 and falling", "@desk hello", "'=quoted"]
TEXTS = st.text("=+-@'\",;|\t\n\r\x00\x85\\ a1._标", max_size=12).map(clean_text).filter(bool)


def read_back(path):
    return read_training_request(path, taxonomy="news").rows


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(items=st.lists(st.tuples(TEXTS, st.none() | TEXTS), min_size=1, max_size=5))
@example(items=[(text, None) for text in [*FORMULAS, "NA", "007", '"A", b']])
def test_train_reads_a_sample_back_exactly(tmp_path, suffix, items):
    rows = [
        Row(0, title, body=body and f"{body} body", publisher=body and "Wire")
        for title, body in items
    ]
    path = tmp_path / f"sample{suffix}"
    write_sample(path, rows)
    assert [row._replace(line=0) for row in read_back(path)] == rows


def test_no_cell_of_a_csv_file_is_a_formula(tmp_path):
    path = tmp_path / "sample.csv"
    write_sample(path, [Row(0, text) for text in FORMULAS])
    header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    assert header == ["title", "label"]
    assert rows == [[f"'{text}", ""] for text in FORMULAS]


def test_the_newest_distinct_headlines_of_every_topic_are_written(
    deployment, schema_registry, tmp_path
):
    avro_topic = f"{deployment.group}.avro"
    deployment.create_topic(avro_topic)
    env = make_environment(schema_registry.url)
    env["SLUGLINE_KAFKA__INPUT_TOPIC"] = f"{deployment.input_topic},{avro_topic}"
    path = tmp_path / "sample.csv"

    def run_sample(*flags, **options):
        arguments = ("sample", "--out", path, "--json", *flags)
        return json.loads(deployment.invoke_cli(*arguments, env=env, **options))

    assert "There are no headlines" in run_sample(expect_success=False)["error"]
    assert not path.exists()

    serializer = make_avro_serializer(create_registry_client(schema_registry.url))
    titles = [f"Story {number} ends" for number in range(700)]
    start_time = int(time.time() * 1000) - 10_000
    for number, title in enumerate(titles):
        topic, value = deployment.input_topic, json.dumps({"title": title})
        if number % 3 == 0:
            topic = avro_topic
            value, _ = serialize_value(serializer, {"id": number, "title": title})
        deployment.producer.produce(topic, value, partition=0, timestamp=start_time + number)
    copy = json.dumps({"title": "STORY 5  ends"})
    for value in (copy, b"{", None):
        deployment.send_raw_record(value, partition=1, timestamp=start_time - 1)

    outcome = run_sample()
    assert (outcome["headlines"], outcome["records"]) == (700, 703)
    assert outcome["invalid"] == {"not_json": 1}
    assert [row.text for row in read_back(path)] == titles
    assert run_sample("--count", 250)["records"] < 703
    assert [row.text for row in read_back(path)] == titles[-250:]
    groups = deployment.admin.list_consumer_groups().result().valid
    assert not [group for group in groups if deployment.group in group.group_id]
