"""An S3 store, on a local server with dummy credentials."""

import json
import uuid

import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from slugline.registry.store import Store
from tests.support.deployment import wait_until
from tests.support.news import make_headlines, write_tsv


@pytest.fixture
def store_url(monkeypatch, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }
    for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()
    name = uuid.uuid4().hex
    S3FileSystem().mkdir(name, region_name="eu-west-1")
    yield f"s3://{name}/slugline"
    server.stop()


def test_models_are_published_trained_served_and_rolled_back(
    store_url, deployment, ngram_model, tmp_path
):
    deployment.env["SLUGLINE_STORE__URL"] = store_url
    first = deployment.invoke_cli("publish", ngram_model).strip()
    deployment.run_cli("promote", first)
    deployment.start_service("worker").wait_until_ready()
    deployment.start_service("trainer")
    data = write_tsv(tmp_path / "data.tsv", make_headlines(200))
    second = deployment.run_cli(
        "submit", data, "--recipe=ngram", "--promote", "--wait"
    ).stdout.strip()
    assert [worker["version"] for worker in deployment.get_status()["workers"]] == [second]
    deployment.run_cli("rollback", "--wait")
    deployment.send_headlines(make_headlines(10))
    assert {result["model_version"] for result in deployment.wait_for_all_results()} == {first}


def test_corrections_are_stored_and_retrained_on_and_old_versions_are_pruned(
    store_url, deployment, ngram_model, two_label_model
):
    deployment.env["SLUGLINE_STORE__URL"] = store_url
    deployment.invoke_cli("publish", two_label_model)
    first = deployment.invoke_cli("publish", ngram_model).strip()
    deployment.run_cli("promote", first)
    deployment.start_service("trainer")
    deployment.send_corrections(make_headlines(20, seed=2))
    wait_until(lambda: json.loads(deployment.invoke_cli("corrections", "--json"))["waiting"] == 20)
    second = deployment.run_cli("retrain", "--wait").stdout.strip()
    assert deployment.get_status()["wanted"] == second != first
    deployment.invoke_cli("prune", "--keep", 1)
    assert set(Store(store_url).list_directory("checkpoints")) == {first, second}


def test_only_the_first_writer_creates_a_file(store_url):
    store = Store(store_url)
    assert [store.create_file("releases/1", data) for data in (b"a", b"b")] == [True, False]
    assert store.read_file("releases/1") == b"a"
    assert store.list_directory("releases") == ["1"]
    assert store.list_directory("none") == []
