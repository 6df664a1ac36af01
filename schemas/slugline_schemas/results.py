"""Reading and replacing the result in an output record, whether or not it is enriched."""

import json
from typing import Any

import orjson


def parse_result(value: bytes | None) -> dict[str, Any] | None:
    """Return the result in the output record `value`, or None if it has none. Never raises.

    It needs no settings, because a worker appends its result after the input's members. Other
    producers may write to the topic, so only `label` and `model_version` are certain to be present.
    """
    try:
        fields = orjson.loads(value or b"")
    except orjson.JSONDecodeError:
        return None
    if not isinstance(fields, dict):
        return None
    key = _find_result_key(fields)
    result: dict[str, Any] = fields if key is None else fields[key]
    return result if _is_result(result) else None


def update_result(value: bytes, changes: dict[str, Any]) -> bytes:
    """Return the output record `value` with `changes` applied to its result.

    Every other member keeps its position and its digits. Raises `ValueError` as `parse_exact_json`
    does, and `TypeError` if `value` is nested too deeply to serialize.
    """
    fields = parse_exact_json(value)
    key = _find_result_key(fields)
    (fields if key is None else fields[key]).update(changes)
    return orjson.dumps(fields)


def parse_exact_json(value: bytes) -> Any:
    """Parse `value`, with each number as an `orjson.Fragment`, which serializes as it was written.

    Raises `ValueError` if `value` is not JSON, or is nested too deeply.
    """
    try:
        return json.loads(value, parse_int=orjson.Fragment, parse_float=orjson.Fragment)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _find_result_key(fields: dict[str, Any]) -> str | None:
    """Return the key of the last member that is a result, or None if `fields` is not enriched."""
    for key in reversed(fields):
        # The carried fields of a plain result may be those of an upstream result.
        if _is_result(fields[key]) and not (key == "carried" and _is_result(fields)):
            return key
    return None


def _is_result(value: Any) -> bool:
    return isinstance(value, dict) and "label" in value and "model_version" in value
