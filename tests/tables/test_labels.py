"""Label cells that hold several labels, and class files that name numeric labels."""

import openpyxl
import pytest

from slugline.errors import SluglineError
from slugline.tables.class_names import read_class_names
from slugline.tables.labels import get_label_key
from tests.support.tables import format_csv, read_examples, read_summary, read_text


def read_label_cells(directory, cells, **options):
    """Return the labels that are read from a CSV with one row for each of the label `cells`."""
    path = directory / "data.csv"
    path.write_text(format_csv([("text", "labels"), *(("x", cell) for cell in cells)]), "utf-8")
    return [example[1:] for example in read_examples(path, **options)]


def write_class_file(directory, text):
    path = directory / "classes"
    path.write_text(text, encoding="utf-16")
    return path


@pytest.mark.parametrize(
    "cell",
    [
        *["a|b c", "a ｜ b c|", "a, b c", "a;b c", "a、b c", "a#b c", "__label__a __label__b c"],
        *["['a', 'b c']", '["a","b c"]', "['a' 'b c']", "('a', 'b c')", "{'a', 'b c'}"],
        *["[a, b c]", '{a,"b c"}', 'c("a", "b c")', "array(['a', 'b c'], dtype=object)"],
        *["[np.str_('a'), np.str_('b c')]", "[u'a', u'b c']"],
        "{'a': 1.0, 'b c': True, 'd': 0}",
        '{"choices": ["a", "b c"]}',
        '[{"name": "a", "id": 4}, {"name": "b c", "id": 5}]',
        "[{'label': 'a', 'score': 0.9}, {'label': 'b c'}, {'label': 'd', 'score': 0.1}]",
    ],
)
def test_a_cell_of_several_labels_is_split_with_any_separator(tmp_path, cell):
    assert read_label_cells(tmp_path, [cell, "a", "b c"]) == [("a", "b c"), ("a",), ("b c",)]


def test_a_comma_or_bracket_in_a_label_name_is_kept(tmp_path):
    labels = ["Arts, Books and Film", "Arts", "[Opinion]", "C#", "#MeToo", "Issue#1", "(A) or (B)"]
    assert read_label_cells(tmp_path, labels) == [(label,) for label in labels]


@pytest.mark.parametrize(
    ("cells", "class_text"),
    [
        (["0", "2|0"], "World\n\nSport\n5G news\n"),
        (["1", "3|1"], "World\nSport\n5G news"),
        (["7", "102|7"], "id,name\n102,5G news\n7,World\n"),
        (["0.0", "[2, 0]"], '["World", "Sport", "5G news"]'),
        (["0", "2 0"], '{"World": 0, "5G news": 2}'),
        (["07", "102|7"], "World\t7\n5G news\t102\n"),
    ],
)
def test_a_class_file_names_numeric_labels(tmp_path, cells, class_text):
    labels = read_label_cells(tmp_path, cells, classes_file=write_class_file(tmp_path, class_text))
    assert labels == [("World",), ("5G news", "World")]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["1", "2"], "from 0 or from 1"), (["0", "3"], "label 3"), (["0", "x"], "not a number")],
)
def test_a_class_file_that_does_not_fit_the_labels_is_rejected(tmp_path, cells, cause):
    with pytest.raises(SluglineError, match=cause):
        read_label_cells(tmp_path, cells, classes_file=write_class_file(tmp_path, "a\nb\nc\n"))


def test_a_workbook_is_rejected_as_a_class_file(tmp_path):
    path = tmp_path / "classes.xlsx"
    openpyxl.Workbook().save(path)
    with pytest.raises(SluglineError, match="--classes takes a text file"):
        read_class_names(path, ["0"])


@pytest.mark.parametrize(
    "template",
    [
        *["[{}, {}, {}]", "[{} {} {}]", "[{}. {}. {}.]", "[{}.0,{}.0,{}.0]", "({}, {}, {})"],
        "[np.int64({}), np.float32({}.0), np.int64({})]",
        *["{},{},{}", "{} {} {}", "{}|{}|{}", "tensor([{}., {}., {}.])", '["{}", "{}", "{}"]'],
    ],
)
def test_vectors_are_named_by_position_or_by_the_class_file(tmp_path, template):
    vectors = [(0, 1, 0), (0, 1, 1), (0, 0, 0), (0, 0, 1)]
    cells = [template.format(*vector) for vector in vectors]
    assert read_label_cells(tmp_path, cells) == [("1",), ("1", "2"), ("2",)]
    classes_file = write_class_file(tmp_path, "a\nb\nc")
    labels = read_label_cells(tmp_path, cells, classes_file=classes_file)
    assert labels == [("b",), ("b", "c"), ("c",)]
    with pytest.raises(SluglineError, match=r"2 names.*3 positions"):
        read_label_cells(tmp_path, cells, classes_file=write_class_file(tmp_path, "a\nb"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[1, 0]", "[0, 1]", "[1, 1]"], [("0",), ("1",), ("0", "1")]),
        (["[True, False]", "[false, true]"], [("0",), ("1",)]),
        (["[0.9, 0.1]", "[0.2, 0.8]"], [("0",), ("1",)]),
        (["[0, 1]", "[0, 1]", "[2]"], [("0", "1"), ("0", "1"), ("2",)]),
        (["[1, 0, 0]", "[0, 1, 0]", "[0, 1]"], [("0",), ("1",)]),
        (["[a]", "[b]", "[a, c]", "[]"], [("a",), ("b",), ("a", "c")]),
        (["C##a", "a#C#", "b#a", "b#C#"], [("C#", "a"), ("a", "C#"), ("b", "a"), ("b", "C#")]),
        (["1.0", "1", "2.00", "1.10"], [("1",), ("1",), ("2",), ("1.10",)]),
        (["1.000e+00", "1.2E+01", "1E5"], [("1",), ("12",), ("1E5",)]),
        (["a", "a.", "U.S."], [("a",), ("a",), ("U.S.",)]),
        (["1,0", "2,0", "0,0"], [("1",), ("2",), ("0",)]),
        (["-1", "0", "1", "2"], [("0",), ("1",), ("2",)]),
        (["-1", "0", "1"], [("-1",), ("0",), ("1",)]),
        (["a", "nan", "NULL", "NA", "-1"], [("a",)]),
        (["EU", "NA"], [("EU",), ("NA",)]),
        (["a\u200b", "\ufeffa", "a\0", "a\x1b", "\u2060"], [("a",)] * 4),
    ],
)
def test_label_cells_are_resolved_with_the_rest_of_the_file(tmp_path, cells, expected):
    assert read_label_cells(tmp_path, cells) == expected


@pytest.mark.parametrize(
    "cell",
    [
        '{"x": "a"}',
        "[[0, 5, 'ORG']]",
        "['a', 'b",
        "{a=1, b=0}",
        '[{"start": 0, "end": 4, "label": "a"}]',
    ],
)
def test_a_structure_that_names_no_labels_is_never_a_label(tmp_path, cell):
    (row,) = read_text(tmp_path, format_csv([("text", "label"), ("x", cell)]))
    assert "a list or an object" in row.reason


def test_labels_that_look_alike_have_one_key():
    assert len(set(map(get_label_key, ["ab", "ＡB", "a\u200bb", "a\u200db", "ab\0"]))) == 1
    assert get_label_key("1.0") == get_label_key("1")


@pytest.mark.parametrize(
    "text",
    [
        ",id,title,a,b,notes\n0,1,one,1,0,\n1,0,two,1,1,\n2,1,none,0,0,\n",
        "title,label_a,label_b\none,True,False\ntwo,True,True\n",
        "title,a,b\none,x,\ntwo,x,x\n",
    ],
)
def test_each_indicator_column_is_a_label(tmp_path, text):
    assert read_summary(tmp_path, text)[0] == [("one", "a"), ("two", "a", "b")]
