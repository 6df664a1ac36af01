"""The linear head over a frozen encoder."""

import numpy as np
from sklearn.preprocessing import normalize

from slugline import checkpoint
from slugline_trainer.transformer.frozen_encoder import fit_single_label_head
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines


def predict_labels(parameters, vectors):
    return (vectors @ parameters[:, :-1].T + parameters[:, -1]).argmax(axis=1)


def test_with_one_description_a_label_the_nearest_description_wins():
    generator = np.random.default_rng(0)
    descriptions, texts = (normalize(generator.normal(1, 1, (count, 16))) for count in (8, 200))
    parameters = fit_single_label_head(descriptions, np.eye(8, dtype=bool))
    assert (predict_labels(parameters, texts) == (texts @ descriptions.T).argmax(axis=1)).all()


def test_with_many_rows_the_head_learns_what_centroids_cannot():
    generator = np.random.default_rng(0)
    labels = (generator.random(600) < 0.1).astype(int)
    vectors = normalize(generator.normal(size=(600, 4)) + 0.5 * labels[:, None])
    parameters = fit_single_label_head(vectors, np.eye(2, dtype=bool)[labels])
    # Centroids ignore that one label has nine tenths of the rows.
    assert (predict_labels(parameters, vectors) == labels).mean() > 0.85


def test_a_few_examples_are_all_trained_on(tmp_path, backbone):
    directory = train_checkpoint(
        tmp_path / "out", make_headlines(20), "starter", "holdout=0.5", backbone=backbone
    )
    manifest = checkpoint.verify_checkpoint(directory)
    assert (manifest.metrics, manifest.transformer.cpu_engine) == (None, "fp32")
