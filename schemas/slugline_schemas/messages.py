"""The schemas of Kafka records. For speed, the worker writes them directly with orjson."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AliasChoices, Field, JsonValue

from slugline_schemas.fields import Contract, Label, Probability, Version

TEXT_FIELDS = ("title", "headline", "text")
BODY_FIELDS = ("body", "content", "text", "正文", "内容", "內容")
MAX_RECORD_BYTES = 1024 * 1024
MAX_KEY_BYTES = 16 * 1024
MAX_HEADER_BYTES = 4096
MAX_CARRIED_BYTES = 256 * 1024
MAX_ID_CHARS = 1024
MAX_TITLE_CHARS = 1024
# No model reads further than this.
MAX_BODY_CHARS = 32_768
# These keep an output record, with its key and headers, under the 1,000,000 bytes that every broker
# accepts by default. A dead letter holds its value in base64, and an enriched record adds a result.
MAX_DEAD_LETTER_BYTES = 700_000
MAX_ENRICHED_INPUT_BYTES = 940_000

Tier = Literal["ngram", "transformer"]
Reason = Literal[
    "too_large",
    "unknown_schema",
    "undecodable",
    "not_utf8",
    "not_json",
    "not_an_object",
    "no_text",
    "bad_id",
    "unscorable",
    "bad_correction",
    "no_label_topic",
]


def _is_none(value: object) -> bool:
    return value is None


class Headline(Contract):
    """A record on the input topic."""

    id: str | int | None = Field(default=None, description="Echoed in the result, as a string.")
    title: str = Field(validation_alias=AliasChoices(*TEXT_FIELDS), min_length=1)
    body: str | None = Field(default=None, description="Read by models trained on articles.")
    source: JsonValue = Field(
        default=None,
        description="The publisher, as a string or an object with a `name`. Its name at either end "
        "of the title is not scored. `publisher` is a synonym.",
    )


class Correction(Contract):
    """An editor's label for a headline. The latest correction of a title overrides earlier ones."""

    title: str = Field(validation_alias=AliasChoices(*TEXT_FIELDS), pattern=r"\S")
    label: Label | Annotated[list[Label], Field(min_length=1)] = Field(
        description="The correct label. For a multi-label model, a list of all that apply."
    )
    body: str | None = Field(default=None, description="Read by models trained on articles.")
    editor: str | None = Field(
        default=None, max_length=200, description="Stored with the correction."
    )
    source: JsonValue = Field(
        default=None, description="The publisher, as in a headline. `publisher` is a synonym."
    )
    correction_id: str | None = Field(
        default=None, max_length=200, description="Names the correction, so it can be retracted."
    )
    # An optional field of an Avro record is null when it is unset.
    retracted: bool | None = Field(
        default=False, description="If true, withdraws the corrections with this `correction_id`."
    )


class Origin(Contract):
    """The input record's position. The latest result for an origin overrides earlier ones."""

    topic: str
    partition: int
    offset: int
    topic_id: str | None = Field(
        default=None,
        exclude_if=_is_none,
        description="Kafka's id of the topic, which changes if the topic is recreated and its "
        "offsets restart. Absent if the broker reports no ids.",
    )


class Alternative(Contract):
    """A label that ranks below the predicted one."""

    label: Label
    confidence: Probability


class Result(Contract):
    """A labelled headline."""

    schema_version: Literal[1]
    id: str | None = Field(max_length=MAX_ID_CHARS, description="Null if the input had none.")
    title: str = Field(max_length=MAX_TITLE_CHARS, description="The input's text, truncated.")
    label: Label
    confidence: Probability
    labels: list[Label] | None = Field(
        default=None, description="Only from a multi-label model: all that apply, best first."
    )
    path: list[Label] | None = Field(
        default=None,
        description="Only from a model with a hierarchy: the labels from the root to `label`.",
    )
    alternatives: list[Alternative] = Field(
        max_length=3, description="The next labels, best first."
    )
    uncertain: bool = Field(
        description="Confidence is low, or the text is unlike the training data."
    )
    tier: Tier = Field(description="The tier that produced the label.")
    model_version: Version
    origin: Origin | None = Field(default=None, description="Absent from `slugline classify`.")
    carried: dict[str, JsonValue] | None = Field(
        default=None, description="The input's fields that worker.carry_fields names."
    )
    relabelled: bool = Field(default=False, description="Written only by `slugline relabel`.")
    corrected: bool = Field(
        default=False,
        description="True if an editor overruled the label. An explicit false undoes that.",
    )
    previous: JsonValue = Field(
        default=None,
        description="Only in an enriched record whose input already had worker.enrich_field: that "
        "field's value.",
    )
    classified_at: datetime


class DeadLetter(Contract):
    """An invalid headline or correction, or a result that its label topic could not take."""

    schema_version: Literal[1] = 1
    reason: Reason
    detail: str = Field(description="A human-readable cause, whose wording may change.")
    origin: Origin
    destination: str | None = Field(
        default=None,
        exclude_if=_is_none,
        description="Only with `no_label_topic`: the label topic that could not take the result.",
    )
    value_base64: str = Field(description="The input's bytes, or with `destination` the result's.")
    headers_base64: list[tuple[str, str]] = Field(
        default_factory=list, description="The input's headers: each name, and its value in base64."
    )
    truncated: bool = Field(
        description="Whether the value was truncated, or the key or headers were omitted."
    )
    failed_at: datetime
