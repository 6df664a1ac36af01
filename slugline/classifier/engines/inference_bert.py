"""An inference-only implementation of the BERT family, for the ONNX export and CUDA graphs.

It computes what Transformers does, with three optimizations:

- The query, key and value projections are one matrix product.
- If the head reads only the classification token, the last layer is computed for that token alone.
- Each residual is added by the matrix product that precedes it (`addmm_`), which then cannot add
  its own bias. So that bias is folded into the layer norm that produces the residual, and the
  linear layers that also read the residual subtract it again.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slugline.classifier.engines.attention import BatchLayout, PackedLayout, PaddedLayout
from slugline.classifier.networks.heads.base import MeanHead, SentenceHead
from slugline.classifier.networks.heads.layers import normalize_vectors
from slugline.classifier.networks.network import EncoderWithHead, Network

BERT_MODEL_TYPES = ("bert", "roberta", "xlm-roberta")


def is_supported_bert(network: Network) -> bool:
    """Return True if `InferenceBert` implements the encoder and the head of `network`."""
    config = network.config
    return (
        config.model_type in BERT_MODEL_TYPES
        and (
            not isinstance(network, EncoderWithHead)
            or isinstance(network.head, MeanHead | SentenceHead)
        )
        and config.hidden_act == "gelu"
        and not getattr(config, "is_decoder", False)
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
    )


def _fold_bias_into_norm(norm: nn.LayerNorm, bias: Tensor) -> nn.LayerNorm:
    """Return a copy of `norm` that also adds `bias` to its output."""
    shifted_norm = deepcopy(norm)
    shifted_norm.bias.data += bias
    return shifted_norm


def _fuse_linear_layers(layers: list[nn.Linear], input_shift: Tensor) -> nn.Linear:
    """Return one layer that maps `x + input_shift` to the concatenated outputs of `layers` on x."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = torch.cat([layer.bias for layer in layers])
    fused = nn.Linear(1, 1)
    fused.weight = nn.Parameter(weight)
    fused.bias = nn.Parameter((bias.float() - weight.float() @ input_shift.float()).to(bias.dtype))
    return fused


def _apply_linear_gelu(linear: nn.Linear, tokens: Tensor) -> Tensor:
    """Return `gelu(linear(tokens))`."""
    if tokens.is_cuda:  # cuBLAS applies GELU's tanh approximation as it writes the product
        return torch._addmm_activation(linear.bias, tokens, linear.weight.T, use_gelu=True)
    return F.gelu(linear(tokens))


class EncoderLayer(nn.Module):
    """The Transformers encoder `layer`, shifted by one layer norm.

    It starts with `input_norm`, which ends the previous layer, and stops before its own last norm.
    With `first_token_only`, it computes an output only for the first token of each slot.
    """

    def __init__(self, input_norm: nn.LayerNorm, layer: Any, *, first_token_only: bool) -> None:
        super().__init__()
        attention = layer.attention.self
        attention_output = layer.attention.output.dense
        feed_forward_output = layer.output.dense
        self.head_count = attention_output.weight.shape[1] // attention.attention_head_size
        self.input_norm = _fold_bias_into_norm(input_norm, attention_output.bias)
        self.first_token_query: nn.Linear | None
        if first_token_only:
            self.first_token_query = _fuse_linear_layers([attention.query], attention_output.bias)
            projections = [attention.key, attention.value]
        else:
            self.first_token_query = None
            projections = [attention.query, attention.key, attention.value]
        self.projection = _fuse_linear_layers(projections, attention_output.bias)
        self.attention_norm = _fold_bias_into_norm(
            layer.attention.output.LayerNorm, feed_forward_output.bias
        )
        self.intermediate = _fuse_linear_layers(
            [layer.intermediate.dense], feed_forward_output.bias
        )
        self.attention_output_weight = attention_output.weight
        self.feed_forward_output_weight = feed_forward_output.weight

    def forward(self, tokens: Tensor, layout: BatchLayout) -> Tensor:
        """Return the output for `tokens`, (tokens, width): a vector for each token or each slot."""
        layout = layout.select_head_count(self.head_count)
        tokens = layout.apply_layer_norm(self.input_norm, tokens)
        projected = self.projection(tokens)
        if self.first_token_query is None:
            context = layout.compute_attention(projected)
        else:
            tokens = F.embedding(layout.first_token_indices.flatten(), tokens)
            queries = self.first_token_query(tokens)
            context = layout.compute_first_token_attention(queries, projected)
        tokens = tokens.addmm_(context, self.attention_output_weight.T)
        tokens = layout.apply_layer_norm(self.attention_norm, tokens)
        activations = _apply_linear_gelu(self.intermediate, tokens)
        return tokens.addmm_(activations, self.feed_forward_output_weight.T)


class InferenceBert(nn.Module):
    """An optimized equivalent of `network`, which must satisfy `is_supported_bert`.

    It shares some weights with `network`. `forward` is exported for a CPU, and `forward_packed`
    runs on a GPU, with the attention and layer norm of `packed_layout_class`.
    """

    @torch.no_grad()
    def __init__(
        self, network: Network, packed_layout_class: type[PackedLayout] = PackedLayout
    ) -> None:
        super().__init__()
        config, encoder = network.config, network.model.base_model
        embeddings, layers = encoder.embeddings, encoder.encoder.layer
        self.packed_layout_class = packed_layout_class
        self.head_count = config.num_attention_heads
        self.word_embeddings = embeddings.word_embeddings
        # RoBERTa's positions start just after its padding id. Every token is in segment 0.
        first_position = 0 if config.model_type == "bert" else config.pad_token_id + 1
        self.position_embeddings = nn.Parameter(
            embeddings.position_embeddings.weight[first_position:]
            + embeddings.token_type_embeddings.weight[0]
        )
        self.uses_mean_pooling = isinstance(getattr(network, "head", None), MeanHead)
        norms = [embeddings.LayerNorm] + [layer.output.LayerNorm for layer in layers]
        self.final_norm = norms[-1]
        self.layers = nn.ModuleList(
            EncoderLayer(
                norm, layer, first_token_only=layer is layers[-1] and not self.uses_mean_pooling
            )
            for norm, layer in zip(norms[:-1], layers, strict=True)
        )
        self.head = _build_head(network)
        self.eval()

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the logits of each row of `ids`, which is one sequence padded on the right."""
        layout = PaddedLayout(ids, mask, self.head_count, self.position_embeddings.dtype)
        return self._compute_logits(layout)

    def forward_packed(self, grid: Tensor) -> Tensor:
        """Return fp32 logits for every slot of a `packing.PackedBatch` grid, even an empty slot."""
        layout = self.packed_layout_class(grid, self.head_count, self.position_embeddings.dtype)
        return self._compute_logits(layout).float()

    def _compute_logits(self, layout: BatchLayout) -> Tensor:
        """Return one row of logits for each slot of `layout`."""
        vectors = self.word_embeddings(layout.ids) + F.embedding(
            layout.positions, self.position_embeddings
        )
        for layer in self.layers:
            vectors = layer(vectors, layout)
        vectors = layout.apply_layer_norm(self.final_norm, vectors)
        if self.uses_mean_pooling:
            vectors = normalize_vectors(layout.sum_tokens_by_slot(vectors))
        logits: Tensor = self.head(vectors)
        return logits


def _build_head(network: Network) -> nn.Module:
    """Return the layers of `network` that map a text's pooled vector to its logits."""
    if isinstance(network, EncoderWithHead):
        return network.output_layer
    model = network.model
    pooler = model.base_model.pooler if network.config.model_type == "bert" else model.classifier
    return nn.Sequential(pooler.dense, nn.Tanh(), network.output_layer)
