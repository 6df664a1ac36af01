"""The reader as a whole: common variants of a file, and files that it must reject."""

import csv
import json

import pytest

from slugline.errors import SluglineError
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_labelled_rows
from tests.support.tables import format_csv, get_examples, read_examples, read_summary, read_text

EXAMPLES = [
    ("国足世预赛主场两球取胜，球迷沸腾", "体育"),
    ('"Big deal", says bank; shares rise', "财经"),
    ("央行宣布下调存款准备金率", "财经"),
    ("女排三比一逆转晋级四强", "体育"),
]
HEADER = ("text", "label")
TABLE = [HEADER, *EXAMPLES]
LABEL_FIRST_ROWS = [(label, text) for text, label in EXAMPLES]


def format_unquoted_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


FILE_VARIANTS = {
    "csv": format_csv(TABLE),
    "semicolons": format_csv(TABLE, ";"),
    "vertical bars": format_csv(TABLE, "|"),
    "all quoted": format_csv(TABLE, quoting=csv.QUOTE_ALL),
    "tsv, unquoted": format_unquoted_tsv(TABLE),
    "tsv from a spreadsheet": format_csv(TABLE, "\t"),
    "tsv, all quoted": format_csv(TABLE, "\t", quoting=csv.QUOTE_ALL),
    "crlf": format_csv(TABLE).replace("\n", "\r\n"),
    "cr": format_csv(TABLE).replace("\n", "\r"),
    "no final newline": format_csv(TABLE).rstrip(),
    "upper case and spaces": format_csv([(" HEADLINE ", " Category"), *EXAMPLES]),
    "chinese header": format_csv([("类别", "标题"), *LABEL_FIRST_ROWS]),
    "no header": format_unquoted_tsv(EXAMPLES),
    "no header, label first": format_csv(LABEL_FIRST_ROWS),
    "empty rows": "\n" + format_csv(TABLE).replace("\n", "\n,\n\n"),
    "caption above": "News export, January\n\n" + format_csv(TABLE, ";"),
    "padded caption above": "News export,\n,\n" + format_csv(TABLE),
    "separator hint": "sep=;\n" + format_csv(TABLE, ";"),
    "extra columns": format_csv(
        [("date", *HEADER, ""), *(("2027", *example, "") for example in EXAMPLES)]
    ),
    "concatenated files": format_csv(TABLE[:3]) + format_csv([HEADER, *TABLE[3:]]),
    "concatenated files with marks": format_csv(TABLE[:3])
    + "\ufeff"
    + format_csv([HEADER, *TABLE[3:]]),
    "fasttext": "".join(f"__label__{label} {text}\n" for text, label in EXAMPLES),
    "fasttext, label last": "".join(f"{text}\t__label__{label}\n" for text, label in EXAMPLES),
    "fasttext, with commas": "".join(f"__label__{label} , {text}\n" for text, label in EXAMPLES),
    "qualified names": format_csv([("articleHeadline", "category_name"), *EXAMPLES]),
    "other identifiers": format_csv([("wire_title", "gold_label"), *EXAMPLES]),
    "json lines": "".join(
        json.dumps({"Title": text, "label": label}) + "\n" for text, label in EXAMPLES
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_each_variant_of_a_file_gives_the_same_rows(tmp_path, variant, encoding):
    byte_order_mark = "\ufeff" if encoding == "utf-16-be" else ""
    rows = read_text(tmp_path, byte_order_mark + FILE_VARIANTS[variant], encoding=encoding)
    assert get_examples(rows) == EXAMPLES


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
@pytest.mark.parametrize("padding", range(3))
def test_a_long_file_is_decoded_wherever_its_first_buffer_ends(tmp_path, encoding, padding):
    text = format_unquoted_tsv([("text" + " " * padding, "label"), *EXAMPLES * 3000])
    assert get_examples(read_text(tmp_path, text, encoding=encoding)) == EXAMPLES * 3000


def test_english_in_cp1252_is_decoded(tmp_path):
    examples = [("Café’s “best” year — so far", "food"), ("Rates on hold", "money")]
    rows = read_text(tmp_path, format_csv([HEADER, *examples]), encoding="cp1252")
    assert get_examples(rows) == examples


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"text,label\n", "no rows"),
        (b"just\nheadlines\n", "labels are needed"),
        (b"PK\x03\x04rest", "Save it again"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        (b"<!doctype html><p>News", "web page"),
        (b"id,label\n1,a\n2,b\n", "no text"),
        (b"id,category\nstory-one,a\nstory-two,b\n", "no text"),
        (b"ref,category\nab12,a\ncd34,b\n", "no text"),
        (b"https://a.example/x,a\nhttps://a.example/y,b\n", "no text"),
        (b"title,label\nA win,\nA loss,-1\n", "no labelled rows"),
        (b"date,headline\n2027,A win\n", "--label-column"),
        (b"text,label,Text\na,b,c\n", "Two columns"),
        (b'{"body": "a"}\n' * 9, "no text"),
        (b"x" * 2_000_000, "one headline on each line"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_the_error_for_an_unusable_file_names_the_file_and_the_cause(tmp_path, content, cause):
    path = tmp_path / "data"
    path.write_bytes(content)
    with pytest.raises(SluglineError, match=cause) as raised:
        read_labelled_rows(path, ReadOptions())
    assert str(raised.value).count(str(path)) == 1


@pytest.mark.parametrize(("valid_count", "max_skipped_count"), [(5, 3), (90, 10)])
def test_a_file_is_rejected_if_too_many_rows_are_skipped(tmp_path, valid_count, max_skipped_count):
    path = tmp_path / "data.csv"
    text = "text,label\n" + "valid,a\n" * valid_count + "truncated\n" * max_skipped_count
    path.write_text(text)
    assert len(read_examples(path)) == valid_count
    path.write_text(text + "truncated\n")
    with pytest.raises(SluglineError, match=f"{max_skipped_count + 1} of the rows"):
        read_examples(path)


def test_any_number_of_rows_may_lack_a_label_and_they_are_counted(tmp_path):
    examples, summary = read_summary(tmp_path, "text,label\nA win,sport\n" + "Later,\n" * 50)
    assert examples == [("A win", "sport")]
    assert summary.skip_counts == {"it has no label (see --label-column)": 50}


def test_a_fasttext_line_may_have_several_labels(tmp_path):
    examples, _ = read_summary(tmp_path, "__label__a __label__b A win\n__label__b A loss\n")
    assert examples == [("A win", "a", "b"), ("A loss", "b")]
