"""Tang and Liu's head: a pyramid of convolutions and a recurrent branch, fused by attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slugline.classifier.networks.heads.base import EncoderOutput, Head
from slugline.classifier.networks.heads.layers import (
    MASKED_SCORE,
    AdditiveAttentionScorer,
    Convolution,
    compute_masked_max,
    fill_padding,
)
from slugline_schemas.manifest import HeadOptions

REGION_KERNEL_SIZES = (1, 3, 5)
# The original DPCNN downsamples until one position is left, which would make the network's depth
# depend on the padding.
DOWNSAMPLING_STEPS = 4


class ResidualBlock(nn.Module):
    """Two convolutions, each preceded by a ReLU, with a residual connection around them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Convolution(width, width, 3)
        self.second = Convolution(width, width, 3)

    def forward(self, vectors: Tensor, mask: Tensor) -> Tensor:
        """Return `vectors` plus the output of the two convolutions."""
        output: Tensor = vectors + self.second(self.first(vectors.relu(), mask).relu(), mask)
        return output


def downsample_positions(vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Max-pool `vectors` with window 3 and stride 2. Return them and `mask` at half the length."""
    channels_first = fill_padding(vectors, mask, MASKED_SCORE).transpose(1, 2)
    pooled = F.max_pool1d(channels_first, 3, 2, padding=1)
    return pooled.transpose(1, 2), mask[:, ::2]


class Dpcnn(nn.Module):
    """A deep pyramid CNN: region convolutions, then residual blocks at decreasing lengths."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(input_width, width)
        self.regions = nn.ModuleList(
            Convolution(width, width, kernel_size) for kernel_size in REGION_KERNEL_SIZES
        )
        self.equal = ResidualBlock(width)  # the block that runs at the full length
        self.blocks = nn.ModuleList(ResidualBlock(width) for _ in range(DOWNSAMPLING_STEPS))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return one vector for each text: the maximum over the last block's positions."""
        projected = self.narrow(tokens)
        vectors = self.equal(sum(region(projected, mask) for region in self.regions), mask)
        for block in self.blocks:
            vectors, mask = downsample_positions(vectors, mask)
            vectors = block(vectors, mask)
        return compute_masked_max(vectors, mask)


def _run_recurrence(projected_inputs: Tensor, state_weight: Tensor, tanh_gates: bool) -> Tensor:
    """Return the GRU's state at each position.

    The last dimension of `projected_inputs` and of `state_weight` holds the terms of the reset
    gate, the update gate and the candidate state, in that order.
    """
    width = state_weight.shape[0]
    state = torch.zeros_like(projected_inputs[:, 0, :width])
    states = []
    for step in range(projected_inputs.shape[1]):
        input_terms, state_terms = projected_inputs[:, step], state @ state_weight
        gates = input_terms[:, : 2 * width] + state_terms[:, : 2 * width]
        gates = gates.tanh() if tanh_gates else gates.sigmoid()
        reset, update = gates[:, :width], gates[:, width:]
        candidate = (input_terms[:, 2 * width :] + reset * state_terms[:, 2 * width :]).tanh()
        # Without abs(), a negative gate makes 1 - update exceed 1, and the state grows with length.
        state = update * state + (1 - update.abs()) * candidate
        states.append(state)
    return torch.stack(states, dim=1)


class Rgru(nn.Module):
    """A GRU whose gates use tanh if `tanh_gates`, and otherwise sigmoid. States stay in [-1, 1]."""

    def __init__(self, input_width: int, width: int, *, tanh_gates: bool) -> None:
        super().__init__()
        self.tanh_gates = tanh_gates
        # `given` is the input-to-hidden layer, and `carried` the hidden-to-hidden weight.
        self.given = nn.Linear(input_width, 3 * width)
        self.carried = nn.Parameter((torch.rand(width, 3 * width) * 2 - 1) / width**0.5)

    def compute_states(self, tokens: Tensor) -> Tensor:
        """Return the state after each token, as (batch, length, width)."""
        states: Tensor = _run_recurrence(self.given(tokens), self.carried, self.tanh_gates)
        return states

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return one vector for each text: the element-wise maximum of its states."""
        return compute_masked_max(self.compute_states(tokens), mask)


class Fusion(nn.Module):
    """Averages several vectors, weighted by attention if `attention` is True."""

    def __init__(self, width: int, *, attention: bool) -> None:
        super().__init__()
        self.scoring = AdditiveAttentionScorer(width) if attention else None

    def forward(self, vectors: list[Tensor]) -> Tensor:
        """Return the weighted mean of `vectors`, each of which is (batch, width)."""
        stacked = torch.stack(vectors, dim=1)
        if self.scoring is None:
            return stacked.mean(dim=1)
        fused: Tensor = (self.scoring(stacked).softmax(dim=1)[..., None] * stacked).sum(dim=1)
        return fused


class DpcnnRgruHead(Head):
    """Fuses a DPCNN branch with an RGRU branch, and the result with the sentence vector."""

    def __init__(self, width: int, label_count: int, options: HeadOptions) -> None:
        super().__init__(width, label_count, options)
        branch_width = options.head_width
        self.branches = nn.ModuleList()
        if options.convolution:
            self.branches.append(Dpcnn(width, branch_width))
        if options.recurrence:
            self.branches.append(Rgru(width, branch_width, tanh_gates=options.tanh_gates))
        self.norms = nn.ModuleList(nn.LayerNorm(branch_width) for _ in self.branches)
        self.deep = Fusion(branch_width, attention=options.attention)  # fuses the branches
        self.widen = nn.Linear(branch_width, width)
        self.whole = Fusion(width, attention=options.attention)  # adds the sentence vector

    def pool_tokens(self, encoder_output: EncoderOutput) -> Tensor:
        """Return, for each text, the fusion of the branches' features and the sentence vector."""
        features = [
            norm(branch(encoder_output.tokens, encoder_output.mask))
            for branch, norm in zip(self.branches, self.norms, strict=True)
        ]
        fused: Tensor = self.whole([self.widen(self.deep(features)), encoder_output.sentence])
        return fused
