"""Rows as JSON Lines: the form in which a data set is stored and hashed."""

from collections.abc import Iterable

import orjson

from slugline.tables.rows import Row


def serialize_rows(rows: Iterable[Row]) -> bytes:
    """Return the text, labels, body and publisher of each row as JSON Lines."""
    data = bytearray()
    for row in rows:
        fields = {"text": row.text, "labels": row.labels}
        if row.body:
            fields["body"] = row.body
        if row.publisher:
            fields["publisher"] = row.publisher
        data += orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
    return bytes(data)


def deserialize_rows(data: bytes) -> list[Row]:
    """Return the rows in the output of `serialize_rows`, with line numbers from 1."""
    return [
        Row(
            line,
            fields["text"],
            tuple(fields["labels"]),
            body=fields.get("body"),
            publisher=fields.get("publisher"),
        )
        for line, fields in enumerate(map(orjson.loads, data.splitlines()), start=1)
    ]
