"""The API of `serve`. The client checks each response against the OpenAPI document."""

import asyncio

import orjson
import pytest
from fastapi.openapi.models import OpenAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from slugline.classifier.classifier import Classifier
from slugline.serving.deserializer import RecordDeserializer
from slugline.serving.scorer import Scorer
from slugline.serving.serializer import serialize_batch
from slugline.settings import Settings
from tests.support.records import make_records

TOKEN = "0123456789abcdef"
INVALID_BODIES = [
    (b"", 400, {"reason": "not_json"}),
    (b'{"title": "a"', 400, {"reason": "not_json"}),
    (b'{"title": "\\ud800"}', 400, {"reason": "not_json"}),
    (b"[" * 1500, 400, {"reason": "not_json"}),
    (b'\x00\x00\x00\x00\x01{"title": "a"}', 400, {"reason": "not_json"}),
    ('{"title": "足球"}'.encode("gbk"), 400, {"reason": "not_utf8"}),
    (b'"a"', 422, {"reason": "not_an_object"}),
    (b'[{"title": "a"}, "b"]', 422, {"reason": "not_an_object", "index": 1}),
    (b"{}", 422, {"reason": "no_text", "field": "title"}),
    (b'{"title": " "}', 422, {"reason": "no_text", "field": "title"}),
    (b'{"title": 7}', 422, {"reason": "no_text", "field": "title"}),
    (b'{"title": "a", "id": [1]}', 422, {"reason": "bad_id", "field": "id"}),
    (b'[{"title": "a"}, {}, {}]', 422, {"reason": "no_text", "field": "title", "index": 1}),
    (orjson.dumps([{"title": "a"}] * 4), 413, {"reason": "too_large"}),
    (orjson.dumps({"title": "a" * 2000}), 413, {"reason": "too_large"}),
]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(alphabet='a {}["\\\x1c足', max_size=3),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.just("name"), values),
    max_leaves=2,
)
HEADLINES = st.fixed_dictionaries(
    {"title": st.text(alphabet='a {}["\\\x1c足', max_size=3)},
    optional={"id": JSON_VALUES, "body": JSON_VALUES, "source": JSON_VALUES},
)


@pytest.fixture(scope="module")
def classifier(ngram_model):
    return Classifier(ngram_model)


def remove_volatile_fields(result):
    return {key: value for key, value in result.items() if key not in ("origin", "classified_at")}


@pytest.mark.parametrize("model_fixture", ["ngram_model", "multi_label_model"])
def test_answers_equal_the_workers_alone_and_in_a_list(start_server, model_fixture, request):
    classifier = Classifier(request.getfixturevalue(model_fixture))
    worker = {"carry_fields": ["desk"]}
    values = [
        '{"id": 123456789012345678901234567890, "title": "足球比赛冠军", "desk": 1}'.encode(),
        '{"id": 1.10, "headline": "股票银行 {利率}", "desk": {"a": [{}]}}'.encode(),
        '{"title": "新华社：医院疫苗手机芯片", "source": "新华社"}'.encode(),
        orjson.dumps({"id": "007", "title": "旅游" * 3000}),
    ]
    worker_settings = Settings(worker=worker)
    batch = RecordDeserializer(worker_settings.worker).deserialize_batch(make_records(values))
    (outgoing,) = serialize_batch(Scorer(classifier).score_batch(batch), worker_settings)
    expected = [remove_volatile_fields(orjson.loads(value)) for value in outgoing.values]

    client = start_server(classifier, worker=worker)
    singles = [client.post("/classify", content=value).json() for value in values]
    listed = client.post("/classify", content=b"\xef\xbb\xbf [%b ]" % b" ,\n".join(values)).json()

    assert list(map(remove_volatile_fields, singles)) == expected
    assert list(map(remove_volatile_fields, listed)) == expected
    assert [result["id"] for result in listed[:2]] == ["123456789012345678901234567890", "1.10"]
    assert client.post("/classify", json=[]).json() == []
    assert [
        item["id"] for item in client.post("/classify", content=b"[%b]" % values[3]).json()
    ] == ["007"]


def test_bad_input_gets_a_4xx_that_names_the_field(start_server, classifier):
    client = start_server(classifier, serve={"max_request_headlines": 3, "max_request_bytes": 2000})
    for body, status, expected in INVALID_BODIES * 3:  # more than the bodies that may be in memory
        response = client.post("/classify", content=body)
        error = response.json()
        assert error.pop("detail")
        assert (response.status_code, error) == (status, expected), body
    chunks = iter([b'{"title": "', b"a" * 1500, b"a" * 1500, b'"}'])
    assert client.post("/classify", content=chunks).status_code == 413
    for _ in range(20):
        assert client.post("/classify", json={"title": "a" * 1900}).status_code == 200


def test_a_request_that_a_stop_cancels_gets_503(start_server, classifier):
    app = start_server(classifier).app
    scope = {"type": "http", "method": "POST", "path": "/classify", "headers": []}

    async def cancel_request():
        requests, responses = asyncio.Queue(), asyncio.Queue()
        task = asyncio.create_task(app(scope, requests.get, responses.put))
        await asyncio.sleep(0)
        task.cancel()
        await task
        return responses.get_nowait()["status"]

    assert asyncio.run(cancel_request()) == 503


def test_the_field_settings_of_the_worker_apply(start_server, classifier):
    client = start_server(classifier, worker={"text_field": "story.slug", "id_field": "uri"})
    result = client.post("/classify", json={"uri": "u", "story": {"slug": "足球比赛冠军"}}).json()
    assert (result["id"], result["label"]) == ("u", "sports")
    assert client.post("/classify", json={"title": "a"}).json()["field"] == "story.slug"


def test_the_document_is_openapi_and_each_request_that_it_allows_succeeds(start_server, classifier):
    client = start_server(classifier)
    OpenAPI.model_validate(client.document)
    for schema in client.document["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
    assert set(client.document["paths"]) == {route.path for route in client.app.routes}
    for path in client.document["paths"].keys() - {"/classify"}:
        assert client.get(path).status_code == 200
    request_body = client.document["paths"]["/classify"]["post"]["requestBody"]
    validator = client.create_validator(request_body["content"]["application/json"]["schema"])

    @settings(max_examples=150)
    @given(HEADLINES | st.lists(HEADLINES, max_size=3) | JSON_VALUES)
    def check_request(document):
        status = client.post("/classify", content=orjson.dumps(document)).status_code
        assert status in ((200,) if validator.is_valid(document) else (200, 422))

    check_request()


def test_a_token_protects_classification_but_not_the_probes(start_server, classifier):
    client = start_server(classifier, serve={"token": TOKEN})
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}0"}):
        response = client.post("/classify", json={"title": "a"}, headers=headers)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    headers = {"Authorization": f"Bearer {TOKEN}"}
    assert client.post("/classify", json={"title": "足球比赛冠军"}, headers=headers).is_success
    assert client.get("/readyz").text == "ok\n"
    metrics = client.get("/metrics").text
    assert 'slugline_serve_requests_total{status="401"} 2.0' in metrics
    assert 'slugline_serve_results_total{label="sports",tier="ngram"} 1.0' in metrics
    assert TOKEN not in metrics + str(client.document)
