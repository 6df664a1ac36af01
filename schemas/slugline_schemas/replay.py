"""The stored position of `slugline replay`."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from slugline_schemas.fields import (
    Contract,
    get_utc_now,
)


class ReplayPosition(Contract):
    """The offset that `slugline replay` has reached in each partition of the dead-letter topic.

    It is kept in the store because Kafka expires the offsets of an idle consumer group.
    """

    format: Literal[1] = 1
    ends: dict[int, int]
    input_topic: str | None = None
    at: datetime = Field(default_factory=get_utc_now)
