"""The report's t-SNE plot, on which headlines with similar model vectors are close together."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.manifold import TSNE

from slugline import checkpoint
from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.inputs.input_encoder import InputEncoder
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.evaluation.fingerprints import prepare_row_texts
from slugline.evaluation.report.tables import get_target_columns
from slugline.evaluation.result import EvaluationResult

MAX_POINT_COUNT = 1500
MIN_POINT_COUNT = 5


class TsnePoint(NamedTuple):
    """One headline on the plot. Both coordinates are between 0 and 1."""

    x: float
    y: float
    text: str
    target: str
    prediction: str


def compute_tsne_points(result: EvaluationResult, checkpoint_directory: Path) -> list[TsnePoint]:
    """Project a seeded sample of at most `MAX_POINT_COUNT` rows to two dimensions.

    Return an empty list if the sample has fewer than `MIN_POINT_COUNT` distinct vectors.
    """
    row_indices = np.random.default_rng(0).permutation(len(result.rows))[:MAX_POINT_COUNT]
    vectors = _compute_vectors(result, row_indices, checkpoint_directory)
    if len(np.unique(vectors, axis=0)) < MIN_POINT_COUNT:
        return []
    # This `max_iter` and `angle` keep neighbours as well as the defaults, in a third of the time.
    tsne = TSNE(
        perplexity=min(30, len(row_indices) // 3),
        metric="cosine",
        max_iter=400,
        angle=0.8,
        random_state=0,
    )
    positions = tsne.fit_transform(vectors)
    positions = (positions - positions.min(axis=0)) / np.maximum(np.ptp(positions, axis=0), 1e-9)
    target_columns = get_target_columns(result)
    predicted_columns = result.scores.probabilities.argmax(axis=1)
    return [
        TsnePoint(
            x,
            y,
            text=result.rows[row_index].text,
            target=result.column_labels[target_columns[row_index]],
            prediction=result.column_labels[predicted_columns[row_index]],
        )
        for (x, y), row_index in zip(positions.tolist(), row_indices.tolist(), strict=True)
    ]


def _compute_vectors(
    result: EvaluationResult, row_indices: IntArray, checkpoint_directory: Path
) -> FloatArray:
    """Return the transformer's sentence vector for each of the rows at `row_indices`.

    An n-gram model has no sentence vectors, so its centered log-probabilities are used instead.
    """
    tier = result.manifest.transformer
    if tier is None:
        log_probabilities: FloatArray = np.log(result.scores.probabilities[row_indices] + 1e-9)
        log_probabilities -= log_probabilities.mean(axis=0)
        return log_probabilities

    import torch

    from slugline.classifier.engines.torch_engine import GROUP_TOKEN_BUDGETS, run_in_length_groups
    from slugline.classifier.networks.network import load_network

    network_directory = checkpoint_directory / checkpoint.TRANSFORMER_DIRECTORY
    network = load_network(network_directory, tier.head, tier.head_options)

    @torch.inference_mode()
    def embed_sequences(sequences: TokenIds) -> FloatArray:
        vectors: FloatArray = network.compute_text_vectors(*network.pad_batch(sequences)).numpy()
        return vectors

    texts = prepare_row_texts([result.rows[index] for index in row_indices], result.manifest.text)
    sequences = InputEncoder(checkpoint_directory, tier)(texts)
    return run_in_length_groups(embed_sequences, sequences, GROUP_TOKEN_BUDGETS["cpu"])
