"""Triton kernels for attention and layer normalization.

These are the two steps in which torch's own kernels are far below a GPU's memory bandwidth.
"""

import math

import triton
import triton.language as tl
from torch import Tensor, nn

from slugline.classifier.engines.attention import PackedLayout


@triton.jit
def _attention_kernel(
    projected: tl.tensor,
    slots: tl.tensor,
    output: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    ROW_WIDTH: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """Write one attention head's output for one packed row, which is short enough to need no loop.

    A token attends only to tokens of the same slot. `SCALE` includes log2(e), for `exp2`.
    """
    tokens = tl.program_id(1) * ROW_WIDTH + tl.arange(0, ROW_WIDTH)
    columns = tl.program_id(0) * HEAD_WIDTH + tl.arange(0, HEAD_WIDTH)
    pointers = projected + tokens[:, None] * 3 * WIDTH + columns[None, :]
    query, key, value = tl.load(pointers), tl.load(pointers + WIDTH), tl.load(pointers + 2 * WIDTH)
    slot = tl.load(slots + tokens)
    scores = tl.where(slot[:, None] == slot[None, :], tl.dot(query, tl.trans(key)) * SCALE, -1e30)
    weights = tl.exp2(scores - tl.max(scores, 1)[:, None])
    context = tl.dot(weights.to(value.dtype), value) / tl.sum(weights, 1)[:, None]
    tl.store(output + tokens[:, None] * WIDTH + columns[None, :], context.to(value.dtype))


@triton.jit
def _layer_norm_kernel(
    tokens: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    """Write the layer normalization of one token's vector, computed in fp32."""
    columns = tl.arange(0, BLOCK_SIZE)
    mask, offsets = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    vector = tl.load(tokens + offsets, mask, 0.0).to(tl.float32)
    centered = tl.where(mask, vector - tl.sum(vector) / WIDTH, 0.0)
    normalized = centered * tl.rsqrt(tl.sum(centered * centered) / WIDTH + EPSILON)
    scaled = normalized * tl.load(weight + columns, mask) + tl.load(bias + columns, mask)
    tl.store(output + offsets, scaled, mask)


class FusedLayout(PackedLayout):
    """A `PackedLayout` that uses the Triton kernels."""

    def apply_layer_norm(self, norm: nn.LayerNorm, tokens: Tensor) -> Tensor:
        """Return `norm(tokens)`, computed by the Triton kernel."""
        token_count, width = tokens.shape
        output = tokens.new_empty(token_count, width)
        block_size = triton.next_power_of_2(width)
        tokens = tokens.contiguous()
        _layer_norm_kernel[(token_count,)](
            tokens, norm.weight, norm.bias, output, width, block_size, norm.eps, num_warps=2
        )
        return output

    def compute_attention(self, projected: Tensor) -> Tensor:
        """Return each token's attention output. Uses torch for shapes that the kernel lacks."""
        row_count, row_width = self.slots.shape
        width = projected.shape[1] // 3
        head_width = width // self.head_count
        if row_width not in (64, 128) or head_width not in (16, 32, 64):
            return super().compute_attention(projected)
        output = projected.new_empty(len(projected), width)
        scale = math.log2(math.e) / head_width**0.5
        _attention_kernel[(self.head_count, row_count)](
            projected, self.slots, output, width, head_width, row_width, scale
        )
        return output
