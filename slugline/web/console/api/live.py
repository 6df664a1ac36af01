"""Routes for watching: the overview, recent results, live accuracy and a typed headline."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from slugline.web.console.access import User
from slugline.web.console.api.dependencies import CurrentConsole, RequestBody, Viewer
from slugline.web.console.health import Component
from slugline.web.console.review.queue import build_item
from slugline.web.console.traffic_history import TrafficSummary
from slugline_schemas.fields import Contract, Label, Version
from slugline_schemas.messages import MAX_TITLE_CHARS
from slugline_schemas.reviews import ReviewItem, VersionAccuracy

router = APIRouter(tags=["live"])


class Overview(Contract):
    """What the console last saw. It is answered during any outage."""

    user: User
    deployment: str
    errors: dict[Component, str] = Field(description="The components that are failing.")
    version: Version | None = Field(description="The desired release's version.")
    traffic: TrafficSummary
    accuracy: list[VersionAccuracy] = Field(description="Each sampled version, latest first.")
    min_accuracy: float
    sample_fraction: float


class LiveResult(ReviewItem):
    """A recent result. It can be sent as the `item` of a decision."""

    classified_at: datetime
    corrected: bool | None = Field(description="True if it was overruled, false after an undo.")


class LabelDescription(Contract):
    """A label, with what its taxonomy says about it."""

    label: Label
    description: str | None
    path: list[Label]


class LabelSet(Contract):
    """The live version's labels."""

    version: Version
    multi_label: bool
    labels: list[LabelDescription]


class ClassifyRequest(RequestBody):
    """A headline to classify."""

    title: str = Field(pattern=r"\S", max_length=MAX_TITLE_CHARS)


@router.get("/overview")
async def get_overview(console: CurrentConsole, user: Viewer) -> Overview:
    """Return the caller, any outages, the traffic and each version's live accuracy."""
    return Overview(
        user=user,
        deployment=console.settings.deployment,
        errors=console.health.get_errors(),
        version=console.release.version if console.release else None,
        traffic=console.traffic.summary,
        accuracy=console.estimates,
        min_accuracy=console.settings.console.min_accuracy,
        sample_fraction=console.settings.console.sample_fraction,
    )


@router.get("/results")
def list_results(
    console: CurrentConsole,
    label: str | None = None,
    text: Annotated[str, Query(max_length=200, description="Words that must all occur.")] = "",
    uncertain: Annotated[bool, Query(description="Return only uncertain results.")] = False,
    count: Annotated[int, Query(ge=1, le=500)] = 50,
) -> list[LiveResult]:
    """Return the latest matches among the last 20,000 results, newest first."""
    return [
        LiveResult(
            **dict(build_item([result])),
            classified_at=result.classified_at,
            corrected=result.corrected,
        )
        for result in console.results.search_results(count, label, text, only_uncertain=uncertain)
    ]


@router.get("/labels")
def list_labels(console: CurrentConsole) -> LabelSet:
    """Return the live version's labels."""
    manifest = console.live_model.get_manifest()
    taxonomy = manifest.taxonomy
    descriptions = (
        {entry.label: entry.description for entry in taxonomy.entries} if taxonomy else {}
    )
    labels = [
        LabelDescription(
            label=label,
            description=descriptions.get(label),
            path=list(taxonomy.get_path(label)) if taxonomy else [label],
        )
        for label in manifest.labels
    ]
    return LabelSet(
        version=manifest.version, multi_label=manifest.thresholds is not None, labels=labels
    )


@router.post("/classify")
def classify_title(console: CurrentConsole, request: ClassifyRequest) -> dict[str, Any]:
    """Return the live version's result for a headline, as `classify --explain` prints it."""
    return console.live_model.explain_text(request.title)
