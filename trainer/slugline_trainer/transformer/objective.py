"""Training objectives: modules that compute the loss of a batch of rows."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.network import Network
from slugline.classifier.tasks import Task
from slugline_trainer.recipe import Recipe
from slugline_trainer.transformer import losses
from slugline_trainer.transformer.step_optimizations import skip_unused_tokens


@dataclass(frozen=True)
class TokenizedExamples:
    """Token ids and targets, with one entry for each text or pair of texts."""

    sequences: TokenIds
    targets: BoolArray
    segments: TokenIds = ()
    """For pairs only: which of the two texts each token is from, 0 or 1."""


class Objective(nn.Module, ABC):
    """What a stage minimizes.

    An objective runs the network itself, so that its loss may use several forward passes or
    hidden vectors. The attribute names of its submodules are keys in stored snapshots.
    """

    name: str
    """The stage's name in progress reports."""
    learning_rate_key = "learning_rate"
    """The recipe key that sets the stage's learning rate."""

    def __init__(
        self, network: Network, task: Task, train: TokenizedExamples, dev: TokenizedExamples
    ) -> None:
        super().__init__()
        self.network = network
        self.task = task
        self.train_examples = train
        self.dev_examples = dev

    @abstractmethod
    def forward(self, row_indices: IntArray) -> Tensor:
        """Return the mean loss of the training rows at `row_indices`."""

    def compute_logits(self, examples: TokenizedExamples, row_indices: IntArray) -> Tensor:
        """Return the logits of the rows of `examples` at `row_indices`."""
        sequences = [examples.sequences[index] for index in row_indices]
        logits: Tensor = self.network(*self.network.pad_batch(sequences))
        return logits

    def skip_unused_outputs(self) -> AbstractContextManager[None]:
        """Return a context in which the network computes only what this objective reads."""
        return skip_unused_tokens(self.network)

    def _get_targets(self, row_indices: IntArray) -> Tensor:
        targets = self.train_examples.targets[row_indices]
        return torch.as_tensor(targets, device=self.network.model.device).float()


class ClassificationObjective(Objective):
    """Predicting labels, with the recipe's distillation, R-Drop and contrastive terms.

    `teacher_logits`, if given, has a row for each training row.
    """

    name = "Training"

    def __init__(
        self,
        network: Network,
        task: Task,
        train: TokenizedExamples,
        dev: TokenizedExamples,
        recipe: Recipe,
        teacher_logits: FloatArray | None,
        *,
        is_head_trained: bool = False,
    ) -> None:
        super().__init__(network, task, train, dev)
        self._recipe = recipe
        self._teacher_logits = teacher_logits
        self._is_binary = task.is_multi_label or recipe.loss == "binary"
        if self._is_binary and not is_head_trained:
            self._initialize_output_bias()

    def skip_unused_outputs(self) -> AbstractContextManager[None]:
        """Return a context that skips unused tokens, unless a contrastive term reads them all."""
        reads_words = self._recipe.uses_contrastive_loss and self._recipe.contrast != ("sentence",)
        return nullcontext() if reads_words else super().skip_unused_outputs()

    def forward(self, row_indices: IntArray) -> Tensor:
        """Return the mean loss of the training rows at `row_indices`."""
        targets = self._get_targets(row_indices)
        if self._recipe.takes_two_passes:
            return self._compute_two_pass_loss(targets, row_indices)
        logits = self.compute_logits(self.train_examples, row_indices).float()
        return self._compute_label_loss(logits, targets, row_indices)

    def _compute_two_pass_loss(self, targets: Tensor, row_indices: IntArray) -> Tensor:
        """Return the label loss plus the terms that compare two forward passes of each row."""
        recipe = self._recipe
        sequences = [self.train_examples.sequences[index] for index in row_indices]
        # Each row is in the batch twice, and the two copies get different dropout masks.
        doubled_batch = self.network.pad_batch(sequences + sequences)
        logits, encoding = self.network.forward_with_encoding(*doubled_batch)
        logits, sentence_vectors, word_vectors = (
            tensor.float().unflatten(0, (2, -1))
            for tensor in (logits, encoding.sentence, encoding.word_mean)
        )
        with torch.autocast(logits.device.type, enabled=False):
            label_losses = [
                self._compute_label_loss(pass_logits, targets, row_indices)
                for pass_logits in logits
            ]
            loss = torch.stack(label_losses).mean()
            loss += recipe.r_drop_weight * losses.compute_r_drop_loss(
                *logits, binary=self._is_binary
            )
            if recipe.uses_contrastive_loss:
                if recipe.class_positives:
                    is_positive = targets @ targets.T > 0
                else:
                    is_positive = torch.eye(len(targets), dtype=torch.bool, device=targets.device)
                loss += recipe.contrastive_weight * losses.compute_contrastive_loss(
                    sentence_vectors, word_vectors, is_positive, recipe.contrast, recipe.temperature
                )
        return loss

    def _compute_label_loss(self, logits: Tensor, targets: Tensor, row_indices: IntArray) -> Tensor:
        """Return the cross-entropy, mixed with the distillation loss if there is a teacher."""
        recipe = self._recipe
        smoothed_targets = losses.smooth_targets(targets, recipe.label_smoothing)
        focal_gamma = recipe.focus if recipe.loss == "focal" else 0
        loss = losses.compute_cross_entropy(
            logits, smoothed_targets, binary=self._is_binary, focal_gamma=focal_gamma
        )
        if self._teacher_logits is None:
            return loss
        teacher_logits = torch.as_tensor(self._teacher_logits[row_indices], device=logits.device)
        distillation_loss = losses.compute_distillation_loss(
            logits, teacher_logits.float(), binary=self.task.is_multi_label
        )
        return loss.lerp(distillation_loss, recipe.teacher_weight)

    @torch.no_grad()
    def _initialize_output_bias(self) -> None:
        """Set each label's bias to the log-odds of its frequency.

        Otherwise the first steps would distort the encoder only to learn that most labels are rare.
        """
        bias = self.network.output_layer.bias
        if bias is not None:
            bias.copy_(torch.as_tensor(self.train_examples.targets.mean(axis=0)).logit(eps=1e-4))
