"""Choosing between an update and a full training, and the rows of an update."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from slugline.registry.store import Store
from slugline.tables.rows import Row
from slugline_schemas.manifest import Provenance, TextPreparation
from slugline_trainer.corrections.retraining import download_warm_start
from slugline_trainer.data.bare_titles import add_bare_titles
from slugline_trainer.data.splits import Examples, split_dataset
from slugline_trainer.recipe import Recipe, TrainingRequest, WarmStart
from slugline_trainer.transformer.incremental import plan_update
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines

LABELS = ["a", "b"]
TEXTS = [f"text {index}" for index in range(1000)]
TRAIN = Examples(TEXTS, np.ones((1000, 2), dtype=bool), [Row(0, text) for text in TEXTS])
HEADLINES = TextPreparation()


def make_corrections(indices, label="a"):
    return [Row(0, TRAIN.texts[index], (label,)) for index in indices]


def plan_test_update(
    old_corrections, corrections, train=TRAIN, preparation=HEADLINES, **parent_fields
):
    fields = {"labels": LABELS, "text": preparation, "version": "1"}
    fields |= {"provenance": Provenance(recipe={}, update_count=9)} | parent_fields
    warm_start = WarmStart(Path(), SimpleNamespace(**fields), old_corrections)
    request = TrainingRequest(Recipe(), [], corrections=corrections, warm_start=warm_start)
    builder = SimpleNamespace(recipe=Recipe(), labels=LABELS, text_preparation=preparation)
    return plan_update(builder, request, train, np.ones(len(train)))


def test_an_update_repeats_new_and_changed_corrections_among_replayed_rows():
    update = plan_test_update(
        make_corrections([0, 1]), make_corrections([0, 2]) + make_corrections([1], "b")
    )
    new_texts = np.array(update.examples.texts)[update.is_new].tolist()
    assert new_texts == ["text 1", "text 1", "text 2", "text 2"]
    assert len(update.examples) == 100


@pytest.mark.parametrize("body", [None, "body 3"])
def test_a_correction_of_an_article_is_new_with_its_body_and_as_a_bare_title(body):
    preparation = TextPreparation(body=True)
    rows = [Row(i, f"title {i}", (LABELS[i % 2],), body=f"body {i}") for i in range(200)]
    corrections = [Row(0, "title 3", ("a",), body=body)]
    dataset = split_dataset(rows, None, 0, preparation, corrections=corrections)
    train = add_bare_titles(dataset, preparation).train
    update = plan_test_update([], corrections, train, preparation)
    new_texts = set(np.array(update.examples.texts)[update.is_new].tolist())
    assert sorted("body 3" in text for text in new_texts) == [False, True]
    assert update.examples.targets[update.is_new, 0].all()


def test_a_repeated_correction_needs_no_full_training():
    update = plan_test_update(make_corrections([0]), make_corrections([0, 0]))
    assert not update.is_new.any()


def test_each_round_replays_other_rows():
    first, repeated, second = (
        plan_test_update([], make_corrections([0]), version=version).examples.texts
        for version in "112"
    )
    assert first == repeated != second


@pytest.mark.parametrize(
    ("old_indices", "indices", "parent_fields"),
    [
        pytest.param([], [0], {"labels": ["a"]}, id="new label"),
        pytest.param([], [0], {"text": TextPreparation(version=1)}, id="other normalization"),
        pytest.param([0], [1], {}, id="withdrawn correction"),
        pytest.param(
            [], [0], {"provenance": Provenance(recipe={}, update_count=10)}, id="ten updates"
        ),
        pytest.param([], range(200), {}, id="many corrections"),
    ],
)
def test_a_full_training_is_chosen(old_indices, indices, parent_fields):
    assert (
        plan_test_update(make_corrections(old_indices), make_corrections(indices), **parent_fields)
        is None
    )


def test_only_an_intact_parent_of_an_incremental_recipe_is_downloaded(tmp_path):
    corrections = make_headlines(3, seed=5)
    parent = train_checkpoint(
        tmp_path / "parent", make_headlines(50), "ngram", corrections=corrections
    )
    store = Store(str(tmp_path / "store"))
    version = store.publish_checkpoint(parent).version

    def download_parent(name, **recipe_fields):
        request = TrainingRequest(Recipe(**recipe_fields), [], parent=version)
        return download_warm_start(store, request, tmp_path / name)

    warm_start = download_parent("intact", incremental=True)
    assert warm_start.manifest.version == version
    assert [row.text for row in warm_start.corrections] == [row.text for row in corrections]
    assert download_parent("default") is None
    (tmp_path / "store/checkpoints" / version / "ngram.safetensors").write_bytes(b"damaged")
    assert download_parent("damaged", incremental=True) is None
