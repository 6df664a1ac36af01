"""The store, the release log, and the desired release in Redis."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from slugline.errors import InvalidCheckpointError, SluglineError
from slugline.registry.release_log import ReleaseLog
from slugline.registry.store import Store


def append_promotion(release_log, number):
    """Append a promotion of a synthetic version, retrying after each concurrent append."""
    while True:
        release = release_log.append_promotion(
            f"20270101-{number:08x}",
            f"{number:064x}",
            after=release_log.read_latest_record(),
            forced=False,
            by="test",
        )
        if release:
            return release


@pytest.fixture(params=["", "memory://"])
def store(request, tmp_path):
    return Store(f"{request.param}{tmp_path}/store")


def test_repeated_rollbacks_undo_promotions_in_reverse_order(store):
    store.read_manifest = store.exists = lambda _: True
    release_log = ReleaseLog(store, "main")
    for number in (1, 2, 3, 3):
        append_promotion(release_log, number)
    assert release_log.append_rollback("test").version.endswith("2")
    append_promotion(release_log, 4)
    assert [release_log.append_rollback("test").version[-1] for _ in range(2)] == ["2", "1"]
    with pytest.raises(SluglineError, match="no earlier release"):
        release_log.append_rollback("test")
    assert release_log.read_latest_record().generation == 8
    assert ReleaseLog(store, "other").read_latest_record() is None


def test_a_published_checkpoint_downloads_unchanged(store, ngram_model, tmp_path):
    manifest = store.publish_checkpoint(ngram_model)
    store.download_checkpoint(manifest.version, tmp_path / "downloaded")
    for file in ngram_model.glob("*.*"):
        assert (tmp_path / "downloaded" / file.name).read_bytes() == file.read_bytes()
    assert not (tmp_path / "downloaded/sources").exists()
    assert len(manifest.provenance.sources) == 4
    for digest in manifest.provenance.sources:
        assert store.get_object(digest) == (ngram_model / "sources" / digest).read_bytes()


@pytest.mark.parametrize("version", ["20270101-00000000", "../../x", ""])
def test_an_unknown_version_raises_an_error(store, version):
    with pytest.raises(InvalidCheckpointError, match="no version"):
        store.read_manifest(version)


def test_concurrent_promotions_are_all_logged_and_redis_has_the_latest(registry):
    def promote_and_sync(number):
        release = append_promotion(registry.release_log, number)
        registry.sync_desired_release()
        return release.generation

    with ThreadPoolExecutor(20) as pool:
        assert sorted(pool.map(promote_and_sync, range(20))) == list(range(1, 21))
    assert registry.deployment_state.read_desired_release()[0] == registry.release_log.read_record(
        20
    )


@pytest.mark.parametrize("redis_value", [None, b"not JSON", "a later generation"])
def test_redis_is_repaired_from_the_release_log(registry, redis_client, redis_value):
    release = append_promotion(registry.release_log, 1)
    registry.poll_desired_release()
    redis_client.flushall()
    if isinstance(redis_value, str):
        redis_value = release.model_copy(update={"generation": 99}).model_dump_json()
    if redis_value:
        redis_client.set(f"slugline:{registry.deployment}:wanted", redis_value)
    assert registry.poll_desired_release() == release
    assert registry.deployment_state.read_desired_release()[0] == release
