"""Finding the header of a table, and the column that holds each field."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import structlog

from slugline.errors import SluglineError
from slugline.tables.columns.annotations import (
    ANSWER_KEY,
    find_indicator_columns,
    find_label_studio_column,
)
from slugline.tables.columns.inference import (
    could_be_column_name,
    has_unrecognized_header,
    infer_label_column,
    infer_text_column,
)
from slugline.tables.columns.names import (
    ID_NAMES,
    LABEL_NAMES,
    METADATA_NAMES,
    PUBLISHER_NAMES,
    TEXT_NAMES,
    find_column,
    find_optional_column,
    get_body_names,
    normalize_name,
    rank_names,
)
from slugline.tables.content import Table, compute_regularity, get_most_common_width
from slugline.tables.options import ReadOptions

HEADER_SEARCH_ROWS = 12
# The regularity that a table with no header needs, if several columns are required, and if not.
MIN_REGULARITY_IF_REQUIRED = 0.5
MIN_REGULARITY_IF_OPTIONAL = 0.9

log = structlog.get_logger()


@dataclass(frozen=True)
class ColumnLayout:
    """The position of each field in a table. The default is one text column with no header."""

    names: Sequence[str] = ("",)
    """The header's cells, or an empty string for each column if there is no header."""
    header_line: int = 0
    """Rows up to and including this line are not data."""
    text_index: int = 0
    label_index: int | None = None
    id_index: int | None = None
    body_index: int | None = None
    publisher_index: int | None = None
    answer_index: int | None = None
    indicator_labels: dict[int, str] = field(default_factory=dict)
    """If each label has a column of its own, the label for each of those indexes."""


class _ColumnNotFoundError(SluglineError):
    """No column is recognizably the text, or the label."""


def choose_partly_labelled_table(
    candidates: Sequence[Table], options: ReadOptions
) -> tuple[Table, ColumnLayout]:
    """Return the result of `choose_table`, with a label column only if the table has one."""
    if options.label_column:
        return choose_table(candidates, options, labelled=True)
    table, layout = choose_table(candidates, options, labelled=False)
    if len(layout.names) > 1:
        with suppress(_ColumnNotFoundError):
            return choose_table([table], options, labelled=True)
    elif not layout.header_line:
        for candidate in candidates:
            if _has_labels_on_some_lines(candidate):
                return candidate, ColumnLayout(names=["", ""], label_index=1)
    return table, replace(layout, label_index=None)


def _has_labels_on_some_lines(table: Table) -> bool:
    """Return whether some lines of a list of titles end in a tab and a label that recurs."""
    if not table.is_one_row_per_line or get_most_common_width(table.sample) != 2:
        return False
    labels = [row.cells[1] for row in table.sample if len(row.cells) == 2 and row.cells[1]]
    return len(set(labels)) < len(labels)


def choose_table(
    candidates: Sequence[Table], options: ReadOptions, labelled: bool
) -> tuple[Table, ColumnLayout]:
    """Return the first candidate with a known header, else a regular one, else a single column.

    Raise `SluglineError` if the columns are ambiguous, or if a required column is missing.
    """
    for table in candidates:
        header_index = find_header_index(table, options, labelled)
        if header_index is not None:
            return table, _find_layout_by_header(table, header_index, options, labelled)
    needs_columns = bool(
        labelled or options.text_column or options.body_column or options.id_column
    )
    for table in candidates:
        regularity = compute_regularity(table.sample)
        if needs_columns:
            is_regular = regularity >= MIN_REGULARITY_IF_REQUIRED
        else:
            is_table = table.has_reliable_columns or _starts_with_known_names(table)
            is_regular = is_table and regularity >= MIN_REGULARITY_IF_OPTIONAL
        if is_regular:
            return table, _infer_layout_from_content(table, options, labelled)
    if needs_columns:
        problem = "labels are needed" if labelled else "no header with the requested name"
        raise SluglineError(
            f"It has one column, and {problem}. "
            "Give a text and a label on each row, separated by a tab or a comma."
        )
    table = candidates[-1]
    if table.has_header:
        return table, ColumnLayout(table.sample[0].cells, table.sample[0].line)
    return table, ColumnLayout()


def _starts_with_known_names(table: Table) -> bool:
    names = table.sample[0].cells if table.sample else []
    return len(rank_names(names, (*METADATA_NAMES, *LABEL_NAMES))) >= 2


def find_header_index(table: Table, options: ReadOptions, labelled: bool) -> int | None:
    """Return the index of the sample row that names the text column, or None if there is none."""
    requested_name = options.text_column
    if requested_name and requested_name.isdecimal():
        requested_name = None
    for row_index, row in enumerate(table.sample[: 1 if table.has_header else HEADER_SEARCH_ROWS]):
        names = row.cells
        if requested_name:
            has_text_name = normalize_name(requested_name) in map(normalize_name, names)
        else:
            has_text_name = bool(rank_names(names, TEXT_NAMES, by_last_word=True))
        has_label_name = bool(rank_names(names, LABEL_NAMES))
        # A row with no label may lack the last separator, so most rows may be narrower.
        if has_text_name and has_label_name and options.keep_unlabelled and row_index == 0:
            return row_index
        if not has_text_name or not _has_header_shape(table, row_index, labelled):
            continue
        full_row_count = sum(
            _count_nonempty_cells(above.cells) >= len(names) for above in table.sample[:row_index]
        )
        if full_row_count and not has_label_name and (len(names) > 2 or full_row_count > 2):
            return None  # Below full rows, this is a data row that happens to hold the name.
        return row_index
    return None


def _find_layout_by_header(
    table: Table, header_index: int, options: ReadOptions, labelled: bool
) -> ColumnLayout:
    """Return the layout given by the header, which is the sample row at `header_index`."""
    header = table.sample[header_index]
    names = header.cells
    text_index = find_column(names, options.text_column, TEXT_NAMES)
    if text_index is None:
        raise _build_ambiguous_columns_error(names, labelled)
    label_index = None
    if labelled and options.label_column:
        label_index = find_column(names, options.label_column, ())
        if label_index in (None, text_index):
            raise _build_ambiguous_columns_error(names, labelled)
    layout = _add_optional_columns(
        ColumnLayout(names, header.line, text_index, label_index), options
    )
    if not labelled or label_index is not None:
        return layout

    used_indexes = (text_index, layout.id_index, layout.body_index, layout.publisher_index)
    unused_names = ["" if index in used_indexes else name for index, name in enumerate(names)]
    rows_below = [
        row.cells + [""] * (len(names) - len(row.cells))
        for row in table.sample[header_index + 1 :]
        if row.cells != names
    ]
    indicator_labels = find_indicator_columns(names, rows_below, used_indexes)
    label_index = find_column(unused_names, None, LABEL_NAMES)
    if label_index is None:
        label_index = find_label_studio_column(names, used_indexes)
    if label_index is not None and not _is_one_of_indicators(names, label_index, indicator_labels):
        return replace(layout, label_index=label_index)
    if not indicator_labels:
        raise _build_ambiguous_columns_error(names, labelled)
    return replace(layout, indicator_labels=indicator_labels)


def _is_one_of_indicators(names: Sequence[str], index: int, indicators: dict[int, str]) -> bool:
    """Return whether the indicator at `index` only resembles a label column: `middle_class`."""
    return index in indicators and not rank_names([names[index]], LABEL_NAMES)


def _has_header_shape(table: Table, row_index: int, labelled: bool) -> bool:
    """Return whether a sample row is wide enough to be the header of most of the rows below it."""
    if table.is_single_column:
        return row_index == 0 and not labelled
    width = len(table.sample[row_index].cells)
    if width < 2:
        return False
    rows_below = table.sample[row_index + 1 :]
    fitting_count = sum(len(row.cells) > 1 and not any(row.cells[width:]) for row in rows_below)
    if row_index == 0:
        return fitting_count >= len(rows_below) / 2
    return fitting_count > len(rows_below) / 2


def _infer_layout_from_content(table: Table, options: ReadOptions, labelled: bool) -> ColumnLayout:
    """Return the layout of a table with no known text name, from the options and the values."""
    width = get_most_common_width(table.sample)
    rows = [row for row in table.sample if len(row.cells) == width]
    first_cells = rows[0].cells
    metadata_indexes = {index for _, index in rank_names(first_cells, METADATA_NAMES)}
    no_names = [""] * width

    text_index = find_column(no_names, options.text_column, ())
    label_index = find_column(no_names, options.label_column, ())
    named_label_index = None
    if label_index is None:
        label_index = named_label_index = find_column(
            first_cells, options.label_column, LABEL_NAMES
        )
    if (options.text_column and text_index is None) or (
        options.label_column and label_index is None
    ):
        raise _build_ambiguous_columns_error(first_cells, labelled)

    columns = list(zip(*(row.cells for row in rows), strict=True))
    # A name that recurs in other rows is a value, such as the label "time" or "cats".
    value_indexes = {
        index
        for row in rows
        if row.cells != first_cells
        for index, cell in enumerate(row.cells)
        if cell == first_cells[index]
    }
    metadata_indexes -= value_indexes
    has_label_name = named_label_index is not None and named_label_index not in value_indexes
    has_header = table.has_header or has_label_name or bool(metadata_indexes)
    is_inferred = text_index is None or (labelled and label_index is None)
    if text_index is None and has_label_name and "data" in first_cells:  # doccano's name for it
        text_index = first_cells.index("data")
    if text_index is None:
        text_index = infer_text_column(columns, label_index)
        if text_index in metadata_indexes or (text_index is None and width == 2):
            listing = _list_columns(first_cells)
            raise SluglineError(
                f"It has no text. Its columns are {listing}. Add a column of headlines, or choose "
                "one with --text-column."
            )
    if labelled and label_index is None and text_index is not None:
        label_index = infer_label_column(columns, text_index)
        if label_index in metadata_indexes:
            label_index = None
    if text_index is None or (labelled and label_index is None):
        raise _build_ambiguous_columns_error(first_cells, labelled)
    if labelled and label_index is not None and not has_header:
        has_header = has_unrecognized_header(columns[text_index], columns[label_index])

    if is_inferred and sum(any(column) for column in columns) > 2:
        if not has_header and could_be_column_name(first_cells[text_index]):
            raise _build_ambiguous_columns_error(first_cells, labelled)
        message = f"Inferred from the content that column {text_index + 1} is the text"
        if label_index is not None:
            message += f" and column {label_index + 1} is the label"
        log.info(message)
    names, header_line = (first_cells, rows[0].line) if has_header else (no_names, 0)
    return _add_optional_columns(ColumnLayout(names, header_line, text_index, label_index), options)


def _add_optional_columns(layout: ColumnLayout, options: ReadOptions) -> ColumnLayout:
    """Return `layout` with the other fields' columns. Raise if a requested one is missing."""
    used_indexes = (layout.text_index, layout.label_index)
    unused_names = ["" if i in used_indexes else name for i, name in enumerate(layout.names)]

    def find_index(flag: str, requested: str | None, known_names: Sequence[str]) -> int | None:
        if not requested:
            return find_optional_column(unused_names, known_names)
        index = find_column(layout.names, requested, ())
        if index is None or index in used_indexes:
            raise SluglineError(
                f"It has no column {requested!r} apart from the text and the label. Check {flag}."
            )
        return index

    body_names = get_body_names(layout.names[layout.text_index])
    return replace(
        layout,
        id_index=find_index("--id-column", options.id_column, ID_NAMES),
        body_index=find_index("--body-column", options.body_column, body_names),
        publisher_index=find_optional_column(unused_names, PUBLISHER_NAMES),
        answer_index=find_optional_column(unused_names, (ANSWER_KEY,)),
    )


def _count_nonempty_cells(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell)


def _list_columns(first_cells: Sequence[str]) -> str:
    return ", ".join(
        f"{number} {cell[:24]!r}" for number, cell in enumerate(first_cells[:12], start=1)
    )


def _build_ambiguous_columns_error(first_cells: Sequence[str], labelled: bool) -> SluglineError:
    """Return an error that lists the first row's cells and the flags that choose among them."""
    flags = "--text-column and --label-column" if labelled else "--text-column"
    return _ColumnNotFoundError(
        f"Its columns are {_list_columns(first_cells)}. Choose by name or number, with {flags}."
    )
