"""Versions, releases and refusals. They contain names and hashes, never paths or URLs."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from slugline_schemas.fields import (
    Contract,
    JobId,
    Label,
    Sha256,
    Version,
    get_utc_now,
)
from slugline_schemas.gate import Agreement, Comparison, LabelComparison
from slugline_schemas.manifest import Manifest, Metrics


class CheckpointReference(Contract):
    """Identifies a checkpoint in the store by its version and its manifest's digest."""

    version: Version
    digest: Sha256


class Release(CheckpointReference):
    """An entry of the release log. The one with the highest generation is the desired release."""

    format: Literal[1] = 1
    generation: PositiveInt
    previous: PositiveInt | None = Field(description="The generation that a rollback returns to.")
    action: Literal["promote", "rollback"]
    forced: bool = False
    reason: str | None = None
    comparison: Comparison | None = None
    agreement: Agreement | None = Field(default=None, description="If true labels were scarce.")
    slipped: float = Field(default=0, description="The cumulative accuracy drop of retrainings.")
    added: list[Label] = Field(default_factory=list)
    removed: list[Label] = Field(default_factory=list)
    by: str
    at: datetime = Field(default_factory=get_utc_now)


class Refusal(Contract):
    """A promotion that the gate refused. It is kept apart from the release log."""

    format: Literal[1] = 1
    action: Literal["refuse"] = "refuse"
    version: Version
    generation: None = Field(default=None, description="A refusal makes no release.")
    live_generation: NonNegativeInt = Field(description="The release that stayed live.")
    error: str = Field(description="Why the gate refused the version.")
    reason: str | None = Field(default=None, description="Why the promotion was requested.")
    comparison: Comparison | None = None
    job: JobId | None = Field(default=None, description="The job that requested the promotion.")
    by: str
    at: datetime = Field(default_factory=get_utc_now)


class LabelReport(LabelComparison):
    """One label's true positives (`found`) and false positives, for both versions."""

    false_positives: int
    against_false_positives: int


class GateReport(Contract):
    """What the gate found about the candidate `version`."""

    version: Version
    against: Version | None = Field(description="The live version, if there is one.")
    passed: bool
    refusal: str | None = Field(description="Why the gate refused the version.")
    comparison: Comparison | None = Field(
        description="It is null if no true labels were evaluated."
    )
    agreement: Agreement | None = Field(default=None, description="If true labels were scarce.")
    labels: list[LabelReport] = Field(description="The comparison for each shared label.")
    added: list[Label]
    removed: list[Label]


class StoredVersion(Contract):
    """A summary of one version in the store."""

    version: Version
    created_at: datetime
    model_type: Literal["cascade", "ngram", "transformer"]
    labels: list[Label]
    metrics: Metrics | None = Field(description="The scores on its own dev rows.")
    held_out_sha256: str | None = Field(description="It identifies those rows.")
    role: str | None = Field(description="Such as `live` or `rollback target`.")

    @classmethod
    def from_manifest(cls, manifest: Manifest, role: str | None) -> Self:
        """Return the summary of the version that `manifest` describes."""
        single_tier: Literal["ngram", "transformer"] = "ngram" if manifest.ngram else "transformer"
        return cls(
            version=manifest.version,
            created_at=manifest.created_at,
            model_type="cascade" if manifest.cascade else single_tier,
            labels=list(manifest.labels),
            metrics=manifest.metrics,
            held_out_sha256=manifest.provenance.held_out_sha256,
            role=role,
        )
