"""The control routes, each a thin caller of `slugline.Client`.

A request names a model only by its version, never by a path on the console's host.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from slugline.client import Client
from slugline.web.console.api.dependencies import AdminClient, CurrentConsole, RequestBody
from slugline_schemas.fields import JobId, Label, Version
from slugline_schemas.jobs import JobState
from slugline_schemas.releases import GateReport, Refusal, Release, StoredVersion
from slugline_schemas.workers import ShadowReport

MAX_WAIT_SECONDS = 3600

router = APIRouter(tags=["models"])


class ComparisonRequest(RequestBody):
    """A version in the store, for the gate to compare with the live one."""

    version: Version
    accept_labels: bool = Field(default=False, description="Allow the labels to change.")


class ReleaseRequest(RequestBody):
    """What a promotion and a rollback have in common."""

    reason: str | None = Field(default=None, max_length=1000)
    expected_generation: int | None = Field(
        default=None, description="Change nothing unless this is the live generation, 0 for none."
    )
    wait_seconds: float = Field(
        default=0,
        ge=0,
        le=MAX_WAIT_SECONDS,
        description="Wait this long for every worker to serve the release. After that, the status "
        "is 504, and the release stands.",
    )


class PromotionRequest(ComparisonRequest, ReleaseRequest):
    """A version to make live."""

    force: bool = Field(default=False, description="Skip the gate.")


class RollbackRequest(ReleaseRequest):
    """A rollback."""

    to_version: Version | None = Field(
        default=None, description="An earlier version. With it, the request is safe to retry."
    )


class ShadowRunRequest(RequestBody):
    """A version to compare with the live one on live traffic."""

    version: Version
    fraction: float = Field(default=0.1, ge=0.0001, le=1)
    seconds: float = Field(default=30, ge=1, le=MAX_WAIT_SECONDS)


class RetrainingRequest(RequestBody):
    """A retraining on the stored corrections."""

    new_labels: list[Label] = Field(default_factory=list)


@router.get("/status")
def get_status(console: CurrentConsole) -> dict[str, Any]:
    """Return the object that `slugline status --json` prints."""
    return console.client.get_status().to_dict()


@router.get("/versions")
def list_versions(console: CurrentConsole) -> list[StoredVersion]:
    """Return the versions in the store, newest first."""
    return console.client.list_versions()


@router.get("/history")
def list_history(
    console: CurrentConsole, count: Annotated[int, Query(ge=1, le=1000)] = 20
) -> list[Release | Refusal]:
    """Return the latest promotions, rollbacks and refusals, latest first."""
    return console.client.list_history(count)


@router.get("/release")
def get_release(console: CurrentConsole) -> Release | None:
    """Return the desired release, whose `generation` can be an `expected_generation`."""
    return console.client.registry.get_desired_release()


@router.get("/rollback-target")
def get_rollback_target(console: CurrentConsole) -> Release | None:
    """Return the release that a rollback would restore."""
    return console.client.get_rollback_target()


@router.get("/corrections")
def count_corrections(console: CurrentConsole) -> dict[str, int]:
    """Return the number of stored corrections in each state."""
    return console.count_corrections()


@router.get("/jobs")
def list_jobs(console: CurrentConsole) -> list[JobState]:
    """Return every job, most recently changed first."""
    return console.client.list_jobs()


@router.get("/jobs/{job_id}")
def get_job(console: CurrentConsole, job_id: JobId) -> JobState:
    """Return a job's progress or outcome."""
    return console.client.get_job(job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(client: AdminClient, job_id: JobId) -> JobState:
    """Cancel a queued or running job."""
    return client.cancel_job(job_id)


@router.post("/comparisons")
def compare_version(client: AdminClient, request: ComparisonRequest) -> GateReport:
    """Run the gate, and change nothing. A refusal is in the report."""
    return client.compare_version(request.version, accept_labels=request.accept_labels)


@router.post("/promotions")
def promote_version(client: AdminClient, request: PromotionRequest) -> Release:
    """Run the gate, and make a version live. A refusal has status 409, and a `report`."""
    release = client.promote_version(
        request.version, **request.model_dump(exclude={"version", "wait_seconds"})
    )
    return _wait_for_release(client, release, request.wait_seconds)


@router.post("/rollbacks")
def roll_back_release(client: AdminClient, request: RollbackRequest) -> Release:
    """Undo the last promotion."""
    release = client.roll_back_release(**request.model_dump(exclude={"wait_seconds"}))
    return _wait_for_release(client, release, request.wait_seconds)


@router.post("/shadows")
def shadow_version(
    console: CurrentConsole, client: AdminClient, request: ShadowRunRequest
) -> ShadowReport:
    """Have the workers also score some traffic with a version. It responds after `seconds`."""
    return client.shadow_version(
        request.version,
        fraction=request.fraction,
        duration_seconds=request.seconds,
        stop_event=console.stop,
    )


@router.post("/retrainings")
def start_retraining(client: AdminClient, request: RetrainingRequest) -> JobState:
    """Queue a job that retrains the live version, and promotes it if it passes the gate."""
    return client.start_retraining(request.new_labels)


def _wait_for_release(client: Client, release: Release, timeout_seconds: float) -> Release:
    """Return `release`, once it is served if `timeout_seconds` is not 0."""
    if timeout_seconds:
        client.wait_for_release(release, timeout_seconds)
    return release
