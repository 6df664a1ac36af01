"""Directories, archives and compressed files, and the limits on their size."""

import gzip
import io
import os
import threading
import tracemalloc
import zipfile

import pyarrow as pa
import pytest
from pyarrow import parquet

from slugline.errors import SluglineError
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_all_rows, read_labelled_rows
from tests.support.tables import format_workbook, read_examples

DOCUMENTS = {
    "体育/1.txt": "主队在决赛中赢得冠军\r\n　　第一段。\r\n第二段。\r\n",
    "体育/2.txt": "\n女排逆转",
    "财经/1.txt": "央行宣布下调存款准备金率\n",
}
DOCUMENT_ROWS = [
    ("主队在决赛中赢得冠军", "第一段。\r\n第二段。", ("体育",)),
    ("女排逆转", None, ("体育",)),
    ("央行宣布下调存款准备金率", None, ("财经",)),
]
TRAIN_CSV = b"title,label\nA win,sport\n"
TEST_CSV = b"title,label\nA loss,business\n"


def write_files(directory, contents_by_path):
    for name, content in contents_by_path.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def format_zip(contents_by_path):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents_by_path.items():
            archive.writestr(name, content)
    return output.getvalue()


def write_zip(directory, contents_by_path):
    return write_files(directory, {"data.zip": format_zip(contents_by_path)}) / "data.zip"


def read_documents(path, **options):
    rows = read_labelled_rows(path, ReadOptions(**options))
    return [(row.text, row.body, row.labels) for row in rows]


@pytest.mark.parametrize("write_container", [write_files, write_zip])
@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_each_subdirectory_is_a_label_and_each_file_a_text(tmp_path, write_container, encoding):
    files = {f"corpus/{name}": text.encode(encoding) for name, text in DOCUMENTS.items()}
    files |= {"corpus/README.TXT": b"About", "corpus/体育/.DS_Store": b"\0", "index.txt": b"x"}
    assert read_documents(write_container(tmp_path, files)) == DOCUMENT_ROWS


def test_zip_paths_in_an_undeclared_encoding_are_decoded(tmp_path):
    files = {
        name.replace("体育", "AAAA").replace("财经", "BBBB"): text.encode()
        for name, text in DOCUMENTS.items()
    }
    content = format_zip(files).replace(b"AAAA/", "体育/".encode("gbk"))
    write_files(tmp_path, {"data": content.replace(b"BBBB/", "财经/".encode("gbk"))})
    assert read_documents(tmp_path / "data") == DOCUMENT_ROWS


def test_splits_of_class_directories_are_not_mixed(tmp_path):
    for split in ("train", "test"):
        write_files(tmp_path / split, {name: text.encode() for name, text in DOCUMENTS.items()})
    with pytest.raises(SluglineError, match=r"'test', 'train'.*--sheet"):
        read_documents(tmp_path)
    assert read_documents(tmp_path, sheet="train") == DOCUMENT_ROWS


def test_a_directory_of_numbered_texts_is_read_without_labels(tmp_path):
    write_files(tmp_path, {"1.txt": b"A win\nMore", "2.txt": b"A loss"})
    rows = read_all_rows(tmp_path, ReadOptions())
    assert [(row.id, row.text) for row in rows] == [("1.txt", "A win"), ("2.txt", "A loss")]


@pytest.mark.parametrize("write_container", [write_files, write_zip])
def test_one_of_several_tables_must_be_chosen(tmp_path, write_container):
    files = {"news/train.csv": TRAIN_CSV, "news/test.csv": TEST_CSV, "news/classes.txt": b"a"}
    path = write_container(tmp_path, files)
    for sheet in (None, "absent"):
        with pytest.raises(SluglineError, match=r"'test.csv', 'train.csv'.*--sheet"):
            read_examples(path, sheet=sheet)
    assert read_examples(path, sheet="train") == [("A win", "sport")]


def test_the_numbered_parts_of_a_table_are_read_in_order(tmp_path):
    files = {"part-1.csv.gz": TEST_CSV, "part-0.csv.gz": TRAIN_CSV, "_SUCCESS": b""}
    write_files(tmp_path, {name: gzip.compress(content) for name, content in files.items()})
    assert read_examples(tmp_path) == [("A win", "sport"), ("A loss", "business")]


@pytest.mark.parametrize(
    "content",
    [gzip.compress(TRAIN_CSV), format_workbook(news=[("title", "label"), ("A win", "sport")])],
    ids=["gzip", "xlsx"],
)
def test_a_binary_file_can_be_piped(tmp_path, content):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    assert read_examples(path) == [("A win", "sport")]


@pytest.mark.parametrize(
    "content",
    [gzip.compress(TRAIN_CSV * 999)[:-12], format_zip({"a.csv": TRAIN_CSV})[:-30], b"\x1f\x8bx"],
    ids=["gzip", "zip", "gzip header"],
)
def test_a_truncated_container_is_refused(tmp_path, content):
    with pytest.raises(SluglineError, match="damaged or incomplete"):
        read_examples(write_files(tmp_path, {"data": content}) / "data")


def format_parquet(content):
    output = io.BytesIO()
    parquet.write_table(pa.table({"title": [content]}), output, compression="zstd")
    return output.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        format_parquet,
        lambda content: format_zip({"a.csv": content}),
        lambda content: format_zip({"[Content_Types].xml": b"", "xl/sharedStrings.xml": content}),
        lambda content: gzip.compress(format_zip({"a.csv.gz": gzip.compress(content)})),
    ],
    ids=["gzip", "parquet", "zip", "xlsx", "nested"],
)
def test_excessive_expansion_is_refused_before_it_is_in_memory(tmp_path, monkeypatch, pack):
    monkeypatch.setattr("slugline.tables.sources.limits.ALWAYS_ALLOWED_BYTES", 2**20)
    cell_bytes = 2**24
    path = write_files(tmp_path, {"data": pack(b"x" * cell_bytes)}) / "data"
    tracemalloc.start()
    try:
        with pytest.raises(SluglineError, match="the limit, which is 1 MiB or 100 times its size"):
            read_examples(path)
        assert tracemalloc.get_traced_memory()[1] < cell_bytes / 2
    finally:
        tracemalloc.stop()


def test_a_workbook_can_be_chosen_from_an_archive(tmp_path):
    files = {f"{name}.xlsx": format_workbook(news=[("A win", name)]) for name in ("old", "new")}
    assert read_examples(write_zip(tmp_path, files), sheet="old") == [("A win", "old")]
