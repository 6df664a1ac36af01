import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from slugline import Classifier
from slugline.classifier.explanation import (
    MAX_ATTRIBUTIONS,
    MAX_CANDIDATE_SPANS,
    list_candidate_spans,
)
from slugline.cli import app
from slugline.tables.options import ReadOptions
from slugline.tables.reader import RowReader
from slugline_schemas.messages import MAX_TITLE_CHARS
from tests.support.models import train_checkpoint
from tests.support.news import KEYWORDS, make_articles, make_headlines

FRAGMENTS = [
    "足球",
    "銀行",
    "今日",
    "ｎｂａ",
    "App",
    "&amp;",
    "<b>",
    "😀",
    "\u200b",
    " ",
    "e\u0301",
]


@pytest.fixture(scope="module")
def classifier(ngram_model):
    return Classifier(ngram_model)


def list_span_texts(spans):
    return [span["text"] for span in spans]


@pytest.mark.parametrize(
    "model_name", ["ngram_model", "cascade_model", "transformer_model", "multi_label_model"]
)
def test_removing_the_top_span_lowers_the_score_more_than_a_random_span(model_name, request):
    model = Classifier(request.getfixturevalue(model_name), max_loss=0)
    titles = [row.text for row in make_headlines(60, seed=7, noise=0.3)]
    generator = random.Random(0)
    drops = []
    for title, spans in zip(titles, model.explain(titles), strict=True):
        start, length = spans[0]["start"], len(spans[0]["text"])
        offsets = (start, generator.randrange(len(title) - length + 1))
        variants = [title[:offset] + title[offset + length :] for offset in offsets]
        original, *others = model.score_texts([title, *variants]).probabilities
        drops.append([(original - other)[original.argmax()] for other in others])
    top_drop, random_drop = np.mean(drops, axis=0)
    assert top_drop > 2 * abs(random_drop)


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("今日宣布疫苗最新消息", "疫苗"),
        ("😀 <b>今日</b>&amp;  銀行最新消息", "銀行"),
        ("今日：疫苗，2025", "疫苗"),
        ("今日 ＮＢＡ 最新消息", "ＮＢＡ"),
        ("Today's QDII, in brief", "QDII"),
    ],
)
def test_the_keyword_is_first_and_is_spelled_as_in_the_title(classifier, title, expected):
    assert classifier.explain([title])[0][0]["text"] == expected


def test_a_span_does_not_straddle_two_keywords(classifier):
    (spans,) = classifier.explain(["今日疫苗医院消息"])
    assert sorted(list_span_texts(spans)) in (["疫苗医院"], ["医院", "疫苗"])


def test_a_keyword_is_first_even_if_every_keyword_is_redundant(transformer_model):
    rows = make_headlines(50, seed=7)
    explanations = Classifier(transformer_model).explain(row.text for row in rows)
    keyword_count = sum(
        not set(spans[0]["text"]).isdisjoint("".join(KEYWORDS[row.labels[0]]))
        for row, spans in zip(rows, explanations, strict=True)
    )
    assert keyword_count >= 45


def test_text_that_normalization_removes_has_no_weight(classifier):
    title = "今日疫苗 https://example.com/nba/app - 医生 Daily"
    (spans,) = classifier.explain([title], publishers=["医生 Daily"])
    assert spans[0]["text"] == "疫苗"
    assert all(span["end"] <= len("今日疫苗") for span in spans)


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join))
def test_spans_are_disjoint_slices_in_order_of_weight(classifier, title):
    (spans,) = classifier.explain([title])
    assert len(spans) <= MAX_ATTRIBUTIONS
    assert all(span["text"] == title[span["start"] : span["end"]] != "" for span in spans)
    weights = [span["weight"] for span in spans]
    assert weights == sorted(weights, reverse=True)
    assert all(0 < weight < np.inf for weight in weights)
    offsets = [offset for span in spans for offset in range(span["start"], span["end"])]
    assert len(offsets) == len(set(offsets))


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("U.S. bank's 3.5% rise", ["U.S", "bank's", "3.5", "rise"]),
        ("央行降息，涨 iPhone手机", [*"央行降息涨", "iPhone", *"手机"]),
        ("cafe\u0301 हिन्दी 😀", ["cafe\u0301", "हिन्दी", "😀"]),
        ("?!", []),
    ],
)
def test_candidate_spans_are_words_or_characters(title, expected):
    assert [title[start:end] for start, end in list_candidate_spans(title)] == expected


def test_a_long_title_costs_a_bounded_number_of_variants(classifier, monkeypatch):
    batch_sizes = []
    compute_probabilities = classifier.compute_tier_probabilities

    def record_batch_size(texts, **options):
        batch_sizes.append(len(texts))
        return compute_probabilities(texts, **options)

    monkeypatch.setattr(classifier, "compute_tier_probabilities", record_batch_size)
    (spans,) = classifier.explain(["疫苗医院医生" + "甲乙丙丁戊己" * 20_000])
    assert sum(batch_sizes) <= MAX_CANDIDATE_SPANS + 1
    assert "疫苗" in spans[0]["text"]
    assert all(span["end"] <= MAX_TITLE_CHARS for span in spans)


def test_a_title_is_explained_for_the_label_that_its_body_gives(tmp_path):
    model = Classifier(train_checkpoint(tmp_path / "model", make_articles(300), "ngram"))
    (spans,) = model.explain(["足球 疫苗"], ["医院医生病毒"])
    assert list_span_texts(spans) == ["疫苗"]


def test_a_single_string_is_refused(classifier):
    with pytest.raises(TypeError, match=r"explain\(\[text\]\)"):
        classifier.explain("足球")


def test_the_command_adds_attributions_to_json_and_to_spreadsheets(
    classifier, ngram_model, tmp_path
):
    titles = ["今日宣布疫苗", "足球和教练", "?!"]
    (tmp_path / "in.tsv").write_text("\n".join(["text", *titles]), encoding="utf-8")
    for name in ("out.jsonl", "out.csv"):
        arguments = ["--model", ngram_model, tmp_path / "in.tsv", "--out", tmp_path / name]
        result = CliRunner().invoke(app, ["classify", "--explain", *map(str, arguments)])
        assert result.exit_code == 0, result.exception
    expected = classifier.explain(titles)
    lines = (tmp_path / "out.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["attributions"] for line in lines] == expected
    rows = RowReader(tmp_path / "out.csv", ReadOptions(keep_fields=True))
    assert [row.fields["attributions"] for row in rows] == [
        "|".join(list_span_texts(spans)) for spans in expected
    ]


def test_an_explanation_does_not_depend_on_the_other_titles(cascade_model):
    model = Classifier(cascade_model, max_loss=0.002)
    titles = [row.text for row in make_headlines(70, seed=9)] + ["?!", "今日", "今日"]
    for title, spans in zip(titles, model.explain(titles), strict=True):
        (expected,) = model.explain([title])
        assert list_span_texts(spans) == list_span_texts(expected)
        weights = [span["weight"] for span in expected]
        assert [span["weight"] for span in spans] == pytest.approx(weights, abs=0.002)
