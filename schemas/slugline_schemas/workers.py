"""What workers report through Redis, and the request for a shadow."""

from datetime import datetime
from typing import Literal

from pydantic import Field, NonNegativeFloat, computed_field

from slugline_schemas.fields import (
    Contract,
    JobId,
    Label,
    Probability,
    Version,
    get_utc_now,
)
from slugline_schemas.messages import Origin
from slugline_schemas.releases import CheckpointReference

DriftSignal = Literal["labels", "confidence", "escalation", "unknown"]


class SignalShift(Contract):
    """A signal's distance from the drift baseline. A `size` above `limit` counts as drift."""

    size: float
    limit: float = Field(gt=0)


class PartitionBaseline(Contract):
    """The drift baseline of one input partition: sums over its headlines, which decay."""

    format: Literal[1] = 1
    model: str = Field(description="The version, engine and `max_loss` behind the sums.")
    covered_seconds: NonNegativeFloat
    label_counts: dict[Label, NonNegativeFloat]
    scored_count: NonNegativeFloat
    confidence_sum: NonNegativeFloat
    escalated_count: NonNegativeFloat
    unknown_fraction_sum: NonNegativeFloat
    sampled_count: NonNegativeFloat


class TrafficStats(Contract):
    """Statistics of the headlines that a worker classified recently."""

    rate: float = 0
    lag_records: int = 0
    lag_seconds: float = 0
    window: int = Field(default=0, description="The number of headlines in `labels` and `shifts`.")
    labels: dict[Label, float] = Field(
        default_factory=dict, description="The fraction of each of the most frequent labels."
    )
    shifts: dict[DriftSignal, SignalShift] = Field(default_factory=dict)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def drift(self) -> list[DriftSignal]:
        """The signals whose shift exceeds its limit."""
        return [signal for signal, shift in self.shifts.items() if shift.size > shift.limit]

    def format_drift(self) -> str:
        """Return the shift and the limit of each signal in `drift`, as one phrase."""
        return ", ".join(
            f"{signal} by {self.shifts[signal].size:.2f} (limit {self.shifts[signal].limit:.2f})"
            for signal in self.drift
        )


class ShadowRequest(CheckpointReference):
    """Asks workers to also classify the fraction `share` of their traffic with a candidate.

    The request expires unless `slugline shadow` keeps renewing it.
    """

    format: Literal[1] = 1
    id: JobId
    share: Probability
    by: str


class Disagreement(Contract):
    """A record on which the live model and the candidate predict different labels.

    It holds the record's position rather than its text, so that Redis stores no headline.
    """

    origin: Origin
    live: Label
    candidate: Label


class ShadowStats(Contract):
    """One worker's counts since the shadow request `id` began."""

    id: JobId
    pairs: list[tuple[Label, Label, int]] = Field(description="Live label, candidate label, count.")
    shed: int
    examples: list[Disagreement]
    error: str | None


class LabelAgreement(Contract):
    """How a shadowed candidate labelled the headlines that the live model gave one label."""

    compared: int
    agreement: Probability
    instead: dict[Label, int] = Field(description="The other labels, most frequent first.")


class DisagreementExample(Disagreement):
    """A disagreement with its title, which is null if the record cannot be read."""

    title: str | None


class ShadowReport(Contract):
    """The outcome of a shadow of `version`, summed over the workers."""

    version: Version
    compared: int
    shed: int
    agreement: Probability | None = Field(description="It is null if nothing was compared.")
    labels: dict[Label, LabelAgreement]
    disagreements: list[DisagreementExample]


class Heartbeat(Contract):
    """The status that each worker writes to Redis periodically."""

    format: Literal[1] = 1
    id: str
    service: Literal["worker", "serve"] = Field(
        default="worker", description="A `serve` process follows releases, but reads no topic."
    )
    version: Version | None
    engine: str | None
    refused_generation: int | None = Field(description="A release that failed to load.")
    error: str | None
    ready: bool
    http_port: int
    label_topics: str | None = Field(
        default=None, description="The prefix of the label topics, if they are enabled."
    )
    named_topics: dict[str, str] = Field(
        default_factory=dict, description="The topics that `worker.labels` names."
    )
    input_topics: list[str] = Field(
        default_factory=list, description="The topics in which the worker has partitions."
    )
    traffic: TrafficStats = Field(default_factory=TrafficStats)
    shadow: ShadowStats | None = None
    at: datetime = Field(default_factory=get_utc_now)
