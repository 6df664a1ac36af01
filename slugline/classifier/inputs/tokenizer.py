"""Subword tokenization with the reference library, shared by training and every engine."""

from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

from slugline.classifier.inputs.token_batch import TokenBatch

# A batch: one sequence of token ids for each text.
type TokenIds = Sequence[Sequence[int]]


def load_reference_tokenizer(path: Path, max_tokens: int) -> Tokenizer:
    """Load the `tokenizer.json` at `path`, set to truncate to `max_tokens` and not to pad."""
    tokenizer: Tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    tokenizer.encode_special_tokens = True  # "[SEP]" in a headline is ordinary text
    return tokenizer


class SubwordTokenizer:
    """The reference tokenizer for a `tokenizer.json` file, which defines each text's ids.

    Its settings never change after loading, so threads may share it.
    """

    def __init__(self, path: Path, max_tokens: int, *, lowercase: bool) -> None:
        self._lowercase = lowercase
        self._tokenizer = load_reference_tokenizer(path, max_tokens)

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each of `texts`, including the model's special tokens."""
        encodings = self._tokenizer.encode_batch_fast(self._apply_casing(texts))
        return [encoding.ids for encoding in encodings]

    def get_token_id(self, token: str) -> int | None:
        """Return the id of `token`, or None if it is not in the vocabulary."""
        token_id: int | None = self._tokenizer.token_to_id(token)
        return token_id

    def encode_batch(self, texts: Sequence[str]) -> TokenBatch:
        """Return the token ids of `texts` as flat arrays, including the model's special tokens."""
        return TokenBatch.from_sequences(self(texts))

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> tuple[TokenIds, TokenIds]:
        """Encode each pair of texts as one sequence. Return the token ids and the segment ids."""
        cased_pairs = [tuple(self._apply_casing(pair)) for pair in pairs]
        encodings = self._tokenizer.encode_batch_fast(cased_pairs)
        token_ids = [encoding.ids for encoding in encodings]
        segment_ids = [encoding.type_ids for encoding in encodings]
        return token_ids, segment_ids

    def _apply_casing(self, texts: Sequence[str]) -> list[str]:
        """Return `texts`, in lower case if the vocabulary is lower case."""
        return [text.lower() for text in texts] if self._lowercase else list(texts)
