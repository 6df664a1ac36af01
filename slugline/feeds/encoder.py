"""Encoding a row as the input record that the configured workers read."""

from typing import Any

from slugline.settings import WorkerSettings
from slugline.tables.json_values import serialize_json
from slugline.tables.record_keys import HeadlineLookup
from slugline.tables.rows import Row


class RecordEncoder:
    """Encodes rows so that workers with `settings` find the same text as the reader found."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._lookup = HeadlineLookup(settings.text_field, settings.body_field)

    def encode_row(self, row: Row) -> bytes:
        """Return the record value for `row`, with all of `row.fields`, whatever its size.

        A row with no id gets its line number as its id.
        """
        if self._settings.plain_text:
            return row.text.encode()
        return serialize_json(self._complete_fields(row, row.fields or {}))

    def _complete_fields(self, row: Row, input_fields: dict[str, Any]) -> dict[str, Any]:
        """Return `input_fields` plus the row's id, text, body and publisher where workers look."""
        settings = self._settings
        # A field configured as a dotted path is written as one flat key, which workers accept.
        text_key = settings.text_field or "title"
        text = row.text
        fields = {text_key: text} | input_fields
        fields[settings.id_field] = row.id or str(row.line)
        found_text, body, publisher = self._lookup.extract_fields(fields)
        if found_text != text:
            fields[text_key] = text
            for key in ("headlines", "headline"):  # In ninjs, these precede the title.
                if self._lookup.extract_fields(fields)[0] != text:
                    fields.pop(key, None)
            _, body, publisher = self._lookup.extract_fields(fields)
        if row.body and row.body != (body or "").strip():
            fields[settings.body_field or "body"] = row.body
        if row.publisher and row.publisher != publisher:
            fields["source"] = row.publisher
        return fields
