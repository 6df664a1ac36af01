"""Structured pruning: keeping the heads and units that matter most, and refitting their outputs."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, OneHotCategorical
from torch.nn import functional as F

from slugline.classifier.networks.network import Network
from slugline.classifier.tasks import Task
from slugline.progress import Progress
from slugline_trainer.compression.layers import Sublayer, list_sublayers, record_inputs
from slugline_trainer.transformer import losses

Batch = tuple[Tensor, Tensor]
"""The `ids` and `mask` that `Network.pad_batch` returns."""

# Of a fraction f of the weights, f ** this is the fraction of the heads. Attention is a third of a
# layer's weights, and loses more accuracy for each weight removed.
HEAD_FRACTION_EXPONENT = 0.75
# Unit counts are multiples of this, which suits the matrix kernels.
UNIT_COUNT_STEP = 32
# The ridge penalty, as a fraction of the mean diagonal element of the Gram matrix.
RIDGE_PENALTY = 0.01


def prune_network(
    teacher: Network, size: float, batches: Sequence[Batch], task: Task, progress: Progress
) -> Network:
    """Return a copy of `teacher` whose layers keep about the fraction `size` of their weights.

    `teacher` is a supported BERT in evaluation mode, on the device of `batches`.
    """
    scores = _measure_importance(teacher, batches, task, progress)
    head_fraction = min(size**HEAD_FRACTION_EXPONENT, 2 * size)
    unit_fraction = (3 * size - head_fraction) / 2
    student = deepcopy(teacher)
    sublayers = list_sublayers(student)
    for start, fraction, step in ((0, head_fraction, 1), (1, unit_fraction, UNIT_COUNT_STEP)):
        kept_indices = select_groups(scores[start::2], fraction, step)
        for sublayer, indices in zip(sublayers[start::2], kept_indices, strict=True):
            sublayer.keep_groups(indices)
    _refit_outputs(student, teacher, batches, progress)
    return student


def select_groups(scores: Sequence[Tensor], fraction: float, step: int) -> list[Tensor]:
    """Return, for each layer, the indices of the groups among the top `fraction` of all `scores`.

    Each layer keeps a positive multiple of `step`, or all of its groups. The last layer, which
    serving computes for one token only, does not compete with the others and keeps `fraction`.
    """
    counts = [fraction * len(scores[-1])]
    if len(scores) > 1:
        min_score = torch.cat(list(scores[:-1])).quantile(1 - fraction)
        counts = [*(float((layer >= min_score).sum()) for layer in scores[:-1]), *counts]
    return [
        layer.topk(min(len(layer), max(1, round(count / step)) * step)).indices.sort().values
        for layer, count in zip(scores, counts, strict=True)
    ]


def _measure_importance(
    network: Network, batches: Sequence[Batch], task: Task, progress: Progress
) -> list[Tensor]:
    """Return, for each sublayer, a first-order estimate of the effect of removing each group.

    The loss is against labels sampled from the network's own softened output. Its gradient against
    the true labels would be near zero on the rows that the network has memorized.
    """
    sublayers = list_sublayers(network)
    device = network.model.device
    scores = [torch.zeros(sublayer.group_count, device=device) for sublayer in sublayers]
    distribution: Any = Bernoulli if task.is_multi_label else OneHotCategorical
    for batch_index, batch in enumerate(batches):
        progress.report("Ranking heads and units", batch_index, len(batches))
        with record_inputs([sublayer.output.dense for sublayer in sublayers]) as activations:
            logits = network(*batch) / losses.DISTILLATION_TEMPERATURE
        targets = distribution(logits=logits.detach()).sample()
        loss = losses.compute_cross_entropy(logits, targets, binary=task.is_multi_label)
        gradients = torch.autograd.grad(loss * len(logits), activations)
        for total, activation, gradient in zip(scores, activations, gradients, strict=True):
            effects = (activation.detach() * gradient).sum(dim=1)
            total += effects.view(len(logits), len(total), -1).sum(dim=2).abs().sum(dim=0)
    return scores


@torch.no_grad()
def _refit_outputs(
    student: Network, teacher: Network, batches: Sequence[Batch], progress: Progress
) -> None:
    """Refit each sublayer's output layer so that its sum with the residual is near the teacher's.

    The sublayers are fitted in order, so each one also corrects the error of those below it.
    """
    masks = [mask.bool() for _, mask in batches]
    student_states = [teacher.model.base_model.embeddings(ids) for ids, _ in batches]
    teacher_states = list(student_states)
    pairs = list(zip(list_sublayers(student), list_sublayers(teacher), strict=True))
    for index, (sublayer, teacher_sublayer) in enumerate(pairs):
        progress.report("Pruning", index, len(pairs))
        activations, targets = [], []
        for batch_index, mask in enumerate(masks):
            state = teacher_states[batch_index]
            total = state + teacher_sublayer.output.dense(
                _compute_activations(teacher_sublayer, state, mask)
            )
            teacher_states[batch_index] = teacher_sublayer.output.LayerNorm(total)
            activations.append(_compute_activations(sublayer, student_states[batch_index], mask))
            targets.append((total - student_states[batch_index])[mask])
        inputs = [values[mask] for values, mask in zip(activations, masks, strict=True)]
        _fit_ridge_update(sublayer.output.dense, torch.cat(inputs), torch.cat(targets))
        student_states = list(map(sublayer.output, activations, student_states))


def _compute_activations(sublayer: Sublayer, state: Tensor, mask: Tensor) -> Tensor:
    """Return the activations of `sublayer` for `state`, which is (batch, length, width)."""
    projections = [linear(state) for linear in sublayer.inputs]
    if len(projections) == 1:
        return F.gelu(projections[0])
    query, key, value = (
        part.unflatten(2, (-1, sublayer.group_size)).transpose(1, 2) for part in projections
    )
    context = F.scaled_dot_product_attention(query, key, value, mask[:, None, None])
    return context.transpose(1, 2).flatten(2)


def _fit_ridge_update(linear: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    """Fit `linear` to `targets` by least squares, with a penalty on changing its weights."""
    residuals = targets - linear(inputs)
    inputs = F.pad(inputs, (0, 1), value=1)
    gram = inputs.T @ inputs
    gram.diagonal().add_(RIDGE_PENALTY * gram.diagonal().mean())
    update = torch.linalg.solve(gram, inputs.T @ residuals)
    linear.weight.add_(update[:-1].T)
    linear.bias.add_(update[-1])
