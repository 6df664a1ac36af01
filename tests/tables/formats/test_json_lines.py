"""JSON Lines, and finding the fields of its records."""

import pytest

from slugline.errors import SluglineError
from slugline.tables.rows import Row, SkippedRow
from tests.support.tables import read_text


def test_ids_are_kept_as_written(tmp_path):
    literals = ["0", '"007"', "123456789012345678901234567890", "1.50"]
    text = "\n".join(f'{{"id": {literal}, "text": "x"}}' for literal in literals)
    rows = read_text(tmp_path, text, labelled=False)
    assert [row.id for row in rows] == [literal.strip('"') for literal in literals]


def test_every_record_takes_its_label_from_the_same_key(tmp_path):
    text = '{"text": "a", "label": 7, "label_desc": "war"}\n{"text": "b", "label": 7}'
    first_row, second_row = read_text(tmp_path, text)
    assert first_row.labels == ("war",)
    assert isinstance(second_row, SkippedRow)


def test_a_lone_surrogate_is_removed_from_a_body(tmp_path):
    rows = read_text(tmp_path, '{"title": "a", "content": "cut \\ud83d"}', labelled=False)
    assert rows == [Row(1, "a", body="cut")]


def test_a_body_key_that_no_record_has_is_named_in_the_error(tmp_path):
    with pytest.raises(SluglineError, match="'stroy'"):
        read_text(tmp_path, '{"title": "a", "story": "b"}', labelled=False, body_column="stroy")
