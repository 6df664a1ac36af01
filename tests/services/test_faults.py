"""Fault injection: failures reported for similar systems that no other file here covers."""

import json
import os
import shutil
import sys
import threading
from contextlib import closing
from functools import partial

import onnx
import pytest
import redis
from kafka import KafkaProducer
from kafka.errors import KafkaError

from slugline.checkpoint import GRAPH_FILE, TOKENIZER_FILE
from slugline.classifier.classifier import Classifier
from slugline.errors import InvalidCheckpointError
from slugline.kafka.connection import CLIENT_CLASSES, create_client
from slugline.kafka.consumer import GroupConsumer
from slugline.local.servers import find_free_ports
from slugline.settings import KafkaSettings
from slugline_schemas.jobs import Job
from tests.support.auditor import assert_each_answered_once
from tests.support.deployment import wait_until
from tests.support.models import copy_modified_checkpoint, train_checkpoint
from tests.support.news import make_headlines

# Each batch takes 0.5 s, and each load after the first takes longer than the session timeout.
SLOW_MODEL_PATCH = """
def submit_slowly(*args):
    time.sleep(0.5)
    return submit(*args)
def load_slowly(*args, **kwargs):
    time.sleep(8 * next(load_counter))
    load(*args, **kwargs)
Classifier.submit_texts, Classifier.__init__ = submit_slowly, load_slowly
"""
# A batch of over five headlines runs out of memory, and so does each load after the first.
OUT_OF_MEMORY_PATCH = """
def submit_small_batch(self, titles, *args):
    if len(titles) > 5:
        raise MemoryError
    return submit(self, titles, *args)
def load_once(*args, **kwargs):
    if next(load_counter) > 0:
        raise MemoryError
    load(*args, **kwargs)
Classifier.submit_texts, Classifier.__init__ = submit_small_batch, load_once
"""
NAN_WEIGHTS_PATCH = """
def corrupt_and_submit(self, *args):
    self._ngram.weights[:] = float("nan")
    return submit(self, *args)
Classifier.submit_texts = corrupt_and_submit
"""


def start_patched_worker(deployment, patch):
    """Start a worker after running `patch`, which wraps a method of `Classifier`."""
    script = f"""
import itertools, time
from slugline.classifier.classifier import Classifier
from slugline.cli import main
submit, load, load_counter = Classifier.submit_texts, Classifier.__init__, itertools.count()
{patch}
main()"""
    return deployment.start_service("worker", program=[sys.executable, "-c", script])


def test_slow_batches_and_a_load_past_the_session_timeout_cause_no_rebalance(
    deployment, ngram_model, two_label_model
):
    deployment.promote_checkpoint(ngram_model)
    worker = start_patched_worker(deployment, SLOW_MODEL_PATCH).wait_until_ready()
    deployment.send_headlines(make_headlines(200))
    deployment.promote_checkpoint(two_label_model)
    assert deployment.start_service("worker").wait_until_ready().terminate_and_wait() == 0
    wait_until(
        lambda: (
            len(worker.find_log_events("Serving")) == 2
            and len(worker.find_log_events("Joined")) >= 3
        )
    )
    deployment.send_headlines(make_headlines(8))
    assert_each_answered_once(deployment, 208)
    # One join at its own start, and one each when the other worker starts and stops.
    assert len(worker.find_log_events("Joined")) == 3


def test_running_out_of_memory_loses_no_headline_and_keeps_the_live_model(
    deployment, ngram_model, two_label_model
):
    live_version = deployment.promote_checkpoint(ngram_model).version
    worker = start_patched_worker(deployment, OUT_OF_MEMORY_PATCH).wait_until_ready()
    deployment.promote_checkpoint(two_label_model)
    wait_until(lambda: worker.find_log_events("MemoryError"))
    deployment.send_headlines(make_headlines(300))
    assert_each_answered_once(deployment, 300)
    results = deployment.read_values(deployment.output_topic)
    assert {result["model_version"] for result in results} == {live_version}


def test_a_failed_model_stops_the_worker_and_rejects_no_record(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(50))
    worker = start_patched_worker(deployment, NAN_WEIGHTS_PATCH)
    assert worker.wait(60) == 1
    assert deployment.count_committed() == 0
    assert deployment.count_records(deployment.dead_letter_topic) == 0


def test_the_live_checkpoints_files_can_be_overwritten_truncated_and_deleted(
    deployment, cascade_model
):
    deployment.promote_checkpoint(cascade_model)
    deployment.start_service("worker", worker__max_loss=0).wait_until_ready()
    rows = make_headlines(40, noise=0.5)
    directories = [deployment.directory / "cache", deployment.directory / "store"]
    paths = [
        path
        for directory in directories
        for path in directory.rglob("*")
        if path.suffix in (".onnx", ".safetensors")
    ]
    corruptions = [
        lambda path: path.open("r+b", 0).write(bytes(path.stat().st_size)),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
    ]
    for corrupt in [lambda _: None, *corruptions]:
        for path in paths:
            corrupt(path)
        deployment.send_headlines(rows)
        results = sorted(deployment.wait_for_all_results(), key=lambda result: int(result["id"]))
    assert len(paths) >= 6
    assert "transformer" in {result["tier"] for result in results}
    confidences = [result["confidence"] for result in results]
    assert confidences == confidences[:40] * 4


def test_labels_match_the_scoring_model_when_swaps_change_their_count_and_order(
    deployment, tmp_path
):
    def train_with_labels(name, get_label):
        rows = [row._replace(labels=(get_label(row),)) for row in make_headlines(450)]
        return train_checkpoint(tmp_path / name, rows, "ngram")

    directories = [
        train_with_labels("five", lambda row: row.labels[0]),
        train_with_labels("reordered", lambda row: row.labels[0][::-1]),
        train_with_labels("fifteen", lambda row: f"{row.labels[0]} {len(row.text) % 3}"),
        train_with_labels("two", lambda row: str(row.labels == ("sports",))),
    ]
    worker = deployment.start_service("worker")

    def send_and_check_swapped(swap_count):
        deployment.send_headlines(make_headlines(20))
        return len(worker.find_log_events("Serving")) == swap_count

    for swap_count, directory in enumerate(directories, start=1):
        deployment.promote_checkpoint(directory)
        wait_until(partial(send_and_check_swapped, swap_count))
        deployment.send_headlines(make_headlines(20))
        results = deployment.wait_for_all_results()  # or the next swap may precede these headlines
    for model in map(Classifier, directories):
        model_results = [result for result in results if result["model_version"] == model.version]
        expected = model.classify([result["title"] for result in model_results])
        assert model_results
        for field in ("label", "alternatives"):
            assert [result[field] for result in model_results] == [
                result[field] for result in expected
            ]


def test_a_header_name_that_is_not_utf8_does_not_stop_the_worker(deployment, ngram_model):
    class Latin1HeaderName(str):
        def encode(self, *_):
            return b"caf\xe9"

    deployment.promote_checkpoint(ngram_model)
    producer = KafkaProducer(bootstrap_servers=deployment.stack.kafka.address)
    for value in ('{"title": "足球"}', "[]"):
        producer.send(
            deployment.input_topic, value.encode(), headers=[(Latin1HeaderName(), b"x")]
        ).get(30)
    producer.close()
    deployment.start_service("worker")
    assert deployment.read_values(deployment.output_topic, 1)[0]["label"] == "sports"
    assert deployment.read_values(deployment.dead_letter_topic, 1)[0]["headers_base64"] == [
        ["caf\ufffd", "eA=="]
    ]


def test_values_in_redis_cannot_point_a_service_outside_its_store(
    deployment, ngram_model, two_label_model
):
    release = deployment.promote_checkpoint(ngram_model)
    client = redis.from_url(deployment.stack.redis.url)
    outside_directory = shutil.copytree(two_label_model, deployment.directory / "outside")
    worker = deployment.start_service("worker").wait_until_ready()
    trainer = deployment.start_service("trainer")
    prefix = f"slugline:{deployment.group}"
    for version in ("../../outside", str(outside_directory), Classifier(outside_directory).version):
        release_json = json.dumps(
            release.model_dump(mode="json") | {"generation": 99, "version": version}
        )
        client.set(f"{prefix}:wanted", release_json)
        client.publish(f"{prefix}:wanted", "")
        wait_until(
            lambda: deployment.registry.deployment_state.read_desired_release()[0] == release
        )
    job = Job(
        id="0" * 12,
        data="0" * 64,
        dev=None,
        recipe="0" * 64,
        teacher=None,
        promote=True,
        force=True,
        by="",
    )
    for change in (
        {"id": "../../outside"},
        {"recipe": "../../outside/manifest.json"},
        {"teacher": str(outside_directory)},
        {},
    ):
        client.xadd(f"{prefix}:jobs", {"job": json.dumps(job.model_dump(mode="json") | change)})

    def get_job_error():
        state = deployment.registry.jobs.get_state(job.id)
        return state.error if state else None

    assert "The store lacks object" in wait_until(get_job_error)
    assert [event["version"] for event in worker.find_log_events("Serving")] == [release.version]
    assert (trainer.poll(), Classifier(outside_directory).labels) == (None, ["finance", "sports"])


def test_failed_connections_leak_no_thread():
    settings = KafkaSettings(bootstrap_servers=f"127.0.0.1:{find_free_ports(1)[0]}")
    initial_thread_count = threading.active_count()
    for client_class in CLIENT_CLASSES:
        with pytest.raises(KafkaError):
            create_client(client_class, settings, timeout_seconds=0.1)
    assert wait_until(lambda: threading.active_count() <= initial_thread_count, 5)


def test_a_generation_that_is_only_in_redis_does_not_block_later_releases(
    deployment, ngram_model, two_label_model
):
    release, store = deployment.promote_checkpoint(ngram_model), deployment.directory / "store"
    worker = deployment.start_service("worker").wait_until_ready()
    moved_store = store.rename(deployment.directory / "hidden")
    forged_release = release.model_copy(update={"generation": 99}).model_dump_json()
    redis.from_url(deployment.stack.redis.url).set(
        f"slugline:{deployment.group}:wanted", forged_release
    )
    wait_until(
        lambda: any(
            ":99," in path.read_text()
            for path in deployment.directory.glob("cache/*/*/served-*.json")
        )
    )
    moved_store.rename(store)
    version = deployment.promote_checkpoint(two_label_model).version
    assert wait_until(lambda: worker.find_log_events("Serving")[1:], 20)[0]["version"] == version


def test_a_lone_surrogate_and_huge_ids_affect_no_other_record(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    id_literals = ["0", '"007"', str(2**64 + 1), *map(str, range(1, 29))]
    for id_literal in id_literals:
        deployment.producer.produce(
            deployment.input_topic, f'{{"id": {id_literal}, "title": "足球"}}', partition=0
        )
    deployment.send_raw_record('{"id": 99, "title": "cut \\ud83d"}', partition=0)
    deployment.start_service("worker")
    results = deployment.read_values(deployment.output_topic, 31)
    assert [result["id"] for result in results] == [
        id_literal.strip('"') for id_literal in id_literals
    ]
    dead_letters = deployment.read_values(deployment.dead_letter_topic, 1)
    assert [dead_letter["reason"] for dead_letter in dead_letters] == ["not_json"]


def test_each_kind_of_broken_model_is_refused_while_the_old_one_serves(
    deployment, ngram_model, transformer_model, tmp_path
):
    def fill_weights_with_nan(directory):
        graph = onnx.load(directory / GRAPH_FILE)
        for tensor in graph.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT:
                tensor.raw_data = b"\xff" * len(tensor.raw_data)  # NaN
        onnx.save(graph, directory / GRAPH_FILE)

    def remove_last_node(directory):
        graph = onnx.load(directory / GRAPH_FILE)
        graph.graph.node.pop()
        onnx.save(graph, directory / GRAPH_FILE)

    live_version = deployment.promote_checkpoint(ngram_model).version
    release_log = deployment.registry.release_log
    worker = deployment.start_service("worker").wait_until_ready()
    corruptions = [
        fill_weights_with_nan,
        remove_last_node,
        lambda directory: os.truncate(directory / GRAPH_FILE, 999),
        lambda directory: (directory / TOKENIZER_FILE).unlink(),
    ]
    for index, corrupt in enumerate(corruptions):
        corrupted_checkpoint = copy_modified_checkpoint(
            transformer_model, tmp_path / str(index), corrupt
        )
        version = deployment.publish_checkpoint(corrupted_checkpoint)
        with pytest.raises(InvalidCheckpointError):
            deployment.promote_checkpoint(corrupted_checkpoint)
        digest = deployment.registry.store.read_manifest(version)[1]
        release_log.append_promotion(
            version, digest, after=release_log.read_latest_record(), forced=True, by="test"
        )
        deployment.registry.sync_desired_release()
        wait_until(partial(worker.find_log_events, f"Refused {version}"))
        deployment.send_headlines(make_headlines(10))
    assert {result["model_version"] for result in deployment.wait_for_all_results()} == {
        live_version
    }


def test_a_poll_never_joins_the_group_ahead_of_the_commit(deployment):
    with closing(GroupConsumer(deployment.settings.kafka)) as consumer:
        wait_until(lambda: consumer.join_group() or not consumer.needs_join)
        generation = consumer.group_metadata.generation_id
        consumer._coordinator.request_rejoin()  # as a heartbeat does, at any moment
        assert not consumer.poll(10, 500)
        assert (consumer.needs_join, consumer.group_metadata.generation_id) == (True, generation)
