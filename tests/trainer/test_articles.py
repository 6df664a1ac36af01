"""Training on, and classifying, rows that have a title and a body."""

import pytest

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.classifier.inputs.normalization import prepare_texts
from slugline.evaluation.result import evaluate_model
from slugline.progress import Progress
from slugline_schemas.manifest import TextPreparation
from slugline_trainer.recipe import load_recipe
from tests.support.models import CONVERGENCE_OVERRIDES, train_checkpoint
from tests.support.news import make_articles, make_headlines


def test_a_body_follows_its_title_and_is_truncated():
    preparation, bodies = (
        TextPreparation(max_chars=12, body=True),
        ["<p>one two three</p>", None, "<br>"],
    )
    assert prepare_texts([" Ｔitle"] * 3, bodies, preparation) == ["Title one tw", "Title", "Title"]


@pytest.mark.parametrize("recipe", ["ngram", "transformer"])
@pytest.mark.parametrize("body", [True, False])
def test_bodies_are_learned_unless_they_are_disabled(tmp_path, backbone, recipe, body):
    rows = [row._replace(text="今日") for row in make_articles(400)]
    overrides = [f"body={str(body).lower()}", *(CONVERGENCE_OVERRIDES if body else [])]
    directory = train_checkpoint(
        tmp_path / "out", rows, recipe, *overrides, backbone=backbone, export=False
    )
    accuracy = evaluate_model(
        Classifier(directory), make_articles(100, seed=3), Progress()
    ).metrics.accuracy
    assert accuracy > 0.9 if body else accuracy < 0.5


def test_a_model_of_headlines_ignores_bodies(ngram_model):
    model = Classifier(ngram_model)
    assert model.classify(["足球比赛"], ["股票 银行 利率 基金"])[0]["label"] == "sports"


def test_long_texts_take_the_recipes_settings_for_articles(tmp_path, backbone):
    rows = [row._replace(body=row.body * 2000) for row in make_articles(20)]
    directory = train_checkpoint(
        tmp_path / "out", rows, "transformer", "epochs=1", backbone=backbone
    )
    assert checkpoint.verify_checkpoint(directory).transformer.max_tokens == 256
    assert len(Classifier(directory).input_encoder([rows[0].body])[0]) == 256
    recipe = load_recipe("roberta-dpcnn-rgru")
    resolved_recipes = [
        recipe.resolve_overrides("cpu", articles=articles) for articles in (False, True)
    ]
    assert [(resolved.max_tokens, resolved.batch_size) for resolved in resolved_recipes] == [
        (38, 128),
        (150, 32),
    ]
    assert (
        load_recipe("default", ["max_tokens=99"]).resolve_overrides("cpu", articles=True).max_tokens
        == 99
    )


def test_a_body_loses_its_html_but_not_its_tickers():
    body = "<article><style>p</style><!--x--><script>\ny()</script><p>Buy <TD></p></article>"
    assert prepare_texts(["T"], [body], TextPreparation(body=True)) == ["T Buy <TD>"]


def test_a_model_of_articles_is_as_accurate_on_bare_titles_as_a_model_of_titles(tmp_path):
    # The bodies have another vocabulary, and are long enough to leave no weight for a title.
    rows = [
        row._replace(body=f"{row.labels[0]} report " * 30) for row in make_headlines(300, noise=0.2)
    ]
    accuracies = {}
    for body in ("true", "false"):
        directory = train_checkpoint(tmp_path / body, rows, "ngram", f"body={body}")
        result = evaluate_model(Classifier(directory), make_headlines(300, seed=3), Progress())
        accuracies[body] = result.metrics.accuracy
    assert accuracies["true"] >= accuracies["false"] - 0.005


def test_the_metrics_of_a_model_of_articles_count_each_dev_row_once(tmp_path):
    dev_rows = [row._replace(text=f"{row.text}之二") for row in make_articles(100, seed=3)]
    directory = train_checkpoint(tmp_path / "out", make_articles(200), "ngram", dev=dev_rows)
    metrics = checkpoint.verify_checkpoint(directory).metrics
    assert (metrics.rows, metrics.accuracy > 0.9) == (100, True)
