"""The five published methods, from a recipe to a checkpoint."""

import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline.tables.rows import Row
from slugline_trainer.recipe import load_recipe
from tests.support.models import (
    CORE_LIMIT_VARIABLE,
    METHODS,
    measure_accuracy,
    save_tiny_model,
    train_method_checkpoint,
)
from tests.support.news import make_headlines

ROWS = make_headlines(400)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_and_is_served_by_onnx(method_model, method):
    model = Classifier(method_model(method), device="cpu")
    assert model.engine_name.startswith("onnx")
    assert measure_accuracy(method_model(method)) > 0.9
    texts = ["", "???", "足球" * 500, *(row.text for row in ROWS[:40])]
    unbatched = np.concatenate([model.score_texts([text]).probabilities for text in texts])
    np.testing.assert_allclose(model.score_texts(texts).probabilities, unbatched, atol=1e-4)


def test_serving_words_and_topics_imports_no_training_library(method_model):
    script = """import sys
from slugline.classifier.classifier import Classifier
for path in sys.argv[1:]:
    print(Classifier(path, device="cpu").classify(["今日足球比赛冠军"])[0]["label"])
print(*{"jieba", "sklearn", "tomotopy", "torch", "transformers"} & sys.modules.keys())"""
    directories = map(method_model, ["wga-bert", "att-cn-bilstm"])
    output = subprocess.check_output([sys.executable, "-c", script, *directories], text=True)
    assert output.split() == ["sports", "sports"]


@pytest.mark.parametrize("method", METHODS)
def test_two_rows_are_enough(tmp_path, backbone, method):
    directory = train_method_checkpoint(tmp_path / "out", ROWS[:2], method, backbone, export=False)
    assert len(Classifier(directory).classify(["足球", "stocks"])) == 2


@pytest.mark.parametrize("method", ["xlnet-mgcl", "bert-aux"])
def test_methods_learn_on_xlnet(tmp_path, method):
    xlnet = save_tiny_model(tmp_path / "xlnet", "xlnet")
    assert (
        measure_accuracy(
            train_method_checkpoint(tmp_path / "out", ROWS, method, xlnet, "epochs=3", export=False)
        )
        > 0.9
    )


def test_a_file_combines_methods_in_the_transformer_tier_of_a_cascade(tmp_path, backbone):
    (tmp_path / "mixed.toml").write_text(
        'base = "wga-bert"\ntiers = ["ngram", "transformer"]\nloss = "focal"\npair_epochs = 1\n'
        'contrastive_weight = 0.1\ncontrast = ["sentence"]\nr_drop_weight = 1\nschedule = "step"'
    )
    directory = train_method_checkpoint(
        tmp_path / "out", ROWS, str(tmp_path / "mixed.toml"), backbone, export=False
    )
    assert Classifier(directory, max_loss=0).score_texts(["今日"]).escalated.all()
    assert checkpoint.verify_checkpoint(directory).provenance.history[-1].dev_accuracy > 0.9


@pytest.mark.parametrize(
    ("method", "stage"),
    [("bert-aux", "Training on pairs"), ("bert-aux", "Training"), ("wga-bert", "Training")],
)
def test_either_stage_resumes_to_the_same_weights(tmp_path, backbone, method, stage):
    def interrupt(fraction, line):
        if line.partition(":")[0] == stage and fraction > 0.5:
            raise KeyboardInterrupt

    rows, reports = ROWS[:100], []
    with pytest.raises(KeyboardInterrupt):
        train_method_checkpoint(
            tmp_path / "out", rows, method, backbone, progress=Progress(interrupt), export=False
        )
    progress = Progress(
        lambda fraction, line: line.startswith("Training") and reports.append((line, fraction))
    )
    resumed = train_method_checkpoint(
        tmp_path / "out", rows, method, backbone, progress=progress, export=False
    )
    assert reports[0] == (stage, pytest.approx(0.55, abs=0.05))
    uninterrupted = train_method_checkpoint(
        tmp_path / "unbroken", rows, method, backbone, export=False
    )
    assert (
        checkpoint.verify_checkpoint(resumed).files
        == checkpoint.verify_checkpoint(uninterrupted).files
    )


def test_another_process_makes_the_same_checkpoint(tmp_path, backbone):
    """The iteration order of a set of strings depends on PYTHONHASHSEED, and threads can race."""
    script = """import pathlib, sys
from tests.support.models import train_method_checkpoint
from tests.support.news import make_headlines
directory, backbone, *methods = sys.argv[1:]
for method in methods:
    path = pathlib.Path(directory, method)
    train_method_checkpoint(path, make_headlines(100), method, backbone)"""
    methods = ["default", "wga-bert", "att-cn-bilstm"]
    for seed in "12":
        command = [sys.executable, "-c", script, tmp_path / seed, backbone, *methods]
        environment = {"PYTHONHASHSEED": seed, CORE_LIMIT_VARIABLE: "2"}
        subprocess.check_call(command, env=os.environ | environment)
    for method in methods:
        first, second = (
            checkpoint.verify_checkpoint(tmp_path / seed / method).files for seed in "12"
        )
        assert first == second


def test_the_pair_stage_changes_the_encoder_and_leaves_no_head(tmp_path, backbone, method_model):
    baseline = train_method_checkpoint(
        tmp_path / "out", make_headlines(600), "bert-aux", backbone, "pair_epochs=0", export=False
    )
    with_pairs, without_pairs = (
        load_file(directory / "transformer/model.safetensors")
        for directory in (method_model("bert-aux"), baseline)
    )
    assert with_pairs.keys() == without_pairs.keys()
    name = "bert.embeddings.token_type_embeddings.weight"
    initial = load_file(backbone / "model.safetensors")[name.removeprefix("bert.")][1]
    assert (
        np.abs(with_pairs[name][1] - initial).max()
        > 10 * np.abs(without_pairs[name][1] - initial).max()
    )


def test_unlabelled_text_contributes_to_the_vocabulary_and_the_topic_model(tmp_path, backbone):
    unlabelled_rows = [Row(line, "comet orbit telescope") for line in range(300)]
    directory = train_method_checkpoint(
        tmp_path / "out", ROWS[:100], "wga-bert", backbone, unlabelled=unlabelled_rows, export=False
    )
    topic_words = [
        set(line.split()[1:4]) for line in (directory / "topics.txt").read_text().splitlines()
    ]
    assert any({"comet", "orbit", "telescope"} & words for words in topic_words)
    with pytest.raises(SluglineError, match="Leave out --unlabelled"):
        train_method_checkpoint(
            tmp_path / "other", ROWS, "bert-aux", backbone, unlabelled=unlabelled_rows, export=False
        )


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("transformer", ["backbone=word2vec"]),
        ("att-cn-bilstm", ["pair_epochs=1"]),
        ("att-cn-bilstm", ["convolution=false", "recurrence=false"]),
        ("wga-bert", ["topics=3"]),
    ],
)
def test_incompatible_recipe_keys_are_refused(method, overrides):
    with pytest.raises(SluglineError, match="Bad recipe"):
        load_recipe(method, overrides)
