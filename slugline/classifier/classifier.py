"""The public `Classifier`: loads a checkpoint and labels texts with it."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import batched, compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import structlog

from slugline import checkpoint
from slugline.classifier.arrays import BoolArray, FloatArray
from slugline.classifier.cascade import (
    NgramOutput,
    Scores,
    combine_tiers,
    get_escalated_mask,
    get_familiar_mask,
    select_lossless_operating_point,
    select_operating_point,
)
from slugline.classifier.engines.devices import DeviceChoice, choose_device
from slugline.classifier.engines.engine import Engine, load_engine
from slugline.classifier.explanation import EXPLANATION_BATCH_SIZE, Attribution, explain_titles
from slugline.classifier.inputs.input_encoder import InputEncoder
from slugline.classifier.inputs.normalization import Bodies, Publishers, create_serving_normalizer
from slugline.classifier.ngram_model import NgramModel
from slugline.classifier.pending import Pending
from slugline.classifier.results import LabelPaths, build_results
from slugline.classifier.self_test import check_self_test_logits
from slugline.classifier.thresholds import apply_thresholds
from slugline.errors import InvalidCheckpointError, ModelError, describe_error
from slugline.settings import Device

# The deviation that the self-test allows the n-gram tier. See `self_test.compute_deviation`.
NGRAM_TOLERANCE = 0.001
NGRAM_DEVICE_CHOICE = DeviceChoice("cpu", "The model has no transformer tier.")

log = structlog.get_logger()


@cache
def _warn_about_missing_bodies(version: str) -> None:
    """Log that a model trained on articles receives no bodies, once for each `version`."""
    log.warning(
        "This model was trained on articles, and is less accurate on the bare titles that it "
        "receives. Set --body-column or worker.body_field",
        version=version,
    )


def _list_texts(texts: Iterable[str], method_name: str) -> list[str]:
    """Return `texts` as a list. Raise `TypeError` for a string, which would give its characters."""
    if isinstance(texts, str):
        raise TypeError(f"`texts` must be a list of texts; got a str. Call {method_name}([text]).")
    return list(texts)


class Classifier:
    """A checkpoint that is loaded into memory and ready to label texts.

    It is immutable, and reads no file after loading. Threads may share it.
    """

    def __init__(
        self,
        directory: str | Path,
        *,
        device: Device = "auto",
        threads: int | None = None,
        max_loss: float | None = None,
        digest: str | None = None,
    ) -> None:
        """Verify, load and self-test the checkpoint in `directory`. Blocks until it is ready.

        `threads` is the engine's number of CPU threads, by default one for each usable core.
        `max_loss` is the accuracy drop that the cascade may trade for speed, by default the
        checkpoint's own limit on a CPU, and no drop on a GPU. If `digest` is given, the checkpoint
        must have that digest.

        Raises `InvalidCheckpointError` if any step fails, and `SluglineError` if `device` is
        "cuda" and there is no usable GPU.
        """
        directory = Path(directory)
        manifest = checkpoint.verify_checkpoint(directory, digest)
        self.manifest = manifest
        self.version = manifest.version
        self.labels = manifest.labels
        self.paths: LabelPaths | None = None
        """Each label's path from its root, if the model's taxonomy has a hierarchy."""
        if manifest.taxonomy and manifest.taxonomy.has_hierarchy:
            self.paths = tuple(map(manifest.taxonomy.get_path, self.labels))
        self._thresholds: FloatArray | None = None
        device_choice = choose_device(device) if manifest.transformer else NGRAM_DEVICE_CHOICE
        self.device = device_choice.device
        self.device_reason = device_choice.reason
        self._operating_point = None
        if manifest.cascade:
            if self.device != "cpu" and max_loss is None:
                self._operating_point = select_lossless_operating_point(manifest.cascade)
            else:
                self._operating_point = select_operating_point(manifest.cascade, max_loss)
        self._ngram: NgramModel | None = None
        self._engine: Engine | None = None
        try:
            if manifest.ngram:
                self._ngram = NgramModel.load(directory / checkpoint.NGRAM_FILE)
            vocabulary = self._ngram.vocabulary if self._ngram else None
            self.normalizer = create_serving_normalizer(manifest, vocabulary)
            if manifest.transformer:
                self.input_encoder = InputEncoder(directory, manifest.transformer)
                self._engine = load_engine(directory, manifest.transformer, self.device, threads)
            self.run_self_test()
        except Exception as error:
            raise InvalidCheckpointError(
                f"Version {self.version} failed to load: {describe_error(error).rstrip('.')}. "
                "Check the free memory, or train it again."
            ) from error

    @property
    def engine_name(self) -> str:
        """The name of the transformer tier's engine, or "ngram" if there is no such tier."""
        return self._engine.name if self._engine else "ngram"

    @property
    def expected_escalation_rate(self) -> float:
        """The fraction of the dev set that the transformer scores at this operating point."""
        if self._operating_point:
            return self._operating_point.escalated
        return 1.0 if self._ngram is None else 0.0

    def copy_with_engine(self, engine: Engine) -> Self:
        """Return a copy that runs the transformer tier on `engine`, which is not self-tested.

        It lets a benchmark replace the device with a simulated one.
        """
        classifier = copy.copy(self)
        classifier._engine = engine
        return classifier

    def copy_with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """Return a copy in which each label in `thresholds` needs that confidence.

        The other labels keep the model's own thresholds. The copy shares the loaded weights.
        """
        classifier = copy.copy(self)
        values = [thresholds.get(label, np.nan) for label in self.labels]
        classifier._thresholds = np.array(values, dtype=float) if thresholds else None
        return classifier

    def classify(
        self, texts: Iterable[str], bodies: Bodies = None, publishers: Publishers = None
    ) -> list[dict[str, Any]]:
        """Return a dict of result fields for each of `texts`, in order, with `id` set to None.

        `bodies` has one article body or None for each text, and only a model that was trained on
        articles reads it. `publishers` has one name or None for each text, which normalization
        removes from it. Blocks until every text is scored. Raises `TypeError` if `texts` is a
        single string, and `ModelError` if the model returns NaN.
        """
        texts = _list_texts(texts, "classify")
        if not texts:
            return []
        scores = self.score_texts(texts, bodies, publishers)
        return build_results(texts, scores, self.labels, self.version, paths=self.paths)

    def explain(
        self, texts: Iterable[str], bodies: Bodies = None, publishers: Publishers = None
    ) -> list[list[Attribution]]:
        """Return, for each of `texts`, the spans that most support its label, strongest first.

        The arguments and errors are as for `classify`. It scores one variant of a text for each
        word, so it is much slower than `classify`.
        """
        texts = _list_texts(texts, "explain")
        absent = [None] * len(texts)
        rows = zip(
            texts,
            absent if bodies is None else bodies,
            absent if publishers is None else publishers,
            strict=True,
        )
        batches = batched(rows, EXPLANATION_BATCH_SIZE)
        return [spans for batch in batches for spans in explain_titles(self, batch)]

    def score_texts(
        self, texts: Sequence[str], bodies: Bodies = None, publishers: Publishers = None
    ) -> Scores:
        """Return the predictions for `texts` as arrays. The arguments are as for `classify`.

        Blocks until every text is scored. Raises `ModelError` if a probability is not finite.
        """
        return self.submit_texts(texts, bodies, publishers).result()

    def submit_texts(
        self, texts: Sequence[str], bodies: Bodies = None, publishers: Publishers = None
    ) -> Pending[Scores]:
        """Run the n-gram tier and the tokenizer on `texts`, and start the transformer tier.

        Does not wait for the transformer. Any thread may then call `result()`, which returns or
        raises as `score_texts` does. Several batches may be in flight.
        """
        prepared_texts, ngram_output, escalated = self._start_cascade(texts, bodies, publishers)
        pending_logits = None
        if escalated.any():
            escalated_texts = list(compress(prepared_texts, escalated.tolist()))
            pending_logits = self._submit_to_transformer(escalated_texts)

        def collect_scores() -> Scores:
            logits = pending_logits.result() if pending_logits else None
            return self._finish_cascade(ngram_output, escalated, logits)

        return Pending(collect_scores)

    def score_with_ngram_tier(
        self, texts: Sequence[str], bodies: Bodies = None, publishers: Publishers = None
    ) -> Scores:
        """Return the scores of `texts` without running the transformer tier.

        A row that is not `escalated` is exactly as in `score_texts`. An escalated row is not
        valid, and needs `score_texts`. The model must have an n-gram tier.
        """
        _, ngram_output, escalated = self._start_cascade(texts, bodies, publishers)
        assert ngram_output
        return self._finish_cascade(ngram_output, escalated, None)

    def compute_tier_probabilities(
        self, prepared_texts: Sequence[str], *, escalated: bool
    ) -> FloatArray:
        """Return float64 probabilities of normalized texts, escalating either all or none of them.

        No text counts as unfamiliar, so the result depends on the logits alone.
        """
        all_texts = np.ones(len(prepared_texts), dtype=bool)
        if ngram_output := self._run_ngram_tier(prepared_texts):
            ngram_output = NgramOutput(ngram_output.logits.astype(float), familiar=all_texts)
        logits = None
        if escalated:
            logits = self._submit_to_transformer(prepared_texts).result().astype(float)
        return self._finish_cascade(ngram_output, all_texts & escalated, logits).probabilities

    def compute_unknown_fraction(
        self, texts: Sequence[str], bodies: Bodies = None, publishers: Publishers = None
    ) -> float:
        """Return the fraction of the n-grams of `texts` that are not in the model's vocabulary.

        A model with no n-gram tier counts tokens instead.
        """
        prepared_texts = self.normalizer.prepare_texts(texts, bodies, publishers)
        if self._ngram:
            return self._ngram.vocabulary.extract_features(prepared_texts).unknown_fraction
        return self.input_encoder.compute_unknown_fraction(prepared_texts)

    def run_self_test(self) -> None:
        """Score the checkpoint's self-test cases with each tier.

        Raises `ModelError` if a tier's logits differ from the stored ones by more than its
        tolerance.
        """
        cases = self.manifest.probes
        texts = [case.text for case in cases]
        ngram_output = self._run_ngram_tier(texts)
        if ngram_output:
            expected = [case.ngram for case in cases]
            check_self_test_logits("ngram", ngram_output.logits, expected, NGRAM_TOLERANCE)
        if self._engine:
            expected = [case.transformer for case in cases]
            actual = self._submit_to_transformer(texts).result()
            check_self_test_logits(self._engine.name, actual, expected, self._engine.tolerance)

    def _start_cascade(
        self, texts: Sequence[str], bodies: Bodies, publishers: Publishers
    ) -> tuple[list[str], NgramOutput | None, BoolArray]:
        """Return the normalized `texts`, the n-gram tier's output, and the escalated mask."""
        manifest, operating_point = self.manifest, self._operating_point
        # Later versions are also trained on bare titles.
        if manifest.text.body and manifest.text.version == 1 and bodies is not None:
            bodies = list(bodies)
            if not any(bodies):
                _warn_about_missing_bodies(self.version)
        prepared_texts = self.normalizer.prepare_texts(texts, bodies, publishers)
        ngram_output = self._run_ngram_tier(prepared_texts)
        escalated = get_escalated_mask(manifest, len(prepared_texts), ngram_output, operating_point)
        return prepared_texts, ngram_output, escalated

    def _finish_cascade(
        self, ngram_output: NgramOutput | None, escalated: BoolArray, logits: FloatArray | None
    ) -> Scores:
        """Return the scores, given the transformer's `logits`. Raises `ModelError` for a NaN."""
        scores = combine_tiers(
            self.manifest, ngram_output, escalated, logits, self._operating_point
        )
        if not np.isfinite(scores.probabilities).all():
            raise ModelError(
                f"Version {self.version} returned NaN probabilities. Roll back, and train it again."
            )
        return scores if self._thresholds is None else apply_thresholds(scores, self._thresholds)

    def _run_ngram_tier(self, prepared_texts: Sequence[str]) -> NgramOutput | None:
        """Return the n-gram tier's output, or None if the model has no such tier."""
        if not (self._ngram and self.manifest.ngram):
            return None
        features = self._ngram.vocabulary.extract_features(prepared_texts)
        familiar = get_familiar_mask(self.manifest.ngram, features)
        return NgramOutput(self._ngram.compute_logits(features), familiar)

    def _submit_to_transformer(self, prepared_texts: Sequence[str]) -> Pending[FloatArray]:
        """Start computing the transformer tier's logits. The model must have that tier."""
        assert self._engine
        return self._engine.submit(self.input_encoder.encode_batch(prepared_texts))
