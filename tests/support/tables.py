"""Writing small data files for the reader's tests, and reading them back."""

import csv
import io

import xlsxwriter

from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_labelled_file, read_labelled_rows, read_rows


def format_csv(rows, separator=",", **writer_options):
    """Return `rows` as the csv module writes them, with quoting where it is needed."""
    output = io.StringIO()
    csv.writer(output, delimiter=separator, lineterminator="\n", **writer_options).writerows(rows)
    return output.getvalue()


def format_workbook(**rows_by_sheet):
    """Return the bytes of an xlsx file with a sheet for each keyword argument."""
    output = io.BytesIO()
    with xlsxwriter.Workbook(output, {"strings_to_formulas": False, "in_memory": True}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return output.getvalue()


def read_bytes(directory, content, *, name="data.txt", labelled=True, **options):
    """Save `content` in `directory`, and return its rows, including the skipped ones."""
    path = directory / name
    path.write_bytes(content)
    return list(read_rows(path, ReadOptions(**options), labelled=labelled))


def read_text(directory, text, *, encoding="utf-8", **options):
    """Call `read_bytes` with `text` in `encoding`, which the reader must detect."""
    return read_bytes(directory, text.encode(encoding), **options)


def read_summary(directory, text, **options):
    """Save `text` in `directory`, and return its examples and the reader's summary."""
    path = directory / "data.txt"
    path.write_text(text, "utf-8")
    rows, summary = read_labelled_file(path, ReadOptions(**options))
    return get_examples(rows), summary


def get_examples(rows):
    """Return a tuple of the text and the labels for each row."""
    return [(row.text, *row.labels) for row in rows]


def read_examples(path, **options):
    """Return a tuple of the text and the labels for each row of the labelled file at `path`."""
    return get_examples(read_labelled_rows(path, ReadOptions(**options)))
