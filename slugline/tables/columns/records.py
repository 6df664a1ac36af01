"""Turning records with keys into headlines."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from slugline.errors import SluglineError
from slugline.tables.columns.annotations import (
    ANSWER_KEY,
    check_answer,
    find_annotation_key,
    find_indicator_columns,
    find_label_studio_column,
    get_annotated_labels,
    read_indicators,
)
from slugline.tables.columns.names import ID_NAMES, LABEL_NAMES, find_column
from slugline.tables.content import Record
from slugline.tables.json_paths import get_value_at_path
from slugline.tables.options import ReadOptions
from slugline.tables.record_keys import HeadlineLookup, find_keys
from slugline.tables.rows import Row, SkippedRow, build_row
from slugline.tables.sources.source import SAMPLE_ROWS
from slugline.tables.summary import ReadSummary

type Fields = dict[str, Any]
type LabelGetter = Callable[[int, Fields], Any]
"""Takes a line number and a record, and returns the label cell or a `SkippedRow`."""

# Label Studio, Elasticsearch and Django wrap the row in one of these.
ENVELOPE_KEYS = ("data", "_source", "fields")


class RecordMapper:
    """Finds the text, body, publisher and id of records, by `options`."""

    def __init__(self, options: ReadOptions) -> None:
        self._aliases = options.aliases
        self.lookup = HeadlineLookup(options.text_column, options.body_column)
        self.get_id_paths = lru_cache(maxsize=64)(
            lambda keys: find_keys(keys, options.id_column, ID_NAMES)[:1]
        )

    def expand_fields(self, fields: Fields) -> Fields:
        """Return `fields` with the values of the aliases, and of any envelope, at the top level."""
        for key, path in self._aliases:
            value = get_value_at_path(fields, path)
            if value is not None:
                fields = fields | {key: value}
                if key == "title":  # These would otherwise take precedence in ninjs.
                    fields |= dict.fromkeys(fields.keys() & {"headline", "headlines"})
        if not fields.keys().isdisjoint(ENVELOPE_KEYS) and not self.has_text(fields):
            for key in ENVELOPE_KEYS:
                if isinstance(fields.get(key), dict):
                    return fields[key] | fields  # type: ignore[no-any-return]
                if key == "data" and type(fields.get(key)) is str:  # doccano's name for the text
                    return {"text": fields[key]} | fields
        return fields

    def has_text(self, fields: Fields) -> bool:
        """Return whether the expanded record `fields` has a text."""
        return self.lookup.extract_fields(fields)[0] is not None


def extract_rows_from_records(
    records: Iterator[Record | SkippedRow],
    options: ReadOptions,
    labelled: bool,
    summary: ReadSummary,
) -> Iterator[Row | SkippedRow]:
    """Yield a row for each record. With `labelled`, record the keys that are used in `summary`.

    After the last row, raise `SluglineError` if a requested body or id key matched no record.
    """
    mapper = RecordMapper(options)
    get_label_cell = None
    if labelled:  # Without labels no sample is taken, so that a pipe is answered line by line.
        sample = list(islice(records, SAMPLE_ROWS))
        records = chain(sample, records)
        sample_fields = [
            mapper.expand_fields(item.fields) for item in sample if type(item) is Record
        ]
        get_label_cell = _choose_keys(sample_fields, mapper, options, summary)
    needs_label = labelled and not options.keep_unlabelled
    has_row = has_body = has_id = False
    for record in records:
        if isinstance(record, SkippedRow):
            yield record
            continue
        line = record.line
        fields = mapper.expand_fields(record.fields)
        text, body, publisher = mapper.lookup.extract_fields(fields)
        row_id = label_cell = None
        for path in mapper.get_id_paths(tuple(fields)):
            row_id = get_value_at_path(fields, path)
        has_row, has_body, has_id = True, has_body or bool(body), has_id or row_id is not None
        if get_label_cell:
            label_cell = check_answer(line, fields.get(ANSWER_KEY)) or get_label_cell(line, fields)
            if type(label_cell) is SkippedRow:
                yield label_cell
                continue
        kept_fields = record.fields if options.keep_fields else None
        yield build_row(line, text, label_cell, row_id, body, publisher, kept_fields, needs_label)
    for flag, key, is_found in (
        ("--body-column", options.body_column, has_body),
        ("--id-column", options.id_column, has_id),
    ):
        if key and has_row and not is_found:
            raise SluglineError(f"No row has a value under {key!r}. Check {flag}.")


def _choose_keys(
    sample: Sequence[Fields], mapper: RecordMapper, options: ReadOptions, summary: ReadSummary
) -> LabelGetter:
    """Record the keys of `sample` in `summary`, and return the getter of each record's labels.

    One key serves every record, so that a record that lacks it cannot fall back on another.
    """
    keys = tuple(dict.fromkeys(key for fields in sample for key in fields))
    text_paths, body_paths, publisher_paths = mapper.lookup.find_candidate_paths(keys)
    paths_by_role = {
        "text": text_paths[:1],
        "labels": [],
        "body": [path for path in body_paths if path not in text_paths[:1]][:1],
        "id": mapper.get_id_paths(keys),
        "publisher": publisher_paths[:1],
    }
    used_indexes = {
        keys.index(path) for paths in paths_by_role.values() for path in paths if path in keys
    }
    paths_by_role["labels"], get_label_cell = _choose_label_keys(
        sample, keys, used_indexes, options
    )
    summary.columns = {
        role: ", ".join(map(repr, paths)) for role, paths in paths_by_role.items() if paths
    }
    return get_label_cell


def _choose_label_keys(
    sample: Sequence[Fields], keys: Sequence[str], used_indexes: set[int], options: ReadOptions
) -> tuple[list[str], LabelGetter]:
    """Return the keys or paths that hold the labels, and their getter."""
    path = options.label_column
    if path:
        path = next(iter(find_keys(keys, path, ())), path)
    elif annotation_key := find_annotation_key(sample):
        return [annotation_key], lambda _, fields: get_annotated_labels(annotation_key, fields)
    else:
        index = find_column(keys, None, LABEL_NAMES)
        if index is None:
            index = find_label_studio_column(keys, used_indexes)
        if index is None:
            value_rows = [[fields.get(key) for key in keys] for fields in sample]
            indicator_labels = find_indicator_columns(keys, value_rows, used_indexes)
            keys_by_label = {label: keys[index] for index, label in indicator_labels.items()}
            if keys_by_label:
                return list(keys_by_label.values()), lambda line, fields: read_indicators(
                    line, {label: fields.get(key) for label, key in keys_by_label.items()}
                )
        path = "label" if index is None else keys[index]
    label_path = path
    return [label_path], lambda _, fields: get_value_at_path(fields, label_path)
