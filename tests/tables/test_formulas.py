"""Escaping cells that start like formulas, and reading them back."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slugline.tables.formulas import escape_formula, unescape_formula
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_all_rows


@pytest.mark.parametrize(
    "title",
    ["'We will win', says coach", "'-40 degrees' in the north", "'@desk isn't mine,' mayor says"],
)
def test_a_title_keeps_its_opening_quotation_mark(tmp_path, title):
    path = tmp_path / "titles.csv"
    path.write_text(f'"id","title"\n"1","{title}"\n', encoding="utf-8")
    assert [row.text for row in read_all_rows(path, ReadOptions())] == [title]


@given(st.text("=@' a", max_size=8))
@example("@Mets' win")
@example("'@Mets' win")
@example("''@Mets' win")
def test_escaping_is_reversible_and_leaves_no_formula(text):
    escaped_text = escape_formula(text)
    assert not escaped_text.lstrip().startswith(("=", "@"))
    assert unescape_formula(escaped_text) == text
