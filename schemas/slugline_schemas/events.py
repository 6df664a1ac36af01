"""The events that the webhook is sent."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from slugline_schemas.fields import Contract

EventType = Literal[
    "release.promoted", "release.rolled_back", "promotion.refused", "job.finished", "drift.started"
]


class Event(Contract):
    """One occurrence in a deployment."""

    format: Literal[1] = 1
    id: str = Field(pattern=r"^[0-9a-f]{32}$", description="It is the same in each retry.")
    type: EventType
    timestamp: AwareDatetime
    deployment: str
    text: str = Field(description="A summary for people.")
    data: dict[str, Any] = Field(description="The release, refusal, job or alarm.")
