"""Whole-word tokenization, for word vectors and the topic model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import orjson
from tokenizers import Tokenizer
from tokenizers.models import Unigram

# The Han characters, as a range for a regular expression's character class.
HAN_RANGE = "\u3400-\u9fff"
# A word in a script that separates words with spaces.
SPACED_WORD = re.compile(rf"[^\W_{HAN_RANGE}]+")
UNKNOWN_WORD_ID = 0


def mark_words(text: str) -> str:
    """Return `text` in lower case, with each non-Han word in angle brackets.

    The brackets stop the tokenizer from splitting a word into shorter known words.
    """
    return SPACED_WORD.sub(r"<\g<0>>", text.lower())


class WordTokenizer:
    """Splits a text into its most probable sequence of known words.

    It is a unigram model, so a worker needs no Chinese word segmenter. `scored` lists each word,
    as `mark_words` writes it, with its log-probability. A word's id is its index, and the first
    entry stands for unknown words. Ids below `first_kept` are stop words, which take part in the
    segmentation and are then dropped. The two parameter names are the keys of the stored file.
    """

    def __init__(self, scored: Sequence[tuple[str, float]], first_kept: int) -> None:
        self.scored = [(word, score) for word, score in scored]
        self.first_kept = first_kept
        self._tokenizer = Tokenizer(Unigram(self.scored, UNKNOWN_WORD_ID))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the tokenizer that `save` wrote to `path`."""
        return cls(**orjson.loads(path.read_bytes()))

    def save(self, path: Path) -> None:
        """Write the vocabulary to `path` as JSON."""
        path.write_bytes(orjson.dumps({"scored": self.scored, "first_kept": self.first_kept}))

    def __len__(self) -> int:
        """Return the size of the vocabulary, including the stop words."""
        return len(self.scored)

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the word ids of each of `texts`, without stop words and unknown words."""
        encodings = self._tokenizer.encode_batch_fast([mark_words(text) for text in texts])
        return [
            [word_id for word_id in encoding.ids if word_id >= self.first_kept]
            for encoding in encodings
        ]

    def get_spelling(self, word_id: int) -> str:
        """Return the word that has `word_id`, without the brackets that `mark_words` adds."""
        return self.scored[word_id][0].strip("<>")
