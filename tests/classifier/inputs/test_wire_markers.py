"""Removal of wire markers."""

import pytest

from slugline.classifier.inputs.normalization import normalize_text
from slugline_schemas.manifest import TextPreparation


@pytest.mark.parametrize("title", ["Ferry service resumes", "渡轮恢复运营"])
@pytest.mark.parametrize(
    "template",
    [
        "UPDATE 2-{}",
        "Update 12: {}",
        "RPT-UPDATE 1-{}",
        "CORRECTED-{}",
        "WRAPUP 3 - {}",
        "BREAKING: {}",
        "BREAKING NEWS | {}",
        "Just in — {}",
        "[URGENT] {}",
        "**BREAKING** {}",
        "🚨 BREAKING: {}",
        "EXCLUSIVE-{}",
        "{} (Update1)",
        "【快讯】{}",
        "快讯丨{}",
        "快 讯 ： {}",
        "突发！{}",
        "（独家）{}",
        "{}【更新】",
    ],
)
def test_a_marker_is_removed(template, title):
    assert normalize_text(template.format(title), TextPreparation()) == title


@pytest.mark.parametrize(
    "title",
    [
        "Live-action remake opens",
        "Breaking up is costly",
        "Update fixes a crash",
        "Flash floods hit the valley",
        "Cricket: openers set a record",
        "BREAKING:",
        "突发事件演练举行",
        "【海港队】签下新门将",
    ],
)
def test_words_of_the_headline_are_kept(title):
    assert normalize_text(title, TextPreparation()) == title


def test_a_kept_marker_survives_among_others():
    options = TextPreparation(kept_markers=("组图:",))
    assert normalize_text("【快讯】组图：渡轮复航", options) == "组图:渡轮复航"
