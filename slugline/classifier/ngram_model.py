"""The first tier: a linear model over hashed n-grams, weighted by TF-IDF."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save_file
from scipy.sparse import coo_array

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray
from slugline.classifier.inputs.ngram_hashing import hash_characters, hash_ngrams

# The vocabulary's hash table has 2 ** SLOT_BITS slots.
SLOT_BITS = 23


def get_hash_slots(hashes: NDArray[np.uint64]) -> IntArray:
    """Return each hash's slot in the vocabulary's hash table: its top `SLOT_BITS` bits."""
    return (hashes >> np.uint64(64 - SLOT_BITS)).view(np.int64)


@dataclass(frozen=True)
class NgramFeatures:
    """The n-gram features of a batch of texts."""

    matrix: coo_array
    """Normalized TF-IDF values, with a row for each text and a column for each known n-gram."""
    known_fractions: FloatArray
    """For each text, the fraction of its informative n-grams that are known; 1 if it has none."""
    script_indices: IntArray
    """For each text, the index of its script in `ngram_hashing.SCRIPTS`."""

    @property
    def unknown_fraction(self) -> float:
        """The mean, over the texts, of the fraction of informative n-grams that are unknown."""
        return float(1 - self.known_fractions.mean()) if len(self.known_fractions) else 0.0


class NgramVocabulary:
    """The hashes of the n-grams seen in training, with their inverse document frequencies.

    A hash table slot holds at most one n-gram. A lookup compares the whole hash, so an unknown
    n-gram that collides with a known one's slot is ignored.
    """

    def __init__(self, hashes: NDArray[np.uint64], idf: FloatArray) -> None:
        self.hashes = hashes
        self.idf = idf
        self._column_by_slot = np.zeros(1 << SLOT_BITS, dtype=np.int32)
        self._column_by_slot[get_hash_slots(hashes)] = np.arange(len(hashes))

    def extract_features(self, texts: Sequence[str]) -> NgramFeatures:
        """Return the TF-IDF features of `texts`, which must already be normalized."""
        text_count = len(texts)
        ngrams = hash_ngrams(texts)
        columns, is_known = self._find_columns(ngrams.hashes)
        # `take` with native-size indices is faster than indexing with a mask or with int32.
        known_indices = np.flatnonzero(is_known)
        rows = ngrams.text_indices.take(known_indices).astype(np.intp)
        columns = columns.take(known_indices)
        values = self.idf.take(columns)
        norms = np.sqrt(np.bincount(rows, values * values, text_count)).astype(np.float32)
        shape = (text_count, len(self.idf))
        matrix = coo_array((values / norms.take(rows), (rows, columns)), shape)

        informative_indices = np.flatnonzero(ngrams.is_informative)
        informative_rows = ngrams.text_indices.take(informative_indices).astype(np.intp)
        is_unknown = ~is_known.take(informative_indices)
        informative_counts = np.bincount(informative_rows, minlength=text_count)
        unknown_counts = np.bincount(informative_rows, is_unknown, text_count)
        known_fractions = 1 - unknown_counts / np.maximum(informative_counts, 1)
        return NgramFeatures(matrix, known_fractions, ngrams.script_indices)

    def contains_prefix(self, prefix: str) -> bool:
        """Return whether the n-grams of `prefix` are all known, whatever text follows it."""
        # The n-grams that extend past the end of `prefix` differ between the two texts.
        hashes = np.intersect1d(hash_ngrams([prefix]).hashes, hash_ngrams([f"{prefix}\0"]).hashes)
        return bool(self._find_columns(hashes)[1].all())

    def get_character_frequencies(self, characters: Sequence[str]) -> list[float]:
        """Return the relative frequency in training of each of `characters`; 0 if it is unknown."""
        columns, is_known = self._find_columns(hash_characters(characters))
        frequencies: list[float] = (np.exp(-self.idf[columns]) * is_known).tolist()
        return frequencies

    def _find_columns(self, hashes: NDArray[np.uint64]) -> tuple[IntArray, BoolArray]:
        """Return the column in each hash's slot, and a mask of the hashes that are known."""
        columns = self._column_by_slot.take(get_hash_slots(hashes)).astype(np.intp)
        return columns, self.hashes.take(columns) == hashes


@dataclass(frozen=True)
class NgramModel:
    """A linear classifier over the features of `vocabulary`."""

    vocabulary: NgramVocabulary
    weights: FloatArray
    """One row for each n-gram of the vocabulary, and one column for each label."""
    bias: FloatArray

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the model that `save` wrote to `path`."""
        tensors = load(path.read_bytes())
        vocabulary = NgramVocabulary(tensors["hashes"], tensors["idf"])
        return cls(vocabulary, tensors["weights"].astype(np.float32), tensors["bias"])

    def save(self, path: Path) -> None:
        """Write the model to `path` as safetensors, with the weights rounded to float16."""
        tensors = {
            "hashes": self.vocabulary.hashes,
            "idf": self.vocabulary.idf,
            "weights": np.ascontiguousarray(self.weights, dtype=np.float16),
            "bias": self.bias,
        }
        save_file(tensors, path)

    def compute_logits(self, features: NgramFeatures) -> FloatArray:
        """Return logits with one row for each text of `features` and one column for each label."""
        products: FloatArray = features.matrix @ self.weights
        return products.reshape(-1, len(self.bias)) + self.bias
