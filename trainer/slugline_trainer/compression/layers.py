"""Removing attention heads and feed-forward units from BERT layers, and restoring their shapes.

Transformers runs a layer with fewer heads, but cannot load one. A checkpoint therefore stores zeros
in place of the removed weights, and only training and the CPU graph use the smaller matrices.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slugline.classifier.engines.inference_bert import is_supported_bert
from slugline.classifier.networks.network import Network


class Sublayer(NamedTuple):
    """The attention or the feed-forward part of an encoder layer, as a set of removable groups."""

    inputs: list[nn.Linear]
    """The linear layers that compute the activations, with one row for each."""
    output: Any
    """The Transformers module that applies `dense` to the activations, and adds the residual."""
    group_size: int
    """The number of activations that are removed together: a head's width, or 1."""

    @property
    def group_count(self) -> int:
        """The current number of heads or units."""
        return int(self.output.dense.weight.shape[1]) // self.group_size

    @torch.no_grad()
    def keep_groups(self, group_indices: Tensor) -> None:
        """Remove every head or unit that `group_indices` does not list."""
        offsets = torch.arange(self.group_size, device=group_indices.device)
        indices = (group_indices[:, None] * self.group_size + offsets).flatten()
        for linear in self.inputs:
            linear.weight = nn.Parameter(linear.weight[indices])
            linear.bias = nn.Parameter(linear.bias[indices])
        self.output.dense.weight = nn.Parameter(self.output.dense.weight[:, indices].contiguous())

    @torch.no_grad()
    def pad_groups(self, group_count: int) -> None:
        """Append heads or units whose weights are zero, until there are `group_count`."""
        padding = (group_count - self.group_count) * self.group_size
        for linear in self.inputs:
            linear.weight = nn.Parameter(F.pad(linear.weight, (0, 0, 0, padding)))
            linear.bias = nn.Parameter(F.pad(linear.bias, (0, padding)))
        self.output.dense.weight = nn.Parameter(F.pad(self.output.dense.weight, (0, padding)))


def list_sublayers(network: Network) -> list[Sublayer]:
    """Return the attention and then the feed-forward sublayer of each layer of a supported BERT."""
    sublayers = []
    for layer in network.model.base_model.encoder.layer:
        attention = layer.attention.self
        projections = [attention.query, attention.key, attention.value]
        sublayers += [
            Sublayer(projections, layer.attention.output, attention.attention_head_size),
            Sublayer([layer.intermediate.dense], layer.output, 1),
        ]
    return sublayers


def pad_pruned_layers(network: Network) -> Network:
    """Return an equivalent of `network` that Transformers can load: itself, if it is not pruned."""
    if not is_supported_bert(network):
        return network
    config = network.config
    group_counts = [sublayer.group_count for sublayer in list_sublayers(network)]
    head_counts, unit_counts = set(group_counts[::2]), set(group_counts[1::2])
    if (head_counts, unit_counts) == ({config.num_attention_heads}, {config.intermediate_size}):
        return network
    padded = deepcopy(network)
    padded.config.intermediate_size = max(unit_counts)
    for index, sublayer in enumerate(list_sublayers(padded)):
        sublayer.pad_groups(max(unit_counts) if index % 2 else config.num_attention_heads)
    return padded


def remove_layer_padding(network: Network) -> None:
    """Undo `pad_pruned_layers` in place: remove the heads and units that have no effect."""
    for sublayer in list_sublayers(network) if is_supported_bert(network) else []:
        is_used = sublayer.output.dense.weight.any(dim=0).view(sublayer.group_count, -1).any(dim=1)
        if is_used.any() and not is_used.all():
            sublayer.keep_groups(is_used.nonzero()[:, 0])


@contextmanager
def record_inputs(modules: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """Yield a list that receives the first input of each of `modules`, as they are called."""
    recorded: list[Tensor] = []
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(
                module.register_forward_pre_hook(lambda _, inputs: recorded.append(inputs[0]))
            )
        yield recorded
