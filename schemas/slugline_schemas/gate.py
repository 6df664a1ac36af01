"""The gate's evidence, as the release log records it."""

from pydantic import Field

from slugline_schemas.fields import (
    Contract,
    Label,
    Probability,
    Version,
)


class LabelComparison(Contract):
    """How many of one label's `rows` the candidate and the baseline each gave that label."""

    label: Label
    rows: int
    found: int
    against_found: int


class Agreement(Contract):
    """How often each version gives the pseudo-label of the baseline `against`: not an accuracy."""

    against: Version
    rows: int = Field(description="The number of model-labelled rows.")
    agreement: Probability
    against_agreement: Probability


class Comparison(Contract):
    """The gate's comparison of a candidate with the baseline version `against`.

    `low` and `high` bound the confidence interval of `accuracy - against_accuracy`. The fields
    that have defaults are absent from the records of release 0.1.0.
    """

    against: Version
    rows: int
    accuracy: Probability
    against_accuracy: Probability
    low: float
    high: float
    uncertain: Probability | None = Field(
        default=None, description="The fraction of the rows that reach no label topic."
    )
    against_uncertain: Probability | None = None
    worst_label: LabelComparison | None = Field(
        default=None, description="The label whose recall fell most, or rose least."
    )
    scarce_labels: list[Label] = Field(
        default_factory=list, description="The labels that have too few of the rows to be measured."
    )
    slowdown: float | None = Field(
        default=None, description="A lower bound on the ratio of the two versions' CPU times."
    )
    correction_rows: int = Field(
        default=0, description="How many of the rows are corrections, which are no random sample."
    )
    undone_corrections: int = Field(
        default=0,
        description="The baseline's corrections that it labels correctly and the candidate, which "
        "was not trained on them, does not.",
    )
