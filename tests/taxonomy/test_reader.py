"""Reading a taxonomy, and a file of which only some rows have labels."""

import json

import pytest

from slugline.errors import SluglineError
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_labelled_file
from slugline.taxonomy.aliases import AliasResolver
from slugline.taxonomy.reader import load_taxonomy

CSV_TEXT = """Label,Description,Parent,Aliases
sports,"Matches, teams",,
football,"Leagues: cups",Sports,soccer
tech,科技：手机,,science|gadgets
"""
RECORDS = [
    {"label": "sports", "description": "Matches, teams", "parent": None},
    {"label": "football", "description": "Leagues: cups", "parent": "sports", "aliases": "soccer"},
    {"label": "tech", "description": "科技：手机", "aliases": ["science", "gadgets"]},
]


def write_file(directory, name, text):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


def test_a_table_and_json_give_the_same_paths_and_aliases(tmp_path):
    taxonomy = load_taxonomy(str(write_file(tmp_path, "t.csv", CSV_TEXT)))
    assert taxonomy == load_taxonomy(str(write_file(tmp_path, "t.json", json.dumps(RECORDS))))
    assert taxonomy.get_path("football") == ("sports", "football")
    assert taxonomy.get_path("added later") == ("added later",)
    assert taxonomy.entries[2].description == "科技：手机"
    names = ["Science", "GADGETS", "soccer", "other"]
    assert AliasResolver(taxonomy).resolve_labels(names) == ("tech", "football", "other")


def test_only_the_label_column_is_required(tmp_path):
    taxonomy = load_taxonomy(str(write_file(tmp_path, "t.csv", "label\nsports\ntech\n")))
    assert [entry.label for entry in taxonomy.entries] == ["sports", "tech"]
    assert not taxonomy.has_hierarchy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,parent\na,b\nb,a\n", "is its own ancestor"),
        ("label,parent\na,\nb,c\n", "the parent 'c' of 'b' is not a label"),
        ("label,aliases\na,B\nb,\n", "'b' is on both line 2 and 3"),
        ("label,aliases\na,x\nb,x\n", "'x' is on both line 2 and 3"),
        ("label,description\na,x\n", "two or more labels; got 1"),
        ("label,description\na,x\nb|c,y\n", "line 3 must have one label"),
        ("label,description\na,x\nb,y\n,z\n", "On line 4"),
        ("label,description\na,x\nb,y\nc,one, two\n", "On line 4, it has 3 cells"),
        ("```\nlabel,description\na,x\nb,y\n```\n", "line 5 is a Markdown code fence"),
        ("name,description\na,x\nb,y\n", "needs the column 'label'"),
    ],
)
def test_an_invalid_taxonomy_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(SluglineError, match=message) as error_info:
        load_taxonomy(str(write_file(tmp_path, "t.csv", text)))
    assert "--text-column" not in str(error_info.value)


def test_a_name_that_is_neither_built_in_nor_a_file_is_refused():
    with pytest.raises(SluglineError, match="There is no taxonomy 'nwes'"):
        load_taxonomy("nwes")


@pytest.mark.parametrize(
    ("name", "text", "first_labels"),
    [
        ("a.tsv", "text\tlabel\nA, one\tx\nB, two\t\nC, three\t\n", ("x",)),
        ("a.tsv", "text\tlabel\nA, one\tx\nB, two\nC, three\n", ("x",)),
        ("a.tsv", "text\tlabel\nA, one\t\nB, two\t\nC, three\t\n", ()),
        ("a.csv", 'title,label\n"A, one",x\n"B, two",NaN\n"C, three",\n', ("x",)),
        ("a.csv", 'date,title\n1,"A, one"\n2,"B, two"\n3,"C, three"\n', ()),
        ("a.tsv", "text\nA, one\nB, two\nC, three\n", ()),
        ("a.txt", "A, one\nB, two\nC, three\n", ()),
        (
            "a.jsonl",
            '{"title":"A, one","label":"x"}\n{"title":"B, two"}\n{"title":"C, three","label":null}',
            ("x",),
        ),
    ],
)
def test_rows_without_labels_are_kept_on_request(tmp_path, name, text, first_labels):
    path = write_file(tmp_path, name, text)
    rows, _ = read_labelled_file(path, ReadOptions(keep_unlabelled=True))
    expected = [("A, one", first_labels), ("B, two", ()), ("C, three", ())]
    assert [(row.text, row.labels) for row in rows] == expected


@pytest.mark.parametrize("unlabelled_suffix", ["", "\t"])
def test_a_few_lines_of_a_list_may_end_in_a_label(tmp_path, unlabelled_suffix):
    expected = [(f"Match {index}, replayed", ()) for index in range(40)]
    expected += [(f"Story {index}", (label,)) for index, label in enumerate(["golf", "tech"] * 2)]
    lines = [
        title + ("\t" + labels[0] if labels else unlabelled_suffix) for title, labels in expected
    ]
    path = write_file(tmp_path, "titles.txt", "\n".join(lines))
    rows, _ = read_labelled_file(path, ReadOptions(keep_unlabelled=True))
    assert [(row.text, row.labels) for row in rows] == expected
