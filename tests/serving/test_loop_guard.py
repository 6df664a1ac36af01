"""Records that come back to the deployment that wrote them."""

import json

import pytest

from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import KafkaSettings, WorkerSettings
from tests.support.records import make_records


def make_message(origin_topic, **fields):
    return {"schema_version": 1, "origin": {"topic": origin_topic}, **fields}


def deserialize_with_pattern(record):
    deserializer = RecordDeserializer(WorkerSettings(), KafkaSettings(input_pattern=r"news\..*"))
    values = [json.dumps(value).encode() for value in ({"title": "Fresh"}, record)]
    return deserializer.deserialize_batch(make_records(values))


@pytest.mark.parametrize(
    "record",
    [
        make_message("news.labelled", title="Old"),
        make_message("news.labelled.sports", title="Old"),
        make_message("news.dead-letters", reason="no_text"),
        {"title": "Old", "urgency": make_message("news.labelled")},
        {"title": "Old", "slugline": make_message("b", previous=make_message("news.labelled"))},
    ],
)
def test_a_descendant_of_the_deployments_output_is_skipped(record):
    batch = deserialize_with_pattern(record)
    assert (batch.titles, batch.rejects, batch.tombstone_count) == (["Fresh"], [], 1)


@pytest.mark.parametrize(
    "record",
    [
        make_message("news.wires", title="Old"),
        {"title": "Old", "slugline": make_message("news.wires")},
        {"title": "Old", "origin": {"topic": "news.labelled"}},
        {"title": "Old", "schema_version": 1, "origin": "Paris"},
    ],
)
def test_an_upstream_result_or_a_users_own_origin_is_labelled(record):
    assert deserialize_with_pattern(record).titles == ["Fresh", "Old"]
