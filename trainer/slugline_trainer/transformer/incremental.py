"""Incremental retraining: updating a trained transformer on new corrections and replayed rows.

Replayed rows are trained towards the parent's own logits as well as their labels, so that repeated
updates neither forget nor overfit them.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import structlog

from slugline.classifier.arrays import BoolArray, FloatArray
from slugline.evaluation.fingerprints import prepare_row_texts
from slugline.evaluation.training_data import compute_row_keys
from slugline_schemas.manifest import TextPreparation, TrainingPoint
from slugline_trainer.data.splits import Examples
from slugline_trainer.export.checkpoint_builder import CheckpointBuilder
from slugline_trainer.recipe import TrainingRequest, WarmStart
from slugline_trainer.transformer.backbone import Backbone, reopen_backbone
from slugline_trainer.transformer.distributed import open_stage_runner
from slugline_trainer.transformer.fine_tuning import plan_stage
from slugline_trainer.transformer.objective import ClassificationObjective, TokenizedExamples
from slugline_trainer.transformer.snapshot import SnapshotStore
from slugline_trainer.transformer.teacher import compute_network_logits

# These are fractions of the rows that a full training processes in all its epochs.
UPDATE_FRACTION = 0.05
MAX_UPDATE_FRACTION = 0.4
MIN_REPLAYED_ROWS_PER_NEW_ROW = 3
# The gate compares a version only with its parent, so small losses could otherwise add up.
MAX_UPDATE_COUNT = 10
LEARNING_RATE_FACTOR = 0.4
PARENT_WEIGHT = 0.5
# Takes the place of the parent's output for a new correction.
CORRECTION_SMOOTHING = 0.05

log = structlog.get_logger()


@dataclass(frozen=True)
class Update:
    """The rows of one pass that updates `warm_start`."""

    warm_start: WarmStart
    examples: Examples
    is_new: BoolArray
    """True where the row is a new correction, and False where it is replayed."""


def plan_update(
    builder: CheckpointBuilder,
    request: TrainingRequest,
    train: Examples,
    sampling_probabilities: FloatArray,
) -> Update | None:
    """Return the update of `request.warm_start`, or None if a full training is needed.

    Each new correction occurs as often as in a full training.
    """
    warm_start, recipe = request.warm_start, builder.recipe
    assert warm_start
    old_corrections, corrections = (
        dict(zip(compute_row_keys(rows), [(row.labels, row.body) for row in rows], strict=True))
        for rows in (warm_start.corrections, request.corrections)
    )
    new_keys = {key for key, value in corrections.items() if old_corrections.get(key) != value}
    is_new = _get_corrected_mask(train, new_keys, builder.text_preparation)
    new_indices = np.repeat(np.flatnonzero(is_new), recipe.epochs)
    full_count = recipe.epochs * sampling_probabilities.sum()
    replay_count = max(
        int(UPDATE_FRACTION * full_count) - len(new_indices),
        MIN_REPLAYED_ROWS_PER_NEW_ROW * len(new_indices),
    )
    parent = warm_start.manifest
    obstacles = {
        "the labels have changed": parent.labels != builder.labels,
        "the normalization has changed": parent.text != builder.text_preparation,
        # Only a full training forgets what a withdrawn correction has taught.
        "a correction was withdrawn": not old_corrections.keys() <= corrections.keys(),
        f"it has been updated {MAX_UPDATE_COUNT} times": parent.provenance.update_count
        >= MAX_UPDATE_COUNT,
        "an update would save little": len(new_indices) + replay_count
        > MAX_UPDATE_FRACTION * full_count,
    }
    if reasons := [reason for reason, applies in obstacles.items() if applies]:
        log.info("Training the transformer anew", reason=reasons[0])
        return None
    # The parent's version is part of the seed, so that each round replays other rows.
    generator = np.random.default_rng([recipe.seed, *parent.version.encode()])
    weights = sampling_probabilities * ~is_new
    replayed_indices = generator.choice(len(train), replay_count, p=weights / weights.sum())
    indices = np.concatenate([new_indices, replayed_indices])
    examples = Examples([train.texts[index] for index in indices], train.targets[indices])
    log.info("Updating the parent's transformer", new=int(is_new.sum()), replayed=replay_count)
    return Update(warm_start, examples, is_new[indices])


def run_update(
    builder: CheckpointBuilder, update: Update, device: str, snapshots: SnapshotStore
) -> tuple[Backbone, list[TrainingPoint]]:
    """Train the parent's transformer for one pass over `update`; return it with its history."""
    parent_directory, tier = update.warm_start.directory, update.warm_start.manifest.transformer
    assert tier
    recipe, task, targets = builder.recipe, builder.task, update.examples.targets
    backbone = reopen_backbone(parent_directory, tier, recipe, builder.directory)
    sequences = backbone.input_encoder(update.examples.texts)
    parent_logits = compute_network_logits(backbone.network, sequences, device, builder.progress)
    parent_logits[update.is_new] = task.compute_logits(
        targets[update.is_new] * (1 - CORRECTION_SMOOTHING)
        + CORRECTION_SMOOTHING / len(builder.labels)
    )
    head_rate = recipe.head_learning_rate or recipe.learning_rate
    recipe = recipe.model_copy(
        update={
            "epochs": 1,
            "learning_rate": LEARNING_RATE_FACTOR * recipe.learning_rate,
            "head_learning_rate": LEARNING_RATE_FACTOR * head_rate,
            "teacher_weight": PARENT_WEIGHT,
        }
    )
    # With no dev rows the last weights are kept. Calibration and the gate still measure them.
    train, dev = TokenizedExamples(sequences, targets), TokenizedExamples([], targets[:0])
    objective = ClassificationObjective(
        backbone.network, task, train, dev, recipe, parent_logits, is_head_trained=True
    )
    snapshots = replace(snapshots, fingerprint=f"{snapshots.fingerprint}-update")
    with open_stage_runner(recipe, device, snapshots, builder.progress) as runner:
        runner.run_stage(plan_stage(0, objective, np.ones(len(sequences)), recipe))
    return backbone, runner.history


def _get_corrected_mask(
    train: Examples, title_keys: set[int], preparation: TextPreparation
) -> BoolArray:
    """Return a mask of the rows that have one of `title_keys`, and of those rows' bare titles."""
    is_corrected = [key in title_keys for key in compute_row_keys(train.rows)]
    title_preparation = preparation.model_copy(update={"body": False})
    titles = set(prepare_row_texts(list(compress(train.rows, is_corrected)), title_preparation))
    return np.array(is_corrected + [text in titles for text in train.texts[len(train.rows) :]])
