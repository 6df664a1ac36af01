"""Learning a topic's size limit from a refusal, and diverting the records above it."""

import json

import pytest
from kafka.errors import MessageSizeTooLargeError

from slugline.classifier.classifier import Classifier
from slugline.kafka.admin.cluster import TopicStorage
from slugline.kafka.producer import DeliveryError
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.scorer import Scorer
from slugline.serving.serializer import serialize_batch
from slugline.settings import Settings, WorkerSettings
from slugline_worker import size_limits
from slugline_worker.size_limits import SizeLimits, reject_rows
from tests.support.records import make_records

TOPIC = Settings().kafka.output_topic
PAGE_SIZES = [10, 50_000, 5000, 100_000]


@pytest.fixture
def refuse_batch(ngram_model, monkeypatch):
    """Return a function that refuses a batch, and returns what is sent in the next attempt."""

    def refuse(configs, failed_topics=(TOPIC,), **options):
        storage = {TOPIC: TopicStorage(1, configs)}
        monkeypatch.setattr(size_limits, "describe_topic_storage", lambda *_: storage)
        settings = Settings(worker=WorkerSettings(**options))
        values = [json.dumps({"title": "t", "page": "x" * size}).encode() for size in PAGE_SIZES]
        batch = RecordDeserializer(settings.worker).deserialize_batch(make_records(values))
        scored = Scorer(Classifier(ngram_model)).score_batch(batch)
        [results] = serialize_batch(scored, settings)
        outgoing = [results, results.select_rows([0, 3], "copies")]
        limits = SizeLimits(settings)
        causes = dict.fromkeys(failed_topics, MessageSizeTooLargeError())
        limits.learn_limits(DeliveryError(outgoing, causes))
        return scored, *limits.divert_results(outgoing, scored)

    return refuse


def test_an_oversized_record_and_its_copies_become_one_dead_letter(refuse_batch):
    scored, outgoing, rejects = refuse_batch({"max.message.bytes": "4000"}, output="enriched")
    assert [len(records) for records in outgoing] == [1, 1, 3]
    assert [json.loads(value)["origin"]["offset"] for value in outgoing[2].values] == [1, 2, 3]
    observed = reject_rows(scored, rejects)
    assert (len(observed.label_indices), observed.batch.record_count) == (1, 4)


def test_a_plain_result_is_diverted_only_if_carried_fields_made_it_large(refuse_batch):
    _, _, rejects = refuse_batch({"max.message.bytes": "100"}, carry_fields=["page"])
    assert list(rejects) == [1, 3]


def test_an_unreadable_limit_is_estimated_from_the_largest_record(refuse_batch):
    assert list(refuse_batch({}, output="enriched")[2]) == [3]


def test_no_limit_is_estimated_while_a_label_topic_may_be_the_cause(refuse_batch):
    assert not refuse_batch({}, (TOPIC, "copies"), output="enriched")[2]


def test_a_limit_expires_so_that_a_raised_one_takes_effect(refuse_batch, monkeypatch):
    monkeypatch.setattr(size_limits, "LIMIT_LIFETIME_SECONDS", 0)
    assert not refuse_batch({"max.message.bytes": "4000"}, output="enriched")[2]
