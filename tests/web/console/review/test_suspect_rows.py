"""Reading an uploaded output of `find-label-errors`."""

import pytest

from slugline.errors import SluglineError
from slugline.web.console.review.suspect_rows import parse_suspect_rows


@pytest.mark.parametrize(
    "text",
    [
        "text,label,suggested_label,score\nRates rise again,sports,finance|travel,0.9\n",
        '{"text": "Rates rise again", "label": "sports", "suggested_label": ["finance", "travel"]}',
    ],
)
def test_a_row_has_the_files_label_and_the_suggested_ones(text):
    (item,) = parse_suspect_rows(text.encode())
    assert (item.title, item.labels) == ("Rates rise again", ["sports"])
    assert item.suggested_labels == ["finance", "travel"]


@pytest.mark.parametrize("data", [b"", b"\x00\xff" * 50, b"name,age\nAda,36\n"])
def test_another_file_is_refused_without_naming_a_server_path(data):
    with pytest.raises(SluglineError, match="find-label-errors") as error:
        parse_suspect_rows(data)
    assert "/upload" not in str(error.value)
