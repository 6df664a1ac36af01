"""Routes of the review queue."""

import hashlib
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import Field, StringConstraints

from slugline.web.console.api.dependencies import CurrentConsole, RequestBody, Reviewer
from slugline.web.console.review.queue import Reason, Source, resolve_labels
from slugline.web.console.review.suspect_rows import parse_suspect_rows
from slugline_schemas.fields import Contract, Label
from slugline_schemas.reviews import MAX_ITEM_LABELS, ReviewItem, SuspectRows

MAX_CLAIMS = 10
MAX_SKIPPED_STORIES = 1000
MAX_LISTED_DECISIONS = 20
MAX_UPLOAD_BYTES = 16 * 1024 * 1024

StoryId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]

router = APIRouter(prefix="/review", tags=["review"])


class ClaimRequest(RequestBody):
    """Asks to hold `count` stories. Repeat it within two minutes to keep them."""

    session: str = Field(max_length=64, description="Tells one user's browser tabs apart.")
    source: Source = "results"
    count: int = Field(default=1, ge=0, le=MAX_CLAIMS)
    held: list[StoryId] = Field(default_factory=list, max_length=MAX_CLAIMS)
    skipped: list[StoryId] = Field(
        default_factory=list,
        max_length=MAX_SKIPPED_STORIES,
        description="They are released to others, and not offered to this caller.",
    )


class Claim(Contract):
    """A story that no other reviewer is given."""

    story: StoryId
    reason: Reason
    item: ReviewItem


class Claims(Contract):
    """The stories that the caller now holds."""

    held: list[StoryId] = Field(description="Those of the request's `held` that were renewed.")
    new: list[Claim]


class DecisionRequest(RequestBody):
    """A story's true labels. To accept the model's, repeat the item's."""

    item: ReviewItem
    labels: list[Label] = Field(min_length=1, max_length=MAX_ITEM_LABELS)


class DecisionNumber(Contract):
    """The number by which a decision is undone."""

    number: int


class ListedDecision(DecisionNumber):
    """A decision that stands."""

    title: str
    previous_labels: list[Label]
    labels: list[Label]
    by: str
    at: datetime


class UploadSummary(Contract):
    """The outcome of an upload."""

    rows: int


@router.post("/claims")
def claim_stories(console: CurrentConsole, user: Reviewer, request: ClaimRequest) -> Claims:
    """Renew the caller's claims, and add the next stories of the queue."""
    holder = hashlib.sha256(f"{user.name}\n{request.session}".encode()).hexdigest()[:16]
    held = console.queue.renew_claims(holder, request.held, request.skipped)
    claims = console.queue.claim_stories(
        holder, request.source, request.count - len(held), {*request.held, *request.skipped}
    )
    new = [Claim(story=story, reason=reason, item=item) for story, reason, item in claims]
    return Claims(held=held, new=new)


@router.post("/decisions")
def decide_story(
    console: CurrentConsole, user: Reviewer, request: DecisionRequest
) -> DecisionNumber:
    """Store a decision. It becomes a correction, and results that it overrules are sent again."""
    manifest = console.live_model.get_manifest()
    labels = resolve_labels(
        request.labels, manifest.labels, is_multi_label=manifest.thresholds is not None
    )
    number = console.queue.decide_story(request.item, labels, user.name)
    console.publisher.announce_event()
    return DecisionNumber(number=number)


@router.get("/decisions")
def list_decisions(console: CurrentConsole, user: Reviewer) -> list[ListedDecision]:
    """Return the latest decisions that the caller may undo, newest first."""
    events = console.queue.log.query_history(lambda history: history.recent_decisions.copy())
    return [
        ListedDecision(
            number=number,
            title=event.item.title,
            previous_labels=event.item.labels,
            labels=event.labels,
            by=event.by,
            at=event.at,
        )
        for number, event in reversed(events.items())
        if event.by == user.name or user.has_role("admin")
    ][:MAX_LISTED_DECISIONS]


@router.delete("/decisions/{number}")
def undo_decision(console: CurrentConsole, user: Reviewer, number: int) -> Claim:
    """Retract a decision's correction, and restore its results. Only an admin may undo another's.

    The story is returned, to be named in the `held` of the next claim.
    """
    story, item = console.queue.undo_decision(
        number, user.name, may_undo_others=user.has_role("admin")
    )
    console.publisher.announce_event()
    return Claim(story=story, reason="undone", item=item)


async def _read_upload(_: Reviewer, request: Request) -> bytes:
    """Return the request's body, which is read only once the user is authorized."""
    return await request.body()


@router.put(
    "/suspect-rows",
    max_body_size=MAX_UPLOAD_BYTES,
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": {}}}},
)
def upload_suspect_rows(
    console: CurrentConsole, user: Reviewer, data: Annotated[bytes, Depends(_read_upload)]
) -> UploadSummary:
    """Replace the source `suspect_rows` with a file that `find-label-errors` wrote."""
    items = parse_suspect_rows(data)
    console.queue.replace_suspect_rows(SuspectRows(items=items, by=user.name))
    return UploadSummary(rows=len(items))
