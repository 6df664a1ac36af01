"""The schema of a checkpoint's `manifest.json`."""

from datetime import datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, StringConstraints, model_validator

from slugline_schemas.fields import Contract, Label, Probability, Sha256, Version
from slugline_schemas.taxonomy import Taxonomy

CHECKPOINT_FORMAT: Final = 3
# Format 2 differs only in its normalization, which is always version 1.
READABLE_CHECKPOINT_FORMATS: Final = (2, 3)
NORMALIZATION_VERSION: Final = 2

# A relative path in which no component starts with a dot, so it cannot leave the checkpoint.
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")]
Head = Literal["transformers", "mean", "sentence", "dpcnn-rgru", "att-cn-bilstm", "label-graph"]
CpuEngine = Literal["int8", "fp32", "torch"]
Routing = Literal["confidence", "margin"]
ConfidenceFactors = tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class ScriptConversion(Contract):
    """A character table between the Chinese scripts. Storing it makes serving match training."""

    sources: str = Field(min_length=1, repr=False)
    targets: str = Field(repr=False, description="The replacement for each character of sources.")
    triggers: str = Field(
        default="", repr=False, description="If set, only a text with one of these is converted."
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.sources) != len(self.targets):
            raise ValueError("sources and targets must have the same length")
        return self


class TextPreparation(Contract):
    """The normalization applied to a text before every tier, in training and in serving."""

    version: Literal[1, 2] = NORMALIZATION_VERSION
    max_chars: int = Field(default=512, gt=0)
    nfkc: bool = Field(
        default=True, description="If false, only full-width letters and digits become ASCII."
    )
    body: bool = Field(default=False, description="Whether an article's body follows its title.")
    script_conversion: ScriptConversion | None = None
    kept_markers: tuple[str, ...] = Field(
        default=(), description="The wire markers that predict a label, and so are not removed."
    )


class NgramTier(Contract):
    """The calibration of the n-gram tier."""

    temperature: PositiveFloat
    familiarity: dict[str, Probability] = Field(
        description="For each script seen in training, the minimum fraction of known n-grams."
    )


class HeadOptions(Contract):
    """The sizes and ablation flags of the heads. `topics` counts LDA topics."""

    head_width: int = Field(default=256, ge=2, le=4096, multiple_of=2)
    head_dropout: float = Field(default=0, ge=0, lt=1)
    convolution: bool = True
    recurrence: bool = True
    attention: bool = True
    tanh_gates: bool = True
    blocks: int = Field(default=3, ge=1, le=32)
    # Omitted if false, because snapshots are matched on the JSON of a recipe, which has this key.
    parallel_branches: bool = Field(default=False, exclude_if=lambda value: not value)
    topics: int = Field(default=100, ge=2, le=2000)
    topics_per_text: int = Field(default=5, ge=0)
    attention_mix: Probability = 0.5
    relevance: Probability = 0.3


class Architecture(Contract):
    """A network's backbone and head, and the tokenization of its input."""

    backbone: str
    head: Head
    head_options: HeadOptions = Field(default_factory=HeadOptions)
    max_tokens: int = Field(gt=2)
    lowercase: bool
    whole_words: bool = Field(default=False, description="If false, inputs are subword tokens.")


class TransformerTier(Architecture):
    """The transformer tier's architecture, CPU engine and calibration."""

    cpu_engine: CpuEngine
    int8_agreement: Probability | None = Field(
        description="The fraction of sample rows on which int8 and fp32 predict the same labels."
    )
    temperature: PositiveFloat


class OperatingPoint(Contract):
    """The results on dev rows of escalating each text with a confidence below `threshold`."""

    threshold: float
    kept_temperature: PositiveFloat = Field(description="For texts that are not escalated.")
    escalated_temperature: PositiveFloat = Field(description="For the blend of both tiers.")
    escalated: Probability
    accuracy: Probability
    loss: float = Field(description="The accuracy drop, relative to escalating every text.")
    confidence_factors: ConfidenceFactors | None = Field(
        default=None,
        description="Multipliers of a single-label model's calibrated logits, at a confidence of "
        "0, 0.5 and 1.",
    )


class Cascade(Contract):
    """The weights that blend the two tiers' logits, and the available operating points."""

    ngram_weight: float
    transformer_weight: float
    max_loss: Probability
    curve: list[OperatingPoint] = Field(min_length=1, description="Sorted by ascending threshold.")
    routing: Routing = Field(
        default="confidence",
        description="Which measure of the n-gram tier's certainty is compared with a threshold.",
    )


class SelfTestCase(Contract):
    """A built-in, confidently classified text, with each tier's expected fp32 logits."""

    text: str
    ngram: list[float] | None = None
    transformer: list[float] | None = None


class Metrics(Contract):
    """A model's quality on a set of labelled rows."""

    rows: int
    accuracy: Probability
    macro_f1: Probability
    top3_accuracy: Probability
    calibration_error: Probability
    escalated: Probability = Field(description="The fraction of rows sent to the transformer.")
    micro_f1: Probability | None = Field(default=None, description="Only if multi-label.")
    hamming_loss: Probability | None = None


class DriftBaseline(Contract):
    """Statistics of the predictions on held-out rows. Drift detection uses `unknown`."""

    rows: int = Field(gt=0)
    labels: list[Probability | None] = Field(
        description="Each label's fraction of the predictions, or null if no row had the label."
    )
    confidence: Probability
    unknown: Probability = Field(description="The fraction of unknown n-grams or tokens.")


class ModelSpec(Contract):
    """Everything that inference needs besides the checkpoint's weight and tokenizer files."""

    labels: list[Label] = Field(min_length=2)
    taxonomy: Taxonomy | None = Field(
        default=None, description="It may have parents that are not in labels."
    )
    text: TextPreparation
    ngram: NgramTier | None = None
    transformer: TransformerTier | None = None
    cascade: Cascade | None = None
    thresholds: list[Probability] | None = Field(
        default=None, description="Only in a multi-label model: the confidence each label needs."
    )
    uncertain_below: Probability
    confidence_factors: ConfidenceFactors | None = Field(
        default=None,
        description="Multipliers of a single-label model's calibrated logits, at a confidence of "
        "0, 0.5 and 1.",
    )
    baseline: DriftBaseline | None = None
    probes: list[SelfTestCase] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("labels contains duplicates")
        if not (self.ngram or self.transformer):
            raise ValueError("at least one of ngram and transformer is required")
        if bool(self.cascade) != bool(self.ngram and self.transformer):
            raise ValueError("cascade must be set if and only if both tiers are set")
        if self.thresholds is not None and len(self.thresholds) != len(self.labels):
            raise ValueError(
                f"thresholds has {len(self.thresholds)} values for {len(self.labels)} labels"
            )
        return self


class TrainingPoint(Contract):
    """The training loss and the dev accuracy at one optimizer step."""

    step: int
    loss: float
    dev_accuracy: Probability | None = Field(description="Micro-F1 if multi-label.")


class PseudoLabelling(Contract):
    """The counts of a training's labels by origin, if a model made some of them."""

    encoder: str = Field(description="The sentence encoder that compared rows with descriptions.")
    true_rows: int = Field(description="Rows that were given with a label, and corrections.")
    seed_rows: int = Field(description="Rows that another model, such as an LLM, labelled.")
    seed_model: str | None = Field(default=None, description="That model, if this training ran it.")
    model_labelled_rows: int = Field(description="Training rows whose labels are pseudo-labels.")
    calibrated_on_true_labels: bool = Field(
        description="If false, confidences and the cascade's curve are the model's own estimates."
    )


class Provenance(Contract):
    """The inputs of a training. Each hash names a file in the checkpoint's `sources` directory.

    Training snapshots are matched on `str(provenance)`, so a new field needs `repr=False`.
    """

    recipe: dict[str, JsonValue]
    parent: Version | None = Field(default=None, description="The version that it retrains.")
    teacher: Version | None = None
    recipe_sha256: Sha256 | None = None
    data_sha256: Sha256 | None = None
    dev_sha256: Sha256 | None = None
    unlabelled_sha256: Sha256 | None = None
    corrections_sha256: Sha256 | None = None
    held_out_sha256: Sha256 | None = Field(default=None, description="The evaluation rows.")
    trained_sha256: Sha256 | None = Field(default=None, description="The training texts' hashes.")
    history: list[TrainingPoint] = Field(default_factory=list)
    taxonomy_sha256: Sha256 | None = Field(default=None, repr=False)
    seed_labels_sha256: Sha256 | None = Field(
        default=None, repr=False, description="The rows that another model labelled."
    )
    model_labelled_sha256: Sha256 | None = Field(
        default=None, repr=False, description="The training rows that have pseudo-labels."
    )
    model_labelled_held_out_sha256: Sha256 | None = Field(
        default=None, repr=False, description="Pseudo-labelled rows that were not trained on."
    )
    pseudo_labelling: PseudoLabelling | None = Field(default=None, repr=False)
    update_count: int = Field(
        default=0, repr=False, description="The updates since the transformer was trained anew."
    )

    @property
    def sources(self) -> set[str]:
        """The SHA-256 of each source file."""
        return {digest for name, digest in self if name.endswith("_sha256") and digest}


class Manifest(ModelSpec):
    """A model with its version, metrics, provenance and the hash of each file."""

    format: Literal[2, 3]
    version: Version = Field(description="The date, then the start of the manifest's digest.")
    created_at: datetime
    metrics: Metrics | None = Field(
        description="On dev rows with true labels, through the CPU serving path. If there are "
        "none, it is null, and the model has no known accuracy."
    )
    provenance: Provenance
    files: dict[FileName, Sha256]

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_2(cls, fields: Any) -> Any:
        """Add the normalization version, which format 2 does not store."""
        if isinstance(fields, dict) and fields.get("format") == 2:
            text = fields.get("text")
            if isinstance(text, dict):
                return fields | {"text": text | {"version": 1}}
        return fields
