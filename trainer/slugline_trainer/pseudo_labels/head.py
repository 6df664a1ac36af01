"""The linear head over the sentence vectors of pseudo-labelled rows."""

import numpy as np

from slugline.classifier.arrays import BoolArray, FloatArray
from slugline_trainer.pseudo_labels.encoder_view import Prototypes
from slugline_trainer.transformer.frozen_encoder import fit_softmax

# Multiplies standardized similarities to the descriptions, to make logits.
DESCRIPTION_LOGIT_SCALE = 2
# The mean length of the regression's inputs. Shorter ones regularize it more.
VECTOR_LENGTH = 0.25
# At this many rows for each label, the rows and the descriptions have equal weight.
EQUAL_WEIGHT_ROWS_PER_LABEL = 20


def fit_head(vectors: FloatArray, targets: BoolArray, prototypes: Prototypes) -> FloatArray:
    """Return a row of weights for each label, with the bias last.

    The head is a weighted mean of a logistic regression on the rows and of the similarity to
    `prototypes`, so that with very few rows it follows the descriptions.
    """
    mean = vectors.mean(axis=0)
    # Some encoders' vectors lie in a narrow cone, so the regularization needs a common scale.
    spread = max(float(np.linalg.norm(vectors - mean, axis=1).mean()), 1e-3) / VECTOR_LENGTH
    fitted = fit_softmax((vectors - mean) / spread, targets)
    fitted[:, :-1] /= spread
    fitted[:, -1] -= fitted[:, :-1] @ mean
    # For a label with no rows, the regression's very low bias would override its description.
    fitted[~targets.any(axis=0), -1] = 0

    scores = prototypes.score_vectors(vectors)
    scale = DESCRIPTION_LOGIT_SCALE / max(float(np.sqrt(scores.var(axis=1).mean())), 1e-3)
    described = scale * np.column_stack([prototypes.directions, -prototypes.offsets])
    rows_per_label = len(vectors) / len(described)
    weight = rows_per_label / (rows_per_label + EQUAL_WEIGHT_ROWS_PER_LABEL)
    parameters: FloatArray = weight * fitted + (1 - weight) * described
    return parameters
