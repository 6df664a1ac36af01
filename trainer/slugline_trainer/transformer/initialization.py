"""Creating the network to train, with the vocabulary, word vectors and topic model it needs."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import structlog
import torch
from safetensors.numpy import save_file

from slugline import checkpoint
from slugline.classifier.arrays import FloatArray
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.inputs.words import WordTokenizer
from slugline.classifier.networks.heads.label_graph import LabelGraphHead
from slugline.classifier.networks.network import EncoderWithHead
from slugline.classifier.networks.word_vectors import WordVectors, WordVectorsConfig
from slugline_trainer.data.splits import Examples
from slugline_trainer.export.checkpoint_builder import CheckpointBuilder
from slugline_trainer.methods.label_graph import compute_graph_edges, normalize_edges
from slugline_trainer.methods.topic_model import TopicModel, compute_coherence, fit_topic_model
from slugline_trainer.methods.vocabulary import learn_vocabulary
from slugline_trainer.methods.word_vectors import learn_word_vectors
from slugline_trainer.recipe import WORD2VEC
from slugline_trainer.transformer.backbone import Backbone, choose_default_backbone, open_backbone

TOPIC_LIST_FILE = "topics.txt"

log = structlog.get_logger()


def initialize_backbone(
    builder: CheckpointBuilder, train: Examples, unlabelled_texts: Sequence[str]
) -> Backbone:
    """Return the recipe's backbone with an untrained head.

    Saves in `builder.directory` whichever tokenizer, vocabulary and topic model its inputs need.
    """
    recipe, progress = builder.recipe, builder.progress
    name = recipe.backbone or choose_default_backbone(train.texts)
    if not recipe.learns_words:
        return _open_named_backbone(builder, name)

    texts = [*train.texts, *unlabelled_texts]
    tokenizer = learn_vocabulary(texts, progress)
    tokenizer.save(builder.directory / checkpoint.WORDS_FILE)
    corpus = tokenizer(texts)
    # Opening a backbone reads the topic model from the directory, so it is saved first.
    edges = None
    if recipe.head == "label-graph":
        topic_model = fit_topic_model(corpus, len(tokenizer), recipe, progress)
        _save_topic_model(builder.directory, topic_model, tokenizer, corpus)
        edges = compute_graph_edges(corpus[: len(train)], train.targets, topic_model.table, recipe)

    if name == WORD2VEC:
        progress.report("Learning word vectors")
        vectors = learn_word_vectors(corpus, len(tokenizer), recipe.vector_width, recipe.seed)
        backbone = _open_word_vector_backbone(builder, vectors)
    else:
        backbone = _open_named_backbone(builder, name)

    if edges is not None:
        assert isinstance(backbone.network, EncoderWithHead)
        assert isinstance(backbone.network.head, LabelGraphHead)
        backbone.network.head.gcn.set_edges(torch.from_numpy(normalize_edges(edges)))
    return backbone


def _open_named_backbone(builder: CheckpointBuilder, name: str) -> Backbone:
    builder.progress.report(f"Opening {name}")
    return open_backbone(name, builder.recipe, builder.labels, builder.task, builder.directory)


def _open_word_vector_backbone(builder: CheckpointBuilder, vectors: FloatArray) -> Backbone:
    """Save `vectors` as a temporary Transformers model, and open it like any other backbone."""
    model = WordVectors(WordVectorsConfig(vocab_size=len(vectors), hidden_size=vectors.shape[1]))
    model.embeddings.weight.data = torch.from_numpy(vectors)
    with tempfile.TemporaryDirectory() as temporary_directory:
        # The manifest records this directory's name as the backbone.
        model_directory = Path(temporary_directory, WORD2VEC)
        model.save_pretrained(model_directory)
        return open_backbone(
            str(model_directory), builder.recipe, builder.labels, builder.task, builder.directory
        )


def _save_topic_model(
    directory: Path, topic_model: TopicModel, tokenizer: WordTokenizer, corpus: TokenIds
) -> None:
    """Save the table for serving, and a readable list of each LDA topic's coherence and words."""
    save_file(
        {"table": topic_model.table.astype(np.float16)}, directory / checkpoint.TOPIC_MODEL_FILE
    )
    coherences = compute_coherence(topic_model.top_words, corpus, len(tokenizer))
    lines = [
        f"{coherence:.3f} {' '.join(map(tokenizer.get_spelling, word_ids))}\n"
        for coherence, word_ids in zip(coherences, topic_model.top_words, strict=True)
    ]
    (directory / TOPIC_LIST_FILE).write_text("".join(lines), encoding="utf-8")
    mean_coherence = round(float(np.mean(coherences)), 3)
    log.info("Fitted the topic model", coherence=mean_coherence, listed_in=TOPIC_LIST_FILE)
