"""Fitting the n-gram tier, and finding the rows on which the transformer tier should focus."""

from dataclasses import dataclass

import numpy as np

from slugline.classifier.arrays import FloatArray
from slugline.classifier.ngram_model import NgramModel
from slugline.progress import Progress
from slugline_trainer.data.splits import Dataset
from slugline_trainer.export.calibration import fit_temperature
from slugline_trainer.export.checkpoint_builder import SVM_TEMPERATURE
from slugline_trainer.ngram.fitting import NgramFitter
from slugline_trainer.recipe import Recipe

# A row is easy if an n-gram model that was not trained on it gives its targets this probability.
MIN_EASY_LIKELIHOOD = 0.9
# Easy rows are skipped only while an epoch still has this many rows.
MIN_EPOCH_ROWS = 25_000


@dataclass(frozen=True)
class NgramTierFit:
    """The outputs of `fit_ngram_tier`. All are None for a recipe with no n-gram tier."""

    model: NgramModel | None = None
    familiarity: dict[str, float] | None = None
    """For each script, the minimum fraction of a text's n-grams that must be known."""
    sampling_probabilities: FloatArray | None = None
    """The probability that a fine-tuning epoch includes each training row. None means 1 for all."""


def fit_ngram_tier(dataset: Dataset, recipe: Recipe, progress: Progress) -> NgramTierFit:
    """Fit the n-gram model on `dataset.train`, and its familiarity thresholds on `dataset.dev`."""
    fitter = NgramFitter(dataset.train, dataset.task, recipe.seed, progress)
    model = fitter.fit_model()
    dev_features = model.vocabulary.extract_features(dataset.dev.texts)
    familiarity = fitter.fit_familiarity_thresholds(dev_features)
    probabilities = None
    has_transformer = "transformer" in recipe.tiers
    if has_transformer and recipe.easy_share < 1 and len(dataset.train) > MIN_EPOCH_ROWS:
        logits = fitter.compute_out_of_fold_logits()
        probabilities = _compute_sampling_probabilities(logits, dataset, recipe.easy_share)
    return NgramTierFit(model, familiarity, probabilities)


def _compute_sampling_probabilities(
    logits: FloatArray, dataset: Dataset, easy_fraction: float
) -> FloatArray:
    """Return 1 for a hard row. For an easy row, return `easy_fraction`, or more for small data."""
    targets, task = dataset.train.targets, dataset.task
    temperature = fit_temperature(logits, targets, task, SVM_TEMPERATURE)
    probabilities = task.compute_probabilities(logits / temperature)
    is_easy = task.compute_likelihood(probabilities, targets) >= MIN_EASY_LIKELIHOOD
    easy_count = int(is_easy.sum())
    hard_count = len(is_easy) - easy_count
    min_easy_fraction = (MIN_EPOCH_ROWS - hard_count) / max(easy_count, 1)
    return np.where(is_easy, min(1, max(easy_fraction, min_easy_fraction)), 1.0)
