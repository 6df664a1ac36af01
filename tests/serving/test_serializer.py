"""The JSON of results, and the topics that they are addressed to."""

import numpy as np
import orjson
from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.cascade import Scores
from slugline.classifier.results import build_results
from slugline.kafka.record_format import decode_headers
from slugline.kafka.topics import get_label_topic
from slugline.routing.router import TopicRouter
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.scorer import ScoredBatch
from slugline.serving.serializer import serialize_batch
from slugline.settings import Settings, WorkerSettings
from tests.support.records import make_records, make_title_batch

TEXTS = st.text(alphabet='a"\\,\n ]}%新\x00😀\u2028', max_size=8)
TITLES = (TEXTS | st.just("长" * 2000)).map("x{}".format)


@given(
    st.lists(st.tuples(st.none() | TEXTS, TITLES), min_size=1, max_size=5),
    st.lists(TEXTS, min_size=1, max_size=6, unique=True),
    st.tuples(st.booleans(), st.booleans(), st.booleans(), st.sampled_from([None, "id"])),
    st.integers(0, 1000),
)
def test_the_serializer_writes_the_json_of_the_classifiers_dicts(rows, labels, options, seed):
    is_multi_label, is_relabelled, carries_fields, topic_id = options
    settings = Settings(worker=WorkerSettings(carry_fields=["id"] * carries_fields))
    values = [orjson.dumps({"id": row_id, "title": title}) for row_id, title in rows]
    records = make_records(values, topic_id=topic_id, partition=7)
    batch = RecordDeserializer(settings.worker).deserialize_batch(records)
    generator, shape = np.random.default_rng(seed), (len(rows), len(labels))
    probabilities = generator.choice([0, 1, 0.5, 0.00005, *generator.random(4)], shape)
    probabilities = probabilities.astype(np.float32)
    escalated, uncertain = generator.random((2, len(rows))) < 0.5
    scores = Scores(
        probabilities, escalated, uncertain, probabilities > 0.3 if is_multi_label else None
    )

    paths = tuple((labels[0], label) for label in labels) if seed % 2 else None
    scored = ScoredBatch(batch, scores, tuple(labels), "v", paths=paths)
    (outgoing,) = serialize_batch(scored, settings, relabelled=is_relabelled)

    for row, expected in enumerate(build_results(batch.titles, scores, labels, "v", paths=paths)):
        ranking = np.argsort(-probabilities[row], kind="stable")
        confidences = probabilities[row].astype(float).round(4)
        assert [
            (entry["label"], entry["confidence"]) for entry in (expected, *expected["alternatives"])
        ] == [(labels[index], confidences[index]) for index in ranking[:4]]
        if is_multi_label:
            assert expected["labels"] == [labels[i] for i in ranking if probabilities[row, i] > 0.3]
        expected["id"] = rows[row][0]
        expected["classified_at"] = orjson.loads(outgoing.values[row])["classified_at"]
        if is_relabelled:
            expected["relabelled"] = True
        expected["origin"] = {"topic": "in", "partition": 7, "offset": row}
        if topic_id:
            expected["origin"]["topic_id"] = topic_id
        if carries_fields:
            expected["carried"] = {"id": rows[row][0]}
        assert outgoing.values[row] == orjson.dumps(expected)
        assert decode_headers(outgoing.encoded_headers[row]) == [
            ("label", expected["label"].encode()),
            ("model_version", b"v"),
        ]


def test_a_labels_topic_gets_each_result_that_passes_that_labels_threshold():
    probabilities = np.array([[0.9, 0.1], [0.3, 0.45], [0.2, 0.1], [0.9, 0.8]], np.float32)
    is_confident = probabilities >= [0.5, 0.4]
    is_uncertain = ~is_confident.any(axis=1)
    is_selected = is_confident | (probabilities == probabilities.max(axis=1, keepdims=True))
    scores = Scores(probabilities, np.zeros(4, bool), is_uncertain, is_selected, is_confident)
    router = TopicRouter("ab", prefix="news.labelled")
    scored = ScoredBatch(make_title_batch("wxyz"), scores, ("a", "b"), "v", router=router)
    outgoing = serialize_batch(scored, Settings())
    assert {
        records.topic: "".join(orjson.loads(value)["title"] for value in records.values)
        for records in outgoing
    } == {"news.labelled": "wxyz", "news.labelled.a": "wz", "news.labelled.b": "xz"}


@given(st.sets(st.text(min_size=1, max_size=200), min_size=2, max_size=20))
def test_each_label_has_a_distinct_valid_topic_name(labels):
    topics = {get_label_topic("o" * 140, label) for label in labels}
    assert len(topics) == len(labels)
    for topic in topics:
        assert len(topic) <= 249
        assert topic.isascii()
        assert all(character.isalnum() or character in "._-" for character in topic)


def test_label_topics_are_named_as_documented():
    labels = ["sports", "Sci/Tech", "体育"]
    assert [get_label_topic("news.labelled", label) for label in labels] == [
        "news.labelled.sports",
        "news.labelled.Sci-Tech-a88dd4d2",
        "news.labelled.ef7be5be",
    ]
