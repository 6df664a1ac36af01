"""Pseudo-labelling, with a hashed bag of characters as the sentence encoder."""

import random
from functools import cache

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from slugline.progress import Progress
from slugline_schemas.manifest import TextPreparation
from slugline_schemas.taxonomy import Taxonomy, TaxonomyEntry
from slugline_trainer.data.taxonomy import list_predicted_labels
from slugline_trainer.pseudo_labels import dataset as dataset_module
from slugline_trainer.pseudo_labels.dataset import build_pseudo_labelled_data
from slugline_trainer.pseudo_labels.descriptions import Description, find_terms
from slugline_trainer.recipe import TrainingRequest, load_recipe
from tests.support.news import LABELS, make_headlines
from tests.support.taxonomies import make_taxonomy, remove_labels

ROWS = make_headlines(800, noise=0.1)
TEST_ROWS = make_headlines(500, seed=1, noise=0.1)
SWAPPED_LABELS = {"sports": "travel", "travel": "sports"}


@cache
def get_character_vector(character):
    return np.random.default_rng(ord(character)).normal(size=128).astype(np.float32)


def encode_texts(texts):
    return normalize(np.array([sum(map(get_character_vector, text)) for text in texts]))


def build_data(rows, taxonomy=None, **request_fields):
    recipe = load_recipe("taxonomy")
    request = TrainingRequest(recipe, rows, taxonomy=taxonomy or make_taxonomy(), **request_fields)
    return build_pseudo_labelled_data(
        request, recipe, TextPreparation(), "characters", encode_texts, Progress()
    )


def get_correct_mask(head, rows):
    classes = (encode_texts([row.text for row in rows]) @ head[:, :-1].T + head[:, -1]).argmax(1)
    return np.array([LABELS[index] in row.labels for index, row in zip(classes, rows, strict=True)])


def measure_head_accuracy(rows, taxonomy=None, **request_fields):
    return get_correct_mask(build_data(rows, taxonomy, **request_fields)[1], TEST_ROWS).mean()


def test_unlabelled_rows_improve_on_the_descriptions_which_suffice_for_one_row():
    taxonomy = make_taxonomy(term_count=3)
    one_row, all_rows = (measure_head_accuracy(remove_labels(ROWS[:n]), taxonomy) for n in (1, 800))
    assert one_row > 0.5
    assert all_rows > one_row + 0.1


def test_more_true_labels_overcome_wrong_descriptions():
    taxonomy = make_taxonomy(SWAPPED_LABELS)
    none, few, more = (
        measure_head_accuracy(remove_labels(ROWS, n), taxonomy) for n in (0, 40, 200)
    )
    assert none < 0.65 < few <= more


def test_a_label_that_is_ten_times_as_frequent_keeps_its_rows():
    rows = make_headlines(300) + make_headlines(540, seed=2, labels=["sports"])
    dataset, _ = build_data(remove_labels(rows))
    counts = dict(zip(dataset.labels, dataset.train.targets.sum(axis=0), strict=True))
    sports_count = counts.pop("sports")
    assert all(6 < sports_count / count < 16 for count in counts.values())


def test_corrections_of_errors_alone_do_not_invert_the_other_predictions():
    taxonomy, rows = make_taxonomy(term_count=3), remove_labels(ROWS)
    _, head = build_data(rows, taxonomy)
    stream = make_headlines(700, seed=3, noise=0.35)
    errors = [row for row, ok in zip(stream, get_correct_mask(head, stream), strict=True) if not ok]
    assert len(errors) > 100
    accuracy = measure_head_accuracy(rows, taxonomy, corrections=errors)
    assert accuracy > get_correct_mask(head, TEST_ROWS).mean() - 0.02


def test_true_and_model_labels_stay_apart_in_any_row_order_and_past_the_encoded_rows(monkeypatch):
    monkeypatch.setattr(dataset_module, "MAX_ENCODED_ROWS", 500)
    wrong_row = ROWS[0]._replace(labels=("travel",))
    rows = [wrong_row, *remove_labels(ROWS)]
    dataset, _ = build_data(rows)
    model_labels = dataset.model_labels
    assert model_labels.true_texts == [wrong_row.text]
    assert {row.labels for row in dataset.train.rows if row.text == wrong_row.text} == {("travel",)}
    assert 600 < model_labels.summary.model_labelled_rows < 750
    assert (len(dataset.dev.rows), len(dataset.dev)) == (0, 49)
    assert not set(dataset.dev.texts) & set(dataset.train.texts)
    shuffled, _ = build_data(random.Random(0).sample(rows, len(rows)))
    assert shuffled.train.texts == dataset.train.texts
    assert (shuffled.train.targets == dataset.train.targets).all()


def test_a_seed_labeller_gets_its_budget_and_its_labels_are_reused_but_never_true():
    true_labels = {row.text: row.labels[0] for row in ROWS}

    class Labeller:
        name = "test"
        budget = 120

        def label_rows(self, rows, labels):
            assert (len({row.text for row in rows}), labels) == (120, LABELS)
            return [None, "no such label", *(true_labels[row.text] for row in rows[2:])]

    rows, taxonomy = remove_labels(ROWS), make_taxonomy(SWAPPED_LABELS)
    dataset, head = build_data(rows, taxonomy, seed_labeller=Labeller())
    summary, seed_rows = dataset.model_labels.summary, dataset.model_labels.seed_rows
    assert (summary.seed_rows, summary.true_rows, dataset.dev.rows) == (118, 0, [])
    assert get_correct_mask(head, TEST_ROWS).mean() > 0.75
    assert (build_data(rows, taxonomy, seed_rows=seed_rows)[1] == head).all()


@pytest.mark.parametrize(("count", "is_any_held_out"), [(100, False), (400, True)])
def test_corrections_are_held_out_only_once_they_can_measure_an_accuracy(count, is_any_held_out):
    trained = dataset_module.exclude_held_out_corrections(ROWS[:count])
    assert (0.7 * count < len(trained) < 0.9 * count) == is_any_held_out
    assert is_any_held_out or trained == ROWS[:count]


def test_a_term_matches_a_word_or_its_plural_and_no_part_of_a_longer_word():
    texts = ["Wars end", "Software update", "A warning", "反war", "c++ news", "足球赛"]
    mask = find_terms(texts, [Description("", ["war", "C++"]), Description("", ["足球"])])
    assert mask.T.astype(int).tolist() == [[1, 0, 0, 1, 1, 0], [0, 0, 0, 0, 0, 1]]


def test_a_parent_is_predicted_only_if_it_has_one_child_or_labelled_rows():
    parents = {"sports": None, "golf": "sports", "money": None, "tax": "money", "banks": "money"}
    taxonomy = Taxonomy(entries=[TaxonomyEntry(label=k, parent=v) for k, v in parents.items()])
    assert list_predicted_labels(taxonomy, []) == ["banks", "golf", "sports", "tax"]
    assert "money" in list_predicted_labels(taxonomy, [ROWS[0]._replace(labels=("money",))])
