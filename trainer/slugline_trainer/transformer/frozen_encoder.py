"""Fitting a linear head over an encoder whose weights do not change."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from slugline.classifier.arrays import BoolArray, FloatArray, IntArray
from slugline.classifier.engines.torch_engine import GROUP_TOKEN_BUDGETS, run_in_length_groups
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.network import EncoderWithHead, Network
from slugline.classifier.tasks import Task
from slugline.progress import Progress
from slugline_trainer.transformer.objective import TokenizedExamples

CHUNK_ROWS = 512
# The text vectors have length 1, so the weights must be allowed to grow large.
INVERSE_REGULARIZATION = 30
# The logit of a label that every training row has.
CONSTANT_LABEL_BIAS = 10
# The logit for a cosine similarity of 1. Dev rows, if there are any, recalibrate it.
COSINE_SCALE = 20
FOLD_COUNT = 3
# With fewer rows for each label, cross-validation cannot compare the two kinds of head.
MIN_ROWS_PER_LABEL = 10


@torch.no_grad()
def compute_text_vectors(network: Network, sequences: TokenIds, device: str) -> FloatArray:
    """Return the vector from which `network`, which is on `device`, classifies each sequence."""

    def encode_batch(batch: TokenIds) -> FloatArray:
        vectors: FloatArray = network.compute_text_vectors(*network.pad_batch(batch)).cpu().numpy()
        return vectors

    return run_in_length_groups(encode_batch, sequences, GROUP_TOKEN_BUDGETS[device])


@torch.no_grad()
def set_head_parameters(network: Network, parameters: FloatArray) -> None:
    """Give the output layer a row of `parameters` for each label, with the bias last."""
    network.output_layer.weight.copy_(torch.from_numpy(parameters[:, :-1]))
    network.output_layer.bias.copy_(torch.from_numpy(parameters[:, -1]))


def fit_linear_head(
    network: EncoderWithHead,
    examples: TokenizedExamples,
    task: Task,
    device: str,
    progress: Progress,
) -> None:
    """Encode `examples` on `device`, and fit the output layer. Leaves `network` on the CPU."""
    network.to(device).eval()
    sequences = examples.sequences
    chunks = progress.iterate_slices("Encoding", len(sequences), CHUNK_ROWS)
    vectors = np.concatenate(
        [compute_text_vectors(network, sequences[chunk], device) for chunk in chunks]
    )
    if task.is_multi_label:
        parameters = np.concatenate([_fit_label(vectors, column) for column in examples.targets.T])
    else:
        parameters = fit_single_label_head(vectors, examples.targets)
    set_head_parameters(network.cpu(), parameters)


def fit_single_label_head(vectors: FloatArray, targets: BoolArray) -> FloatArray:
    """Return a row of weights for each label, with the bias last. `vectors` have length 1.

    The head scores a text by its cosine similarity to each label's centroid, unless logistic
    regression is more accurate in cross-validation.
    """
    row_count, label_count = targets.shape
    if row_count < MIN_ROWS_PER_LABEL * label_count:
        return _fit_centroids(vectors, targets)
    folds = np.arange(row_count) % FOLD_COUNT

    def count_correct_rows(fit: Callable[[FloatArray, BoolArray], FloatArray]) -> int:
        correct_count = 0
        for fold in range(FOLD_COUNT):
            is_held_out = folds == fold
            parameters = fit(vectors[~is_held_out], targets[~is_held_out])
            logits = vectors[is_held_out] @ parameters[:, :-1].T + parameters[:, -1]
            correct_count += int(targets[is_held_out, logits.argmax(axis=1)].sum())
        return correct_count

    return max(_fit_centroids, fit_softmax, key=count_correct_rows)(vectors, targets)


def _fit_centroids(vectors: FloatArray, targets: BoolArray) -> FloatArray:
    """Return each label's mean vector, scaled to length `COSINE_SCALE`, and a bias of 0."""
    weights = COSINE_SCALE * normalize(targets.T @ vectors)
    return np.column_stack([weights, np.zeros(len(weights))])


def fit_softmax(vectors: FloatArray, targets: BoolArray) -> FloatArray:
    """Return the parameters of a logistic regression. A label with no rows gets a low bias."""
    has_rows = targets.any(axis=0)
    parameters = np.zeros((len(has_rows), vectors.shape[1] + 1))
    parameters[~has_rows, -1] = -CONSTANT_LABEL_BIAS
    if has_rows.sum() > 1:
        fitted = _fit_logistic_regression(vectors, targets.argmax(axis=1))
        # For two classes, scikit-learn returns one row: the second logit minus the first.
        parameters[has_rows] = fitted * np.array([[-0.5], [0.5]]) if len(fitted) == 1 else fitted
    return parameters


def _fit_label(vectors: FloatArray, has_label: BoolArray) -> FloatArray:
    """Return one row of weights, with the bias last, for one label of a multi-label task."""
    if has_label.all():
        return np.append(np.zeros(vectors.shape[1]), CONSTANT_LABEL_BIAS)[None]
    return _fit_logistic_regression(vectors, has_label)


def _fit_logistic_regression(vectors: FloatArray, classes: BoolArray | IntArray) -> FloatArray:
    """Return rows of weights, each with its bias last."""
    model = LogisticRegression(max_iter=1000)
    if "alpha" in model.get_params():  # scikit-learn 1.10 replaces `C` with its inverse
        model.set_params(alpha=1 / INVERSE_REGULARIZATION)
    else:
        model.set_params(C=INVERSE_REGULARIZATION)
    with warnings.catch_warnings():
        # scikit-learn suspects a regression target if there are almost as many classes as rows.
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(vectors, classes)
    return np.column_stack([model.coef_, model.intercept_])
