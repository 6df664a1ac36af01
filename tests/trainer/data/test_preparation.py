"""What normalization learns from training data, and what a checkpoint then serves."""

import orjson
import pytest

from slugline import checkpoint
from slugline.classifier.classifier import Classifier
from slugline.classifier.inputs.normalization import prepare_texts
from slugline.tables.serialization import deserialize_rows
from slugline_schemas.manifest import TextPreparation
from slugline_trainer import training
from slugline_trainer.data.preparation import fit_text_preparation
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines


def add_marker(rows, marker, label=None):
    return [row._replace(text=marker + row.text) for row in rows if label in (None, row.labels[0])]


def test_only_a_marker_that_predicts_a_label_is_kept():
    rows = make_headlines(500)
    marked_rows = [
        *add_marker(rows[:100], "组图：", "travel"),
        *add_marker(rows[:100], "视频："),
        *add_marker(rows, "UPDATE 2-", "finance"),
        *add_marker(rows, "ALERT: ", "health"),
        *add_marker(rows, "快讯：", "finance"),
        *add_marker(rows[:30], "快讯："),
    ]
    options = fit_text_preparation(rows + marked_rows, TextPreparation())
    assert options.kept_markers == ("alert:", "组图:")


def get_confidences(classifier, titles, publisher=None):
    scores = classifier.score_texts(titles, None, [publisher] * len(titles))
    return scores.probabilities.tolist()


NOISY_TITLES = [
    "銀行債券聯賽",
    "【快讯】银行债券联赛 http://t.example/A6x9",
    "银行债券联赛&ZeroWidthSpace;_海港网",
]


def test_a_model_of_spaced_chinese_scores_each_form_like_the_clean_title(tmp_path):
    rows = [row._replace(text=" ".join(row.text)) for row in make_headlines(100)]
    classifier = Classifier(train_checkpoint(tmp_path / "out", rows, "ngram"))
    titles = [*NOISY_TITLES, "银 行 债 券 联 赛"]
    expected = get_confidences(classifier, ["银行债券联赛"] * len(titles))
    assert get_confidences(classifier, titles, "海港网") == expected
    assert classifier.classify(titles)[1]["title"] == titles[1]


def test_a_model_of_version_1_loses_only_what_it_never_learned(tmp_path, monkeypatch):
    rows = make_headlines(100)
    rows += add_marker(rows, "独家：", "sports")
    options = TextPreparation(version=1)
    monkeypatch.setattr(training, "fit_text_preparation", lambda *_: options)
    classifier = Classifier(train_checkpoint(tmp_path / "out", rows, "ngram"))
    prepare = classifier.normalizer.prepare_texts
    assert prepare(NOISY_TITLES, None, ["海港网"] * 3) == ["银行债券联赛"] * 3
    assert prepare(["独家：银行 债券"]) == ["独家:银行 债券"]


@pytest.mark.parametrize("model_name", ["ngram_model", "cascade_model"])
def test_a_manifest_holds_none_of_the_training_texts(request, model_name):
    directory = request.getfixturevalue(model_name)
    manifest = checkpoint.verify_checkpoint(directory)
    source = directory / checkpoint.SOURCES_DIRECTORY / manifest.provenance.data_sha256
    texts = [row.text for row in deserialize_rows(source.read_bytes())]
    stored = orjson.dumps(manifest.model_dump(mode="json")).decode()
    assert not [text for text in prepare_texts(texts, None, manifest.text) if text in stored]
    assert manifest.format == 3
