"""The `[worker.labels.LABEL]` tables, and how they are read from the environment."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from slugline.errors import SluglineError
from slugline.settings.fields import Name, Section

LABELS_VARIABLE = "SLUGLINE_WORKER__LABELS"
# A label may itself contain `__`, so the key is what follows the last one.
_LABEL_VARIABLE = re.compile(rf"{LABELS_VARIABLE}__(.+)__(.+)", re.IGNORECASE)


class LabelSettings(Section):
    """A `[worker.labels.LABEL]` table: how one label's results are routed."""

    min_confidence: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="The confidence below which a result with this label is uncertain. If it is "
        "unset, the model's own threshold is used.",
    )
    topic: Name | None = Field(
        default=None,
        description="The name of this label's topic. Labels may share a topic. If it is unset, "
        "the name is derived from the output topic and the label.",
    )


def read_label_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    """Return the tables of `worker.labels` in `environment`, with each label's case unchanged.

    `SLUGLINE_WORKER__LABELS` holds tables as JSON, for labels that cannot be part of a variable's
    name. `SLUGLINE_WORKER__LABELS__LABEL__KEY` sets one key, and takes precedence. Raises
    `SluglineError` if a variable has neither form.
    """
    tables = _parse_tables(environment.get(LABELS_VARIABLE) or "{}")
    for name, value in environment.items():
        if not (value and name.upper().startswith(f"{LABELS_VARIABLE}__")):
            continue
        match = _LABEL_VARIABLE.fullmatch(name)
        if not match:
            raise SluglineError(f"Bad setting: {name} must end in __MIN_CONFIDENCE or __TOPIC.")
        tables.setdefault(match[1], {})[match[2].lower()] = value
    return tables


def _parse_tables(text: str) -> dict[str, Any]:
    """Return the JSON object of objects in `text`, or raise `SluglineError`."""
    try:
        tables = json.loads(text)
    except ValueError:
        tables = None
    if isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values()):
        return tables
    raise SluglineError(
        f"Bad setting: {LABELS_VARIABLE} must be a JSON object with one object for each label, "
        'such as {"sports": {"min_confidence": 0.8}}.'
    )
