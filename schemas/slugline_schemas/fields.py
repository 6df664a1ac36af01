"""The base model and the field types that all schemas share."""

import re
import secrets
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

VERSION_PATTERN = r"^[0-9]{8}-[0-9a-f]{8}$"

# Names read from Redis become paths in the store, so their patterns are strict.
Version = Annotated[str, StringConstraints(pattern=VERSION_PATTERN)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
JobId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12}$")]
Label = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Contract(BaseModel):
    """An immutable record. Unknown fields are ignored, so that a newer writer may add some."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


def get_utc_now() -> datetime:
    """Return the current time, with the UTC time zone."""
    return datetime.now(UTC)


def generate_id() -> str:
    """Return 12 random hexadecimal digits, which are a valid `JobId`."""
    return secrets.token_hex(6)


def is_version(text: str) -> bool:
    """Return whether `text` has the form of a version, such as `20270102-1a2b3c4d`."""
    return re.fullmatch(VERSION_PATTERN, text) is not None
