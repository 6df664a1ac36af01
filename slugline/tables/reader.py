"""Reading headlines, with or without labels, from a file in any supported format."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import structlog

from slugline.errors import SluglineError
from slugline.tables.columns.cells import extract_rows_from_tables
from slugline.tables.columns.records import extract_rows_from_records
from slugline.tables.content import Content
from slugline.tables.formats import detect_format
from slugline.tables.label_resolution import resolve_labels
from slugline.tables.options import ReadOptions
from slugline.tables.rows import NO_LABEL_REASON, Row, SkipKind, SkippedRow
from slugline.tables.sources.containers import iter_inputs, translate_archive_errors
from slugline.tables.sources.source import Source
from slugline.tables.summary import ReadSummary
from slugline.terminal import escape_control_characters

MAX_LOGGED_SKIPS = 20
# A file with more unreadable rows than both of these limits was probably misread.
MAX_SKIPPED_FRACTION = 0.1
MAX_SKIPPED_IN_SMALL_FILE = 3
FAILURE_KINDS = (SkipKind.UNREADABLE, SkipKind.AMBIGUOUS)

log = structlog.get_logger()


def read_rows(
    path: Path | None,
    options: ReadOptions,
    *,
    labelled: bool = False,
    summary: ReadSummary | None = None,
) -> Iterator[Row | SkippedRow]:
    """Yield each row of `path` in order, or of standard input if `path` is None.

    Rows are read lazily, so this blocks on a pipe. With `labelled`, each row needs a label, and has
    the unresolved items of its label cell. The format and columns are recorded in `summary`. Raise
    `SluglineError` if the file as a whole is unusable, and `OSError` if it cannot be opened.
    """
    summary = summary or _create_summary(path)
    try:
        with translate_archive_errors():
            for source in iter_inputs(path, options):
                content: Content
                if isinstance(source, Source):
                    input_format = detect_format(source)
                    content = input_format.parse_source(source, options)
                    encoding = f" in {source.codec}" if source.codec else ""
                    summary.format_name = input_format.NAME + encoding
                else:
                    content = source
                    summary.format_name = "one text in each file"
                if isinstance(content, list):
                    yield from extract_rows_from_tables(content, options, labelled, summary)
                else:
                    yield from extract_rows_from_records(content, options, labelled, summary)
    except SluglineError as error:
        raise SluglineError(f"Cannot read {summary.source_name}: {error}") from None


class RowReader:
    """Iterates once over the valid rows of `read_rows`, counting and logging the skipped ones."""

    def __init__(self, path: Path | None, options: ReadOptions, *, labelled: bool = False) -> None:
        self.summary = _create_summary(path)
        self._rows = read_rows(path, options, labelled=labelled, summary=self.summary)
        self._logged_count = 0

    def __iter__(self) -> Iterator[Row]:
        for row in self._rows:
            if type(row) is Row:
                yield row
            elif isinstance(row, SkippedRow):
                self.record_skip(row)

    def record_skip(self, row: SkippedRow) -> None:
        """Count a skipped row, and log it if it is among the first failures."""
        self.summary.record_skip(row)
        if row.kind in FAILURE_KINDS and self._logged_count < MAX_LOGGED_SKIPS:
            self._logged_count += 1
            log.warning(f"Skipped line {row.line} of {self.summary.source_name}: {row.reason}")

    def raise_if_rows_skipped(self) -> None:
        """Raise a `SluglineError` that names the first unreadable row, if there has been one."""
        summary = self.summary
        skips = summary.get_first_skips(SkipKind.AMBIGUOUS) or summary.get_first_skips(
            SkipKind.UNREADABLE
        )
        if skips:
            raise SluglineError(
                f"Cannot read {summary.count_skips(*FAILURE_KINDS):,} of the rows of "
                f"{summary.source_name}. On line {skips[0].line}, {skips[0].reason}."
            )

    def raise_if_misread(self, kept_count: int) -> None:
        """Raise `SluglineError` if no row was kept, or if the skipped rows suggest a misreading."""
        summary = self.summary
        total_count = kept_count + summary.skip_counts.total()
        max_skipped_count = max(MAX_SKIPPED_FRACTION * total_count, MAX_SKIPPED_IN_SMALL_FILE)
        if (
            kept_count == 0
            or summary.count_skips(SkipKind.AMBIGUOUS)
            or summary.count_skips(SkipKind.UNREADABLE) > max_skipped_count
        ):
            self.raise_if_rows_skipped()
        if kept_count == 0:
            skips = summary.get_first_skips(SkipKind.UNLABELLED)
            cause = (
                f"labelled rows. On line {skips[0].line}, {skips[0].reason}" if skips else "rows"
            )
            raise SluglineError(f"{summary.source_name} has no {cause}.")


def read_all_rows(path: Path, options: ReadOptions) -> list[Row]:
    """Return the valid rows of `path`, without labels. Raise as `RowReader.raise_if_misread`."""
    reader = RowReader(path, options)
    rows = list(reader)
    reader.raise_if_misread(len(rows))
    return rows


def read_labelled_file(path: Path, options: ReadOptions) -> tuple[list[Row], ReadSummary]:
    """Return the labelled rows of `path`, and what the reader understood of it.

    With `options.keep_unlabelled`, the rows that have no label are included. Raise as `read_rows`
    and `RowReader.raise_if_misread` do.
    """
    reader = RowReader(path, options, labelled=True)
    rows = list(reader)
    reader.raise_if_misread(len(rows))
    labels_by_cell = resolve_labels(Counter(row.labels for row in rows), options.classes_file)
    if any(cell != labels for cell, labels in labels_by_cell.items()):
        kept_count = 0
        for row in rows:  # In place, so that a large file is not held twice.
            labels = labels_by_cell[row.labels]
            if labels is None:
                reason = "its label is not a vector of the same length as the others"
                reader.record_skip(SkippedRow(row.line, reason))
            elif not (labels or options.keep_unlabelled):
                reader.record_skip(SkippedRow(row.line, NO_LABEL_REASON, SkipKind.UNLABELLED))
            else:
                rows[kept_count] = Row(row.line, row.text, labels, *row[3:])
                kept_count += 1
        del rows[kept_count:]
        reader.raise_if_misread(kept_count)
    return rows, reader.summary


def read_labelled_rows(path: Path, options: ReadOptions) -> list[Row]:
    """Return the rows of `read_labelled_file`, and log how many had no accepted label."""
    rows, summary = read_labelled_file(path, options)
    for line, reason, _ in summary.get_first_skips(SkipKind.UNLABELLED):
        count = summary.skip_counts[reason]
        name = summary.source_name
        log.warning(f"Skipped {count:,} rows of {name}, the first on line {line}: {reason}")
    return rows


def _create_summary(path: Path | None) -> ReadSummary:
    return ReadSummary(escape_control_characters(str(path or "the input")))
