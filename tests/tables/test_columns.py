"""Finding the text, label and body columns: by header, by option, and by content."""

import json

import pytest

from slugline.errors import SluglineError
from slugline.tables.rows import Row
from tests.support.news import make_headlines
from tests.support.tables import format_csv, get_examples, read_text

TITLE, BODY, LABEL = ARTICLE = ("央行降息", '第一段。\n第二段, "引语"', "财经")
HEADLINES = make_headlines(60)


def format_headlines(line_template):
    """Return `HEADLINES` as a table with no header, with `line_template` filled in for each."""
    label_sets = sorted({row.labels for row in HEADLINES})
    return "\n".join(
        line_template.format(
            number=row.line,
            text=row.text,
            label=row.labels[0],
            code=label_sets.index(row.labels),
            parity="ab"[row.line % 2],
        )
        for row in HEADLINES
    )


def test_an_ambiguous_table_is_rejected_until_its_columns_are_given(tmp_path):
    text = format_csv([("3", "A title", "A longer summary"), ("1", "Another", "More words here")])
    with pytest.raises(SluglineError, match=r"2 'A title'.*--text-column and --label-column"):
        read_text(tmp_path, text)
    rows = read_text(tmp_path, text, text_column="2", label_column="1")
    assert rows[1] == Row(2, "Another", ("1",))


def test_columns_of_any_name_can_be_chosen(tmp_path):
    text = format_csv([("Desk", "Blurb", "When"), ("sport", "A win", "today")])
    rows = read_text(tmp_path, text, text_column="blurb", label_column="desk")
    assert rows == [Row(2, "A win", ("sport",))]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (format_csv([("title", "body", "label"), ARTICLE]), {}),
        (format_csv([("内容", "类别", "标题"), (BODY, LABEL, TITLE)], ";"), {}),
        (format_csv([("Headline", "TEXT", "Category"), ARTICLE], "\t"), {}),
        (format_csv([("title", "summary", "label"), ARTICLE]), {"body_column": "summary"}),
        (format_csv([ARTICLE]), {"text_column": "1", "body_column": "2", "label_column": "3"}),
        (json.dumps({"title": TITLE, "content": BODY, "label": LABEL}), {}),
    ],
)
def test_a_body_is_read_with_its_title(tmp_path, text, options):
    (row,) = read_text(tmp_path, text, **options)
    assert (row.text, row.body, *row.labels) == ARTICLE


@pytest.mark.parametrize(
    ("header", "options"),
    [
        (("title", "body", "label"), {"text_column": "body"}),
        (("title", "body", "source"), {"label_column": "body"}),
        (("sentence", "content", "label"), {}),
    ],
)
def test_a_body_is_not_read_from_a_column_with_another_role(tmp_path, header, options):
    (row,) = read_text(tmp_path, format_csv([header, ARTICLE]), **options)
    assert row.body is None


def test_a_missing_body_column_is_named_in_the_error(tmp_path):
    with pytest.raises(SluglineError, match="no column 'story'"):
        read_text(tmp_path, "text,label\nA win,sport\n", body_column="story")


def test_duplicate_body_columns_are_ignored(tmp_path):
    assert read_text(tmp_path, "title,Content,content\na,b,c\n", labelled=False) == [Row(2, "a")]


@pytest.mark.parametrize(
    "line_template",
    [
        "6553{number}_!_10{code}_!_{label}_!_{text}_!_关键词,其他词语,第{number}个很长的关键词",
        '"{label}","{text}","The longer description of story number {number}, and more"',
        "https://example.test/a/long/address/{number}\tAnn Lee {number}\t{text}\t{label}",
    ],
)
def test_the_columns_of_a_wide_table_with_no_header_are_inferred(tmp_path, line_template):
    rows = read_text(tmp_path, format_headlines(line_template))
    assert get_examples(rows) == get_examples(HEADLINES)


@pytest.mark.parametrize(
    "line_template", ["{text}\t{label}\t{parity}", "2027-01-0{code}\t{text}\t{number}"]
)
def test_two_possible_label_columns_or_only_a_date_column_are_ambiguous(tmp_path, line_template):
    with pytest.raises(SluglineError, match="--label-column"):
        read_text(tmp_path, format_headlines(line_template))


def test_an_unrecognized_header_is_not_read_as_a_headline(tmp_path):
    text = "Nr\tSchlagzeile\tRessort\n" + format_headlines("{number}\t{text}\t{label}")
    with pytest.raises(SluglineError, match="2 'Schlagzeile'"):
        read_text(tmp_path, text, labelled=False)


def test_the_id_and_the_publisher_are_found_by_name(tmp_path):
    text = "article_id,ref,title,source_name\n7,r1,A win,Wire\n"
    assert read_text(tmp_path, text, labelled=False) == [Row(2, "A win", (), "7", None, "Wire")]
    assert read_text(tmp_path, text, labelled=False, id_column="2")[0].id == "r1"
    for content in (text, '{"title": "a"}'):
        with pytest.raises(SluglineError, match="--id-column"):
            read_text(tmp_path, content, labelled=False, id_column="absent")


def test_a_header_is_known_by_its_id_column(tmp_path):
    rows = read_text(tmp_path, "id\tsummary\n7\tA late win\n", labelled=False)
    assert rows == [Row(2, "A late win", id="7")]


def test_a_caption_or_a_prediction_is_not_taken_for_the_text_or_the_label(tmp_path):
    for header in ("image_title,blurb,label", "title,predicted_label,confidence"):
        with pytest.raises(SluglineError, match="Its columns are"):
            read_text(tmp_path, f"{header}\nA win,sport,high\n")


def test_a_row_of_totals_is_not_an_example(tmp_path):
    _, total_row = read_text(tmp_path, "title,label\nA win,1\nTotal,1\n")
    assert total_row.reason == "it is a row of totals"


@pytest.mark.parametrize("label", ["cats", "time"])
def test_a_first_row_whose_label_is_also_a_column_name_is_data(tmp_path, label):
    examples = [("A late win", label), ("An early loss", "dogs"), ("Rates on hold", label)]
    assert get_examples(read_text(tmp_path, format_csv(examples))) == examples


def test_a_table_of_ids_and_labels_is_not_read_as_plain_lines(tmp_path):
    with pytest.raises(SluglineError, match="no text"):
        read_text(tmp_path, "id,category\n1,sport\n2,business\n", labelled=False)


def test_doccano_may_name_the_text_data(tmp_path):
    for text in ("id,data,label\n7,A win,a\n", '{"id": 7, "data": "A win", "label": ["a"]}'):
        assert get_examples(read_text(tmp_path, text)) == [("A win", "a")]
