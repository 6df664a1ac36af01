"""Builds the id sequences that a checkpoint's network takes as input."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from slugline import checkpoint
from slugline.classifier.inputs.fast_tokenizer import load_tokenizer
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.inputs.topic_features import get_top_lda_topics
from slugline.classifier.inputs.words import UNKNOWN_WORD_ID, WordTokenizer
from slugline_schemas.manifest import Architecture


class InputEncoder:
    """Encodes texts for the network of the checkpoint in `directory`.

    A sequence holds subword ids or word ids, as `architecture` specifies. For the label-graph
    head, the text's LDA topic ids come first. Training and every engine use this class, and
    threads may share an instance.
    """

    def __init__(self, directory: Path, architecture: Architecture) -> None:
        self._max_tokens = architecture.max_tokens
        self._topics_per_text = architecture.head_options.topics_per_text
        self._topic_table = None
        self._subword_tokenizer = None
        uses_lda_topics = architecture.head == "label-graph"
        if architecture.whole_words or uses_lda_topics:
            self._word_tokenizer = WordTokenizer.load(directory / checkpoint.WORDS_FILE)
        if uses_lda_topics:
            topic_model = load((directory / checkpoint.TOPIC_MODEL_FILE).read_bytes())
            self._topic_table = topic_model["table"].astype("float32")
        if architecture.whole_words:
            self._unknown_ids = [UNKNOWN_WORD_ID]
        else:
            self._subword_tokenizer = load_tokenizer(
                directory / checkpoint.TOKENIZER_FILE,
                architecture.max_tokens,
                lowercase=architecture.lowercase,
            )
            unknown_ids = map(self._subword_tokenizer.get_token_id, ("[UNK]", "<unk>"))
            self._unknown_ids = [token_id for token_id in unknown_ids if token_id is not None]

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of `encode_batch` as one list for each of `texts`."""
        return self.encode_batch(texts).to_sequences()

    def encode_batch(self, texts: Sequence[str]) -> TokenBatch:
        """Return the network's input ids for `texts`, which must already be normalized."""
        batch = self._tokenize_texts(texts)
        if self._topic_table is None:
            return batch
        word_ids = self._word_tokenizer(texts)
        prefixes = get_top_lda_topics(word_ids, self._topic_table, self._topics_per_text)
        return batch.surround_rows(prefixes, np.empty(0, dtype=np.int32))

    def compute_unknown_fraction(self, texts: Sequence[str]) -> float:
        """Return the fraction of the tokens of `texts` that are the unknown token."""
        ids = self._tokenize_texts(texts).ids
        return int(np.isin(ids, self._unknown_ids).sum()) / max(len(ids), 1)

    def _tokenize_texts(self, texts: Sequence[str]) -> TokenBatch:
        """Return each text's subword or word ids. A text with no known word gets one unknown id."""
        if self._subword_tokenizer is not None:
            return self._subword_tokenizer.encode_batch(texts)
        sequences = [word_ids or [UNKNOWN_WORD_ID] for word_ids in self._word_tokenizer(texts)]
        return TokenBatch.from_sequences(sequences).truncate_rows(self._max_tokens)
