"""The stored records of the console's review queue, and the live accuracy that they measure."""

from datetime import datetime
from typing import Literal

from pydantic import Field, NonNegativeInt

from slugline_schemas.fields import Contract, JobId, Label, Probability, Version, get_utc_now
from slugline_schemas.messages import MAX_BODY_CHARS, Alternative

MAX_ITEM_POSITIONS = 100
MAX_ITEM_LABELS = 100


class ResultPosition(Contract):
    """A record's position in the output topic."""

    partition: NonNegativeInt
    offset: NonNegativeInt


class ReviewItem(Contract):
    """A story to review: a result with its repeats, or a row of a training file."""

    title: str = Field(pattern=r"\S", max_length=MAX_BODY_CHARS)
    labels: list[Label] = Field(
        max_length=MAX_ITEM_LABELS, description="The model's labels, or the training file's."
    )
    confidence: Probability | None = None
    alternatives: list[Alternative] = Field(default_factory=list, max_length=MAX_ITEM_LABELS)
    suggested_labels: list[Label] = Field(
        default_factory=list, max_length=MAX_ITEM_LABELS, description="From `find-label-errors`."
    )
    uncertain: bool = False
    version: Version | None = Field(default=None, description="Null for a training file's row.")
    positions: list[ResultPosition] = Field(
        default_factory=list,
        max_length=MAX_ITEM_POSITIONS,
        description="The results that are sent again if the decision overrules them.",
    )


class ReviewEvent(Contract):
    """An entry of the review log: a random draw of a result, a decision, or a decision's undoing.

    An `undo` has the `id`, `item` and `labels` of its decision. A `repeat` applies the `labels` of
    a decision to results of its story that arrived later, and makes no correction.
    """

    format: Literal[1] = 1
    action: Literal["sample", "decide", "repeat", "undo"]
    id: JobId
    item: ReviewItem
    labels: list[Label] = Field(default_factory=list, description="The reviewer's labels.")
    by: str
    at: datetime = Field(default_factory=get_utc_now)


class ReviewCursor(Contract):
    """How much of the review log has been sent to Kafka."""

    format: Literal[1] = 1
    through: NonNegativeInt = 0


class SuspectRows(Contract):
    """An uploaded output of `find-label-errors`, worst row first. The latest upload applies."""

    format: Literal[1] = 1
    items: list[ReviewItem]
    by: str
    at: datetime = Field(default_factory=get_utc_now)


class VersionAccuracy(Contract):
    """A version's accuracy on the latest random samples of its results."""

    version: Version
    reviewed: NonNegativeInt
    correct: NonNegativeInt
    unanswered: NonNegativeInt = Field(description="Samples that nobody has decided.")
    accuracy: Probability | None = Field(description="Null until 30 samples are reviewed.")
    low: Probability = Field(description="Of the 95% interval, if unanswered samples are wrong.")
    high: Probability = Field(description="Of the 95% interval, if unanswered samples are right.")
    sampled_at: datetime = Field(description="When the latest sample was drawn.")

    def is_below(self, min_accuracy: float) -> bool:
        """Return whether there is an estimate, and its whole interval is below `min_accuracy`."""
        return self.accuracy is not None and self.high < min_accuracy


class LiveAccuracy(Contract):
    """A summary of the review log, so that `status` reads one file."""

    format: Literal[1] = 1
    versions: list[VersionAccuracy] = Field(default_factory=list, description="Latest first.")
