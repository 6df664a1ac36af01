"""Measure the CPU time and peak memory of reading each input format, at two sizes."""

import csv
import gzip
import io
import multiprocessing
import resource
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from xml.sax.saxutils import escape

import orjson

from benchmarks.bench import BenchmarkContext
from slugline.logs import configure_logs
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_labelled_rows

type Pairs = list[tuple[str, str]]

HEADER = ("title", "label")
ROW_COUNTS = (10**5, 10**6)
# A feed is limited to 64 Mi characters, and a million files take minutes to create.
ROW_COUNTS_BY_FORMAT = {"rss": (10**3, 10**4), "directory": (10**4, 10**5)}


def format_csv(pairs: Pairs, separator: str = ",", quoting: int = csv.QUOTE_MINIMAL) -> bytes:
    """Return `pairs` under a header, as delimited text in UTF-8."""
    output = io.StringIO()
    csv.writer(output, delimiter=separator, quoting=quoting).writerows([HEADER, *pairs])
    return output.getvalue().encode()


def format_objects(pairs: Pairs, separator: str) -> bytes:
    """Return a JSON object for each of `pairs`, joined by `separator`."""
    objects = (orjson.dumps({"title": text, "label": label}).decode() for text, label in pairs)
    return separator.join(objects).encode()


def format_rss(pairs: Pairs) -> bytes:
    """Return `pairs` as the titles and categories of an RSS document."""
    items = "".join(
        f"<item><title>{escape(text)}</title><category>{label}</category></item>\n"
        for text, label in pairs
    )
    return f'<rss version="2.0"><channel>{items}</channel></rss>'.encode()


def write_zip(path: Path, pairs: Pairs) -> None:
    """Write a zip archive that holds one CSV file."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("news.csv", format_csv(pairs))


def write_parquet(path: Path, pairs: Pairs) -> None:
    """Write a Parquet file."""
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table(list(zip(*pairs, strict=True)), names=HEADER), path)


def write_workbook(path: Path, pairs: Pairs) -> None:
    """Write an xlsx file."""
    from xlsxwriter import Workbook

    with Workbook(path, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for index, (text, label) in enumerate([HEADER, *pairs]):
            sheet.write_string(index, 0, text)
            sheet.write_string(index, 1, label)


def write_directory(path: Path, pairs: Pairs) -> None:
    """Write a directory for each label, with a file for each text."""
    for label in {label for _, label in pairs}:
        (path / label).mkdir(parents=True)
    for index, (text, label) in enumerate(pairs):
        (path / label / f"{index}.txt").write_text(text, "utf-8")


WRITERS: dict[str, Callable[[Path, Pairs], object]] = {
    "csv": lambda path, pairs: path.write_bytes(format_csv(pairs)),
    "quoted-csv": lambda path, pairs: path.write_bytes(format_csv(pairs, quoting=csv.QUOTE_ALL)),
    "tsv": lambda path, pairs: path.write_bytes(format_csv(pairs, "\t")),
    "gzip": lambda path, pairs: path.write_bytes(gzip.compress(format_csv(pairs), 1)),
    "zip": write_zip,
    "fasttext": lambda path, pairs: path.write_text(
        "".join(f"__label__{label} {text}\n" for text, label in pairs), "utf-8"
    ),
    "jsonl": lambda path, pairs: path.write_bytes(format_objects(pairs, "\n")),
    "json": lambda path, pairs: path.write_bytes(b"[%s]" % format_objects(pairs, ",")),
    "parquet": write_parquet,
    "xlsx": write_workbook,
    "directory": write_directory,
    "rss": lambda path, pairs: path.write_bytes(format_rss(pairs)),
}


def write_input(path: Path, format_name: str, pairs: Pairs, row_count: int) -> None:
    """Write `row_count` distinct rows, made from the (text, label) `pairs`, to `path`."""
    rows = enumerate(islice(cycle(pairs), row_count))
    WRITERS[format_name](path, [(f"{text} {index}", label) for index, (text, label) in rows])


def measure_reading(path: Path, row_count: int) -> dict[str, float]:
    """Return the CPU time and peak memory of reading `path`. It needs a new process."""
    configure_logs("error")
    start_time = time.process_time()
    rows = read_labelled_rows(path, ReadOptions())
    core_seconds = time.process_time() - start_time
    if len(rows) != row_count:
        raise RuntimeError(f"Read {len(rows):,} rows of {path.name}; expected {row_count:,}.")
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return {"core_seconds": round(core_seconds, 2), "peak_mb": round(peak_mb)}


def main() -> None:
    """Run the benchmark with the command-line arguments. `--only` takes keys of `WRITERS`."""
    context = BenchmarkContext.from_command_line(__doc__)
    results = {}
    pairs = [(row.text, row.labels[0]) for row in context.read_rows("thucnews", "test")]
    spawn_context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn_context, max_tasks_per_child=1) as single_use_pool:
        for format_name in filter(context.is_selected, WRITERS):
            for row_count in ROW_COUNTS_BY_FORMAT.get(format_name, ROW_COUNTS):
                with tempfile.TemporaryDirectory() as directory:
                    path = Path(directory, "data")
                    single_use_pool.submit(
                        write_input, path, format_name, pairs, row_count
                    ).result()
                    measurement = single_use_pool.submit(measure_reading, path, row_count)
                    results[f"{format_name} {row_count}"] = measurement.result()
    context.write_report("reading", results)


if __name__ == "__main__":
    main()
