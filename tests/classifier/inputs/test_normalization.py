"""Normalization of raw headlines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slugline.classifier.inputs.normalization import normalize_text
from slugline_schemas.manifest import TextPreparation

OPTIONS = TextPreparation(max_chars=100)


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("ＮＢＡ２０２７：湖人　胜", "NBA2027:湖人胜"),
        ("  AT&amp;T\t\nwins&nbsp;&#x4E2D; ", "AT&T wins中"),
        ("Q&amp;amp;A", "Q&A"),
        ("R&D and print&copy", "R&D and print&copy"),
        ('<b>中</b>国<br/>队 <A HREF="x">wins</A>', "中国队wins"),
        ("&lt;em&gt;Big&lt;/em&gt; <B>news</B>", "Big news"),
        ("IBM <IBM> and Barnes <B> rise, 1 < 2", "IBM <IBM> and Barnes <B> rise, 1 < 2"),
        ("zero\u200bwidth \ud83d half", "zerowidth half"),
        (" " * 5000 + "late", "late"),
        ("Record &ZeroWidthSpace;falls&NegativeThinSpace;&InvisibleTimes;", "Record falls"),
        ("A &LeftRightArrow; B &notarealentityname;", "A ↔ B &notarealentityname;"),
        ("&lt;![CDATA[Fog &amp;#8211; <b>snow</b>]]&gt;", "Fog – snow"),
        pytest.param("<span>" * 1000 + "late" + "</span>" * 1000, "late", id="a thousand tags"),
    ],
)
def test_markup_full_width_forms_and_invisible_characters_are_normalized(raw_text, expected):
    assert normalize_text(raw_text, OPTIONS) == expected


def test_without_nfkc_full_width_punctuation_is_kept():
    assert normalize_text("ＮＢＡ：胜，", TextPreparation(nfkc=False)) == "NBA：胜，"


def test_version_1_is_unchanged_because_stored_fingerprints_depend_on_it():
    text = "UPDATE 2-銀行 債券 &ZeroWidthSpace; <![CDATA[x]]> http://t.example/1"
    assert normalize_text(text, TextPreparation(version=1)) == text


@given(
    st.text(st.characters(), max_size=300)
    | st.text("<>&#;/bax019 d8", max_size=40)
    | st.text("快讯【】:@./w- 中の", max_size=20)
)
def test_any_normalized_text_is_within_max_chars_and_encodes_as_utf8(text):
    normalized = normalize_text(text, OPTIONS)
    assert len(normalized) <= 100
    assert normalized.encode().decode() == normalized
