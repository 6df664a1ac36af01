"""The word network topic model (WNTM), plain LDA, and the coherence of their topics."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slugline.classifier.arrays import FloatArray
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.inputs.topic_features import count_words
from slugline.progress import Progress
from slugline_trainer.methods.optional_dependencies import import_optional_module
from slugline_trainer.recipe import Recipe

MIN_WORD_COUNT = 5
WINDOW_SIZE = 10
# Each further word adds 90 words to the pseudo-documents, so only a text's first words are used.
MAX_WORDS_PER_TEXT = 24
# The Dirichlet priors of a document's LDA topics, and of an LDA topic's words.
ALPHA = 0.1
BETA = 0.01
TOP_WORD_COUNT = 10
SWEEPS_PER_REPORT = 10


@dataclass(frozen=True)
class TopicModel:
    """The result of `fit_topic_model`."""

    table: FloatArray
    """P(LDA topic | word), with a row for each word. A rare word's row is zeros."""
    top_words: list[list[int]]
    """For each LDA topic, the ids of its most probable words."""


def fit_topic_model(
    texts: TokenIds, vocabulary_size: int, recipe: Recipe, progress: Progress
) -> TopicModel:
    """Fit LDA by Gibbs sampling: over pseudo-documents for "wntm", or over `texts` for "lda".

    Raises `SluglineError` if tomotopy is not installed.
    """
    counts = Counter(word for text in texts for word in text)
    texts = [
        [word for word in text[:MAX_WORDS_PER_TEXT] if counts[word] >= MIN_WORD_COUNT]
        for text in texts
    ]
    is_word_network = recipe.topic_model == "wntm"
    all_documents = build_pseudo_documents(texts) if is_word_network else dict(enumerate(texts))
    documents = {key: words for key, words in all_documents.items() if words}
    table = np.zeros((vocabulary_size, recipe.topics), dtype=np.float32)
    if not documents or recipe.topics_per_text == 0:
        return TopicModel(table, [[] for _ in range(recipe.topics)])

    tomotopy = import_optional_module("tomotopy")
    model = tomotopy.LDAModel(k=recipe.topics, alpha=ALPHA, eta=BETA, seed=recipe.seed)
    model.optim_interval = 0
    for words in documents.values():
        model.add_doc(map(str, words))
    for sweep in range(0, recipe.topic_sweeps, SWEEPS_PER_REPORT):
        progress.report("Fitting the topic model", sweep, recipe.topic_sweeps)
        # One thread is deterministic, so a resumed run finds the same LDA topics.
        model.train(min(SWEEPS_PER_REPORT, recipe.topic_sweeps - sweep), workers=1)

    word_ids = np.array(list(model.used_vocabs)).astype(int)
    word_probabilities = np.array(
        [model.get_topic_word_dist(topic_index) for topic_index in range(recipe.topics)]
    )
    if is_word_network:
        table[list(documents)] = [document.get_topic_dist() for document in model.docs]
    else:
        joint_counts = word_probabilities.T * model.get_count_by_topics()
        table[word_ids] = joint_counts / joint_counts.sum(axis=1, keepdims=True)
    top_indices = np.argsort(-word_probabilities, axis=1)[:, :TOP_WORD_COUNT]
    return TopicModel(table, word_ids[top_indices].tolist())


def build_pseudo_documents(texts: TokenIds) -> dict[int, list[int]]:
    """Return each word's neighbours, each listed once for every window that the two share."""
    neighbours: dict[int, list[int]] = defaultdict(list)
    for text in texts:
        for window in iterate_windows(text, WINDOW_SIZE):
            for word in window:
                neighbours[word] += [other for other in window if other != word]
    return neighbours


def iterate_windows[Item](items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    """Yield each sliding window of `size` items, or all of `items` once if there are fewer."""
    return (items[start : start + size] for start in range(max(1, len(items) - size + 1)))


def compute_coherence(
    top_words: list[list[int]], texts: TokenIds, vocabulary_size: int
) -> list[float]:
    """Return, for each LDA topic, the mean normalized PMI of pairs of its top words in `texts`.

    It is 1 for words that occur only together, 0 if independent, and -1 if never in one text.
    """
    counts = count_words(texts, vocabulary_size).tocsc()
    counts.sum_duplicates()
    has_word = counts.sign()
    coherences = []
    for word_ids in top_words:
        frequencies = (has_word[:, word_ids].T @ has_word[:, word_ids]).toarray() / len(texts)
        first, second = np.triu_indices(len(word_ids), 1)
        joint = frequencies[first, second]
        independent = frequencies[first, first] * frequencies[second, second]
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(joint > 0, np.log(joint / independent) / -np.log(joint), -1)
        coherences.append(float(np.nan_to_num(scores, nan=1).mean()) if len(scores) else 0)
    return coherences
