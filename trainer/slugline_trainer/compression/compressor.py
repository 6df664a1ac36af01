"""Choosing the smallest pruned network that is as accurate on the dev rows as the original."""

from dataclasses import replace

import numpy as np
import structlog
import torch

from slugline.classifier.arrays import FloatArray
from slugline.classifier.engines.inference_bert import is_supported_bert
from slugline.classifier.engines.length_groups import group_by_length
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.network import Network
from slugline.classifier.ngram_model import NgramModel
from slugline_trainer.compression.augmentation import sample_distillation_sequences
from slugline_trainer.compression.distillation import DistillationObjective
from slugline_trainer.compression.layers import list_sublayers
from slugline_trainer.compression.pruning import prune_network
from slugline_trainer.export.calibration import fit_weights
from slugline_trainer.export.checkpoint_builder import CheckpointBuilder
from slugline_trainer.recipe import COMPRESSION_KEYS
from slugline_trainer.transformer.backbone import Backbone
from slugline_trainer.transformer.distributed import StageRunner
from slugline_trainer.transformer.fine_tuning import Stage, plan_stage
from slugline_trainer.transformer.teacher import compute_network_logits

# With fewer dev rows, chance would decide whether a size is accurate enough.
MIN_DEV_ROW_COUNT = 500
# Longer texts keep the fine-tuning's batch size, which bounds the memory.
MAX_DOUBLED_BATCH_TOKENS = 128
PRUNING_TOKEN_COUNT = 40_000
PRUNING_BATCH_TOKEN_COUNT = 1024
TEACHER_WEIGHT_PREFIX = "teacher."

log = structlog.get_logger()


class Compressor:
    """Prunes and distills the fine-tuned `backbone`, and judges each result on the dev rows."""

    def __init__(
        self,
        builder: CheckpointBuilder,
        backbone: Backbone,
        ngram_model: NgramModel | None,
        device: str,
    ) -> None:
        self._builder = builder
        self._backbone = backbone
        self._device = device
        self._ngram_model = ngram_model
        self._settings = builder.recipe.model_dump_json(include=COMPRESSION_KEYS)

    def compress_backbone(
        self,
        runner: StageRunner,
        fine_tuning: Stage,
        sampling_probabilities: FloatArray,
        unlabelled_texts: list[str],
    ) -> Backbone:
        """Return the backbone at the smallest of the recipe's sizes that passes, or unchanged.

        `fine_tuning` is the last stage that `runner` was given. Each size adds a stage.
        """
        recipe, teacher = self._builder.recipe, self._backbone.network
        self._restore_teacher(runner)
        if not recipe.compression_sizes:
            return self._backbone
        if not is_supported_bert(teacher) or len(self._builder.dev) < MIN_DEV_ROW_COUNT:
            log.info(
                "Skipped compression, which needs a BERT or RoBERTa under a linear head, and "
                f"{MIN_DEV_ROW_COUNT} dev rows"
            )
            return self._backbone
        sequences = sample_distillation_sequences(
            fine_tuning.objective.train_examples.sequences,
            sampling_probabilities,
            self._backbone.input_encoder(unlabelled_texts),
            round(recipe.compression_epochs * sampling_probabilities.sum()),
            recipe.seed,
        )
        teacher_likelihoods = self._compute_likelihoods(teacher)
        for index, size in enumerate(sorted(recipe.compression_sizes), fine_tuning.index + 1):
            if runner.is_finished(index):
                continue
            stage = self._plan_distillation(index, size, sequences)
            runner.run_stage(replace(stage, history=runner.history, settings=self._settings))
            student = stage.objective.network
            losses = teacher_likelihoods - self._compute_likelihoods(student)
            loss, standard_error = float(losses.mean()), float(losses.std() / len(losses) ** 0.5)
            is_accepted = loss + standard_error <= recipe.compression_max_loss
            log.info(
                "Accepted a pruned network" if is_accepted else "Rejected a pruned network",
                size=size,
                loss=round(loss, 4),
                standard_error=round(standard_error, 4),
                heads_and_units=[sublayer.group_count for sublayer in list_sublayers(student)],
            )
            if is_accepted:
                return replace(self._backbone, network=student)
        return self._backbone

    def _restore_teacher(self, runner: StageRunner) -> None:
        """Load the fine-tuned weights, if the run resumes during a distillation.

        Discards the rest of that snapshot if the compression keys have changed since.
        """
        if runner.snapshot:
            weights = {
                name.removeprefix(TEACHER_WEIGHT_PREFIX): weight
                for name, weight in runner.snapshot.tensor_groups["weights"].items()
                if name.startswith(TEACHER_WEIGHT_PREFIX)
            }
            self._backbone.network.load_state_dict(weights, strict=False)
            runner.history = runner.snapshot.position.history
            if runner.snapshot.position.stage_settings != self._settings:
                runner.snapshot = None

    def _plan_distillation(self, index: int, size: float, sequences: TokenIds) -> Stage:
        """Prune a copy of the teacher to `size`, and return the stage that distills into it."""
        builder, recipe = self._builder, self._builder.recipe
        teacher = self._backbone.network.to(self._device).eval().requires_grad_(True)
        shuffled = np.random.default_rng(recipe.seed).permutation(len(sequences))
        token_counts = np.cumsum([len(sequences[row]) for row in shuffled.tolist()])
        sample = [sequences[row] for row in shuffled[token_counts <= PRUNING_TOKEN_COUNT].tolist()]
        batches = [
            teacher.pad_batch([sample[row] for row in group])
            for group in group_by_length(sample, PRUNING_BATCH_TOKEN_COUNT)
        ]
        torch.manual_seed(recipe.seed)
        student = prune_network(teacher, size, batches, builder.task, builder.progress)
        # The networks are on the CPU when a stage is broadcast to other processes.
        objective = DistillationObjective(student.cpu(), teacher.cpu(), builder.task, sequences)
        batch_factor = 2 if recipe.max_tokens <= MAX_DOUBLED_BATCH_TOKENS else 1
        stage_recipe = recipe.model_copy(
            update={
                "epochs": 1,
                "batch_size": batch_factor * recipe.batch_size,
                "learning_rate": recipe.compression_learning_rate,
            }
        )
        return plan_stage(index, objective, np.ones(len(sequences)), stage_recipe)

    def _compute_likelihoods(self, network: Network) -> FloatArray:
        """Return the probability that the calibrated blend gives each dev row's true labels.

        The mean moves with the accuracy, but varies far less between two equally good networks.
        """
        builder, targets = self._builder, self._builder.dev.targets
        sequences = self._backbone.input_encoder(builder.dev.texts)
        tier_logits = [compute_network_logits(network, sequences, self._device, builder.progress)]
        if self._ngram_model:
            features = self._ngram_model.vocabulary.extract_features(builder.dev.texts)
            tier_logits.append(self._ngram_model.compute_logits(features))
        weights = fit_weights(tier_logits, targets, builder.task)
        probabilities = builder.task.compute_probabilities(np.tensordot(weights, tier_logits, 1))
        return builder.task.compute_likelihood(probabilities, targets)
