"""Dotted paths into nested JSON, such as `headlines.0.value`."""

from collections.abc import Iterator
from typing import Any


def get_value_at_path(fields: dict[str, Any], path: str) -> Any:
    """Return the value at the dotted `path`, or None. A key equal to the whole path comes first."""
    if path in fields or "." not in path:
        return fields.get(path)
    value: Any = fields
    for segment in path.split("."):
        if isinstance(value, list) and segment.isdecimal() and int(segment) < len(value):
            value = value[int(segment)]
        else:
            value = value.get(segment) if isinstance(value, dict) else None
    return value


def iter_string_fields(value: Any, path: str = "", max_depth: int = 6) -> Iterator[tuple[str, str]]:
    """Yield (dotted path, string) for each string in `value`, down to `max_depth` levels.

    Only the first item of each list is visited. `path` is the path of `value` itself.
    """
    if isinstance(value, str):
        yield path, value
    elif max_depth and isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value[:1])
        for segment, child in children:
            child_path = f"{path}.{segment}".removeprefix(".")
            yield from iter_string_fields(child, child_path, max_depth - 1)
