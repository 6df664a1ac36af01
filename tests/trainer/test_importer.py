"""Importing a Transformers classifier that was trained elsewhere."""

import json

import pytest
from transformers import pipeline
from typer.testing import CliRunner

from slugline.checkpoint import verify_checkpoint
from slugline.classifier.classifier import Classifier
from slugline.cli import app
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline_trainer.importer import import_classifier
from slugline_trainer.recipe import load_recipe
from tests.support.models import disable_export, save_tiny_model
from tests.support.news import LABELS, make_headlines, write_tsv

TEST_ROWS = make_headlines(200, seed=4)
TEXTS = [row.text for row in TEST_ROWS]


def import_model(source, output_directory, dev_rows=(), *overrides):
    recipe = load_recipe("transformer", overrides)
    return import_classifier(str(source), output_directory, recipe, dev_rows, TEXTS, Progress())


def test_an_imported_model_matches_its_transformers_pipeline(tmp_path):
    source = save_tiny_model(tmp_path / "source", classifier=True)
    import_model(source, tmp_path / "out", (), "int8=false")
    texts = [*TEXTS, "NBA，今日"]
    expected = pipeline("text-classification", source, device="cpu")(texts)
    results = Classifier(tmp_path / "out", device="cpu").classify(texts)
    assert [result["label"] for result in results] == [output["label"] for output in expected]
    assert [result["confidence"] for result in results] == pytest.approx(
        [output["score"] for output in expected], abs=1e-3
    )


def test_import_refuses_a_setting_that_only_training_uses(tmp_path):
    with pytest.raises(SluglineError, match="layers has no effect"):
        import_model(tmp_path / "source", tmp_path / "out", (), "layers=2")


def test_import_measures_on_dev_rows(tmp_path, transformer_model):
    manifest = import_model(transformer_model / "transformer", tmp_path / "out", TEST_ROWS)
    assert manifest.metrics.accuracy > 0.9
    with pytest.raises(SluglineError, match="none of the model's labels"):
        import_model(transformer_model / "transformer", tmp_path / "b", [Row(1, "x", ("other",))])


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "not a trained classifier"), ({"classifier": True, "tokenizer": False}, "tokenizer")],
)
def test_import_refuses_an_incomplete_model_and_leaves_no_files(tmp_path, options, message):
    with pytest.raises(SluglineError, match=message):
        import_model(save_tiny_model(tmp_path / "source", **options), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_import_refuses_an_adapter_beside_the_base_weights(tmp_path):
    source = save_tiny_model(tmp_path / "source", classifier=True)
    (source / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(SluglineError, match="merge_and_unload"):
        import_model(source, tmp_path / "out")


def test_multi_label_and_classes_apply_to_a_model_with_no_problem_type_or_names(tmp_path):
    source = save_tiny_model(tmp_path / "source", classifier=True)
    config = json.loads((source / "config.json").read_text())
    config["id2label"] = {index: f"LABEL_{index}" for index in range(len(LABELS))}
    config.pop("label2id", None)
    (source / "config.json").write_text(json.dumps(config))
    (tmp_path / "classes.txt").write_text("\n".join(LABELS), encoding="utf-8")
    arguments = [
        *("import", source, "--out", tmp_path / "out", "--classes", tmp_path / "classes.txt"),
        *("--dev", write_tsv(tmp_path / "dev.tsv", TEST_ROWS)),
        *("--set", "multi_label=true", "--set", "int8=false"),
    ]
    with disable_export():
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    manifest = verify_checkpoint(tmp_path / "out")
    assert (manifest.labels, len(manifest.thresholds)) == (LABELS, len(LABELS))
    assert manifest.metrics.rows == len(TEST_ROWS)
