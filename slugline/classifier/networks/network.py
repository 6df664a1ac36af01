"""The trainable network: a Transformers encoder or a table of word vectors, under a head."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load, save_file
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForSequenceClassification

from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.heads import base
from slugline.classifier.networks.heads.att_cn_bilstm import AttCnBilstmHead
from slugline.classifier.networks.heads.base import EncoderOutput, MeanHead, SentenceHead
from slugline.classifier.networks.heads.dpcnn_rgru import DpcnnRgruHead
from slugline.classifier.networks.heads.label_graph import LabelGraphHead
from slugline.classifier.networks.heads.layers import compute_masked_mean
from slugline.classifier.networks.word_vectors import WordVectors
from slugline.errors import InvalidCheckpointError
from slugline_schemas.manifest import Head, HeadOptions

HEAD_FILE = "head.safetensors"
# By the name that a manifest gives. The "transformers" head is `TransformersClassifier`.
HEAD_CLASSES: dict[str, type[base.Head]] = {
    "mean": MeanHead,
    "sentence": SentenceHead,
    "dpcnn-rgru": DpcnnRgruHead,
    "att-cn-bilstm": AttCnBilstmHead,
    "label-graph": LabelGraphHead,
}

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
# cuDNN's attention builds a plan for each new shape, and nearly every batch has a new shape.
torch.backends.cuda.enable_cudnn_sdp(False)


class Network(nn.Module, ABC):
    """A module that maps `ids` and `mask`, each (batch, length), to (batch, labels) logits.

    Padding does not affect the logits. `model` is the underlying Transformers model.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.config = model.config
        self.config.use_cache = False
        self.is_xlnet = self.config.model_type == "xlnet"
        if self.is_xlnet:
            self.config.use_mems_eval = False
            self.config.use_mems_train = False

    @property
    def is_left_padded(self) -> bool:
        """Whether padding must come before the tokens."""
        return False

    @property
    def output_layer(self) -> nn.Linear:
        """The linear layer that produces the logits."""
        encoder_modules = set(self.model.base_model.modules())
        head_layers = [
            module
            for module in self.modules()
            if isinstance(module, nn.Linear) and module not in encoder_modules
        ]
        return head_layers[-1]

    @abstractmethod
    def forward_with_encoding(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, EncoderOutput]:
        """Return the logits, and the encoder's output from which they were computed."""

    @abstractmethod
    def compute_text_vectors(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return, for each text, the one vector from which it is classified."""

    def run_encoder(
        self, ids: Tensor, mask: Tensor, segment_ids: Tensor | None = None
    ) -> EncoderOutput:
        """Return the encoder's output, without running the head.

        `segment_ids` tells the two texts of a pair apart. An encoder that has no segment
        embeddings ignores it.
        """
        has_segments = self.is_xlnet or getattr(self.config, "type_vocab_size", 0) > 1
        inputs = {"input_ids": ids, "attention_mask": mask}
        if has_segments and segment_ids is not None:
            inputs["token_type_ids"] = segment_ids
        output = self.model.base_model(**inputs)
        return self._build_encoder_output(output.last_hidden_state, mask.bool())

    def save(self, directory: Path) -> None:
        """Write the configuration and the weights to `directory`, for `load_network` to read."""
        self.model.save_pretrained(directory)

    def pad_batch(self, sequences: TokenIds) -> tuple[Tensor, Tensor]:
        """Pad `sequences` to the longest, and return `ids` and `mask` on the network's device."""
        width = max(map(len, sequences))
        pad_id = self.config.pad_token_id or 0
        batch = TokenBatch.from_sequences(sequences)
        ids_and_mask = batch.pad_rows(width, pad_id, pad_left=self.is_left_padded)
        ids, mask = torch.from_numpy(ids_and_mask).to(self.model.device)
        return ids, mask

    def _build_encoder_output(self, tokens: Tensor, mask: Tensor) -> EncoderOutput:
        """Return the token vectors with the classification token's vector and the others' mean."""
        if isinstance(self.model, WordVectors):  # it has no classification token
            mean = compute_masked_mean(tokens, mask)
            return EncoderOutput(tokens, mask, mean, mean)
        # The classification token is the last token in XLNet, and the first in other encoders.
        token_numbers = mask.long().cumsum(dim=1)
        classification_number = token_numbers[:, -1:] if self.is_xlnet else 1
        is_classification_token = mask & (token_numbers == classification_number)
        sentence = compute_masked_mean(tokens, is_classification_token)
        word_mean = compute_masked_mean(tokens, mask & ~is_classification_token)
        return EncoderOutput(tokens, mask, sentence, word_mean)


class TransformersClassifier(Network):
    """An encoder with its standard Transformers head. Transformers loads its files unchanged."""

    @property
    def is_left_padded(self) -> bool:
        """True for XLNet, whose head expects the classification token in the last column."""
        return bool(self.is_xlnet)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the logits."""
        logits: Tensor = self.model(input_ids=ids, attention_mask=mask).logits
        return logits

    def forward_with_encoding(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, EncoderOutput]:
        """Return the logits, and the output of the encoder's last layer."""
        # `output_hidden_states` installs hooks that cannot be pickled for another process.
        outputs = []
        with self.model.base_model.register_forward_hook(
            lambda _module, _inputs, output: outputs.append(output)
        ):
            logits = self(ids, mask)
        return logits, self._build_encoder_output(outputs[0].last_hidden_state, mask.bool())

    def compute_text_vectors(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the vector of each text's classification token."""
        return self.run_encoder(ids, mask).sentence


class EncoderWithHead(Network):
    """An encoder under one of `HEAD_CLASSES`.

    It always pads on the right, which also suits XLNet, because XLNet's positions are relative.
    """

    def __init__(self, model: Any, head: Head, options: HeadOptions) -> None:
        super().__init__(model)
        self.head = HEAD_CLASSES[head](self.config.hidden_size, self.config.num_labels, options)

    @property
    def output_layer(self) -> nn.Linear:
        """The head's linear layer, which produces the logits."""
        return self.head.linear

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return the logits."""
        logits, _ = self.forward_with_encoding(ids, mask)
        return logits

    def forward_with_encoding(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, EncoderOutput]:
        """Return the logits, and the encoder's output that the head received."""
        encoder_output = self._encode_with_lda_topics(ids, mask)
        return self.head(encoder_output), encoder_output

    def compute_text_vectors(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return, for each text, the vector that the head passes to its linear layer."""
        return self.head.pool_tokens(self._encode_with_lda_topics(ids, mask))

    def save(self, directory: Path) -> None:
        """Write the encoder to `directory`, and the head's weights to `HEAD_FILE` inside it."""
        super().save(directory)
        # Cloned, because an LSTM's weights share one buffer, which safetensors rejects.
        weights = {name: tensor.clone() for name, tensor in self.head.state_dict().items()}
        save_file(weights, directory / HEAD_FILE)

    def _encode_with_lda_topics(self, ids: Tensor, mask: Tensor) -> EncoderOutput:
        """Run the encoder on the token ids, and attach the LDA topic ids that precede them."""
        prefix_length = self.head.lda_topic_prefix_length
        if not prefix_length:
            return self.run_encoder(ids, mask)
        encoder_output = self.run_encoder(ids[:, prefix_length:], mask[:, prefix_length:])
        return encoder_output._replace(lda_topic_ids=ids[:, :prefix_length])


def load_pretrained_network(
    source: str | Path, head: Head, options: HeadOptions | None = None, **config: Any
) -> tuple[Network, list[str]]:
    """Load a Transformers model in fp32 under `head`, in evaluation mode.

    `source` is a directory or a model name, and `config` is passed to `from_pretrained`, which may
    block on a download. Return the network, and the names of the model's weights that `source`
    lacks. Those weights, and any head of `HEAD_CLASSES`, are randomly initialized.
    """
    auto_class: Any = AutoModelForSequenceClassification if head == "transformers" else AutoModel
    model, loading_info = auto_class.from_pretrained(
        source,
        dtype=torch.float32,
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
        **config,
    )
    # The weights are memory-mapped, so without a copy a change to the file would change the model.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    if head == "transformers":
        network: Network = TransformersClassifier(model)
    else:
        network = EncoderWithHead(model, head, options or HeadOptions())
    return network.eval(), sorted(loading_info["missing_keys"])


def load_network(directory: Path, head: Head, options: HeadOptions | None = None) -> Network:
    """Load the trained network that `Network.save` wrote to `directory`.

    Raises `InvalidCheckpointError` if a weight of the Transformers model is missing.
    """
    network, missing_weights = load_pretrained_network(
        directory, head, options, use_safetensors=True
    )
    if missing_weights:
        raise InvalidCheckpointError(
            f"The checkpoint lacks the weights {missing_weights[0]}. Train it again."
        )
    if isinstance(network, EncoderWithHead):
        network.head.load_state_dict(load((directory / HEAD_FILE).read_bytes()))
    return network
