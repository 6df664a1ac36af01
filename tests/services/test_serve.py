"""`slugline serve` and routing by label, as processes on real Kafka and Redis."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
from kafka import TopicPartition

from slugline import Client
from slugline.kafka.connection import open_admin_client
from slugline.kafka.groups import commit_offsets
from slugline.kafka.topic_reader import TopicReader
from slugline.kafka.topics import get_label_topic
from slugline.operations.health import check_unread_input
from tests.operations.test_health import build_sample
from tests.support.deployment import http_get, wait_until
from tests.support.news import make_headlines

COMPARED_FIELDS = ("label", "confidence", "alternatives", "uncertain", "tier", "model_version")


def open_client(server):
    return httpx2.Client(base_url=f"http://127.0.0.1:{server.port}", timeout=60, trust_env=False)


def test_serve_follows_releases_with_no_failed_request(deployment, ngram_model, two_label_model):
    server = deployment.start_service("serve", "--port", "0")
    control = Client(deployment.settings)
    stop = threading.Event()
    headline = {"title": "足球比赛冠军"}

    def collect_versions(body):
        """Post `body` until `stop`, and return the versions that answered."""
        versions = set()
        while not stop.wait(0.005):
            answer = client.post("/classify", json=body).raise_for_status().json()
            results = answer if isinstance(answer, list) else [answer]
            (version,) = {result["model_version"] for result in results}
            versions.add(version)
        return versions

    with open_client(server) as client, ThreadPoolExecutor() as pool:
        wait_until(lambda: "No version is promoted" in client.get("/readyz").text)
        assert client.post("/classify", json=headline).status_code == 503
        assert client.get("/healthz").is_success
        first = deployment.promote_checkpoint(ngram_model)
        assert control.wait_for_release(first, 60) == 1
        futures = [pool.submit(collect_versions, body) for body in (headline, [headline] * 50)]
        try:
            versions = set()
            for model in (two_label_model, ngram_model, two_label_model):
                release = deployment.promote_checkpoint(model)
                assert control.wait_for_release(release, 60) == 1
                answer = client.post("/classify", json=headline).json()
                assert answer["model_version"] == release.version
                versions.add(release.version)
        finally:
            stop.set()
        assert set.union(*(future.result() for future in futures)) == versions
    assert [worker.service for worker in control.list_workers()] == ["serve"]
    assert server.terminate_and_wait() == 0
    assert control.list_workers() == []


def test_serve_alone_is_healthy_only_while_the_workers_group_has_no_lag(deployment):
    workers = build_sample(service="serve")
    settings = deployment.settings
    deployment.send_headlines(make_headlines(3))
    assert check_unread_input(settings, workers) == []  # no worker has ever read the input
    with closing(TopicReader(settings.kafka, deployment.input_topic)) as reader:
        offsets = {TopicPartition(deployment.input_topic, key): 0 for key in reader.offset_ranges}
    with open_admin_client(settings.kafka) as admin_client:
        commit_offsets(admin_client, settings.kafka.worker_group, offsets)
    [problem] = check_unread_input(settings, workers)
    assert "the lag is 3 records" in problem


def test_the_worker_routes_by_the_label_settings_and_serve_agrees(deployment, ngram_model):
    shared_topic, rest_topic = f"{deployment.group}.shared", f"{deployment.group}.rest"
    tables = {"科技": {"topic": shared_topic, "min_confidence": 0.99}, "helth": {"topic": "unused"}}
    deployment.promote_checkpoint(ngram_model)
    deployment.env |= {
        "SLUGLINE_WORKER__LABEL_TOPICS": "true",
        "SLUGLINE_WORKER__UNCERTAIN_TOPIC": rest_topic,
        "SLUGLINE_WORKER__LABELS": json.dumps(tables),
        "SLUGLINE_WORKER__LABELS__SPORTS__TOPIC": shared_topic,
    }
    assert f"created {shared_topic} sports, 科技" in deployment.run_cli("create-topics").stdout
    worker = deployment.start_service("worker")
    # With a directory it needs no services, so these settings are never used.
    unused = {"redis__url": f"unix://{deployment.directory}/none", "store__url": "/dev/null"}
    server = deployment.start_service("serve", "--port", "0", "--model", ngram_model, **unused)
    rows = make_headlines(200, seed=3, noise=0.4)
    deployment.send_headlines(rows)
    results = sorted(deployment.wait_for_all_results(), key=lambda result: int(result["id"]))

    tech_results = [result for result in results if result["label"] == "科技"]
    assert all(result["uncertain"] for result in tech_results if result["confidence"] < 0.99)
    assert any(0.5 < result["confidence"] < 0.99 for result in tech_results)
    expected_ids = {}
    for result in results:
        label = result["label"]
        topic = get_label_topic(deployment.output_topic, label)
        topic = shared_topic if label in ("sports", "科技") else topic
        expected_ids.setdefault(rest_topic if result["uncertain"] else topic, []).append(
            result["id"]
        )
    for topic, ids in expected_ids.items():
        assert (
            sorted((item["id"] for item in deployment.read_values(topic, len(ids))), key=int) == ids
        )
    wait_until(
        lambda: worker.read_metric("slugline_unrouted_total") == len(expected_ids[rest_topic])
    )

    (heartbeat,) = wait_until(
        lambda: [item for item in Client(deployment.settings).list_workers() if item.version]
    )
    assert "'helth' (did you mean 'health'?)" in heartbeat.error
    for service in (worker, server):
        assert service.read_metric("slugline_unknown_label_settings") == 1
    assert http_get(server.port, "/readyz")[0] == 200
    with open_client(server) as client:
        answers = client.post("/classify", json=[{"title": row.text} for row in rows]).json()
    for answer, result in zip(answers, results, strict=True):
        assert [answer[key] for key in COMPARED_FIELDS] == [result[key] for key in COMPARED_FIELDS]
