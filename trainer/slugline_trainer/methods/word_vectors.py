"""Word vectors for the `word2vec` backbone, learned from the training texts.

Skip-gram word2vec implicitly factorizes a matrix of pointwise mutual information, or PMI (Levy and
Goldberg, 2014). This module factorizes that matrix directly, with a truncated SVD.
"""

from itertools import chain

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from slugline.classifier.arrays import FloatArray
from slugline.classifier.inputs.tokenizer import TokenIds

WINDOW_SIZE = 5
# As in word2vec's negative sampling. Without it, PMI overrates rare context words.
CONTEXT_SMOOTHING_EXPONENT = 0.75
# Small enough that training can still move a vector far.
STANDARD_DEVIATION = 0.2


def learn_word_vectors(texts: TokenIds, vocabulary_size: int, width: int, seed: int) -> FloatArray:
    """Return a `(vocabulary_size, width)` table in which words with similar contexts are close.

    The same `seed` gives the same table. A word that never has a neighbour gets a row of zeros.
    """
    vectors = np.zeros((vocabulary_size, width), dtype=np.float32)
    counts = count_cooccurrences(texts, vocabulary_size)
    word_ids = np.flatnonzero(counts.sum(axis=1))
    if len(word_ids) < 2:
        return vectors
    pmi = _compute_positive_pmi(counts[word_ids][:, word_ids])
    rank = min(width, len(word_ids))
    left_vectors, singular_values, _ = randomized_svd(pmi, rank, random_state=seed)
    learned = normalize(left_vectors * np.sqrt(singular_values))
    learned -= learned.mean(axis=0)
    vectors[word_ids, :rank] = learned * STANDARD_DEVIATION / max(learned.std(), 1e-9)
    return vectors


def count_cooccurrences(texts: TokenIds, vocabulary_size: int) -> sparse.csr_array:
    """Return a symmetric matrix of how often two words are within `WINDOW_SIZE` in one text.

    As in word2vec, a pair's weight falls linearly with its distance, from 1 for adjacent words.
    """
    word_ids = np.fromiter(chain.from_iterable(texts), np.int32)
    text_indices = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    shape = (vocabulary_size, vocabulary_size)
    counts = sparse.csr_array(shape, dtype=np.float64)
    for distance in range(1, WINDOW_SIZE + 1):
        in_same_text = text_indices[:-distance] == text_indices[distance:]
        pairs = (word_ids[:-distance][in_same_text], word_ids[distance:][in_same_text])
        weights = np.full(in_same_text.sum(), (WINDOW_SIZE + 1 - distance) / WINDOW_SIZE)
        counts += sparse.csr_array((weights, pairs), shape)
    return counts + counts.T


def _compute_positive_pmi(counts: sparse.csr_array) -> sparse.csr_array:
    """Return max(0, log(P(context | word) / P(context))), with a row for each word."""
    word_totals = counts.sum(axis=1)
    context_probabilities = word_totals**CONTEXT_SMOOTHING_EXPONENT
    context_probabilities /= context_probabilities.sum()
    pairs = counts.tocoo()
    pmi = np.log(pairs.data / word_totals[pairs.row] / context_probabilities[pairs.col])
    return sparse.csr_array((np.maximum(pmi, 0).astype(np.float32), pairs.coords), counts.shape)
