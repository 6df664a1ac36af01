"""Records of training jobs. They contain names and hashes, never paths or URLs."""

import re
from datetime import datetime
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from slugline_schemas.fields import (
    Contract,
    JobId,
    Sha256,
    Version,
    get_utc_now,
)
from slugline_schemas.releases import Release

JobStateName = Literal["queued", "running", "succeeded", "refused", "failed", "cancelled"]


def is_job_id(text: str) -> bool:
    """Return whether `text` has the form of a `JobId`."""
    return re.fullmatch(r"[0-9a-f]{12}", text) is not None


class LlmRequest(Contract):
    """What a job asks of the LLM teacher. The URL and the key are the trainer's own settings."""

    url_sha256: Sha256
    model: str
    budget: PositiveInt


class Job(Contract):
    """A request to train. The hashes name objects in the store."""

    format: Literal[1] = 1
    id: JobId
    data: Sha256
    dev: Sha256 | None
    unlabelled: Sha256 | None = None
    corrections: Sha256 | None = None
    taxonomy: Sha256 | None = None
    seed_labels: Sha256 | None = None
    llm: LlmRequest | None = None
    recipe: Sha256
    teacher: Version | None = None
    promote: bool
    force: bool = False
    accept_labels: bool = False
    reason: str | None = None
    generation: int = Field(default=0, description="The desired release when the job was queued.")
    parent: Version | None = Field(default=None, description="The version that it retrains.")
    reviewed: bool = Field(default=False, description="A person released its new corrections.")
    round: PositiveInt | None = None
    by: str
    at: datetime = Field(default_factory=get_utc_now)

    @property
    def sources(self) -> set[str]:
        """The SHA-256 of each store object that the job reads."""
        digests = (self.data, self.dev, self.unlabelled, self.corrections, self.recipe)
        return {digest for digest in (*digests, self.taxonomy, self.seed_labels) if digest}

    @property
    def initial_state(self) -> "JobState":
        """The job's state when it was queued."""
        return JobState(id=self.id, state="queued", at=self.at)


class JobState(Contract):
    """The progress or the outcome of the job `id`."""

    format: Literal[1] = 1
    id: JobId
    state: JobStateName
    attempt: int = 0
    progress: str | None = None
    progress_fraction: float | None = Field(
        default=None, description="The completed fraction of the stage that `progress` names."
    )
    version: Version | None = None
    error: str | None = None
    at: datetime = Field(default_factory=get_utc_now)

    @property
    def is_finished(self) -> bool:
        """Whether `state` is final."""
        return self.state not in ("queued", "running")


class JobRecord(Contract):
    """One entry of a job's history in the store. The highest `number` is current."""

    format: Literal[1] = 1
    number: NonNegativeInt
    job: Job
    state: JobState
    lease_id: JobId | None = Field(default=None, description="Identifies the attempt's trainer.")
    release: Release | None = Field(default=None, description="The release that passed the gate.")
