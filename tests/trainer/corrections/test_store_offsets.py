"""Corrections that were written to an unmounted store are read from Kafka again."""

import shutil
from contextlib import closing

import pytest
from pydantic import SecretStr

from slugline.local.servers import HOST, find_free_ports
from slugline.registry.registry import Registry
from slugline.settings import Settings
from slugline_schemas.corrections import CorrectionBatch, StoredCorrection
from slugline_trainer.corrections import ingestion, store_offsets
from slugline_trainer.corrections.store_offsets import StoreOffsets
from tests.support.deployment import PARTITION_COUNT, wait_until
from tests.support.news import make_headlines


@pytest.fixture
def registry(tmp_path):
    return Registry(Settings(store={"url": str(tmp_path)}))


@pytest.fixture
def offsets(registry):
    offsets = StoreOffsets(registry, "cluster/topic")
    offsets.save_offsets({0: 5})
    return offsets


def test_a_permanent_gap_is_rewound_once_for_each_assignment(offsets):
    assert offsets.find_rewind_offsets({}, {0: 5}) == {}
    assert offsets.find_rewind_offsets({}, {0: 6}) == {0: 5}
    assert offsets.find_rewind_offsets({}, {0: 6}) == {}
    offsets.reset_checks()
    assert offsets.find_rewind_offsets({0: 6}, {}) == {0: 5}


def test_the_offset_of_a_recreated_topic_is_ignored(offsets, registry):
    recreated = StoreOffsets(registry, "cluster/other")
    assert recreated.find_rewind_offsets({0: 9}, {}) == {}


@pytest.mark.parametrize(("stored_partition", "expected"), [(0, {1: 0}), (None, {})])
def test_an_unseen_partition_is_read_from_the_start_unless_the_first_release_has_read_it(
    registry, stored_partition, expected
):
    correction = StoredCorrection(title="Title", label=["sports"], partition=stored_partition)
    registry.corrections.append_record(CorrectionBatch(corrections=[correction]))
    assert StoreOffsets(registry, "cluster/topic").find_rewind_offsets({1: 9}, {}) == expected


@pytest.mark.parametrize(
    ("is_restarted", "is_first_start"), [(False, False), (True, False), (True, True)]
)
def test_no_correction_is_lost_to_an_unmounted_store_while_redis_is_down(
    deployment, tmp_path, monkeypatch, is_restarted, is_first_start
):
    monkeypatch.setattr(ingestion, "BATCH_WINDOW_SECONDS", 0)
    monkeypatch.setattr(store_offsets, "IDLE_CHECK_INTERVAL_SECONDS", 0)
    closed_url = SecretStr(f"redis://{HOST}:{find_free_ports(1)[0]}")
    redis_settings = deployment.settings.redis.model_copy(update={"url": closed_url})
    registry = Registry(deployment.settings.model_copy(update={"redis": redis_settings}))
    rows = make_headlines(30)

    def open_consumer():
        return closing(ingestion.CorrectionConsumer(registry, deployment.settings.kafka))

    def ingest_until_stored(consumer, expected_rows):
        def is_stored():
            consumer.ingest_batch()
            batches = registry.corrections.read_records_after()
            titles = [correction.title for batch in batches for correction in batch.corrections]
            offset_files = registry.store.list_directory(
                f"corrections/{registry.deployment}/offsets"
            )
            has_all_offsets = len(offset_files) == PARTITION_COUNT
            return has_all_offsets and sorted(titles) == sorted(row.text for row in expected_rows)

        wait_until(is_stored, 30)

    with open_consumer() as consumer:
        deployment.send_corrections(rows[:10])
        if is_first_start:
            (tmp_path / "unmounted").mkdir()
        else:
            ingest_until_stored(consumer, rows[:10])
            (tmp_path / "store").rename(tmp_path / "unmounted")
        deployment.send_corrections(rows[10:])
        ingest_until_stored(consumer, rows)
        shutil.rmtree(tmp_path / "store")
        (tmp_path / "unmounted").rename(tmp_path / "store")
        if not is_restarted:
            ingest_until_stored(consumer, rows)
    if is_restarted:
        with open_consumer() as consumer:
            ingest_until_stored(consumer, rows)
