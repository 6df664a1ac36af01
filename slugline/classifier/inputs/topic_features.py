"""Finds a text's LDA topics from a table of each word's LDA topic probabilities."""

from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.inputs.tokenizer import TokenIds

# The padding id. The ids of real LDA topics start at 1.
NO_LDA_TOPIC = 0


def count_words(word_ids: TokenIds, vocabulary_size: int) -> csr_array:
    """Return a sparse matrix of counts, with a row for each text and a column for each word."""
    offsets = np.cumsum([0, *map(len, word_ids)])
    columns = np.fromiter(chain.from_iterable(word_ids), np.int64, offsets[-1])
    ones = np.ones(len(columns), np.float32)
    return csr_array((ones, columns, offsets), (len(word_ids), vocabulary_size))


def get_top_lda_topics(word_ids: TokenIds, topic_table: FloatArray, count: int) -> IntArray:
    """Return the ids of each text's `count` most probable LDA topics, most probable first.

    `topic_table` has a row of P(LDA topic | word) for each word. An LDA topic with no weight in a
    text is replaced by `NO_LDA_TOPIC`.
    """
    # Dividing by the text's length would scale all its weights equally, so it is left out.
    weights = count_words(word_ids, len(topic_table)) @ topic_table
    top_indices = np.argsort(-weights, axis=1, kind="stable")[:, :count]
    top_weights = np.take_along_axis(weights, top_indices, axis=1)
    lda_topic_ids: IntArray = np.where(top_weights > 0, top_indices + 1, NO_LDA_TOPIC)
    return lda_topic_ids
