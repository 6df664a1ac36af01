"""What the commands show of an input file, and the files that `classify` writes."""

import csv
import json
import logging

import openpyxl
import pytest
import structlog
import typer
from typer.testing import CliRunner

from slugline.cli import app
from slugline.cli.read_options import FILE_OPTIONS, LABEL_OPTIONS
from slugline.errors import SluglineError
from tests.support.tables import format_csv

HOSTILE_CELLS = ["=1+1", "+cmd|x", "@SUM(A1)", "-2+3", "{=A1}", "<r>x</r>", "https://a.example/"]


@pytest.fixture(autouse=True)
def isolate_process_state(monkeypatch):
    """Keep a command's logging and garbage collection settings from outliving the test."""
    monkeypatch.setattr("slugline.cli.commands.inference.reduce_collection_frequency", lambda: None)
    monkeypatch.setattr(logging.root, "handlers", [])
    configuration = structlog.get_config().copy()
    yield
    structlog.configure(**configuration)


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_csv(directory, rows, encoding="utf-8"):
    path = directory / "input.csv"
    path.write_text(format_csv(rows), encoding)
    return path


def test_every_command_that_reads_a_file_has_every_read_option():
    commands = typer.main.get_command(app).commands
    for name in ("train", "submit", "evaluate", "import", "promote", "correct", "demo"):
        names = {parameter.name for parameter in commands[name].params}
        assert names >= FILE_OPTIONS.keys() | LABEL_OPTIONS.keys(), name
    for name in ("classify", "feed"):
        assert {parameter.name for parameter in commands[name].params} >= FILE_OPTIONS.keys()


def test_a_dry_run_shows_the_columns_rows_labels_and_examples(tmp_path):
    rows = [("贏球", "體育"), ("no label", ""), ("降息\x1b[2J", "財經"), ("奪冠", "體育")]
    path = write_csv(tmp_path, [("news_headline", "news_category"), *rows], "big5")
    model = tmp_path / "model"
    result = invoke_cli("train", path, "--out", model, "--dry-run", "--encoding", "big5")
    assert [" ".join(line.split()) for line in result.stdout.splitlines() if line] == [
        f"Read {path} as delimited text in cp950.",
        "Columns: text from 'news_headline'; labels from 'news_category'.",
        "Rows: 3 kept, 1 skipped.",
        "1 skipped, the first on line 3: it has no label (see --label-column)",
        "Label Rows",
        "體育 2",
        "財經 1",
        "Line Labels Text",
        "2 體育 贏球",
        "4 財經 降息\\x1b[2J",
        "5 體育 奪冠",
    ]
    assert not model.exists()


def test_only_a_dry_run_needs_no_output_directory(tmp_path):
    path = write_csv(tmp_path, [("title", "label"), ("a", "x"), ("b", "x")])
    assert invoke_cli("train", path).exit_code == 2
    with pytest.raises(SluglineError, match="two or more labels"):
        invoke_cli("train", path, "--dry-run")


def test_piped_results_have_the_chosen_id_and_no_control_character(tmp_path, ngram_model):
    title = "足球\x9b2J\x7f\x1b比赛"
    path = write_csv(tmp_path, [("article_id", "ref", "title"), ("7", "r\x9b", title)])
    for flags, expected_id in (((), "7"), (("--id-column", "ref"), "r\x9b")):
        (line,) = invoke_cli("classify", "--model", ngram_model, path, *flags).stdout.splitlines()
        assert line.isprintable()
        assert (json.loads(line)["id"], json.loads(line)["title"]) == (expected_id, title)


def test_a_csv_keeps_the_input_columns_and_holds_no_formula(tmp_path, ngram_model):
    rows = [(cell, "足球比赛\x9b", "-1.5") for cell in HOSTILE_CELLS]
    path = write_csv(tmp_path, [("=note", "title", "confidence"), *rows])
    output_file = tmp_path / "results.csv"
    invoke_cli("classify", "--model", ngram_model, path, "--out", output_file)
    assert output_file.read_bytes().startswith(b"\xef\xbb\xbf")
    header, *results = csv.reader(output_file.read_text("utf-8-sig").splitlines())
    assert header[:5] == ["'=note", "title", "confidence", "predicted_label", "confidence_5"]
    expected_notes = [f"'{cell}" for cell in HOSTILE_CELLS[:4]] + HOSTILE_CELLS[4:]
    assert [row[:4] for row in results] == [
        [note, "足球比赛\\x9b", "-1.5", "sports"] for note in expected_notes
    ]


def test_a_workbook_keeps_text_as_text_and_numbers_as_numbers(tmp_path, ngram_model):
    records = [{"title": "银行利率", "note": cell} for cell in [*HOSTILE_CELLS, "007"]]
    records.append({"title": "足球比赛", "views": 12, "id": 2**62, "tags": ["a", 1]})
    path = tmp_path / "input.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    output_file = tmp_path / "results.xlsx"
    invoke_cli("classify", "--model", ngram_model, path, "--out", output_file)
    sheet = openpyxl.load_workbook(output_file).active
    header, *rows = sheet.values
    assert header[:6] == ("title", "note", "views", "id", "tags", "predicted_label")
    assert [row[1] for row in rows[:-1]] == [*HOSTILE_CELLS, "007"]
    assert {cell.data_type for cell in sheet["B"][:-1]} == {"s"}
    assert rows[-1][2:6] == (12, str(2**62), '["a",1]', "sports")
    assert 0 < rows[-1][6] <= 1


def test_a_failed_run_leaves_the_output_file_and_the_input_alone(tmp_path, ngram_model):
    path = write_csv(tmp_path, [("id", "category"), ("a1", "sport"), ("a2", "sport")])
    output_file = tmp_path / "results.csv"
    output_file.write_text("earlier results")
    for target, cause in ((output_file, "no text"), (path, "input file"), (tmp_path, "must end")):
        with pytest.raises(SluglineError, match=cause):
            invoke_cli("classify", "--model", ngram_model, path, "--out", target)
    assert output_file.read_text() == "earlier results"
    assert sorted(tmp_path.iterdir()) == [path, output_file]
