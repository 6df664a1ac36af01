"""Eviction from the model cache."""

import errno
from types import SimpleNamespace

import pytest

from slugline.serving import model_cache
from slugline.serving.model_cache import MAX_CACHED_CHECKPOINTS, CacheFullError, ModelCache
from slugline.settings import Settings
from slugline_schemas.releases import Release


class LimitedDiskStore:
    """A store that downloads empty checkpoints to a disk that holds `capacity` of them."""

    root = "store"

    def __init__(self, capacity):
        self.capacity = capacity

    def download_checkpoint(self, _version, directory):
        directory.mkdir()
        if len(list_versions(directory.parent)) > self.capacity:
            raise OSError(errno.ENOSPC, "No space left on device")


def list_versions(directory):
    return sorted(int(path.name[-8:]) for path in directory.iterdir() if path.is_dir())


def make_release(number):
    return Release.model_construct(
        version=f"20270101-{number:08}",
        digest=f"{number:08}" * 8,
        generation=1,
        previous=None,
        action="promote",
        by="test",
    )


@pytest.fixture
def open_cache(tmp_path, monkeypatch):
    def verify_checkpoint(directory, _digest):
        if not directory.exists():
            raise model_cache.InvalidCheckpointError

    monkeypatch.setattr(model_cache, "verify_checkpoint", verify_checkpoint)
    monkeypatch.setattr(model_cache, "Classifier", lambda *_, **__: SimpleNamespace())
    return lambda capacity: ModelCache(LimitedDiskStore(capacity), Settings(cache_dir=tmp_path))


@pytest.mark.parametrize(("capacity", "max_count"), [(100, MAX_CACHED_CHECKPOINTS), (2, 2)])
def test_quick_swaps_evict_stale_copies_but_not_the_served_one(
    open_cache, tmp_path, capacity, max_count
):
    cache = open_cache(capacity)
    for number in range(10):
        cache.load_classifier(make_release(number))
        versions = list_versions(tmp_path / "deployments/slugline")
        assert {max(0, number - 1), number} <= set(versions)
        assert len(versions) <= max_count
        cache.save_last_served(make_release(number))


def test_a_copy_that_is_being_loaded_is_kept_and_the_error_names_the_cache(
    open_cache, tmp_path, monkeypatch
):
    def load_another_version(*_, **__):
        with pytest.raises(CacheFullError, match=f"model cache {tmp_path}.*cache_dir"):
            open_cache(1).load_classifier(make_release(2))

    monkeypatch.setattr(model_cache, "Classifier", load_another_version)
    open_cache(1).load_classifier(make_release(1))
    assert list_versions(tmp_path / "deployments/slugline") == [1]
