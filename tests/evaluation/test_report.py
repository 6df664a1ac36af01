"""The evaluation report: its tables, its charts and the rendered page."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

from slugline import checkpoint
from slugline.classifier.cascade import Scores
from slugline.classifier.classifier import Classifier
from slugline.evaluation.metrics import build_target_matrix
from slugline.evaluation.report import charts, tables
from slugline.evaluation.report.page import render_report
from slugline.evaluation.report.tsne import compute_tsne_points
from slugline.evaluation.result import EvaluationResult, evaluate_model
from slugline.progress import Progress
from slugline.tables.rows import Row
from tests.support.deployment import run_cli
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines, make_multi_label_headlines, write_tsv

MARKUP = '</title></svg><script src="x.js">$\\frac{$ {{ 1 }} &amp; <img src=x onerror=y>'


class ParsedPage(HTMLParser):
    """The tags, the resource URLs and the text of an HTML page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def four_row_result(ngram_model):
    """Return a result whose rows 2 and 4 are misclassified; the model lacks row 4's label."""
    probabilities = np.array([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7], [0.2, 0.8]])
    rows = [Row(line, f"row {line}", (label,)) for line, label in enumerate("abbc", start=1)]
    targets, all_false = (
        build_target_matrix("ab", [row.labels for row in rows]),
        np.zeros(4, dtype=bool),
    )
    scores = Scores(probabilities, all_false, all_false)
    return EvaluationResult(
        checkpoint.verify_checkpoint(ngram_model), "ngram", rows, list("abc"), targets, scores
    )


def test_tables_match_manually_computed_values(four_row_result):
    assert tables.compute_label_metrics(four_row_result) == {
        "b": (2, 0.5, 0.5, 0.5, 2),
        "a": (1, 0.5, 1, 2 / 3, 2),
        "c": (1, None, 0, 0, 0),
    }
    assert tables.build_confusion_matrix(four_row_result) == (
        list("bac"),
        list("bac"),
        [[1, 1, 0], [0, 1, 0], [1, 0, 0]],
    )
    assert tables.list_confident_misclassifications(four_row_result) == [
        (4, "row 4", ("c",), "b", 0.8),
        (2, "row 2", ("b",), "a", 0.6),
    ]


def test_rare_labels_are_merged_into_the_last_row_of_a_large_matrix(four_row_result, monkeypatch):
    monkeypatch.setattr(tables, "MAX_MATRIX_LABEL_COUNT", 1)
    assert tables.build_confusion_matrix(four_row_result) == (
        ["b", "(rarer labels)"],
        ["b", "(rarer, right)", "(rarer, wrong)"],
        [[1, 0, 1], [1, 1, 0]],
    )


def test_curves_match_manually_computed_values(four_row_result):
    np.testing.assert_allclose(
        charts.compute_coverage_curve(four_row_result), [[0.25, 0.5, 0.75, 1], [1, 0.5, 2 / 3, 0.5]]
    )
    np.testing.assert_allclose(
        charts.compute_reliability_curve(four_row_result), [[0.6, 0.7, 0.8, 0.9], [0, 1, 0, 1]]
    )


def test_the_tsne_plot_clusters_headlines_by_label(transformer_model):
    result = evaluate_model(Classifier(transformer_model), make_headlines(150, seed=2), Progress())
    points = compute_tsne_points(result, transformer_model)
    positions, labels = (
        np.array([point[:2] for point in points]),
        np.array([point.target for point in points]),
    )
    distances = np.linalg.norm(positions[:, None] - positions, axis=2) + np.eye(150)
    assert (labels[distances.argmin(axis=1)] == labels).mean() > 0.9


def test_evaluate_writes_a_self_contained_page(tmp_path, transformer_model, ngram_model):
    data, report_file = (
        write_tsv(tmp_path / "测试.tsv", make_headlines(120, 2, noise=0.4)),
        tmp_path / "r.html",
    )
    options = ["--json", "--report", report_file, "--against", ngram_model]
    summary = json.loads(run_cli("evaluate", transformer_model, data, *options).stdout)
    page = ParsedPage(report_file.read_text(encoding="utf-8"))
    expected_texts = [
        f"{summary['accuracy']:.1%} ({summary['accuracy_low']:.1%} to ",
        f"{100 * summary['difference']['low']:+.2f} to",
        "科技",
    ]
    assert all(text in page.text for text in expected_texts)
    assert page.tags.count("circle") == 120
    assert len(page.sources) == 4
    assert all(source.startswith("data:image/svg+xml") for source in page.sources)


def test_the_report_cannot_overwrite_the_data_file(tmp_path, ngram_model):
    data = write_tsv(tmp_path / "data.tsv", make_headlines(5))
    assert (
        ".html"
        in run_cli("evaluate", ngram_model, data, "--report", data, expect_success=False).stderr
    )
    assert data.read_text(encoding="utf-8").startswith("text\tlabel")


def test_markup_in_a_headline_a_label_or_a_file_name_is_escaped(tmp_path):
    rows = [row._replace(labels=(MARKUP + row.labels[0],)) for row in make_headlines(100)]
    directory = train_checkpoint(tmp_path / "model", rows, "ngram")
    result = evaluate_model(
        Classifier(directory), [Row(1, MARKUP + "!", ("<b>",)), *rows], Progress()
    )
    page = ParsedPage(render_report(result, directory, MARKUP, result))
    assert page.text.count(MARKUP + "!") == 2  # among the mistakes, and on the plot
    assert "script" not in page.tags
    assert all(source.startswith("data:") for source in page.sources)


def test_control_characters_are_shown_as_escapes(ngram_model):
    text = "\x1b[2J\x9b\x00\u202e"
    result = evaluate_model(
        Classifier(ngram_model), [Row(1, f"足球{text}", (text,)), *make_headlines(3)], Progress()
    )
    page = render_report(result, ngram_model, f"{text}\udc80.csv", excluded_count=1200)
    assert not set(page) & {*"\x1b\x9b\x00\u202e\udc80"}
    assert "足球\\x1b[2J\\x9b" in page
    assert "1,200 others are left out" in page


@pytest.mark.parametrize("row_count", [1, 5, 60])
def test_a_multi_label_report_renders_with_few_rows(multi_label_model, row_count):
    result = evaluate_model(
        Classifier(multi_label_model), make_multi_label_headlines(row_count, seed=5), Progress()
    )
    page = ParsedPage(render_report(result, multi_label_model, "data"))
    assert ("Hamming loss" in page.text) == (row_count == 60)
    assert (f"{row_count} of {row_count}" in page.text) == (row_count < 60)
    assert not re.search(r"\bnan\b", page.text)
