"""The last steps of a training or an import: calibrate the tiers, and write the manifest."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from slugline import checkpoint
from slugline.classifier.arrays import FloatArray, IntArray, softmax
from slugline.classifier.cascade import (
    NgramOutput,
    Scores,
    get_familiar_mask,
    run_cascade,
    select_operating_point,
)
from slugline.classifier.inputs.input_encoder import InputEncoder
from slugline.classifier.inputs.normalization import prepare_texts
from slugline.classifier.ngram_model import NgramModel
from slugline.classifier.tasks import Task, get_top_label_mask
from slugline.evaluation.metrics import compute_metrics
from slugline.progress import Progress
from slugline_schemas.manifest import (
    DriftBaseline,
    Manifest,
    Metrics,
    ModelSpec,
    NgramTier,
    Provenance,
    SelfTestCase,
    TextPreparation,
    TransformerTier,
)
from slugline_trainer.data.splits import Examples
from slugline_trainer.export.calibration import (
    fit_cascade,
    fit_confidence_factors,
    fit_offset,
    fit_temperature,
    fit_thresholds,
)
from slugline_trainer.export.self_test_texts import SELF_TEST_TEXTS
from slugline_trainer.recipe import Recipe

SELF_TEST_CASE_COUNT = 8
SAMPLE_ROW_COUNT = 1000
# The initial value for calibration: an SVM's margins are much smaller than log-odds.
SVM_TEMPERATURE = 0.4


def select_self_test_indices(logits: FloatArray) -> IntArray:
    """Return the indices of the most confident rows, alternating among the predicted labels."""
    by_confidence = np.argsort(-softmax(logits).max(axis=1), kind="stable")
    label_counts: Counter[int] = Counter()
    ranks_within_label = []
    for label_index in logits.argmax(axis=1)[by_confidence]:
        ranks_within_label.append(label_counts[label_index])
        label_counts[label_index] += 1
    return by_confidence[np.argsort(ranks_within_label, kind="stable")[:SELF_TEST_CASE_COUNT]]


@dataclass(frozen=True)
class ExportedTransformer:
    """A transformer tier whose files are already in the checkpoint directory."""

    tier: TransformerTier
    dev_logits: FloatArray
    """Computed by the CPU engine, because calibration must fit the logits that are served."""
    self_test_cases: list[SelfTestCase]


@dataclass(frozen=True)
class CalibratedModel:
    """A model that is ready for its manifest. `metrics` is None if there are no dev rows."""

    spec: ModelSpec
    metrics: Metrics | None


@dataclass(frozen=True)
class _ExportedNgram:
    """An n-gram tier whose file is already in the checkpoint directory."""

    model: NgramModel
    tier: NgramTier
    dev_output: NgramOutput
    dev_unknown_fraction: float


@dataclass(frozen=True)
class CheckpointBuilder:
    """Turns `directory` into a checkpoint: call `calibrate`, then `write_manifest`."""

    directory: Path
    recipe: Recipe
    text_preparation: TextPreparation
    labels: list[str]
    task: Task
    dev: Examples
    sample_texts: list[str]
    """Normalized texts on which engines are compared. They are not stored."""
    progress: Progress

    @property
    def self_test_texts(self) -> list[str]:
        """The normalized candidates for self-test cases: built-in headlines, and the labels."""
        return prepare_texts([*SELF_TEST_TEXTS, *self.labels], None, self.text_preparation)

    def calibrate(
        self,
        transformer: ExportedTransformer | None,
        ngram: NgramModel | None = None,
        familiarity: dict[str, float] | None = None,
    ) -> CalibratedModel:
        """Fit the n-gram temperature, the cascade and the label thresholds to the dev rows.

        At least one of `transformer` and `ngram` is required. `ngram` is saved in the directory
        first, because saving rounds its weights. `familiarity` becomes `NgramTier.familiarity`.
        """
        exported_ngram = self._export_ngram(ngram, familiarity or {}) if ngram else None
        spec = self._build_spec(transformer, exported_ngram)
        if not self.dev:
            return CalibratedModel(spec, metrics=None)

        if self.task.is_multi_label:
            scores = self._score_dev_rows(spec, transformer, exported_ngram, len(self.dev))
            thresholds = fit_thresholds(scores.probabilities, self.dev.targets)
            spec = spec.model_copy(update={"thresholds": thresholds})
        # Bare titles take part in calibration, but the metrics describe the rows as given.
        row_count = len(self.dev.rows) or len(self.dev)
        scores = self._score_dev_rows(spec, transformer, exported_ngram, row_count)

        if exported_ngram:
            unknown_fraction = exported_ngram.dev_unknown_fraction
        else:
            assert transformer
            encoder = InputEncoder(self.directory, transformer.tier)
            unknown_fraction = encoder.compute_unknown_fraction(self.dev.texts[:row_count])
        baseline = self._build_drift_baseline(scores, unknown_fraction)
        spec = spec.model_copy(update={"baseline": baseline})
        return CalibratedModel(spec, compute_metrics(scores, self.dev.targets[:row_count]))

    def write_manifest(self, provenance: Provenance, model: CalibratedModel) -> Manifest:
        """Hash the directory's files, then write and return the manifest."""
        return checkpoint.write_manifest(self.directory, model.spec, model.metrics, provenance)

    def _export_ngram(self, ngram: NgramModel, familiarity: dict[str, float]) -> _ExportedNgram:
        """Save `ngram`, and fit a temperature to the weights as they were rounded for storage."""
        features = ngram.vocabulary.extract_features(self.dev.texts)
        if self.task.is_multi_label:
            offset = fit_offset(ngram.compute_logits(features), self.dev.targets)
            ngram = replace(ngram, bias=ngram.bias + offset)
        path = self.directory / checkpoint.NGRAM_FILE
        ngram.save(path)
        stored_model = NgramModel.load(path)
        logits = stored_model.compute_logits(features)
        temperature = fit_temperature(logits, self.dev.targets, self.task, SVM_TEMPERATURE)
        tier = NgramTier(temperature=temperature, familiarity=familiarity)
        dev_output = NgramOutput(logits, get_familiar_mask(tier, features))
        return _ExportedNgram(stored_model, tier, dev_output, features.unknown_fraction)

    def _build_spec(
        self, transformer: ExportedTransformer | None, ngram: _ExportedNgram | None
    ) -> ModelSpec:
        """Return the model with its cascade fitted, default thresholds and no drift baseline."""
        self_test_cases = transformer.self_test_cases if transformer else []
        if ngram:
            self_test_cases = self._add_ngram_logits(self_test_cases, ngram.model)
        cascade = confidence_factors = None
        if ngram and transformer:
            cascade = fit_cascade(
                ngram.dev_output.logits,
                ngram.tier.temperature,
                transformer.dev_logits,
                self.dev.targets,
                self.task,
                self.recipe.max_loss,
            )
        else:
            if transformer:
                logits = transformer.dev_logits / transformer.tier.temperature
            else:
                assert ngram
                logits = ngram.dev_output.logits / ngram.tier.temperature
            confidence_factors = fit_confidence_factors(logits, self.dev.targets, self.task)
        return ModelSpec(
            labels=self.labels,
            text=self.text_preparation,
            ngram=ngram.tier if ngram else None,
            transformer=transformer.tier if transformer else None,
            cascade=cascade,
            confidence_factors=confidence_factors,
            thresholds=[0.5] * len(self.labels) if self.task.is_multi_label else None,
            uncertain_below=self.recipe.uncertain_below,
            probes=self_test_cases,
        )

    def _score_dev_rows(
        self,
        spec: ModelSpec,
        transformer: ExportedTransformer | None,
        ngram: _ExportedNgram | None,
        row_count: int,
    ) -> Scores:
        """Run the serving cascade on the tiers' logits for the first `row_count` dev texts."""

        def get_transformer_logits(row_indices: IntArray) -> FloatArray:
            assert transformer
            return transformer.dev_logits[row_indices]

        ngram_output = None
        if ngram:
            output = ngram.dev_output
            ngram_output = NgramOutput(output.logits[:row_count], output.familiar[:row_count])
        point = select_operating_point(spec.cascade) if spec.cascade else None
        return run_cascade(spec, row_count, ngram_output, get_transformer_logits, point)

    def _build_drift_baseline(self, scores: Scores, unknown_fraction: float) -> DriftBaseline:
        """Summarize the predictions on the dev rows.

        A label that came from corrections has no dev rows, so its expected fraction is None.
        """
        label_fractions = get_top_label_mask(scores.probabilities).mean(axis=0)
        label_has_rows = self.dev.targets.any(axis=0)
        return DriftBaseline(
            rows=len(scores.probabilities),
            labels=[
                float(fraction) if has_rows else None
                for fraction, has_rows in zip(label_fractions, label_has_rows, strict=True)
            ],
            confidence=float(scores.probabilities.max(axis=1).mean()),
            unknown=unknown_fraction,
        )

    def _add_ngram_logits(self, cases: list[SelfTestCase], ngram: NgramModel) -> list[SelfTestCase]:
        """Return `cases` with `ngram`'s logits. If there are no cases, `ngram` selects them."""

        def compute_logits(texts: list[str]) -> FloatArray:
            return ngram.compute_logits(ngram.vocabulary.extract_features(texts))

        if not cases:
            texts = self.self_test_texts
            indices = select_self_test_indices(compute_logits(texts))
            cases = [SelfTestCase(text=texts[index]) for index in indices]
        logits = compute_logits([case.text for case in cases]).tolist()
        return [
            case.model_copy(update={"ngram": case_logits})
            for case, case_logits in zip(cases, logits, strict=True)
        ]
