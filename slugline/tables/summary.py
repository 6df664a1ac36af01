"""What the reader understood of a file, and its display before training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row, SkipKind, SkippedRow
from slugline.terminal import format_table

EXAMPLE_COUNT = 3
MAX_EXAMPLE_CHARS = 80
MAX_LISTED_REASONS = 20


@dataclass
class ReadSummary:
    """The reader's choices for one file, and the rows that it skipped. The reader fills it in."""

    source_name: str
    format_name: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """For each field that was found, such as "text", the column or key that holds it."""
    skip_counts: Counter[str] = field(default_factory=Counter)
    """The number of skipped rows for each reason."""
    first_skips: dict[str, SkippedRow] = field(default_factory=dict)
    """The first skipped row for each reason."""

    def record_skip(self, row: SkippedRow) -> None:
        """Count a skipped row."""
        self.skip_counts[row.reason] += 1
        self.first_skips.setdefault(row.reason, row)

    def get_first_skips(self, *kinds: SkipKind) -> list[SkippedRow]:
        """Return the first skipped row for each reason of one of `kinds`, in order."""
        return [row for row in self.first_skips.values() if row.kind in kinds]

    def count_skips(self, *kinds: SkipKind) -> int:
        """Return the number of skipped rows of any of `kinds`."""
        return sum(self.skip_counts[row.reason] for row in self.get_first_skips(*kinds))


def format_summary(summary: ReadSummary, rows: Sequence[Row]) -> list[str]:
    """Return lines with the columns, row counts, label counts and examples of a labelled file."""
    columns = "; ".join(f"{role} from {name}" for role, name in summary.columns.items())
    lines = [
        f"Read {summary.source_name} as {summary.format_name}.",
        f"Columns: {columns}.",
        f"Rows: {len(rows):,} kept, {summary.skip_counts.total():,} skipped.",
    ]
    for reason, count in summary.skip_counts.most_common(MAX_LISTED_REASONS):
        first_line = summary.first_skips[reason].line
        lines.append(f"  {count:,} skipped, the first on line {first_line}: {reason}")
    label_rows = [(label, f"{count:,}") for label, count in _count_labels(rows).most_common()]
    if unlabelled_count := sum(not row.labels for row in rows):
        label_rows.append(("(no label)", f"{unlabelled_count:,}"))
    example_rows = [
        (row.line, " + ".join(row.labels), row.text[:MAX_EXAMPLE_CHARS])
        for row in _choose_examples(rows)
    ]
    lines += ["", *format_table(["Label", "Rows"], label_rows)]
    return [*lines, "", *format_table(["Line", "Labels", "Text"], example_rows)]


def _count_labels(rows: Sequence[Row]) -> Counter[str]:
    """Return each label's row count, under its most frequent spelling."""
    cell_counts = Counter(row.labels for row in rows)
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for labels, row_count in cell_counts.most_common():
        distinct_labels = {spellings.setdefault(get_label_key(label), label) for label in labels}
        counts.update(dict.fromkeys(sorted(distinct_labels), row_count))
    return counts


def _choose_examples(rows: Sequence[Row]) -> list[Row]:
    """Return `EXAMPLE_COUNT` evenly spaced rows, including the first and the last."""
    indexes = {step * (len(rows) - 1) // (EXAMPLE_COUNT - 1) for step in range(EXAMPLE_COUNT)}
    return [rows[index] for index in sorted(indexes)]
