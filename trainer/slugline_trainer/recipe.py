"""Recipes, which say what tiers to train and how, and the request for a training run."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from slugline.errors import SluglineError, describe_error
from slugline.settings import read_toml
from slugline.tables.rows import Row
from slugline_schemas.fields import Probability
from slugline_schemas.manifest import Head, HeadOptions, Manifest
from slugline_schemas.messages import Tier
from slugline_schemas.taxonomy import Taxonomy

BUILT_IN_DIRECTORY = resources.files(__package__) / "recipes"

WORD2VEC = "word2vec"
# Tables of keys that apply only to articles, or only on a CPU. The later table takes precedence.
CONDITIONAL_TABLES = ("articles", "cpu")
# These keys are read before the conditional tables are applied, so those tables cannot set them.
UNCONDITIONAL_KEYS = {"tiers", "frozen", "mixed_precision", "body"}
COMPRESSION_KEYS = {
    "compression_sizes",
    "compression_epochs",
    "compression_learning_rate",
    "compression_max_loss",
}
# These keys do not affect a fine-tuning, so changing them keeps its snapshot valid.
POST_TRAINING_KEYS = COMPRESSION_KEYS | {"incremental"}
ARTICLE_DEFAULTS = {"max_tokens": 256, "batch_size": 16}

Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
ContrastLevel = Literal["word", "sentence", "word-sentence"]
Schedule = Literal["linear", "cosine", "constant_with_warmup", "step", "lambda", "three-stage"]


def _declare_added_key(default: object) -> Any:
    """Return a field that is serialized only if it differs from `default`.

    Snapshots are matched on the recipe's JSON, which a new key must therefore leave unchanged.
    """
    return Field(default=default, exclude_if=lambda value: value == default)


class Recipe(HeadOptions):
    """The hyperparameters of a training run. The manual's recipe reference explains each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    tiers: list[Tier] = Field(default=["transformer"], min_length=1)
    seed: int = Field(default=0, ge=0, lt=2**31)
    holdout: float = Field(default=0.1, ge=0, le=0.5)
    uncertain_below: Probability = 0.5
    body: bool = True
    multi_label: bool | None = None

    backbone: str | None = None
    layers: Count | list[Annotated[int, Field(ge=0)]] | None = None
    max_tokens: int = Field(default=64, ge=8, le=512)
    head: Head = "transformers"
    frozen: bool = False

    epochs: Count = 2
    batch_size: Count = 64
    learning_rate: float = Field(default=5e-5, gt=0)
    head_learning_rate: float | None = Field(default=None, gt=0)
    layer_decay: float = Field(default=1, gt=0, le=1)
    weight_decay: float = Field(default=0.01, ge=0)
    warmup: Probability = 0.06
    schedule: Schedule = "linear"
    max_gradient_norm: float = Field(default=1, gt=0)
    dropout: float | None = Field(default=None, ge=0, lt=1)
    label_smoothing: float = Field(default=0.05, ge=0, lt=1)
    judge_every: Count | None = None
    patience: Count = 2
    mixed_precision: bool = True
    int8: bool = True

    loss: Literal["cross-entropy", "focal", "binary"] = "cross-entropy"
    focus: Weight = 2
    pair_epochs: int = Field(default=0, ge=0)
    pair_learning_rate: float = Field(default=2e-5, gt=0)
    contrastive_weight: Weight = 0
    contrast: tuple[ContrastLevel, ...] = ("word", "sentence", "word-sentence")
    class_positives: bool = True
    temperature: float = Field(default=0.1, gt=0)
    r_drop_weight: Weight = 0

    vector_width: int = Field(default=128, ge=1, le=4096)
    vector_learning_rate: float = Field(default=0.01, gt=0)
    topic_model: Literal["wntm", "lda"] = "wntm"
    topic_sweeps: Count = 2000
    pmi_edges: bool = True
    semantic_edges: bool = True

    easy_share: Probability = 1
    max_loss: Probability = 0.002
    teacher_weight: Probability = 0.5

    compression_sizes: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = _declare_added_key(())
    compression_epochs: Count = _declare_added_key(4)
    compression_learning_rate: Annotated[float, Field(gt=0)] = _declare_added_key(1.5e-4)
    compression_max_loss: Probability = _declare_added_key(0.003)
    incremental: bool = _declare_added_key(False)

    articles: dict[str, Any] = Field(default_factory=dict)
    cpu: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_key_combinations(self) -> Self:
        if self.frozen and self.head != "mean":
            raise ValueError(f'frozen = true needs head = "mean"; got head = "{self.head}"')
        if self.frozen and (self.pair_epochs or self.takes_two_passes):
            raise ValueError(
                "frozen = true needs pair_epochs, contrastive_weight and r_drop_weight to be 0"
            )
        if misplaced_keys := UNCONDITIONAL_KEYS & (self.articles.keys() | self.cpu.keys()):
            raise ValueError(f"{min(misplaced_keys)} cannot be set in [articles] or [cpu]")
        if self.layers == []:
            raise ValueError("layers must list at least one layer; got []")
        if self.backbone == WORD2VEC and (self.head == "transformers" or self.pair_epochs):
            raise ValueError(
                'backbone = "word2vec" needs a head other than "transformers", and pair_epochs = 0'
            )
        has_feature_layers = self.convolution or self.recurrence
        if self.head in ("dpcnn-rgru", "att-cn-bilstm") and not has_feature_layers:
            raise ValueError(f'head = "{self.head}" needs convolution or recurrence to be true')
        if self.topics_per_text > self.topics:
            raise ValueError(
                f"topics_per_text ({self.topics_per_text}) must be at most topics ({self.topics})"
            )
        return self

    @property
    def fine_tunes(self) -> bool:
        """True if training changes the weights of an encoder."""
        return "transformer" in self.tiers and not self.frozen

    @property
    def uses_contrastive_loss(self) -> bool:
        """True if the loss has at least one contrastive term."""
        return self.contrastive_weight > 0 and len(self.contrast) > 0

    @property
    def takes_two_passes(self) -> bool:
        """True if the loss compares two forward passes of each batch."""
        return self.uses_contrastive_loss or self.r_drop_weight > 0

    @property
    def learns_words(self) -> bool:
        """True if training builds a whole-word vocabulary, for word vectors or a topic model."""
        return "transformer" in self.tiers and (
            self.backbone == WORD2VEC or self.head == "label-graph"
        )

    @property
    def reads_unlabelled_text(self) -> bool:
        """True if training can use unlabelled text, on some device and for some length of text."""
        sizes = [table.get("compression_sizes") for table in (self.articles, self.cpu)]
        return self.learns_words or (self.fine_tunes and any([self.compression_sizes, *sizes]))

    def reset_post_training_keys(self) -> Self:
        """Return a copy that sets none of `POST_TRAINING_KEYS`, even in its conditional tables."""
        fields = {key: Recipe.model_fields[key].default for key in POST_TRAINING_KEYS}
        for name in CONDITIONAL_TABLES:
            table = getattr(self, name)
            fields[name] = {key: table[key] for key in table if key not in POST_TRAINING_KEYS}
        return self.model_copy(update=fields)

    def resolve_overrides(self, device: str, *, articles: bool = False) -> "Recipe":
        """Return a copy with `[articles]` applied if `articles`, and then `[cpu]` on a CPU."""
        fields = self.model_dump(exclude=set(CONDITIONAL_TABLES))
        if articles:
            fields |= self.articles
        if device == "cpu":
            fields |= self.cpu
        return Recipe(**fields)


@dataclass(frozen=True)
class WarmStart:
    """A verified local copy of the version that a run retrains, on the same data and recipe."""

    directory: Path
    manifest: Manifest
    corrections: Sequence[Row]
    """The corrections that the version has already been trained on."""


class SeedLabeller(Protocol):
    """Another model, such as an LLM, that labels some rows before pseudo-labelling."""

    @property
    def name(self) -> str:
        """The model's name, for the manifest."""

    @property
    def budget(self) -> int:
        """The most rows that it may be given."""

    def label_rows(self, rows: Sequence[Row], labels: Sequence[str]) -> Sequence[str | None]:
        """Return one of `labels`, or None, for each of `rows`, which are the most useful first.

        A resumed training repeats the call with the same rows.
        """


@dataclass(frozen=True)
class TrainingRequest:
    """The recipe and the data of one training run.

    Raises `SluglineError` if the recipe cannot use `teacher` or `unlabelled`.
    """

    recipe: Recipe
    rows: Sequence[Row]
    dev_rows: Sequence[Row] | None = None
    """If None, the dev rows are held out from `rows`."""
    teacher: Path | None = None
    """The directory of a checkpoint to distill from."""
    unlabelled: Sequence[Row] = ()
    """Further texts for word vectors, the topic model and compression."""
    corrections: Sequence[Row] = ()
    """Editors' labels, which replace or add to the training rows."""
    parent: str | None = None
    """The version that this run retrains."""
    warm_start: WarmStart | None = None
    """If given, the transformer may be updated from these weights instead of trained anew."""
    taxonomy: Taxonomy | None = None
    """If given, it defines the labels, and any of `rows` may be unlabelled."""
    seed_rows: Sequence[Row] = ()
    """Rows that another model has labelled. They guide the pseudo-labels, and measure nothing."""
    seed_labeller: SeedLabeller | None = None
    """If given, it adds to `seed_rows`."""

    def __post_init__(self) -> None:
        if self.teacher and not self.recipe.fine_tunes:
            raise SluglineError("This recipe fine-tunes no transformer. Leave out --teacher.")
        if self.unlabelled and not self.recipe.reads_unlabelled_text:
            raise SluglineError(
                "Only word vectors, a topic model and compression learn from unlabelled text, and "
                "this recipe has none of them. Leave out --unlabelled."
            )


def list_built_in_recipes() -> list[str]:
    """Return the sorted names of the recipes that come with Slugline."""
    return sorted(file.name.removesuffix(".toml") for file in BUILT_IN_DIRECTORY.iterdir())


def load_recipe(name: str, overrides: Sequence[str] = (), backbone: str | None = None) -> Recipe:
    """Return the recipe `name`, with `overrides` (each `KEY=VALUE`) and `backbone` applied.

    `name` is a built-in recipe, or a TOML file that may name a built-in recipe as its `base`.
    Raises `SluglineError` if the result is invalid on any device, for headlines or articles.
    """
    fields = _read_recipe_fields(name)
    changes = dict(map(_parse_override, overrides))
    if backbone:
        changes["backbone"] = backbone
    fields = _merge_fields(fields, changes)
    # The trainer service has another working directory, so a local path must be absolute.
    if _is_local_backbone(fields.get("backbone")):
        fields["backbone"] = str(Path(fields["backbone"]).resolve())
    try:
        recipe = Recipe(**fields)
        for device, articles in product(("cpu", "cuda"), (False, True)):
            recipe.resolve_overrides(device, articles=articles)
    except ValidationError as error:
        raise SluglineError(
            f"Bad recipe: {describe_error(error)}. The keys are {', '.join(Recipe.model_fields)}."
        ) from None
    return recipe


def _is_local_backbone(backbone: object) -> bool:
    return isinstance(backbone, str) and backbone != WORD2VEC and Path(backbone).is_dir()


def _read_recipe_fields(name: str) -> dict[str, Any]:
    """Return the keys of a built-in recipe, or of a file merged over its `base`."""
    built_in_names = list_built_in_recipes()
    if name in built_in_names:
        fields = tomllib.loads((BUILT_IN_DIRECTORY / f"{name}.toml").read_text())
        return fields | {"articles": ARTICLE_DEFAULTS | fields.get("articles", {})}
    if not Path(name).is_file():
        raise SluglineError(
            f"There is no recipe {name!r}. Give a TOML file, or {', '.join(built_in_names)}."
        )
    fields = read_toml(Path(name))
    base = fields.pop("base", "transformer")
    if base not in built_in_names:
        raise SluglineError(
            f"The base in {name} must be one of {', '.join(built_in_names)}; got {base!r}."
        )
    return _merge_fields(_read_recipe_fields(base), fields)


def _merge_fields(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes`. A changed key also overrides the base's conditional tables."""
    merged = base | changes
    for table in CONDITIONAL_TABLES:
        table_changes = changes.get(table, {})
        if not isinstance(table_changes, dict):
            raise SluglineError(
                f"Bad recipe: {table} must be a table; got {table_changes!r}. "
                f"Write it as [{table}]."
            )
        unchanged = {key: value for key, value in base.get(table, {}).items() if key not in changes}
        merged[table] = unchanged | table_changes
    return merged


def _parse_override(override: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`, where VALUE is `none`, a TOML value, or else an unquoted string."""
    key, separator, value = (part.strip() for part in override.partition("="))
    if not separator:
        raise SluglineError(f"--set {override!r} has no value. Write it as --set KEY=VALUE.")
    if value == "none":
        return key, None
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
