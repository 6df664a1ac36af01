import json
import random
import shutil
from functools import partial

import pytest
from typer.testing import CliRunner

from slugline import Classifier
from slugline.checkpoint import SOURCES_DIRECTORY
from slugline.cli import app
from slugline.evaluation.training_data import TrainingData, find_directory_source
from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline.web.console.review.suspect_rows import parse_suspect_rows
from slugline_trainer import label_errors
from tests.support.models import train_checkpoint
from tests.support.news import LABELS, make_headlines, make_multi_label_headlines, write_tsv


def flip_labels(rows):
    """Return `rows` with a wrong label on every twentieth, and those rows' true labels by line."""
    generator = random.Random(0)
    true_labels = {row.line: row.labels for row in generator.sample(rows, len(rows) // 20)}
    flipped_rows = [
        row._replace(labels=(generator.choice([x for x in LABELS if x not in row.labels]),))
        if row.line in true_labels
        else row
        for row in rows
    ]
    return flipped_rows, true_labels


def make_memorable_headlines(count):
    """Return rows with 24 random characters each, by which a model memorizes their labels."""
    generator = random.Random(1)
    characters = [chr(code) for code in range(0x4E00, 0x9000)]
    return [
        row._replace(text=row.text + "".join(generator.choices(characters, k=24)))
        for row in make_headlines(count)
    ]


FLIPPED_ROWS, TRUE_LABELS = flip_labels(make_memorable_headlines(600))


@pytest.fixture(scope="module")
def memorizing_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flipped") / "model"
    return train_checkpoint(directory, FLIPPED_ROWS, "ngram")


def find_errors(directory, rows):
    classifier = Classifier(directory)
    training_data = TrainingData(classifier.manifest, partial(find_directory_source, directory))
    return label_errors.find_label_errors(classifier, training_data, rows, Progress())


def assert_flipped_rows_are_first(errors, true_labels):
    found = [
        error
        for error in errors[: len(true_labels)]
        if set(error.suggested_labels) == set(true_labels.get(error.row.line, ()))
    ]
    assert len(found) >= 0.85 * len(true_labels)
    scores = [error.score for error in errors]
    assert scores == sorted(scores, reverse=True)
    assert len({error.row for error in errors}) == len(errors)


def test_wrong_labels_that_the_model_memorized_are_found(memorizing_model):
    wrong_rows = [row for row in FLIPPED_ROWS if row.line in TRUE_LABELS]
    results = Classifier(memorizing_model).classify(row.text for row in wrong_rows)
    pairs = zip(results, wrong_rows, strict=True)
    assert sum(result["label"] in row.labels for result, row in pairs) > len(wrong_rows) / 2
    assert_flipped_rows_are_first(find_errors(memorizing_model, FLIPPED_ROWS), TRUE_LABELS)


def test_copies_of_a_wrong_row_do_not_confirm_each_other(memorizing_model):
    copies = [row._replace(line=row.line + 1000) for row in FLIPPED_ROWS]
    true_labels = TRUE_LABELS | {line + 1000: labels for line, labels in TRUE_LABELS.items()}
    assert_flipped_rows_are_first(find_errors(memorizing_model, FLIPPED_ROWS + copies), true_labels)


def test_a_small_extract_of_the_training_file_is_enough(memorizing_model):
    wrong_rows = [row for row in FLIPPED_ROWS if row.line in TRUE_LABELS]
    assert_flipped_rows_are_first(find_errors(memorizing_model, wrong_rows), TRUE_LABELS)


def test_a_model_without_its_sources_still_finds_them(memorizing_model, tmp_path):
    ignore = shutil.ignore_patterns(SOURCES_DIRECTORY)
    directory = shutil.copytree(memorizing_model, tmp_path / "model", ignore=ignore)
    assert_flipped_rows_are_first(find_errors(directory, FLIPPED_ROWS), TRUE_LABELS)


@pytest.mark.parametrize("row_count", [100, 2100])
def test_wrong_labels_of_unseen_rows_are_found(ngram_model, row_count):
    rows, true_labels = flip_labels(make_headlines(row_count, seed=9))
    assert_flipped_rows_are_first(find_errors(ngram_model, rows), true_labels)


@pytest.mark.parametrize("seed", [0, 9], ids=["trained", "unseen"])
def test_a_multi_label_model_suggests_sets_of_labels(multi_label_model, seed):
    rows, true_labels = flip_labels(make_multi_label_headlines(600, seed))
    assert_flipped_rows_are_first(find_errors(multi_label_model, rows), true_labels)


def test_a_cascade_runs_its_transformer_on_a_bounded_number_of_rows(cascade_model, monkeypatch):
    scored_counts = []
    score_rows = label_errors.score_rows

    def record_row_count(classifier, rows, progress):
        scored_counts.append(len(rows))
        return score_rows(classifier, rows, progress)

    monkeypatch.setattr(label_errors, "score_rows", record_row_count)
    monkeypatch.setattr(label_errors, "MAX_CASCADE_ROWS", 10)
    rows, true_labels = flip_labels(make_headlines(400, seed=9))
    assert_flipped_rows_are_first(find_errors(cascade_model, rows), true_labels)
    assert scored_counts == [10]


def test_a_misspelled_label_is_reported_but_a_new_label_is_not(two_label_model):
    rows = make_headlines(150, seed=9, labels=["sports", "finance", "health"])
    misspelled_row = Row(151, "足球冠军教练", ("sprots",))
    errors = find_errors(two_label_model, [*rows, misspelled_row])
    assert [error[:2] for error in errors] == [(misspelled_row, ("sports",))]


def test_a_row_is_right_if_any_of_its_labels_is_predicted(ngram_model):
    assert find_errors(ngram_model, [Row(1, "足球冠军教练", ("Finance", "SPORTS"))]) == []


def run_command(*arguments):
    result = CliRunner().invoke(app, ["find-label-errors", *map(str, arguments), "--json"])
    return json.loads(result.stdout)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl"])
def test_the_console_reads_what_the_command_writes(ngram_model, tmp_path, suffix):
    wrong_rows = [Row(0, "=足球冠军教练进球", ("health",)), Row(0, '"疫苗", 医生', ("travel",))]
    data = write_tsv(tmp_path / "data.tsv", [*make_headlines(40, seed=9), *wrong_rows])
    output_file = tmp_path / f"errors{suffix}"
    outcome = run_command(ngram_model, data, "--out", output_file)
    assert (outcome["outcome"], outcome["rows"], outcome["suspect_rows"]) == ("succeeded", 42, 2)
    items = parse_suspect_rows(output_file.read_bytes())
    assert sorted((item.title, item.labels, item.suggested_labels) for item in items) == [
        ('"疫苗", 医生', ["travel"], ["health"]),
        ("=足球冠军教练进球", ["health"], ["sports"]),
    ]


def test_a_file_with_no_wrong_label_gives_only_a_header(ngram_model, tmp_path):
    data = write_tsv(tmp_path / "data.tsv", make_headlines(40, seed=9))
    run_command(ngram_model, data, "--out", tmp_path / "errors.csv")
    lines = (tmp_path / "errors.csv").read_text("utf-8-sig").splitlines()
    assert lines == ['"text","label","suggested_label","score","line"']


@pytest.mark.parametrize(
    ("output_name", "message"), [("data.tsv", "is the input file"), ("out.csv", "match none")]
)
def test_bad_arguments_fail_and_write_nothing(ngram_model, tmp_path, output_name, message):
    data = write_tsv(tmp_path / "data.tsv", [Row(1, "足球", ("a",)), Row(2, "银行", ("b",))])
    content = data.read_bytes()
    assert message in run_command(ngram_model, data, "--out", tmp_path / output_name)["error"]
    assert (list(tmp_path.iterdir()), data.read_bytes()) == ([data], content)
