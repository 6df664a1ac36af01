"""What `evaluate` reports about routing, and what `classify` does with the settings it prints."""

import json
import tomllib

import pytest
from typer.testing import CliRunner

from slugline import checkpoint
from slugline.cli import app
from slugline_schemas.manifest import ModelSpec
from slugline_schemas.taxonomy import Taxonomy
from tests.support.models import copy_modified_checkpoint
from tests.support.news import LABELS, make_headlines, replace_labels, write_tsv


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_printed_settings_give_the_reported_quality(ngram_model, tmp_path):
    rows = make_headlines(2000, seed=5, noise=0.4)
    data = write_tsv(tmp_path / "dev.tsv", rows)
    arguments = ("evaluate", ngram_model, data, "--include-trained")
    config = tmp_path / "slugline.toml"
    config.write_text(invoke_cli(*arguments, "--target-precision", 0.9), encoding="utf-8")
    before = json.loads(invoke_cli(*arguments, "--target-precision", 0.9, "--json"))
    proposal = before["target_precision"]
    assert tomllib.loads(config.read_text(encoding="utf-8")) == proposal["settings"]
    assert (list(proposal["labels"]), proposal["unreached"]) == (LABELS, [])
    assert before["routing"]["precision"] < 0.9 < proposal["routing"]["precision"]

    after = json.loads(invoke_cli("--config", config, *arguments, "--json"))
    assert after["labels"] == proposal["labels"]
    output = invoke_cli("--config", config, "classify", "--model", ngram_model, data)
    pairs = list(zip(map(json.loads, output.splitlines()), rows, strict=True))
    for label, quality in after["labels"].items():
        predicted = [(result, row) for result, row in pairs if result["label"] == label]
        is_correct = [label in row.labels for result, row in predicted if not result["uncertain"]]
        assert quality["precision"] == pytest.approx(sum(is_correct) / len(is_correct))
        assert quality["precision"] > 0.9
        assert quality["recall"] == pytest.approx(sum(is_correct) / 400)
        assert quality["coverage"] == pytest.approx(len(is_correct) / len(predicted))


def test_a_language_is_the_rows_column_or_else_its_script(ngram_model, tmp_path):
    data = tmp_path / "mixed.csv"
    lines = ["足球比赛冠军进球,sports,", "Bank lifts its rates,finance,", "La banque,finance,fr"]
    data.write_text("\n".join(["title,label,language", *lines]), encoding="utf-8")
    arguments = ("evaluate", ngram_model, data, "--target-precision", 0.9)
    summary = json.loads(invoke_cli(*arguments, "--json"))
    expected = {"rows": 1, "routed": 1, "precision": 1, "recall": 1, "coverage": 1}
    unrouted = {"rows": 1, "routed": 0, "precision": None, "recall": 0, "coverage": 0}
    assert summary["languages"] == {"zh": expected, "latin": unrouted, "fr": unrouted}
    assert summary["target_precision"]["unreached"] == LABELS
    assert invoke_cli(*arguments).count("min_confidence = 1.0  # ") == len(LABELS)
    assert CliRunner().invoke(app, [*map(str, arguments[:-1]), "90"]).exit_code == 2


def test_a_hierarchy_gives_paths_and_an_alias_counts_as_its_label(ngram_model, tmp_path):
    model = copy_modified_checkpoint(ngram_model, tmp_path / "model", lambda _: None)
    manifest = checkpoint.verify_checkpoint(model)
    entries = [{"label": "leisure"}, {"label": "sports", "parent": "leisure", "aliases": ["games"]}]
    fields = {name: getattr(manifest, name) for name in ModelSpec.model_fields}
    spec = ModelSpec(**fields | {"taxonomy": Taxonomy(entries=entries)})
    checkpoint.write_manifest(model, spec, manifest.metrics, manifest.provenance)
    rows = make_headlines(10, seed=5, labels=["sports", "finance"])
    data = write_tsv(tmp_path / "test.tsv", replace_labels(rows, {"sports": "games"}))

    results = map(json.loads, invoke_cli("classify", "--model", model, data).splitlines())
    assert {tuple(result["path"]) for result in results} == {("leisure", "sports"), ("finance",)}
    invoke_cli("classify", "--model", model, data, "--out", tmp_path / "results.csv")
    table = (tmp_path / "results.csv").read_text(encoding="utf-8")
    assert ("predicted_path" in table, table.count("leisure|sports")) == (True, 5)
    assert json.loads(invoke_cli("evaluate", model, data, "--json"))["accuracy"] == 1
