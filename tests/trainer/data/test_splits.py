"""Splitting labelled rows into training and dev examples."""

import random

import pytest
from structlog.testing import capture_logs

from slugline.errors import SluglineError
from slugline.tables.rows import Row
from slugline.tables.serialization import deserialize_rows, serialize_rows
from slugline_schemas.manifest import TextPreparation
from slugline_trainer.data import splits
from slugline_trainer.data.splits import split_dataset
from tests.support.news import make_articles, make_headlines

PREPARATION = TextPreparation()


def test_a_text_stays_in_its_split_when_the_data_grows():
    small, large = (
        split_dataset(make_headlines(count), None, 0.1, PREPARATION) for count in (500, 2000)
    )
    assert set(small.dev.texts) <= set(large.dev.texts)
    assert set(small.train.texts) <= set(large.train.texts)
    assert 150 < len(large.dev) < 250


def test_respelled_duplicates_are_in_one_split():
    spellings = ("Story {} NBA", " story  {} ＮＢＡ")
    rows = [
        Row(line, template.format(line), ("ab"[line % 2],))
        for line in range(300)
        for template in spellings
    ]
    dataset = split_dataset(rows, None, 0.2, PREPARATION)
    train, dev = ({text.lower() for text in split.texts} for split in (dataset.train, dataset.dev))
    assert dev
    assert not train & dev


def test_a_file_sorted_by_label_gives_the_same_data_as_a_shuffled_one():
    rows = make_headlines(300)
    first = split_dataset(sorted(rows, key=lambda row: row.labels), None, 0.1, PREPARATION)
    second = split_dataset(random.Random(1).sample(rows, 300), None, 0.1, PREPARATION)
    assert first.train.texts == second.train.texts
    assert (first.train.targets == second.train.targets).all()


def test_a_label_with_one_row_is_always_trained_on():
    rows = [Row(line, f"story {line}", (f"label {line}",)) for line in range(40)]
    assert len(split_dataset(rows, None, 0.5, PREPARATION).train) == 40


def test_labels_that_differ_in_case_are_merged():
    rows = [
        Row(line, f"story {line}", (name,))
        for line, name in enumerate(["Art", "ＡRT", "Art", "war"])
    ]
    assert split_dataset(rows, None, 0, PREPARATION).labels == ["Art", "war"]


def test_dev_rows_that_were_trained_on_are_left_out():
    rows, new_rows = make_headlines(100), [Row(1, "something new", ("sports",))]
    dataset = split_dataset(rows, [*rows, *new_rows, Row(2, "other", ("unknown",))], 0, PREPARATION)
    assert (len(dataset.train), dataset.dev.texts) == (100, ["something new"])


def test_rows_are_held_out_for_the_labels_that_the_dev_file_lacks():
    rows = make_headlines(1000)
    dev_rows = sorted(make_headlines(500, seed=1), key=lambda row: row.labels)[:203]
    dataset = split_dataset(rows, dev_rows, 0.1, PREPARATION)
    assert dataset.dev.targets.sum(axis=0).min() >= 10
    assert dataset.train.targets.sum(axis=0)[:2].tolist() == [200, 200]
    assert len(dataset.train) + len(dataset.dev) == 1203
    assert not set(dataset.train.texts) & set(dataset.dev.texts)


def test_rows_beyond_the_dev_limit_are_trained_on_and_a_rare_label_keeps_its_share(monkeypatch):
    monkeypatch.setattr(splits, "MAX_DEV_ROWS", 100)
    rows = [Row(line, f"story {line}", ("a" if line % 50 else "b",)) for line in range(10_000)]
    dataset = split_dataset(rows, None, 0.1, PREPARATION)
    assert len(dataset.train) + len(dataset.dev) == 10_000
    common_count, rare_count = dataset.dev.targets.sum(axis=0)
    assert common_count <= 100
    assert 10 <= rare_count <= 50


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([("a",), ("A",)], "two or more"),
        ([(str(line),) for line in range(1001)], "the limit is 1,000"),
    ],
)
def test_labels_that_cannot_be_learned_are_refused(labels, message):
    with pytest.raises(SluglineError, match=message):
        split_dataset(
            [Row(line, f"story {line}", row_labels) for line, row_labels in enumerate(labels)],
            None,
            0.1,
            PREPARATION,
        )


def test_rows_are_unchanged_by_serialization():
    rows = [Row(1, 'a\n"b"\u2028\r\x85', ("中",)), Row(2, "c", ("d", "e"), body="f\ng")]
    assert deserialize_rows(serialize_rows(rows)) == rows


def test_duplicates_and_conflicts_are_logged_with_line_numbers():
    rows = [Row(2, "x", ("a",)), Row(3, "y", ("b",)), Row(5, " X", ("b",)), Row(9, "y", ("b",))]
    with capture_logs() as logs:
        split_dataset(rows, None, 0, PREPARATION)
    assert logs[0].items() >= {"duplicates": 2, "conflicting": 1}.items()
    assert logs[0]["labels"] == {"b": 3, "a": 1}
    messages = [entry["event"] for entry in logs]
    assert "One text has different labels, on lines 2, 5" in messages
    assert "One text is repeated, on lines 3, 9" in messages


def test_corrections_override_training_rows_and_never_touch_the_held_out_ones():
    rows = make_headlines(300)
    uncorrected = split_dataset(rows, None, 0.1, PREPARATION)
    train_text, dev_text = uncorrected.train.texts[0], uncorrected.dev.texts[0]
    edits = [
        (train_text, "health"),
        (train_text, "Weather"),
        (dev_text, "weather"),
        ("全新的标题", "SPORTS"),
    ]
    corrections = [Row(line, text, (label,)) for line, (text, label) in enumerate(edits)]
    dataset = split_dataset(rows, None, 0.1, PREPARATION, corrections=corrections)
    train_labels = dict(zip(dataset.train.texts, dataset.train.targets.argmax(axis=1), strict=True))
    assert dataset.dev.rows == uncorrected.dev.rows
    assert dev_text not in train_labels
    assert dataset.labels == sorted([*uncorrected.labels, "weather"])
    assert [dataset.labels[train_labels[text]] for text in (train_text, "全新的标题")] == [
        "weather",
        "sports",
    ]
    assert len(dataset.train) == len(uncorrected.train) + 1


def test_a_correction_with_no_body_overrides_its_article_and_leaks_no_dev_title():
    rows, preparation = make_articles(300), TextPreparation(body=True)
    uncorrected = split_dataset(rows, None, 0.1, preparation)
    train_row, dev_row = uncorrected.train.rows[0], uncorrected.dev.rows[0]
    corrections = [Row(1, row.text, ("weather",)) for row in (train_row, dev_row)]
    dataset = split_dataset(rows, None, 0.1, preparation, corrections=corrections)
    labels_by_row = {
        (row.text, row.body): dataset.labels[target.argmax()]
        for row, target in zip(dataset.train.rows, dataset.train.targets, strict=True)
        if row.text in (train_row.text, dev_row.text)
    }
    assert labels_by_row == {
        (train_row.text, train_row.body): "weather",
        (train_row.text, None): "weather",
    }


def test_a_correction_with_a_body_overrides_one_of_the_articles_that_share_its_title():
    rows = [row._replace(text="Letters") for row in make_articles(20)]
    correction = rows[0]._replace(labels=("weather",))
    dataset = split_dataset(rows, None, 0, TextPreparation(body=True), corrections=[correction])
    corrected_mask = dataset.train.targets[:, dataset.labels.index("weather")]
    assert corrected_mask.sum() == 1


def test_a_dev_file_is_used_whole_however_large_it_is(monkeypatch):
    monkeypatch.setattr(splits, "MAX_DEV_ROWS", 20)
    rows = [Row(line, f"story {line}", ("ab"[line % 2],)) for line in range(200)]
    dataset = split_dataset(rows[:100], rows[100:], 0.1, PREPARATION)
    dev = splits.build_dev_examples(rows[100:], dataset.labels, dataset.task, PREPARATION)
    assert (len(dataset.train), len(dataset.dev), len(dev)) == (100, 100, 100)
