"""The fine-tuning loop: optimizer steps, dev evaluation, early stopping and snapshots."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import structlog
import torch
from accelerate import Accelerator

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.engines.length_groups import group_by_length
from slugline.classifier.engines.torch_engine import GROUP_TOKEN_BUDGETS, run_with_oom_splitting
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline_schemas.manifest import TrainingPoint
from slugline_trainer.recipe import Recipe
from slugline_trainer.transformer.batches import plan_epochs
from slugline_trainer.transformer.learning_rates import (
    build_parameter_groups,
    compute_schedule_factor,
)
from slugline_trainer.transformer.objective import Objective
from slugline_trainer.transformer.snapshot import Position, Snapshot, SnapshotStore
from slugline_trainer.transformer.step_optimizations import (
    release_freed_memory,
    replace_dropout_layers,
    retain_freed_memory,
)

# The history has about this many loss values, plus one for each evaluation.
HISTORY_POINT_COUNT = 100
MEMORY_RELEASE_STEP_COUNT = 25

log = structlog.get_logger()


@dataclass(frozen=True)
class Stage:
    """One objective, and the batches on which to train it."""

    index: int
    recipe: Recipe
    objective: Objective
    epochs: list[list[IntArray]]
    """For each epoch, its batches of row indices."""
    history: list[TrainingPoint] | None = None
    """If given, the stage's snapshots and result have this history instead of its own."""
    settings: str = ""
    """The values that shape this stage, but that the run's fingerprint omits."""


def plan_stage(
    index: int, objective: Objective, sampling_probabilities: FloatArray, recipe: Recipe
) -> Stage:
    """Return a stage that holds the batches of every epoch for `objective`."""
    lengths = np.array([len(sequence) for sequence in objective.train_examples.sequences])
    epochs = plan_epochs(
        lengths, sampling_probabilities, recipe.epochs, recipe.batch_size, recipe.seed
    )
    return Stage(index, recipe, objective, epochs)


class FineTuningLoop:
    """Trains a stage's network in place, optionally from a snapshot.

    With several processes, each takes a shard of every batch and of the dev rows.
    """

    def __init__(self, accelerator: Accelerator, stage: Stage, snapshot: Snapshot | None) -> None:
        self._accelerator = accelerator
        self._recipe = stage.recipe
        self._objective = stage.objective.to(accelerator.device)
        self._shard = slice(accelerator.process_index, None, accelerator.num_processes)
        self._batches = [batch for epoch in stage.epochs for batch in epoch]
        self._evaluation_steps = _list_evaluation_steps(stage)
        self._weights: dict[str, torch.Tensor] = dict(self._objective.named_parameters())
        self._best_weights: dict[str, torch.Tensor] = {}
        self._records_history = stage.history is None
        self._position = Position(
            stage=stage.index,
            history=stage.history or [],
            is_optimized=True,
            stage_settings=stage.settings,
        )
        self._optimizer = torch.optim.AdamW(
            build_parameter_groups(self._objective, stage.recipe), fused=True
        )
        if snapshot:
            self._restore_snapshot(snapshot)
        self._wrapped_objective, self._wrapped_optimizer = accelerator.prepare(
            self._objective, self._optimizer
        )

    def run(self, snapshots: SnapshotStore | None, progress: Progress) -> list[TrainingPoint]:
        """Train until the last batch or an early stop, and return the history.

        Leaves the network on the CPU with its best weights. Raises `SluglineError` if the loss
        is not finite.
        """
        with ExitStack() as optimizations:
            optimizations.enter_context(retain_freed_memory())
            if self._position.is_optimized:
                replace_dropout_layers(self._objective)
                optimizations.enter_context(self._objective.skip_unused_outputs())
            self._train_remaining_batches(snapshots, progress)
            self._objective.load_state_dict(self._best_weights, strict=False)
            self._optimizer.state.clear()
            self._best_weights = {}
            self._accelerator.free_memory()
        self._objective.cpu().eval()
        return self._position.history

    def _train_remaining_batches(self, snapshots: SnapshotStore | None, progress: Progress) -> None:
        position, step_count = self._position, len(self._batches)
        history_interval = math.ceil(step_count / HISTORY_POINT_COUNT)
        losses = []
        while position.step < step_count and position.stale_rounds < self._recipe.patience:
            progress.report(self._objective.name, position.step, step_count)
            losses.append(self._train_batch(self._batches[position.step]))
            position.step += 1
            is_evaluation_step = position.step in self._evaluation_steps
            # This depends on the step alone, so all processes synchronize here, resumed or not.
            if is_evaluation_step or position.step % history_interval == 0:
                accuracy = None
                if is_evaluation_step and self._objective.dev_examples.sequences:
                    accuracy = self._compute_dev_accuracy()
                    self._update_best_weights(accuracy)
                self._append_history(losses, accuracy)
                losses = []
            if position.step % MEMORY_RELEASE_STEP_COUNT == 0:
                release_freed_memory()
            if snapshots and snapshots.is_due():
                snapshots.save(self._create_snapshot())
        if position.step < step_count:
            log.info("Stopped early: the dev score is no longer rising", step=position.step)

    def _train_batch(self, row_indices: IntArray) -> torch.Tensor:
        """Take one optimizer step, and return this process's weighted loss."""
        accelerator, step = self._accelerator, self._position.step
        # Dropout is seeded from the step number, so a resumed run equals an uninterrupted one.
        entropy = [self._recipe.seed, step, accelerator.process_index]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        schedule_factor = compute_schedule_factor(self._recipe, step, len(self._batches))
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * schedule_factor
        self._wrapped_objective.train()
        # Gradients are averaged over the processes, so one with no rows must still take part:
        # it runs the whole batch with a weight of zero.
        shard_indices = row_indices[self._shard]
        shard_weight = len(shard_indices) * accelerator.num_processes / len(row_indices)
        if len(shard_indices) == 0:
            shard_indices = row_indices
        loss: torch.Tensor = self._wrapped_objective(shard_indices) * shard_weight
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(self._weights.values(), self._recipe.max_gradient_norm)
        self._wrapped_optimizer.step()
        self._wrapped_optimizer.zero_grad()
        return loss.detach()

    def _compute_dev_accuracy(self) -> float:
        """Return the micro-F1 on the dev rows, which is the accuracy if each row has one label."""
        objective, device = self._objective.eval(), self._accelerator.device
        dev, task = objective.dev_examples, objective.task

        def compute_logits(row_indices: Sequence[int]) -> FloatArray:
            with torch.no_grad(), self._accelerator.autocast():
                return objective.compute_logits(dev, np.array(row_indices)).float().cpu().numpy()

        true_positive_count, label_count = 0, 0
        groups = list(group_by_length(dev.sequences, GROUP_TOKEN_BUDGETS[device.type]))
        for group in groups[self._shard]:
            logits = run_with_oom_splitting(compute_logits, group)
            predictions = task.predict_labels(task.compute_probabilities(logits))
            targets = dev.targets[group]
            true_positive_count += int((predictions & targets).sum())
            label_count += int(predictions.sum() + targets.sum())
        counts = torch.tensor([true_positive_count, label_count], device=device)
        true_positive_count, label_count = self._accelerator.reduce(counts).tolist()
        accuracy = float(2 * true_positive_count / label_count)
        if self._accelerator.is_main_process:
            step = self._position.step
            # The dev targets may be pseudo-labels, so the value is not logged as an accuracy.
            log.info("Scored the dev rows", step=step, target_agreement=round(accuracy, 4))
        return accuracy

    def _update_best_weights(self, accuracy: float) -> None:
        """Copy the weights if `accuracy` is the best or tied. A tie is not an improvement."""
        position = self._position
        position.stale_rounds = (
            0 if accuracy > position.best_accuracy else position.stale_rounds + 1
        )
        if accuracy >= position.best_accuracy:
            position.best_accuracy = accuracy
            self._best_weights = {
                name: weight.detach().to("cpu", copy=True) for name, weight in self._weights.items()
            }

    def _append_history(self, losses: list[torch.Tensor], accuracy: float | None) -> None:
        """Record the mean of `losses` over all processes."""
        step = self._position.step
        loss = self._accelerator.reduce(torch.stack(losses).mean(), "mean")
        if not loss.isfinite():
            key = self._objective.learning_rate_key
            raise SluglineError(
                f"Training diverged to NaN by step {step:,} with {key}="
                f"{self._recipe.learning_rate}. Lower it with --set {key}=RATE."
            )
        if self._records_history:
            point = TrainingPoint(step=step, loss=float(loss), dev_accuracy=accuracy)
            self._position.history.append(point)

    def _create_snapshot(self) -> Snapshot:
        tensor_groups = {"weights": self._weights, "best": self._best_weights}
        for parameter_index, state in self._optimizer.state_dict()["state"].items():
            tensor_groups[str(parameter_index)] = state
        return Snapshot(self._position, tensor_groups)

    def _restore_snapshot(self, snapshot: Snapshot) -> None:
        """Load `snapshot`, removing its tensors so that they are not held in memory twice."""
        self._position, tensor_groups = snapshot
        # The shapes may differ, because pruning on another device can keep other heads and units.
        for name, weight in tensor_groups.pop("weights").items():
            self._weights[name].data = weight.to(self._accelerator.device)
        self._best_weights = tensor_groups.pop("best", {})
        optimizer_state = {int(index): tensor_groups.pop(index) for index in list(tensor_groups)}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": optimizer_state})
        log.info("Resumed training", step=self._position.step, of=len(self._batches))


def _list_evaluation_steps(stage: Stage) -> set[int]:
    """Return the last step of each epoch, or each multiple of `judge_every` and the last step."""
    epoch_lengths = [len(epoch) for epoch in stage.epochs]
    interval = stage.recipe.judge_every
    if interval is None:
        return set(np.cumsum(epoch_lengths).tolist())
    step_count = sum(epoch_lengths)
    return {*range(interval, step_count, interval), step_count}
