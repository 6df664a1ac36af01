"""Enriched output: the input record's own JSON, with the result appended as its last member."""

from typing import Any, NamedTuple

import orjson

from slugline.kafka.dead_letters import InvalidRecordError
from slugline_schemas.messages import MAX_ENRICHED_INPUT_BYTES
from slugline_schemas.results import parse_exact_json


class EnrichmentTemplate(NamedTuple):
    """The parts of an enriched record that are known before its headline is scored."""

    prefix: bytes
    """The input's JSON without its closing brace, and then the key of the result."""
    previous_member: bytes = b""
    """The result's member `previous`, if the input already had a value under that key."""


class Enricher:
    """Prepares input records for a result under the key `field_name`."""

    def __init__(self, field_name: str) -> None:
        self._field_name = field_name
        self._encoded_key = orjson.dumps(field_name) + b":"

    def build_template(
        self, value: bytes, fields: dict[str, Any], carried: bytes = b""
    ) -> EnrichmentTemplate:
        """Return the template for `value`, which is the JSON of the non-empty object `fields`.

        The input is spliced and not parsed again, so its numbers, escapes and order cannot change.
        Raises `InvalidRecordError` if it is too large, together with the result's `carried` fields.
        """
        if len(value) + len(carried) > MAX_ENRICHED_INPUT_BYTES:
            raise InvalidRecordError(
                "too_large",
                f"With worker.output set to enriched, a record's JSON may have "
                f"{MAX_ENRICHED_INPUT_BYTES} bytes at most; got {len(value) + len(carried)}.",
            )
        if self._field_name not in fields:
            return EnrichmentTemplate(b"%b,%b" % (value.rstrip()[:-1], self._encoded_key))
        try:
            other_fields = parse_exact_json(value)
            previous = orjson.dumps(other_fields.pop(self._field_name))
            members = orjson.dumps(other_fields)[:-1] + b"," if other_fields else b"{"
        except (ValueError, orjson.JSONEncodeError):
            raise InvalidRecordError("not_json", "The JSON is nested too deeply.") from None
        return EnrichmentTemplate(members + self._encoded_key, b',"previous":' + previous)


def enrich_records(templates: list[EnrichmentTemplate], results: list[bytes]) -> list[bytes]:
    """Return each of `templates` completed with the JSON of its result."""
    return [
        b"%b%b%b}}" % (prefix, result[:-1], previous_member)
        for (prefix, previous_member), result in zip(templates, results, strict=True)
    ]
