"""A store and a Redis that do not belong together are refused, and reading writes nothing."""

import shutil
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from slugline.cli import app
from slugline.errors import ServiceUnavailableError, StoreMismatchError
from slugline.registry.registry import Registry
from slugline.settings import load_settings
from tests.support.news import make_headlines, write_tsv


def release_version(registry, number):
    release_log = registry.release_log
    return release_log.append_promotion(
        f"20270101-{number:08x}", "0" * 64, after=release_log.read_latest_record(), by="test"
    )


def read_all_keys(redis_client):
    """Other tests' keys may expire at any time, so only this deployment's are read."""
    pattern = f"*{load_settings().deployment}*"
    return {key: redis_client.dump(key) for key in redis_client.scan_iter(pattern)}


@pytest.fixture(params=["older", "newer", "stale copy"])
def wrong_store(request, registry, tmp_path, monkeypatch):
    """Give Redis a release of `registry`'s store, and point the environment at another store."""
    directory = tmp_path / "wrong"
    monkeypatch.setenv("SLUGLINE_STORE__URL", str(directory))
    release_version(registry, 1)
    if request.param == "stale copy":
        shutil.copytree(tmp_path / "store", directory)
    else:
        for number in range(1 if request.param == "older" else 5):
            release_version(Registry(load_settings()), number + 1)
    release_version(registry, 2)
    registry.sync_desired_release()
    return directory


def test_commands_refuse_a_wrong_store_and_change_nothing(
    wrong_store, redis_client, ngram_model, tmp_path
):
    data_file = write_tsv(tmp_path / "train.tsv", make_headlines(100))
    keys, paths = read_all_keys(redis_client), set(wrong_store.rglob("*"))
    for command in (
        ["status"],
        ["promote", str(ngram_model), "--force"],
        ["rollback"],
        ["prune", "--keep=0"],
        ["submit", str(data_file), "--recipe=ngram"],
        ["jobs"],
    ):
        assert isinstance(CliRunner().invoke(app, command).exception, StoreMismatchError), command
    assert (read_all_keys(redis_client), set(wrong_store.rglob("*"))) == (keys, paths)


def test_only_a_worker_with_the_right_store_restores_an_emptied_redis(
    wrong_store, registry, redis_client
):
    wrong_registry = Registry(load_settings())
    for _ in range(2):
        with pytest.raises(StoreMismatchError):
            wrong_registry.poll_desired_release()
        redis_client.flushall()
    release = registry.poll_desired_release()
    assert (release.generation, registry.deployment_state.read_desired_release()[0]) == (2, release)


def test_reading_commands_write_nothing(registry, redis_client, ngram_model, settings, tmp_path):
    version = registry.store.publish_checkpoint(ngram_model).version
    digest = registry.store.read_manifest(version)[1]
    registry.release_log.append_promotion(version, digest, after=None, by="test")
    redis_client.sadd(f"slugline:{settings.deployment}:workers", "expired")
    keys, paths = read_all_keys(redis_client), set(tmp_path.glob("store/**/*"))
    for command in (
        ["status"],
        ["history"],
        ["versions"],
        ["jobs"],
        ["promote", version, "--dry-run"],
        ["prune", "--dry-run"],
    ):
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert (read_all_keys(redis_client), set(tmp_path.glob("store/**/*"))) == (keys, paths)


@pytest.mark.parametrize("redis_state", ["empty", "down"])
def test_a_running_process_detects_a_replaced_store_without_redis(
    registry, tmp_path, monkeypatch, redis_state
):
    release_version(registry, 1)
    registry.require_matching_store()
    if redis_state == "down":
        failing_read = Mock(side_effect=ServiceUnavailableError)
        monkeypatch.setattr(registry.deployment_state, "read_desired_release", failing_read)
    (tmp_path / "store").rename(tmp_path / "unmounted")
    with pytest.raises(StoreMismatchError):
        registry.require_matching_store()
