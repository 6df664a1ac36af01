"""The edges of the graph of LDA topics and labels that the `label-graph` head uses."""

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.inputs.topic_features import NO_LDA_TOPIC, count_words, get_top_lda_topics
from slugline_trainer.methods.topic_model import iterate_windows
from slugline_trainer.recipe import Recipe

WINDOW_SIZE = 20
MIN_COSINE_SIMILARITY = 0.05


def compute_graph_edges(
    texts: TokenIds, targets: BoolArray, topic_table: FloatArray, recipe: Recipe
) -> FloatArray:
    """Return the symmetric edge weights between the nodes of `LabelGraphHead`.

    The nodes are "no topic", the LDA topics and the labels; a text's nodes are its labels and its
    top LDA topics. An edge's weight is the positive PMI of its nodes, plus the fraction of their
    co-occurrences in which their vectors are similar. Within a text, a node's vector holds
    P(node | word) for each word. `topic_table` holds P(LDA topic | word).
    """
    vocabulary_size, topic_count = topic_table.shape
    label_table = count_words(texts, vocabulary_size).T @ targets.astype(np.float32)
    label_table /= np.maximum(label_table.sum(axis=1, keepdims=True), 1)
    no_topic_column = np.zeros((vocabulary_size, 1), np.float32)
    node_table = np.hstack([no_topic_column, topic_table, label_table])
    node_count = node_table.shape[1]
    cooccurrence_counts = np.zeros((node_count, node_count))
    similar_counts = np.zeros((node_count, node_count))
    window_count = 0
    top_topics = get_top_lda_topics(texts, topic_table, recipe.topics_per_text)
    for word_ids, text_topics, text_targets in zip(texts, top_topics, targets, strict=True):
        label_nodes = 1 + topic_count + np.flatnonzero(text_targets)
        topic_nodes = text_topics[text_topics != NO_LDA_TOPIC]
        for window in iterate_windows([*label_nodes, *topic_nodes], WINDOW_SIZE):
            vectors = node_table[np.ix_(word_ids, window)]
            vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-9)
            node_pairs = np.ix_(window, window)
            cooccurrence_counts[node_pairs] += 1
            similar_counts[node_pairs] += vectors.T @ vectors > MIN_COSINE_SIMILARITY
            window_count += 1
    edges = np.zeros((node_count, node_count))
    if recipe.pmi_edges:
        edges += _compute_positive_pmi(cooccurrence_counts, window_count)
    if recipe.semantic_edges:
        edges += similar_counts / np.maximum(cooccurrence_counts, 1)
    np.fill_diagonal(edges, 0)
    return edges


def normalize_edges(edges: FloatArray) -> FloatArray:
    """Scale `edges` so that a node's neighbours together weigh about as much as its self-loop.

    Nearly all pairs co-occur, so without this the GCN would average all LDA topics into one vector.
    """
    degrees = np.maximum(edges.sum(axis=1), 1e-9)
    normalized: FloatArray = edges / np.sqrt(np.outer(degrees, degrees))
    return normalized


def _compute_positive_pmi(cooccurrence_counts: FloatArray, window_count: int) -> FloatArray:
    """Return max(0, PMI) for each pair. The counts' diagonal has each node's own window count."""
    node_counts = np.maximum(cooccurrence_counts.diagonal(), 1)
    ratios = cooccurrence_counts * window_count / np.outer(node_counts, node_counts)
    pmi: FloatArray = np.log(np.maximum(ratios, 1))
    return pmi
