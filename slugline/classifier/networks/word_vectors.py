"""A table of word vectors that Transformers saves and loads like any other encoder."""

from typing import Any

from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from slugline.classifier.inputs.words import UNKNOWN_WORD_ID


class WordVectorsConfig(PreTrainedConfig):
    """The Transformers configuration of `WordVectors`: the shape of its table."""

    model_type = "slugline-word-vectors"
    vocab_size: int = 1
    hidden_size: int = 1
    pad_token_id: int = UNKNOWN_WORD_ID


class WordVectors(PreTrainedModel):
    """An encoder that is only an embedding table, so a word's vector ignores its context."""

    config_class = WordVectorsConfig

    def __init__(self, config: WordVectorsConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.dropout = nn.Dropout(0)
        self.post_init()  # type: ignore[no-untyped-call]

    def forward(self, input_ids: Tensor, **_: Any) -> BaseModelOutput:
        """Return the vector of each of `input_ids` as `last_hidden_state`."""
        return BaseModelOutput(last_hidden_state=self.dropout(self.embeddings(input_ids)))


AutoConfig.register(WordVectorsConfig.model_type, WordVectorsConfig)
AutoModel.register(WordVectorsConfig, WordVectors)
