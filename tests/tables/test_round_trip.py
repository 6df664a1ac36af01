"""A property test: one table, written in every supported form, reads back as the same rows."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile
from xml.sax.saxutils import escape

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.feeds import make_rss
from tests.support.tables import format_csv, format_workbook, read_examples

LABELS = ["Arts, Books", "C#", "sport", "财经"]
WORDS = [
    *["国足", "世界杯", "央行宣布", "利率", "市场", "上涨", "bank", "rates,", "1,000", "it's"],
    *['"', '"big deal"', '24"', ";", "|", "=1+1", "[Video]", "{x}", "\\", "#1", "1 < 2"],
    *["R&D", "€5", "😀"],
]
HEADER = ("title", "label")


def make_examples(seed):
    """Return random (text, labels) pairs, in which each of `LABELS` occurs alone."""
    generator = random.Random(seed)
    label_lists = [[label] for label in LABELS]
    for _ in range(generator.choice([2, 30, 300])):
        label_lists.append(sorted(generator.sample(LABELS, generator.choice([1, 1, 2]))))
    generator.shuffle(label_lists)
    return [
        (" ".join([*generator.choices(WORDS, k=generator.randint(2, 8)), "中国新闻"]), labels)
        for labels in label_lists
    ]


def make_cells(examples, format_labels="|".join):
    return [HEADER, *((text, format_labels(labels)) for text, labels in examples)]


def make_records(examples, format_labels=list):
    return [{"title": text, "label": format_labels(labels)} for text, labels in examples]


def make_vector(labels):
    return [int(label in labels) for label in LABELS]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_parquet(examples):
    output = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(make_records(examples)), output)
    return output.getvalue()


def format_rss(examples):
    items = (
        f"<item><guid>{index}</guid><title>{escape(text)}</title>"
        + "".join(f"<category>{label}</category>" for label in labels)
        + "</item>"
        for index, (text, labels) in enumerate(examples)
    )
    return make_rss(*items, declared_encoding=None)


def format_json_feed(examples):
    items = [
        {"id": index, "title": text, "tags": labels}
        for index, (text, labels) in enumerate(examples)
    ]
    return json.dumps({"version": "https://jsonfeed.org/version/1.1", "title": "W", "items": items})


def pack_zip(data):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/README.md", "About this data")
        archive.writestr("export/news", data)
        archive.writestr("__MACOSX/export/._news", b"\0\5")
    return output.getvalue()


def pack_tar(data):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        entry = tarfile.TarInfo("./news")
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))
    return output.getvalue()


FORMS = {
    "csv": lambda examples: format_csv(make_cells(examples)),
    "semicolons": lambda examples: format_csv(make_cells(examples), ";"),
    "all quoted": lambda examples: format_csv(make_cells(examples), quoting=csv.QUOTE_ALL),
    "tsv": lambda examples: format_csv(make_cells(examples), "\t"),
    "python lists": lambda examples: format_csv(make_cells(examples, str)),
    "hashes": lambda examples: format_csv(make_cells(examples, "#".join)),
    "csv vectors": lambda examples: format_csv(make_cells(examples, make_vector)),
    "indicator columns": lambda examples: format_csv(
        [("title", *LABELS), *((text, *make_vector(labels)) for text, labels in examples)]
    ),
    "json lines": lambda examples: format_json_lines(make_records(examples)),
    "json vectors": lambda examples: format_json_lines(make_records(examples, make_vector)),
    "json indicators": lambda examples: format_json_lines(
        {"title": text} | {label: label in labels for label in LABELS} for text, labels in examples
    ),
    "spacy": lambda examples: format_json_lines(
        {"text": text, "cats": {label: float(label in labels) for label in LABELS}}
        for text, labels in examples
    ),
    "json array": lambda examples: json.dumps(make_records(examples), ensure_ascii=False),
    "indented json array": lambda examples: json.dumps(make_records(examples), indent=2),
    "wrapped json": lambda examples: json.dumps(
        {"title": "Export", "articles": make_records(examples)}
    ),
    "json feed": format_json_feed,
    "rss": format_rss,
    "parquet": format_parquet,
    "xlsx": lambda examples: format_workbook(Notes=[("Read me",)], News=make_cells(examples)),
}
ENCODINGS = ["utf-8", "utf-8-sig", "gb18030", "utf-16", "utf-32"]
CONTAINERS = [bytes, gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0)]
CONTAINERS += [pack_zip, pack_tar]


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_back_the_same_from_every_form(tmp_path, form):
    classes_file = None
    if "vectors" in form:
        classes_file = tmp_path / "classes.txt"
        classes_file.write_text("\n".join(LABELS), "utf-8")
    path = tmp_path / "data"
    for seed in range(12):
        examples = make_examples(f"{form} {seed}")
        data = FORMS[form](examples)
        if isinstance(data, str):
            data = data.encode(ENCODINGS[seed % len(ENCODINGS)])
        path.write_bytes(CONTAINERS[seed % len(CONTAINERS)](data))
        expected = [(text, *labels) for text, labels in examples]
        assert read_examples(path, classes_file=classes_file) == expected, seed
