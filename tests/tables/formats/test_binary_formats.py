"""Workbooks and Parquet files."""

import json
import os
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from slugline.errors import SluglineError
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_all_rows, read_labelled_rows, read_rows
from slugline.tables.rows import MAX_TEXT_CHARS, Row, SkippedRow
from tests.support.tables import read_examples

EXAMPLES = [('"Big deal", says bank; a\tb|c', "财经"), ("国足主场取胜", "3"), ("女排逆转", "3")]
TYPED_ROWS = [(text, int(label) if label.isdigit() else label) for text, label in EXAMPLES]

MEMORY_LIMIT_BYTES = 384 * 2**20
READ_UNDER_MEMORY_LIMIT = f"""
import pathlib, resource, sys
from slugline.tables.reader import ReadOptions, read_all_rows
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_LIMIT_BYTES}, {MEMORY_LIMIT_BYTES}))
read_all_rows(pathlib.Path(sys.argv[1]), ReadOptions())
"""


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def write_parquet(path, **columns):
    parquet.write_table(pa.table(columns), path)
    return path


@pytest.mark.parametrize(
    "rows",
    [
        [("Title", "Label"), *TYPED_ROWS],
        [("Export",), (), (None, "标题", "类别"), *((None, *row) for row in TYPED_ROWS), ()],
        TYPED_ROWS,
        [(label, text) for text, label in TYPED_ROWS],
    ],
)
def test_a_workbook_gives_the_same_rows_as_its_csv(tmp_path, rows):
    assert read_examples(write_workbook(tmp_path / "data.XLSX", news=rows)) == EXAMPLES


def test_line_numbers_are_the_row_numbers_of_the_sheet(tmp_path):
    path = write_workbook(tmp_path / "data.xlsx", news=[(), (), ("title",), ("a\nb",), ("c, d",)])
    assert read_all_rows(path, ReadOptions()) == [Row(4, "a b"), Row(5, "c, d")]


def test_a_workbook_with_several_tables_needs_a_sheet_name(tmp_path):
    header = ("title", "label")
    path = write_workbook(tmp_path / "a.xlsx", old=[header, ("a", "b")], news=[header, *EXAMPLES])
    for sheet in (None, "absent"):
        with pytest.raises(SluglineError, match="'old', 'news'"):
            read_examples(path, sheet=sheet)
    assert read_examples(path, sheet="NEWS") == EXAMPLES


@pytest.mark.parametrize(
    "rows_by_sheet",
    [
        {"Notes": [("Read me", "first")], "news": EXAMPLES},
        {"first": [("Exported on Monday",)], "second": [("title", "label"), *EXAMPLES]},
        {
            "news": [("title", "label"), *EXAMPLES],
            "key": [("column", "meaning"), ("title", "the headline"), ("label", "its desk")],
        },
    ],
)
def test_a_sheet_of_notes_is_passed_over(tmp_path, rows_by_sheet):
    assert read_examples(write_workbook(tmp_path / "data.xlsx", **rows_by_sheet)) == EXAMPLES


def test_a_label_that_is_merged_over_several_rows_applies_to_each(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [(), (None, "title", "label"), (None, "a", "x"), (None, "b"), (None, "c")]:
        workbook.active.append(row)
    workbook.active.merge_cells("C3:C4")
    workbook.save(tmp_path / "data.xlsx")
    assert read_examples(tmp_path / "data.xlsx") == [("a", "x"), ("b", "x")]


def test_parquet_may_have_nanosecond_times_and_large_unused_cells(tmp_path):
    time_type = pa.timestamp("ns")
    path = write_parquet(
        tmp_path / "data",
        title=["a"],
        at=pa.array([1_000_000_001], time_type),
        edits=pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": time_type}))),
        image=[bytes(2 * MAX_TEXT_CHARS)],
    )
    (row,) = read_all_rows(path, ReadOptions(keep_fields=True))
    assert (row.text, row.fields["at"]) == ("a", "1970-01-01 00:00:01.000000001")


def test_the_class_names_in_parquet_metadata_apply_and_minus_one_is_no_label(tmp_path):
    class_label = {"_type": "ClassLabel", "names": ["sport", "business"]}
    features = {"label": class_label, "tags": {"_type": "List", "feature": class_label}}
    table = pa.table(
        {"text": ["a", "b", "c"], "label": [1, -1, 0], "tags": [[0, 1], [], [1]]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path = tmp_path / "data"
    parquet.write_table(table, path)
    assert read_examples(path) == [("a", "business"), ("c", "sport")]
    assert read_examples(path, label_column="tags")[0] == ("a", "sport", "business")


def test_parquet_keeps_label_lists_and_exact_ids(tmp_path):
    path = write_parquet(
        tmp_path / "data", id=[2**62 + 1, None], headline=["a", "b"], labels=[["x", "y"], ["x"]]
    )
    assert read_labelled_rows(path, ReadOptions()) == [
        Row(2, "a", ("x", "y"), str(2**62 + 1)),
        Row(3, "b", ("x",)),
    ]


def test_rows_after_the_sample_are_read_and_an_oversized_cell_is_skipped(tmp_path):
    titles = [f"title {number}" for number in range(300)]
    path = write_parquet(tmp_path / "data", title=[*titles, "x" * (MAX_TEXT_CHARS + 1)])
    *rows, last_row = read_rows(path, ReadOptions())
    assert [row.text for row in rows] == titles
    assert last_row == SkippedRow(302, f"its text is longer than {MAX_TEXT_CHARS:,} characters")


@pytest.mark.parametrize("signature", [b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"])
def test_a_damaged_file_is_rejected(tmp_path, signature):
    path = tmp_path / "data"
    path.write_bytes(signature + bytes(100))
    with pytest.raises(SluglineError, match="It is damaged"):
        read_examples(path)


@pytest.mark.parametrize(("cell_bytes", "row_count"), [(200_000_000, 1), (1_000_000, 1000)])
def test_huge_parquet_cells_are_refused_under_a_memory_limit(tmp_path, cell_bytes, row_count):
    column = pa.DictionaryArray.from_arrays([0] * row_count, ["x" * cell_bytes])
    path = tmp_path / "data.parquet"
    parquet.write_table(
        pa.table({"title": column}),
        path,
        compression="zstd",
        store_schema=False,
        write_statistics=False,
    )
    process = subprocess.run(
        [sys.executable, "-c", READ_UNDER_MEMORY_LIMIT, path],
        # Arrow's default allocator and OpenBLAS's threads reserve memory that they never use.
        env=os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "the limit, which is 128 MiB or 100 times its size" in process.stderr
