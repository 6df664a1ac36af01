"""Turning the rows of a table into headlines."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from slugline.tables.columns.annotations import check_answer, read_indicators
from slugline.tables.columns.layout import ColumnLayout, choose_partly_labelled_table, choose_table
from slugline.tables.columns.names import build_field_names
from slugline.tables.content import Table
from slugline.tables.options import ReadOptions
from slugline.tables.record_keys import parse_publisher
from slugline.tables.rows import Row, SkipKind, SkippedRow, build_row
from slugline.tables.summary import ReadSummary

TOTAL_ROW_TEXTS = frozenset({"Total", "TOTAL", "Grand Total", "合计", "总计", "合計", "總計"})
_UNCLOSED_QUOTE = re.compile(r'"(?:[^"]|"")*+')


def extract_rows_from_tables(
    candidates: Sequence[Table], options: ReadOptions, labelled: bool, summary: ReadSummary
) -> Iterator[Row | SkippedRow]:
    """Choose one of the candidate tables, record its columns in `summary`, and yield its rows.

    Raise as `choose_table` does.
    """
    if not candidates:
        return
    if labelled and options.keep_unlabelled:
        table, layout = choose_partly_labelled_table(candidates, options)
    else:
        table, layout = choose_table(candidates, options, labelled)
    labelled = labelled and (layout.label_index is not None or bool(layout.indicator_labels))
    needs_label = labelled and not options.keep_unlabelled
    summary.columns = _describe_columns(layout, labelled)
    header, width = list(layout.names), len(layout.names)
    text_index, label_index = layout.text_index, layout.label_index
    id_index, body_index = layout.id_index, layout.body_index
    publisher_index = layout.publisher_index
    field_names = build_field_names(
        [name or ("title" if index == text_index else "") for index, name in enumerate(header)]
    )
    for line, cells, error, values in table.rows:
        if line <= layout.header_line or cells == header:  # Concatenated files repeat the header.
            continue
        if error:
            yield error
            continue
        if len(cells) != width:
            is_label_cut = needs_label and label_index is not None and len(cells) <= label_index
            if is_label_cut or any(cells[width:]):
                yield SkippedRow(line, f"it has {len(cells)} cells, and the table has {width}")
                continue
            cells = (cells + [""] * width)[:width]
        body = None if body_index is None else cells[body_index]
        if body and table.is_one_row_per_line and _UNCLOSED_QUOTE.fullmatch(body):
            yield SkippedRow(line, "its body spans several lines (use --multiline)")
            continue
        label_cell: Any = None
        if labelled:
            if cells[0] in TOTAL_ROW_TEXTS and label_index != 0:
                yield SkippedRow(line, "it is a row of totals", SkipKind.UNLABELLED)
                continue
            if layout.answer_index is not None:
                label_cell = check_answer(line, cells[layout.answer_index])
            if label_cell is None and label_index is not None:
                label_cell = cells[label_index]
            elif label_cell is None:
                indicators = {label: cells[i] for i, label in layout.indicator_labels.items()}
                label_cell = read_indicators(line, indicators)
            if type(label_cell) is SkippedRow:
                yield label_cell
                continue
        values = values or cells
        yield build_row(
            line,
            cells[text_index],
            label_cell,
            None if id_index is None else cells[id_index] or None,
            body,
            None if publisher_index is None else parse_publisher(values[publisher_index]),
            dict(zip(field_names, values, strict=False)) if options.keep_fields else None,
            needs_label,
        )


def _describe_columns(layout: ColumnLayout, labelled: bool) -> dict[str, str]:
    """Return, for each field that `layout` has, its column's name or else its number."""
    indexes_by_role: dict[str, list[int | None]] = {
        "text": [layout.text_index],
        "labels": [layout.label_index, *layout.indicator_labels] if labelled else [],
        "body": [layout.body_index],
        "id": [layout.id_index],
        "publisher": [layout.publisher_index],
    }
    descriptions = {
        role: ", ".join(
            repr(layout.names[index]) if layout.names[index] else f"column {index + 1}"
            for index in indexes
            if index is not None
        )
        for role, indexes in indexes_by_role.items()
    }
    return {role: description for role, description in descriptions.items() if description}
