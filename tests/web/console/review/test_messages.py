"""The records that a decision and its undoing turn into."""

import json

from slugline.kafka.records import Record
from slugline.routing.router import TopicRouter
from slugline.web.console.recent_results import decode_result
from slugline.web.console.review.messages import build_correction, build_resent_results
from slugline_schemas.messages import Result
from slugline_schemas.reviews import ReviewEvent, ReviewItem
from slugline_schemas.taxonomy import Taxonomy
from slugline_trainer.corrections.ingestion import parse_correction
from tests.support.console import build_result_fields

LABELS = ["finance", "sports", "travel"]
HEADERS = [("label", b"sports"), ("traceparent", b"trace")]


def build_event(labels, action="decide"):
    item = ReviewItem(title="Striker buys a bank", labels=["sports"])
    return ReviewEvent(action=action, id="0" * 12, item=item, labels=labels, by="editor-1")


def resend_result(event, value, taxonomy=None, prefix="out", *, send_withdrawals=True):
    """Return the records that `event` sends for the output record `value`, a dict or bytes."""
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    record = Record("out", 3, 9, 0, b"key", value, HEADERS)
    router = TopicRouter(LABELS, taxonomy, prefix=prefix, uncertain_topic=prefix and "unsure")
    return build_resent_results(
        event, record, decode_result(record), router, taxonomy, send_withdrawals=send_withdrawals
    )


def test_without_withdrawals_a_label_topic_gets_only_results_of_its_label():
    for action, label in [("decide", "finance"), ("repeat", "finance"), ("undo", "sports")]:
        event = build_event(["finance"], action)
        records = resend_result(event, build_result_fields(), send_withdrawals=False)
        assert [record.topic for record in records] == ["out", f"out.{label}"]
        assert {json.loads(record.value)["label"] for record in records} == {label}


def test_an_overruled_result_goes_to_the_output_and_to_its_new_and_old_label_topics():
    fields = build_result_fields()
    records = resend_result(build_event(["finance"]), fields)
    assert [record.topic for record in records] == ["out", "out.finance", "out.sports"]
    for record in records:
        assert (record.key, record.partition_hint) == (b"key", 3)
        assert record.headers == [("label", b"finance"), ("traceparent", b"trace")]
        result = Result.model_validate_json(record.value)
        assert (result.label, result.confidence, result.corrected) == ("finance", 1, True)
        assert [item.label for item in result.alternatives] == ["sports", "travel"]
        assert result.origin.model_dump() == fields["origin"]


def test_an_undo_restores_the_result_in_the_same_topics():
    fields = build_result_fields()
    records = resend_result(build_event(["finance"], "undo"), fields)
    assert [record.topic for record in records] == ["out", "out.sports", "out.finance"]
    restored = json.loads(records[0].value)
    assert restored == fields | {"corrected": False, "classified_at": restored["classified_at"]}
    assert records[0].headers == HEADERS


def test_an_accepted_result_is_sent_again_only_to_reach_a_topic_that_it_missed():
    event, uncertain_result = build_event(["sports"]), build_result_fields(uncertain=True)
    assert resend_result(event, build_result_fields()) == []
    assert resend_result(event, uncertain_result, prefix=None) == []
    records = resend_result(event, uncertain_result)
    assert [record.topic for record in records] == ["out", "out.sports", "unsure"]
    assert json.loads(records[0].value)["uncertain"] is False


def test_labels_and_path_follow_the_decision():
    taxonomy = Taxonomy(entries=[{"label": "money"}, {"label": "finance", "parent": "money"}])
    fields = build_result_fields(labels=["sports"], path=["sports"])
    records = resend_result(build_event(["finance", "travel"]), fields, taxonomy)
    result = json.loads(records[0].value)
    assert (result["labels"], result["path"]) == (["finance", "travel"], ["money", "finance"])
    assert {"out.money", "out.travel"} <= {record.topic for record in records}


def test_an_enriched_record_keeps_its_own_fields():
    prefix = b'{"label":"own","price":1.10,"serial":123456789012345678901234567890,"slugline":'
    value = prefix + json.dumps(build_result_fields()).encode() + b"}"
    record = resend_result(build_event(["finance"]), value)[0]
    assert record.value.startswith(prefix)
    assert json.loads(record.value)["slugline"]["label"] == "finance"


def test_the_trainer_reads_a_correction_and_its_retraction():
    correction, retraction = (
        parse_correction(build_correction(build_event(["finance"], action), "fixes", context).value)
        for action, context in [("decide", {"publisher": "Daily Post"}), ("undo", {})]
    )
    assert (correction.label, correction.editor) == (["finance"], "editor-1")
    assert correction.publisher == "Daily Post"
    assert (correction.retracted, retraction.retracted) == (False, True)
    assert correction.correction_id == retraction.correction_id
