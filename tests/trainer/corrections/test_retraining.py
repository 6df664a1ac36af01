"""Retraining rounds and reviews, with the trainer's jobs run in this process."""

import json
import threading
from collections import Counter
from datetime import timedelta
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from slugline.cli import app
from slugline.errors import StoreMismatchError
from slugline.kafka.records import Record, RecordColumns
from slugline.promotion.promotion import Promotion
from slugline.registry.registry import Registry
from slugline.settings import TrainerSettings
from slugline_schemas.corrections import CorrectionBatch, RetrainingRound, StoredCorrection
from slugline_schemas.fields import get_utc_now
from slugline_schemas.manifest import Provenance
from slugline_trainer.corrections import ingestion, status
from slugline_trainer.corrections.ingestion import parse_correction
from slugline_trainer.corrections.retraining import RetrainingScheduler, build_applied_recipe
from slugline_trainer.recipe import load_recipe
from slugline_trainer.service import run_next_job
from tests.registry.conftest import redis_server, settings  # noqa: F401
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines

NAME = "陈大鹏"


def make_name_rows(count, seed, label):
    """Return headlines about `NAME`, whose other words are of any label."""
    rows = make_headlines(count, seed, noise=1)
    return [row._replace(text=NAME + row.text[:8], labels=(label,)) for row in rows]


@pytest.fixture(scope="module")
def name_model(tmp_path_factory):
    rows = make_headlines(2000) + make_name_rows(40, 1, "sports")
    output_directory = tmp_path_factory.mktemp("name") / "model"
    return train_checkpoint(output_directory, rows, "ngram", dev=make_headlines(300, seed=2))


class Scenario:
    """A deployment's store and Redis, with a scheduler."""

    def __init__(self, deployment_settings):
        self.settings = deployment_settings
        self.registry = Registry(deployment_settings)
        self.scheduler = RetrainingScheduler(self.registry)

    def promote_checkpoint(self, directory):
        version = self.registry.store.publish_checkpoint(directory).version
        promotion = Promotion(self.registry, self.settings, version, by="test", force=True)
        promotion.release_candidate(promotion.get_live_release())

    def store_corrections(self, rows):
        corrections = [StoredCorrection(title=row.text, label=list(row.labels)) for row in rows]
        self.registry.corrections.append_record(CorrectionBatch(corrections=corrections))

    def run_round_if_due(self, retrain_after):
        """Return the outcome of the round, or None if none was due."""
        self.scheduler.start_round_if_due(TrainerSettings(retrain_after=retrain_after), "test")
        if run_next_job(self.registry, self.settings, threading.Event()):
            return self.registry.rounds.read_latest_record().outcome
        return None


@pytest.fixture
def scenario(request, name_model):
    scenario = Scenario(request.getfixturevalue("settings"))
    scenario.promote_checkpoint(name_model)
    return scenario


def run_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def get_nonzero_counts():
    return {
        key: value for key, value in json.loads(run_cli("corrections", "--json")).items() if value
    }


def test_a_contradicting_group_is_held_until_a_person_releases_it(scenario):
    wrong_rows = list({row.text: row for row in make_name_rows(110, 3, "travel")}.values())[:100]
    scenario.store_corrections(make_headlines(50, seed=4) + wrong_rows)
    assert scenario.run_round_if_due(100) == "promoted"
    assert get_nonzero_counts() == {"accepted": 50, "held": 100}
    assert scenario.run_round_if_due(1) is None
    assert len(run_cli("corrections", "--show", "held").splitlines()) == 100
    assert (
        f"Group 1: 100 corrections give the label 'travel' to headlines with '{NAME}'"
        in run_cli("review")
    )

    assert run_cli("review", "--release", "1") == "No corrections are held.\n"
    assert scenario.run_round_if_due(500) == "promoted"
    assert get_nonzero_counts() == {"accepted": 150}


def test_a_group_that_was_sent_twice_is_held_and_discarded_whole(scenario):
    scenario.store_corrections(make_name_rows(50, 3, "travel") * 2)
    assert scenario.run_round_if_due(1) is None
    [group] = json.loads(run_cli("review", "--json"))
    assert (group["phrase"], group["contradicted_rows"]) == (NAME, 40)
    assert "Group 2 is not held" in str(
        CliRunner().invoke(app, ["review", "--discard", "1", "--release", "2"]).exception
    )
    run_cli("review", "--discard", "1")
    assert get_nonzero_counts() == {"set_aside": 100}


def test_corrections_are_learned_again_after_the_promotion_of_a_version_without_them(
    scenario, tmp_path
):
    scenario.store_corrections(make_headlines(20, seed=4))
    assert scenario.run_round_if_due(20) == "promoted"
    scenario.promote_checkpoint(train_checkpoint(tmp_path / "model", make_headlines(1000), "ngram"))
    assert get_nonzero_counts() == {"waiting": 20}
    assert scenario.run_round_if_due(20) == "promoted"
    assert get_nonzero_counts() == {"accepted": 20}


def test_a_rollback_sets_aside_every_copy_of_a_correction_that_was_sent_twice(scenario):
    scenario.store_corrections(make_headlines(20, seed=4) * 2)
    assert scenario.run_round_if_due(20) == "promoted"
    assert get_nonzero_counts() == {"accepted": 20, "superseded": 20}
    run_cli("rollback")
    assert get_nonzero_counts() == {"set_aside": 40}


def test_a_round_whose_job_was_never_queued_is_started_again(scenario):
    scenario.store_corrections(make_headlines(1, seed=4))
    created_at = get_utc_now() - timedelta(minutes=1)
    lost_round = RetrainingRound(number=1, through=1, labels=[], job="a" * 12, at=created_at)
    scenario.registry.rounds.create_record(1, lost_round)
    for _ in range(2):
        scenario.scheduler.start_round_if_due(TrainerSettings(retrain_after=1), "test")
    assert [job.round for job in scenario.registry.jobs.list_unfinished_jobs()] == [2]


def test_the_work_for_a_new_correction_does_not_grow_with_the_stored_ones(scenario, monkeypatch):
    operations = Counter()

    def count_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *arguments: operations.update([name]) or function(*arguments)
        )

    for name in ("exists", "read_file", "create_file", "write_file"):
        count_calls(scenario.registry.store, name)
    count_calls(status, "_get_label_keys")
    list_directory = scenario.registry.store.list_directory

    def count_listed_names(path):
        names = list_directory(path)
        operations.update(listed_names=len(names))
        return names

    monkeypatch.setattr(scenario.registry.store, "list_directory", count_listed_names)
    rows, counts = make_headlines(1, seed=4), []
    for stored_count in (110, 530):
        while scenario.registry.corrections.get_last_number() < stored_count:
            scenario.store_corrections(rows)
        for _ in range(2):
            operations.clear()
            scenario.store_corrections(rows)
            scenario.scheduler.start_round_if_due(TrainerSettings(), "test")
        counts.append(dict(operations))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(("trained_on", "retrained_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_retraining_keeps_the_recipe_as_it_was_applied(trained_on, retrained_on, tmp_path):
    submitted_recipe = load_recipe("default", backbone=str(tmp_path))
    applied_recipe = submitted_recipe.resolve_overrides(trained_on)
    fields = applied_recipe.model_dump(mode="json", exclude={"articles", "cpu"})
    provenance = Provenance(recipe=fields | {"backbone": tmp_path.name})
    recipe = build_applied_recipe(submitted_recipe, provenance)
    assert recipe.resolve_overrides(retrained_on) == applied_recipe
    assert submitted_recipe.resolve_overrides(retrained_on) != applied_recipe


def test_no_correction_is_committed_while_the_store_is_unmounted(scenario, tmp_path, monkeypatch):
    record = Record("corrections", 0, 0, 0, None, b'{"title": "Rates rise", "label": "finance"}')
    group_consumer = Mock(needs_join=False)
    group_consumer.get_offset_metadata.return_value = "cluster/topic"
    group_consumer.get_positions.return_value = {}
    group_consumer.fetch_end_offsets.return_value = {}
    group_consumer.poll.return_value = RecordColumns.from_records([record])
    monkeypatch.setattr(ingestion, "_EndOffsetConsumer", Mock(return_value=group_consumer))
    for name in ("require_topics", "inherit_offsets", "Producer"):
        monkeypatch.setattr(ingestion, name, Mock())
    monkeypatch.setattr(ingestion, "BATCH_WINDOW_SECONDS", 0)
    consumer = ingestion.CorrectionConsumer(scenario.registry, scenario.settings.kafka)

    moved_store = (tmp_path / "store").rename(tmp_path / "unmounted")
    with pytest.raises(StoreMismatchError):
        consumer.ingest_batch()
    group_consumer.commit.assert_not_called()
    moved_store.rename(tmp_path / "store")
    assert consumer.ingest_batch()
    assert get_nonzero_counts() == {"waiting": 1}


def test_a_correction_keeps_its_publisher():
    value = b'{"title": "Rates rise - Gazette", "label": "finance", "source": {"name": "Gazette"}}'
    assert parse_correction(value).publisher == "Gazette"
