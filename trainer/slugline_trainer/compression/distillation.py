"""The objective that trains a pruned network to reproduce its teacher."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
from torch import Tensor

from slugline.classifier.arrays import IntArray
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.network import Network
from slugline.classifier.tasks import Task
from slugline_trainer.compression.layers import record_inputs
from slugline_trainer.transformer import losses
from slugline_trainer.transformer.objective import Objective, TokenizedExamples
from slugline_trainer.transformer.step_optimizations import skip_unused_tokens

HIDDEN_STATE_WEIGHT = 3


class DistillationObjective(Objective):
    """Matches the teacher's logits, and the output of each of its layers but the last.

    It needs no labels and has no dev rows, so its stage keeps the last weights. It freezes
    `teacher`, and the student's embeddings, which pruning has not changed.
    """

    name = "Distilling"
    learning_rate_key = "compression_learning_rate"

    def __init__(self, student: Network, teacher: Network, task: Task, sequences: TokenIds) -> None:
        no_targets = np.zeros((0, 0), dtype=bool)
        train, dev = TokenizedExamples(sequences, no_targets), TokenizedExamples([], no_targets)
        super().__init__(student, task, train, dev)
        self.teacher = teacher.requires_grad_(False)
        student.model.get_input_embeddings().requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, because dropout would add noise to both sides of the loss."""
        return super().train(False)

    @contextmanager
    def skip_unused_outputs(self) -> Iterator[None]:
        """Within the block, skip the last layer's unused tokens in both networks."""
        with skip_unused_tokens(self.network), skip_unused_tokens(self.teacher):
            yield

    def forward(self, row_indices: IntArray) -> Tensor:
        """Return the mean loss of the sequences at `row_indices`."""
        sequences = [self.train_examples.sequences[index] for index in row_indices]
        ids, mask = self.network.pad_batch(sequences)
        teacher_logits, teacher_states = _run_with_states(self.teacher, ids, mask)
        logits, states = _run_with_states(self.network, ids, mask)
        loss = losses.compute_distillation_loss(
            logits, teacher_logits, binary=self.task.is_multi_label
        )
        token_weights = mask * (HIDDEN_STATE_WEIGHT / max(len(states), 1) / mask.sum())
        for state, teacher_state in zip(states, teacher_states, strict=True):
            errors = (state.float() - teacher_state).square().mean(dim=2)
            loss = loss + (errors * token_weights).sum()
        return loss


def _run_with_states(network: Network, ids: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the fp32 logits, and the output of each layer but the last."""
    with record_inputs(network.model.base_model.encoder.layer[1:]) as states:
        return network(ids, mask).float(), states
