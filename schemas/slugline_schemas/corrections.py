"""Stored corrections, the reviews of suspect ones, and the rounds of retraining on them.

A correction's index is its position, from 0, in the concatenation of all batches.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from slugline_schemas.fields import (
    Contract,
    JobId,
    Label,
    Version,
    get_utc_now,
)
from slugline_schemas.messages import Correction

IndexRanges = list[tuple[NonNegativeInt, NonNegativeInt]]
"""Correction indices, as half-open `(start, stop)` ranges."""


class StoredCorrection(Correction):
    """A correction, with what orders it among the other corrections of its title."""

    publisher: str | None = None
    partition: int | None = Field(default=None, description="Null if release 0.1.0 stored it.")
    sent_at: datetime | None = Field(default=None, description="If null, the batch's time applies.")


class CorrectionBatch(Contract):
    """Corrections as the trainer stored them, oldest first."""

    format: Literal[1] = 1
    corrections: list[StoredCorrection]
    at: datetime = Field(default_factory=get_utc_now)


class CorrectionReview(Contract):
    """A decision about the corrections that give `label` to headlines that contain `phrase`."""

    format: Literal[1] = 1
    action: Literal["hold", "release", "discard"]
    indices: IndexRanges
    phrase: str
    label: Label
    trusted_rows: int = Field(description="The number of training rows that contain the phrase.")
    contradicted_rows: int = Field(description="The number of those that lack the label.")
    by: str
    at: datetime = Field(default_factory=get_utc_now)


class RetrainingRound(Contract):
    """One retraining on corrections."""

    format: Literal[1] = 1
    number: PositiveInt
    through: int = Field(description="The number of the last correction batch included.")
    labels: list[Label] = Field(description="Corrections with any other label were excluded.")
    new_indices: IndexRanges | None = Field(
        default=None,
        description="The corrections that its outcome decides. If null, as in release 0.1.0, all "
        "that it included and that no earlier round decided.",
    )
    job: JobId
    version: Version | None = None
    outcome: Literal["promoted", "refused", "held"] | None = None
    error: str | None = None
    at: datetime = Field(default_factory=get_utc_now)


def get_held_groups(reviews: Sequence[CorrectionReview]) -> dict[int, CorrectionReview]:
    """Return, by record number, each hold in the complete history `reviews` that is undecided."""
    excluded_ranges = {tuple(review.indices) for review in reviews if review.action != "hold"}
    groups = {}
    for number, review in enumerate(reviews, start=1):
        if tuple(review.indices) not in excluded_ranges:
            excluded_ranges.add(tuple(review.indices))  # two trainers may record the same hold
            groups[number] = review
    return groups


def encode_ranges(indices: Iterable[int]) -> IndexRanges:
    """Return the distinct `indices` as sorted ranges."""
    ranges: IndexRanges = []
    for index in sorted(set(indices)):
        start = ranges.pop()[0] if ranges and ranges[-1][1] == index else index
        ranges.append((start, index + 1))
    return ranges


def decode_ranges(ranges: IndexRanges) -> list[int]:
    """Return the indices in `ranges`."""
    return [index for start, stop in ranges for index in range(start, stop)]
