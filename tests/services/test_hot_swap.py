"""Promotion, rollback and refusal of releases, on running workers."""

import shutil
from functools import partial

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from tests.support.deployment import http_get, wait_until
from tests.support.models import METHODS, copy_modified_checkpoint
from tests.support.news import make_headlines


def list_served_versions(deployment):
    return [worker.version for worker in deployment.registry.deployment_state.list_workers()]


def get_store_directory(deployment, version):
    return deployment.directory / "store/checkpoints" / version


def release_without_checks(deployment, version):
    """Release `version` with no checks, as if it were damaged after `promote` tested it."""
    release_log = deployment.registry.release_log
    digest = deployment.registry.store.read_manifest(version)[1]
    release = release_log.append_promotion(
        version, digest, after=release_log.read_latest_record(), forced=True, by="test"
    )
    deployment.registry.sync_desired_release()
    return release


def test_a_worker_waits_for_the_first_release_and_names_the_command_to_run(deployment, ngram_model):
    worker = deployment.start_service("worker")
    wait_until(lambda: "slugline promote" in http_get(worker.port, "/readyz")[1])
    assert (http_get(worker.port, "/readyz")[0], http_get(worker.port, "/healthz")[0]) == (503, 200)
    assert deployment.get_status()["wanted"] is None
    version = deployment.run_cli("publish", ngram_model).stdout.removesuffix("\n")
    assert version == checkpoint.verify_checkpoint(ngram_model).version
    deployment.run_cli("promote", version, "--wait")
    status = deployment.get_status()
    assert status["wanted"] == version
    assert [(state["version"], state["error"]) for state in status["workers"]] == [(version, None)]


def test_swaps_in_mid_stream_name_the_model_that_scored_each_record(
    deployment, ngram_model, transformer_model, two_label_model
):
    directories = [ngram_model, transformer_model, two_label_model]
    models = [Classifier(directory, device="cpu") for directory in directories]
    deployment.promote_checkpoint(ngram_model)
    worker = deployment.start_service("worker").wait_until_ready()

    def send_and_check_swapped(version):
        deployment.send_headlines(make_headlines(200, noise=0.5))
        return list_served_versions(deployment) == [version]

    for directory in [*directories[1:], *directories]:
        version = deployment.promote_checkpoint(directory).version
        wait_until(partial(send_and_check_swapped, version))
        deployment.send_headlines(make_headlines(200, noise=0.5))
    results = deployment.wait_for_all_results()
    assert len(results) == deployment.sent_count
    for model in models:
        model_results = [result for result in results if result["model_version"] == model.version]
        expected = model.classify([result["title"] for result in model_results])
        assert model_results
        assert [result["label"] for result in model_results] == [
            result["label"] for result in expected
        ]
    assert len(worker.find_log_events("Joined")) == 1


def test_rollback_moves_every_worker(deployment, ngram_model, transformer_model):
    first_version = deployment.promote_checkpoint(ngram_model).version
    assert "no earlier release" in deployment.run_cli("rollback", expect_success=False).stderr
    for _ in range(2):
        deployment.start_service("worker")
    wait_until(lambda: list_served_versions(deployment) == [first_version, first_version])
    second_version = deployment.publish_checkpoint(transformer_model)
    deployment.run_cli("promote", second_version, "--wait", "--force")
    assert list_served_versions(deployment) == [second_version, second_version]
    assert deployment.run_cli("rollback", "--wait").stdout.strip() == first_version
    assert list_served_versions(deployment) == [first_version, first_version]


def test_promote_refuses_damage_and_an_unforced_change_of_labels(
    deployment, ngram_model, transformer_model, two_label_model
):
    live_version = deployment.promote_checkpoint(ngram_model).version
    damaged_version = deployment.publish_checkpoint(transformer_model)
    (
        get_store_directory(deployment, damaged_version) / "transformer/model.safetensors"
    ).write_bytes(b"cut")
    process = deployment.run_cli("promote", damaged_version, "--force", expect_success=False)
    assert "model.safetensors" in process.stderr
    two_label_version = deployment.publish_checkpoint(two_label_model)
    process = deployment.run_cli("promote", two_label_version, expect_success=False)
    assert "removes ['health'" in process.stderr
    assert deployment.get_status()["wanted"] == live_version
    deployment.run_cli("promote", two_label_version, "--force")
    assert deployment.registry.release_log.read_latest_record().forced


def test_a_worker_refuses_a_broken_release_and_a_new_worker_loads_the_previous(
    deployment, ngram_model, transformer_model, tmp_path
):
    live_version = deployment.promote_checkpoint(ngram_model).version
    first_worker = deployment.start_service("worker").wait_until_ready()
    graphless_checkpoint = copy_modified_checkpoint(
        transformer_model,
        tmp_path / "bad",
        lambda directory: (directory / checkpoint.GRAPH_FILE).unlink(),
    )
    broken_version = deployment.publish_checkpoint(graphless_checkpoint)
    release_without_checks(deployment, broken_version)
    deployment.start_service("worker", cache_dir=tmp_path / "elsewhere").wait_until_ready()
    wait_until(
        lambda: (
            [bool(state["error"]) for state in deployment.get_status()["workers"]] == [True, True]
        )
    )
    for worker in deployment.get_status()["workers"]:
        assert worker["version"] == live_version
        assert f"Refused {broken_version}" in worker["error"]
    deployment.send_headlines(make_headlines(100))
    assert {result["model_version"] for result in deployment.wait_for_all_results()} == {
        live_version
    }
    assert first_worker.read_metric("slugline_release_refused") == 1
    deployment.run_cli("rollback", "--wait")
    wait_until(lambda: not any(state["error"] for state in deployment.get_status()["workers"]))
    assert first_worker.read_metric("slugline_release_refused") == 0


def test_a_release_that_cannot_be_fetched_shows_in_the_metrics(
    deployment, ngram_model, two_label_model
):
    deployment.promote_checkpoint(ngram_model)
    worker = deployment.start_service("worker").wait_until_ready()
    version = deployment.publish_checkpoint(two_label_model)
    _, digest = deployment.registry.store.read_manifest(version)
    release_log = deployment.registry.release_log
    manifest_path = get_store_directory(deployment, version) / checkpoint.MANIFEST_FILE
    manifest_path.unlink()
    manifest_path.mkdir()
    release_log.append_promotion(version, digest, after=release_log.read_latest_record(), by="test")
    deployment.registry.sync_desired_release()
    wait_until(lambda: worker.read_metric("slugline_release_refused") == 1)
    manifest_path.rmdir()
    deployment.publish_checkpoint(two_label_model)
    wait_until(lambda: worker.read_metric("slugline_release_refused") == 0)


def test_promote_into_another_store_than_the_workers_is_refused(deployment, ngram_model, tmp_path):
    version = deployment.promote_checkpoint(ngram_model).version
    deployment.start_service("worker").wait_until_ready()
    wait_until(lambda: list_served_versions(deployment) == [version])
    other_store_env = {"SLUGLINE_STORE__URL": str(tmp_path / "other")}
    deployment.run_cli("publish", ngram_model, env=other_store_env)
    process = deployment.run_cli("promote", version, env=other_store_env, expect_success=False)
    assert "STORE__URL" in process.stderr


def test_promote_wait_fails_when_a_worker_refuses(deployment, ngram_model, transformer_model):
    live_version = deployment.promote_checkpoint(ngram_model).version
    deployment.start_service("worker").wait_until_ready()
    version = deployment.publish_checkpoint(transformer_model)
    # A file where the cache needs a directory makes the download fail.
    (deployment.directory / "cache/deployments" / deployment.group / version).touch()
    process = deployment.run_cli("promote", version, "--force", "--wait", expect_success=False)
    assert "Refused" in process.stderr
    assert list_served_versions(deployment) == [live_version]


def test_labelling_survives_a_redis_outage_and_an_empty_redis_is_restored(
    deployment, ngram_model, transformer_model
):
    first_version = deployment.promote_checkpoint(ngram_model).version
    second_version = deployment.promote_checkpoint(transformer_model).version
    worker = deployment.start_service("worker").wait_until_ready()
    deployment.stack.redis.stop()
    assert (
        "Redis failed" in deployment.run_cli("promote", first_version, expect_success=False).stderr
    )
    deployment.send_headlines(make_headlines(100))
    assert {result["model_version"] for result in deployment.wait_for_all_results()} == {
        second_version
    }
    process = deployment.run_cli("rollback", "--wait", "--timeout=1", expect_success=False)
    assert (process.returncode, "do not repeat" in process.stderr) == (4, True)
    wait_until(lambda: worker.find_log_events("cannot see this worker"))
    wait_until(lambda: worker.find_log_events("Serving")[-1]["version"] == first_version)
    deployment.stack.redis.start()
    release = wait_until(lambda: deployment.registry.deployment_state.read_desired_release()[0])
    assert release.version == first_version
    wait_until(lambda: list_served_versions(deployment) == [first_version])


def test_a_worker_restarts_from_its_cache_with_redis_and_the_store_gone(deployment, ngram_model):
    version = deployment.promote_checkpoint(ngram_model).version
    assert deployment.start_service("worker").wait_until_ready().terminate_and_wait() == 0
    deployment.stack.redis.stop()
    shutil.rmtree(deployment.directory / "store")
    deployment.start_service("worker")
    deployment.send_headlines(make_headlines(10))
    assert {result["model_version"] for result in deployment.wait_for_all_results()} == {version}
    deployment.stack.redis.start()


def test_a_running_worker_swaps_to_each_published_method(deployment, method_model):
    deployment.start_service("worker")
    for method in METHODS:
        version = deployment.promote_checkpoint(method_model(method)).version
        rows = make_headlines(50, seed=3)
        wait_until(lambda version=version: list_served_versions(deployment) == [version])
        deployment.send_headlines(rows)
        model_results = [
            result
            for result in deployment.wait_for_all_results()
            if result["model_version"] == version
        ]
        targets = {row.text: row.labels[0] for row in rows}
        assert sum(result["label"] == targets[result["title"]] for result in model_results) >= 45


def test_a_change_from_single_label_to_multi_label_must_be_forced(
    deployment, ngram_model, multi_label_model
):
    deployment.promote_checkpoint(ngram_model)
    process = deployment.run_cli(
        "promote", deployment.publish_checkpoint(multi_label_model), expect_success=False
    )
    assert "gives a headline several" in process.stderr
