"""Batched scoring of a data set through the same code path that a worker uses."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from slugline.classifier.cascade import Scores
from slugline.classifier.classifier import Classifier
from slugline.progress import Progress
from slugline.tables.rows import Row

BATCH_SIZE = 1024


def score_texts(classifier: Classifier, texts: Sequence[str], progress: Progress) -> Scores:
    """Return the scores of bare `texts`, as `score_rows` does."""
    return score_rows(classifier, [Row(0, text) for text in texts], progress)


def score_rows(classifier: Classifier, rows: Sequence[Row], progress: Progress) -> Scores:
    """Score `rows` in batches of `BATCH_SIZE`, reporting each to `progress`; return all scores."""
    batches = []
    for batch_slice in progress.iterate_slices("Scoring", len(rows), BATCH_SIZE):
        batch = rows[batch_slice]
        texts, bodies = [row.text for row in batch], [row.body for row in batch]
        batches.append(classifier.score_texts(texts, bodies, [row.publisher for row in batch]))
    arrays = {
        field.name: np.concatenate([getattr(scores, field.name) for scores in batches])
        for field in fields(Scores)
        if getattr(batches[0], field.name) is not None
    }
    return Scores(**arrays)
