"""Enriched records, and reading the result out of them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.classifier import Classifier
from slugline.kafka.record_format import decode_headers
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.scorer import Scorer
from slugline.serving.serializer import serialize_batch
from slugline.settings import Settings, WorkerSettings
from slugline_schemas.messages import MAX_ENRICHED_INPUT_BYTES, Result
from slugline_schemas.results import parse_result, update_result
from tests.support.records import make_records

EXACT_MEMBERS = b'"z":12345678901234567890123456789,"a":[1.10,-0,1E+2,0.1000000000000000055]'


@pytest.fixture(scope="module")
def write_output(ngram_model):
    """Return a function from input values and worker settings to the outgoing columns."""
    classifier = Classifier(ngram_model)

    def write(*values, headers=(), **options):
        settings = Settings(worker=WorkerSettings(**{"output": "enriched"} | options))
        records = make_records(values, headers=headers)
        batch = RecordDeserializer(settings.worker).deserialize_batch(records)
        return serialize_batch(Scorer(classifier).score_batch(batch), settings)

    return write


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf", b"\0\0\0\0\x15"])
def test_the_input_is_kept_byte_for_byte(write_output, prefix):
    members = b'{ "title" : "\\u8db3\\u7403",\n' + EXACT_MEMBERS + b',"a":null '
    [output] = write_output(prefix + members + b"}\n")
    assert output.values[0].startswith(members + b',"slugline":{')
    result = Result.model_validate(json.loads(output.values[0])["slugline"])
    assert (result.title, result.origin.offset) == ("足球", 0)


@given(
    st.lists(st.dictionaries(st.sampled_from(["a", "}", 'k"']), st.integers() | st.text())),
    st.sampled_from(["slugline", "a", 'k"', "title", "carried"]),
)
def test_no_value_is_lost_under_any_field_name(write_output, documents, field_name):
    documents = [fields | {"title": "x"} for fields in [{}, *documents]]
    values = [json.dumps(fields).encode() for fields in documents]
    [output] = write_output(*values, enrich_field=field_name)
    for fields, value in zip(documents, output.values, strict=True):
        enriched = json.loads(value)
        result = enriched.pop(field_name)
        assert parse_result(value)["origin"] == result["origin"]
        assert (
            enriched | ({field_name: result["previous"]} if "previous" in result else {}) == fields
        )


def test_a_second_deployment_reads_the_output_of_the_first(write_output):
    [first] = write_output(b'{"title":"x",' + EXACT_MEMBERS + b"}")
    [second] = write_output(*first.values, enrich_field="urgency", carry_fields=["slugline.label"])
    assert second.values[0].startswith(first.values[0][:-1] + b',"urgency":')
    topic_label = parse_result(first.values[0])["label"]
    assert parse_result(second.values[0])["carried"] == {"slugline.label": topic_label}

    [repeated] = write_output(*first.values)
    assert repeated.values[0].startswith(b'{"title":"x",' + EXACT_MEMBERS + b',"slugline":')
    assert parse_result(repeated.values[0])["previous"] == parse_result(first.values[0])


def test_plain_text_becomes_a_title(write_output):
    [output] = write_output(b' say "x"\n', plain_text=True, text_field="ignored")
    fields = json.loads(output.values[0])
    assert (fields["title"], fields["slugline"]["title"]) == (' say "x"\n', 'say "x"')


def test_the_largest_records_fit_any_broker_as_results_or_as_dead_letters(write_output):
    title = json.dumps("\x02" * 2000).encode()
    template = b'{"id":"%b","title":%b,"page":"%%b"}' % (b"\\u0002" * 1024, title)
    padding = b"x" * (MAX_ENRICHED_INPUT_BYTES - len(template % b""))
    headers = [(name, b"h" * 4096) for name in ("traceparent", "tracestate", "__key_schema_id")]
    outgoing = write_output(template % padding, template % (padding + b"x"), headers=headers)
    assert json.loads(outgoing[1].values[0])["reason"] == "too_large"
    for records in outgoing:
        assert len(records.values[0]) + len(records.encoded_headers[0]) + 16 * 1024 < 990_000


@pytest.mark.parametrize("output", ["result", "enriched"])
def test_the_key_keeps_its_schema_id_and_the_value_does_not(write_output, output):
    headers = [("__key_schema_id", b"\1" * 17), ("__value_schema_id", b"\1" * 17)]
    options = {"output": output, "carry_headers": ["__value_schema_id"]}
    results, dead_letters = write_output(b'{"title":"x"}', b"[]", headers=headers, **options)
    for records in (results, dead_letters):
        assert decode_headers(records.encoded_headers[0])[-1] == headers[0]


@pytest.mark.parametrize("output", ["result", "enriched"])
def test_a_result_is_read_and_updated_in_either_output(write_output, output):
    value = b'{"title":"x","label":"old","model_version":"old",' + EXACT_MEMBERS + b"}"
    [records] = write_output(value, output=output, carry_fields=["label", "model_version"])
    result = parse_result(records.values[0])
    assert result["origin"]["offset"] == 0
    updated = update_result(records.values[0], {"label": "new", "corrected": True})
    assert parse_result(updated) == result | {"label": "new", "corrected": True}
    assert updated.startswith(value[:-1]) == (output == "enriched")


@pytest.mark.parametrize("value", [None, b"", b"[]", b'{"title": "x"}', b'{"a": {"label": "x"}}'])
def test_another_producers_record_has_no_result(value):
    assert parse_result(value) is None
