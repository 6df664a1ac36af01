"""JSON values that pass from an input to an output unchanged."""

from typing import Any

import orjson

from slugline.tables.rows import SURROGATE


class JsonNumber(str):
    """A JSON number as it was written, so that it is never rounded."""

    __slots__ = ()


def serialize_json(value: Any) -> bytes:
    """Serialize `value` to JSON. A value of a type that JSON lacks becomes a string."""
    try:
        return orjson.dumps(value, _serialize_unsupported_type, orjson.OPT_PASSTHROUGH_SUBCLASS)
    except orjson.JSONEncodeError:
        return orjson.dumps(
            _clean_value(value), _serialize_unsupported_type, orjson.OPT_PASSTHROUGH_SUBCLASS
        )


def _serialize_unsupported_type(value: Any) -> Any:
    """As orjson's `default`, return a `JsonNumber` as a raw fragment, and others as strings."""
    if isinstance(value, JsonNumber):
        return orjson.Fragment(str(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _clean_value(value: Any, max_depth: int = 100) -> Any:
    """Return `value` without lone surrogates or extreme nesting, which orjson rejects."""
    if type(value) is str:
        return SURROGATE.sub("\ufffd", value)
    if isinstance(value, list | dict) and max_depth == 0:
        return None
    if isinstance(value, list):
        return [_clean_value(item, max_depth - 1) for item in value]
    if isinstance(value, dict):
        return {_clean_value(key): _clean_value(item, max_depth - 1) for key, item in value.items()}
    return value
