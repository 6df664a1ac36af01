"""Batching across requests, overload, and failures of the model."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import orjson
import pytest
from structlog.testing import capture_logs

from slugline.classifier.classifier import Classifier
from slugline.classifier.pending import Pending
from slugline.errors import ModelError
from slugline.web.serve import batcher, batches
from tests.support.deployment import wait_until
from tests.support.news import make_headlines

PAIR = [{"title": "足球比赛冠军"}] * 2


class GatedClassifier(Classifier):
    """Holds each batch for the whole model until `gate` is set, and records its size."""

    def __init__(self, directory):
        super().__init__(directory)
        self.gate = threading.Event()
        self.batch_sizes = []

    def submit_texts(self, texts, *arguments):
        self.batch_sizes.append(len(texts))
        pending = super().submit_texts(texts, *arguments)
        return Pending(lambda: self.gate.wait(60) and pending.result())


@pytest.fixture
def gated(ngram_model):
    classifier = GatedClassifier(ngram_model)
    yield classifier
    classifier.gate.set()


@pytest.fixture
def pool():
    executor = ThreadPoolExecutor(16)
    yield executor
    executor.shutdown(wait=False)


def fill_batch_slots(client, gated, pool):
    """Send requests until no more batches may be in flight, and return their futures."""
    futures = []
    for _ in range(batcher.MAX_BATCHES_IN_FLIGHT):
        futures.append(pool.submit(client.post, "/classify", json=PAIR))
        wait_until(lambda: len(gated.batch_sizes) == len(futures))
    return futures


def test_waiting_requests_share_a_batch_and_a_full_queue_answers_429(start_server, gated, pool):
    client = start_server(gated, serve={"max_queued_headlines": 8})
    futures = fill_batch_slots(client, gated, pool)
    bodies = [
        [{"id": f"{n}a", "title": "足球"}, {"id": f"{n}b", "title": "股票"}] for n in range(3)
    ]
    queued = [pool.submit(client.post, "/classify", json=body) for body in bodies]
    invalid = pool.submit(client.post, "/classify", json=[PAIR[0], {}])
    wait_until(lambda: "slugline_serve_queued_headlines 8.0" in client.get("/metrics").text)

    refused = client.post("/classify", json=PAIR)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert client.post("/classify", json=PAIR[0]).json()["tier"] == "ngram"  # it needs no queue

    gated.gate.set()
    assert all(future.result().is_success for future in futures)
    for body, future in zip(bodies, queued, strict=True):
        assert [
            {"id": item["id"], "title": item["title"]} for item in future.result().json()
        ] == body
    assert invalid.result().json()["index"] == 1
    assert gated.batch_sizes == [2, 2, 7]
    assert client.post("/classify", json=PAIR * 5).is_success  # an empty queue takes any request


def test_a_request_whose_client_has_gone_is_not_scored(start_server, gated, pool, monkeypatch):
    monkeypatch.setattr(batcher, "DISCONNECT_CHECK_SECONDS", 0)
    client = start_server(gated)
    futures = fill_batch_slots(client, gated, pool)
    body = orjson.dumps(PAIR * 2)
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        head = b"POST /classify HTTP/1.1\r\nhost: a\r\ncontent-length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body)
        wait_until(lambda: client.app.batcher.queued_headline_count == 4)
    futures.append(pool.submit(client.post, "/classify", json=PAIR))
    wait_until(lambda: client.app.batcher.queued_headline_count == 6)
    gated.gate.set()
    assert all(future.result().is_success for future in futures)
    assert gated.batch_sizes == [2, 2, 2]


def test_concurrent_answers_of_a_cascade_equal_its_batch_results(start_server, cascade_model, pool):
    classifier = Classifier(cascade_model, max_loss=0)
    texts = [row.text for row in make_headlines(200, seed=7, noise=0.5)]
    client = start_server(classifier)
    answers = pool.map(lambda text: client.post("/classify", json={"title": text}).json(), texts)
    expected = classifier.classify(texts)
    assert {result["tier"] for result in expected} == {"ngram", "transformer"}
    for answer, result in zip(answers, expected, strict=True):
        assert answer | {"classified_at": None} == result | {"classified_at": None}


def test_an_unscorable_headline_fails_alone_and_a_broken_model_stops_the_server(
    start_server, ngram_model, monkeypatch
):
    classifier = Classifier(ngram_model)
    prepare_texts = classifier.normalizer.prepare_texts

    def prepare_or_fail(texts, *arguments):
        if "unscorable" in texts:
            raise RuntimeError("injected failure")
        return prepare_texts(texts, *arguments)

    def fail_self_test():
        raise ModelError("injected failure")

    classifier.normalizer = SimpleNamespace(prepare_texts=prepare_or_fail)
    client = start_server(classifier)
    error = client.post("/classify", json=[PAIR[0], {"title": "unscorable"}]).json()
    assert (error["reason"], error["field"], error["index"]) == ("unscorable", "title", 1)
    assert not client.stop.is_set()

    monkeypatch.setattr(classifier, "run_self_test", fail_self_test)
    assert client.post("/classify", json={"title": "unscorable"}).status_code == 503
    assert client.stop.wait(30)
    assert client.get("/readyz").status_code == 503


def test_an_unexpected_error_fails_one_request_and_logs_no_headline(
    start_server, gated, pool, monkeypatch
):
    private_title = "unpublished"

    def serialize_or_fail(titles, *arguments, original=batches.serialize_results, **options):
        if private_title in titles:
            raise KeyError(private_title)
        return original(titles, *arguments, **options)

    monkeypatch.setattr(batches, "serialize_results", serialize_or_fail)
    client = start_server(gated)
    fill_batch_slots(client, gated, pool)
    bodies = [PAIR, {"title": private_title}, PAIR]
    with capture_logs() as logs:
        futures = [pool.submit(client.post, "/classify", json=body) for body in bodies]
        wait_until(lambda: client.app.batcher.queued_headline_count == 5)
        gated.gate.set()
        assert [future.result().status_code for future in futures] == [200, 503, 200]
    assert [entry["cause"] for entry in logs] == ["KeyError"]
    assert private_title not in str(logs)


def test_liveness_fails_while_a_batch_is_stalled(start_server, gated, pool):
    client = start_server(gated)
    futures = fill_batch_slots(client, gated, pool)
    assert client.get("/healthz").is_success
    client.app.batcher.batch_start_times[0] = time.monotonic() - 1000
    assert "stalled" in client.get("/healthz").text
    gated.gate.set()
    assert all(future.result().is_success for future in futures)
    assert client.get("/healthz").is_success
