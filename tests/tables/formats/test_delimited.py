"""CSV, TSV and plain lines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slugline.errors import SluglineError
from slugline.tables.rows import Row, SkippedRow
from tests.support.tables import format_csv, get_examples, read_examples, read_summary, read_text

HEADER = ("text", "label")


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_quoted_line_break_stays_in_its_cell(tmp_path, separator):
    table = [HEADER, *[("one line", "x")] * 4, ("two\nlines", "x"), ("last", "y")]
    rows = read_text(tmp_path, format_csv(table, separator))
    assert rows[-2:] == [Row(6, "two\nlines", ("x",)), Row(8, "last", ("y",))]


@pytest.mark.parametrize(
    "lines",
    [
        ["Rain, wind and snow", "Shares up, bonds down", "Win, lose or draw"],
        ['"Never again," says coach', '"Unclosed quote', "Plain"],
        ["One; two", "Race for the, title, goes on", "A | B"],
        ["[Video] Goal of the year", "{Opinion} Vote now"],
        ["2027"],
        ["Gaë Dîgî-Doçnôgô"],
    ],
)
def test_each_plain_line_is_one_headline(tmp_path, lines):
    assert [row.text for row in read_text(tmp_path, "\n".join(lines), labelled=False)] == lines


def test_each_invalid_row_is_skipped_with_its_line_number(tmp_path):
    text = 'text,label\ngood,a\n,a\nno label,\none, too many,a\n"stray" quote,a,b\ngood,b\n'
    rows = read_text(tmp_path, text + "fine,a\n" * 5)
    assert [row.line for row in rows if isinstance(row, SkippedRow)] == [3, 4, 5, 6]
    assert len(rows) == 11


@given(st.lists(st.text('ab中,;"\t\n| ', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_any_text_round_trips_through_csv(tmp_path_factory, texts):
    examples = [(text, "x") for text in texts]
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_text(format_csv([HEADER, *examples]), "utf-8-sig")
    assert read_examples(path) == examples


def test_a_body_of_hundreds_of_lines_is_one_cell(tmp_path):
    body = "\n\n".join(["A paragraph, with a comma."] * 150)
    titles = [f"title {number}" for number in range(5)]
    text = format_csv([("title", "body", "label"), *((title, body, "a") for title in titles)])
    rows = read_text(tmp_path, text, name="data.csv", labelled=False)
    assert [(row.text, row.body) for row in rows] == [(title, body) for title in titles]


def test_a_multi_line_body_after_the_sample_of_a_tsv_is_reported(tmp_path):
    table = [("title", "label", "body"), *[("t", "a", "b")] * 300, ("t", "a", "one\ntwo")]
    rows = read_text(tmp_path, format_csv(table, "\t"))
    assert SkippedRow(302, "its body spans several lines (use --multiline)") in rows
    assert read_text(tmp_path, format_csv(table, "\t"), multiline=True)[-1].body == "one\ntwo"


def make_unquoted_table(titles_by_line, template="{title},{label}\n"):
    """Return the examples and the text of a table that was written with no quoting."""
    examples = [
        (titles_by_line.get(line, f"Story {line}"), "ab"[line % 2]) for line in range(2, 500)
    ]
    lines = (template.format(title=title, label=label) for title, label in [HEADER, *examples])
    return examples, "".join(lines)


@pytest.mark.parametrize("template", ["{title},{label}\n", "{label}; {title}\n"])
@pytest.mark.parametrize(("first_line", "last_line"), [(2, 3), (12, 42), (2, 499), (300, 302)])
def test_quotation_marks_that_enclose_rows_are_refused_with_both_lines(
    tmp_path, template, first_line, last_line
):
    titles_by_line = {first_line: '"No cuts yet', last_line: 'Shop halves its 24"'}
    examples, text = make_unquoted_table(titles_by_line, template)
    with pytest.raises(SluglineError, match=f"line {first_line} and closes on line {last_line},"):
        read_summary(tmp_path, text)
    assert len(read_text(tmp_path, text, labelled=False)) == len(examples)
    assert read_summary(tmp_path, text, multiline=False)[0] == examples
    merged_examples, _ = read_summary(tmp_path, text, multiline=True)
    assert len(merged_examples) == len(examples) - (last_line - first_line)


def test_quotation_marks_that_are_not_valid_csv_are_text(tmp_path):
    titles_by_line = {3: '"Never closed', 9: '"Big deal" says bank', 400: '"Nor this'}
    examples, text = make_unquoted_table(titles_by_line)
    assert read_summary(tmp_path, text)[0] == examples


def test_padded_and_backslash_escaped_quoting_is_read(tmp_path):
    text = 'text,label\n"Win, lose" , a\n"He said \\"no, never\\"",b\n'
    assert get_examples(read_text(tmp_path, text)) == [
        ("Win, lose", "a"),
        ('He said "no, never"', "b"),
    ]
