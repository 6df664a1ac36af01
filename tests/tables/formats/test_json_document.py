"""JSON documents, and the exports of labelling tools."""

import json

import pytest

from slugline.errors import SluglineError
from slugline.tables.rows import Row
from tests.support.tables import format_csv, get_examples, read_summary, read_text

EXAMPLES = [("A late win", "sport"), ("Rates rise", "business")]
RECORDS = [{"title": text, "label": label} for text, label in EXAMPLES]
TITLES, LABELS = map(list, zip(*EXAMPLES, strict=True))


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        EXAMPLES,
        [("title", "label"), *EXAMPLES],
        {"status": "ok", "news": RECORDS},
        {"title": "Our export", "items": RECORDS},
        {"hits": {"total": 2, "hits": [{"_source": record} for record in RECORDS]}},
        {"title": TITLES, "label": LABELS},
        {"title": dict(enumerate(TITLES)), "label": dict(enumerate(LABELS))},
        dict(enumerate(RECORDS)),
        {"columns": ["title", "label"], "index": [0, 1], "data": EXAMPLES},
    ],
)
def test_each_shape_of_document_gives_the_same_rows(tmp_path, document, indent):
    assert get_examples(read_text(tmp_path, json.dumps(document, indent=indent))) == EXAMPLES


def test_concatenated_objects_and_pages_are_read(tmp_path):
    objects = "".join(json.dumps(record, indent=2) for record in RECORDS)
    pages = "\n".join(json.dumps({"articles": [record]}) for record in RECORDS)
    for text in (objects, pages):
        assert get_examples(read_text(tmp_path, text)) == EXAMPLES


def test_an_array_may_be_longer_than_a_line_may(tmp_path):
    text = json.dumps([{"title": "x" * 1000}] * 1100)
    assert len(read_text(tmp_path, text, labelled=False)) == 1100


def test_an_array_of_strings_is_a_list_of_headlines(tmp_path):
    rows = read_text(tmp_path, json.dumps(TITLES), labelled=False)
    assert rows == [Row(1, TITLES[0]), Row(2, TITLES[1])]


def test_one_of_several_lists_must_be_chosen(tmp_path):
    text = json.dumps({"train": RECORDS, "test": RECORDS[:1]})
    with pytest.raises(SluglineError, match=r"'train', 'test'.*--sheet"):
        read_text(tmp_path, text)
    assert get_examples(read_text(tmp_path, text, sheet="test")) == EXAMPLES[:1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [('[{"title": "a"},', "incomplete"), ('[{"title": "a"},\n{"title": a}]', "line 2, column 11")],
)
def test_invalid_json_is_refused(tmp_path, text, cause):
    with pytest.raises(SluglineError, match=cause):
        read_text(tmp_path, text)


def make_annotation(*labels, **fields):
    return {"result": [{"type": "choices", "value": {"choices": labels}}], **fields}


def test_label_studio_gives_the_standing_annotation_and_never_a_prediction(tmp_path):
    annotation_lists = [
        [make_annotation("old"), make_annotation("a", "b")],
        [make_annotation("a", ground_truth=True), make_annotation("b")],
        [make_annotation("a", was_cancelled=True)],
        [],
    ]
    tasks = [
        {
            "id": number,
            "data": {"text": f"text {number}", "category": "imported"},
            "annotations": annotations,
            "predictions": [make_annotation("predicted")],
        }
        for number, annotations in enumerate(annotation_lists)
    ]
    examples, summary = read_summary(tmp_path, json.dumps(tasks))
    assert examples == [("text 0", "a", "b"), ("text 1", "a")]
    assert summary.skip_counts.total() == 2


def test_a_flat_label_studio_export_has_its_labels_under_any_name(tmp_path):
    names = ("annotation_id", "annotator", "desk", "id", "lead_time", "text")
    choices = {"choices": ["a", "b"]}
    rows = [(1, 1, "a", 7, 2.5, "one"), (2, 1, choices, 8, 3.5, "two")]
    csv_text = format_csv([names, rows[0], (*rows[1][:2], json.dumps(choices), *rows[1][3:])])
    json_text = json.dumps([dict(zip(names, row, strict=True)) for row in rows])
    for text in (csv_text, json_text):
        assert read_summary(tmp_path, text)[0] == [("one", "a"), ("two", "a", "b")]


def test_only_accepted_answers_are_kept_and_the_others_are_counted(tmp_path):
    rows = [("A win", "sport", "accept"), *[("A win", "business", "reject")] * 8]
    rows.append(("Unclear", "sport", "ignore"))
    names = ("text", "label", "answer")
    json_text = "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    for text in (json_text, format_csv([names, *rows])):
        examples, summary = read_summary(tmp_path, text)
        assert examples == [("A win", "sport")]
        assert summary.skip_counts == {
            "the annotator's answer is 'reject'": 8,
            "the annotator's answer is 'ignore'": 1,
        }


def test_prodigy_choices_are_the_accepted_options(tmp_path):
    options = [{"id": 0, "text": "sport"}, {"id": 1, "text": "business"}]
    tasks = [
        {"text": "A win", "options": options, "accept": [0, 1], "answer": "accept"},
        {"text": "A loss", "options": options, "accept": [1], "answer": "reject"},
    ]
    examples, _ = read_summary(tmp_path, "\n".join(map(json.dumps, tasks)))
    assert examples == [("A win", "sport", "business")]


def test_a_json_file_that_starts_with_a_comment_is_not_read_as_plain_lines(tmp_path):
    text = "// Exported on Monday\n" + json.dumps(RECORDS, indent=2)
    with pytest.raises(SluglineError, match="not valid JSON on line 1"):
        read_text(tmp_path, text, name="data.json", labelled=False)
