"""Recognizing the rows that a model was trained on, and `evaluate`'s use of that."""

import json
from functools import partial

import pytest
from typer.testing import CliRunner

from slugline.checkpoint import verify_checkpoint
from slugline.cli import app
from slugline.errors import SluglineError
from slugline.evaluation.fingerprints import pack_fingerprints, prepare_row_texts
from slugline.evaluation.training_data import TrainingData, find_directory_source
from slugline.tables.rows import Row
from slugline.tables.serialization import serialize_rows
from slugline_schemas.manifest import NORMALIZATION_VERSION, Provenance, TextPreparation
from tests.support.news import make_headlines, write_tsv


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize("version", [1, NORMALIZATION_VERSION])
@pytest.mark.parametrize("with_bodies", [False, True])
def test_dirty_copies_of_training_rows_are_excluded_under_any_normalization(
    ngram_model, version, with_bodies
):
    trained_rows = [
        Row(1, "Bank cuts rates", ("finance",), body="By half a point."),
        Row(2, "UPDATE 1-Storm hits port https://example.com/a", ("travel",)),
        Row(3, "银行 宣布降息", ("finance",)),
    ]
    held_out_row = Row(4, "Striker signs new contract")
    preparation = TextPreparation(body=with_bodies, version=version)
    sources = {
        "a" * 64: serialize_rows([*trained_rows, held_out_row]),
        "b" * 64: pack_fingerprints(prepare_row_texts(trained_rows, preparation)),
    }
    provenance = Provenance(recipe={}, data_sha256="a" * 64, trained_sha256="b" * 64)
    manifest = verify_checkpoint(ngram_model).model_copy(
        update={"text": preparation, "provenance": provenance}
    )
    copies = [
        Row(5, "UPDATE 2-BANK CUTS RATES https://example.com/b"),
        Row(6, "Bank cuts rates - Example Times", publisher="Example Times"),
        Row(7, "Storm hits port"),
        Row(8, "銀行宣布降息"),
    ]
    training_data = TrainingData(manifest, sources.get)
    assert training_data.exclude_trained_rows([*trained_rows, *copies, held_out_row]) == [
        held_out_row
    ]


def test_evaluate_on_the_training_file_scores_only_the_held_out_rows(ngram_model, tmp_path):
    path = write_tsv(tmp_path / "train.tsv", make_headlines(600))
    held_out_count = verify_checkpoint(ngram_model).metrics.rows
    summary = json.loads(invoke_cli("evaluate", ngram_model, path, "--json"))
    assert (summary["rows"], summary["excluded_rows"]) == (held_out_count, 600 - held_out_count)
    assert summary["accuracy_low"] < summary["accuracy"] <= summary["accuracy_high"]
    output = invoke_cli("evaluate", ngram_model, path)
    assert f"on {held_out_count} rows (95% interval" in output
    assert f"Left out {600 - held_out_count} rows" in output
    summary = json.loads(invoke_cli("evaluate", ngram_model, path, "--json", "--include-trained"))
    assert (summary["rows"], summary["excluded_rows"]) == (600, 0)


def test_evaluate_fails_if_every_row_was_trained_on(ngram_model, tmp_path):
    manifest = verify_checkpoint(ngram_model)
    rows = TrainingData(manifest, partial(find_directory_source, ngram_model)).trained_rows
    with pytest.raises(SluglineError, match=f"was trained on all {len(rows)} rows"):
        invoke_cli("evaluate", ngram_model, write_tsv(tmp_path / "train.tsv", rows))


def test_too_few_rows_give_no_accuracy_in_train_or_evaluate(tmp_path):
    path = write_tsv(tmp_path / "train.tsv", make_headlines(60))
    output = invoke_cli("train", path, "--recipe", "ngram", "--out", tmp_path / "model")
    assert "accuracy unknown" in output
    assert "100.00%" not in output
    output = invoke_cli("evaluate", tmp_path / "model", path, "--against", tmp_path / "model")
    assert "unknown" in output
    assert "%" not in output
