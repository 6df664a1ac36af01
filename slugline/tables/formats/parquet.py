"""Parquet files."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from slugline.tables.content import Content
from slugline.tables.formats.typed_cells import build_tables
from slugline.tables.options import ReadOptions
from slugline.tables.sources.limits import MAX_EXPANSION_RATIO, check_expansion
from slugline.tables.sources.source import Source

NAME = "Parquet"
SIGNATURE = b"PAR1"
BATCH_ROWS = 1024
MAX_BATCH_BYTES = 16 * 2**20


def can_parse(source: Source) -> bool:
    """Return whether `source` starts with Parquet's signature."""
    return source.first_bytes.startswith(SIGNATURE)


def parse_source(source: Source, options: ReadOptions) -> Content:
    """Return the file as one table, with the column names as line 1."""
    return build_tables(_iter_value_rows(source, options), has_header=True)


def _iter_value_rows(source: Source, options: ReadOptions) -> Iterator[Sequence[Any]]:
    from pyarrow.parquet import ParquetFile

    file_bytes = source.stream.seek(0, io.SEEK_END)
    file = ParquetFile(source.stream)
    row_groups = map(file.metadata.row_group, range(file.num_row_groups))
    encoded_bytes = sum(group.total_byte_size for group in row_groups)
    check_expansion(file_bytes, encoded_bytes)
    # A dictionary stores a repeated cell once, so only decoding shows the real size. A file that
    # is compressed enough to hold a huge cell is decoded in batches that bound that expansion.
    batch_rows = BATCH_ROWS
    if encoded_bytes > MAX_EXPANSION_RATIO * file_bytes:
        batch_rows = max(1, min(BATCH_ROWS, MAX_BATCH_BYTES // encoded_bytes))
    decoded_bytes = 0
    schema = file.schema_arrow
    class_names = {} if options.classes_file else _read_class_names(schema.metadata or {})
    yield schema.names
    for batch in file.iter_batches(batch_rows, use_threads=False):
        decoded_bytes += batch.nbytes
        check_expansion(file_bytes, decoded_bytes)
        columns = []
        for name, column in zip(schema.names, batch.columns, strict=True):
            values = column.cast(_replace_nanosecond_types(column.type)).to_pylist()
            if name in class_names:
                values = [_name_classes(value, class_names[name]) for value in values]
            columns.append(values)
        yield from zip(*columns, strict=True)


def _replace_nanosecond_types(data_type: Any) -> Any:
    """Return `data_type` with strings for times in nanoseconds, which Python cannot represent."""
    import pyarrow

    if getattr(data_type, "unit", None) == "ns":
        return pyarrow.string()
    if pyarrow.types.is_list(data_type):
        return pyarrow.list_(_replace_nanosecond_types(data_type.value_type))
    if pyarrow.types.is_struct(data_type):
        return pyarrow.struct(
            [field.with_type(_replace_nanosecond_types(field.type)) for field in data_type]
        )
    return data_type


def _read_class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Return the names by number for each column that Hugging Face Datasets marks as ClassLabel."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    class_names = {}
    for column_name, feature in features.items():
        item_feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if item_feature.get("_type") == "ClassLabel" and item_feature.get("names"):
            class_names[column_name] = dict(enumerate(item_feature["names"]))
    return class_names


def _name_classes(value: Any, names: dict[int, str]) -> Any:
    """Return the name of a class number, or of each in a list. The number -1 has none."""
    if isinstance(value, list):
        return [_name_classes(item, names) for item in value]
    return None if value == -1 else names.get(value, value)
