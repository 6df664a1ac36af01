"""The lookup of a JSON record's fields, which files and workers share."""

import json

import pytest

from slugline.tables.record_keys import HeadlineLookup
from slugline.tables.rows import Row
from slugline.tables.serialization import deserialize_rows, serialize_rows
from tests.support.tables import read_text

HEADLINES = [{"role": "sub", "value": "Subhead"}, {"role": "main", "value": "x"}]
CASES = [
    ({"title": "", "headline": "x"}, ("x", None, None)),
    ({"title": None, "headline": " ", "text": "x"}, ("x", None, None)),
    ({"title": 7, "text": "x"}, ("x", None, None)),
    ({"Title": "x", "text": "b", "source": "Wire"}, ("x", "b", "Wire")),
    ({"title": "x", "source": {"id": 1, "name": "Wire"}}, ("x", None, "Wire")),
    ({"title": "x", "source": None, "publisher": "Wire"}, ("x", None, "Wire")),
    ({"uri": "urn:1", "title": "EU Slug 2nd Ld", "headlines": HEADLINES}, ("x", None, None)),
    ({"uri": "urn:1", "title": "EU Slug 2nd Ld", "headline": "x"}, ("x", None, None)),
]


@pytest.mark.parametrize(("fields", "expected"), CASES)
def test_a_file_and_a_worker_find_the_same_fields(tmp_path, fields, expected):
    lookup = HeadlineLookup()
    assert lookup.extract_fields(fields) == expected
    assert lookup.extract_columns([fields]) == tuple([value] for value in expected)
    row, _ = read_text(tmp_path, f"{json.dumps(fields)}\n" * 2, labelled=False)
    assert (row.text, row.body, row.publisher) == expected


def test_a_publisher_is_stored_only_if_a_row_has_one():
    rows = [Row(1, "a", ("x",)), Row(2, "b", ("x",), publisher="Wire")]
    data = serialize_rows(rows)
    assert data.startswith(b'{"text":"a","labels":["x"]}\n')
    assert deserialize_rows(data) == rows
