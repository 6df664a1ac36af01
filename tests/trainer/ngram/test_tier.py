"""Sampling the training rows by how hard they are for the n-gram tier."""

from slugline import checkpoint
from slugline_trainer.ngram import tier as ngram_tier
from tests.support.models import train_checkpoint
from tests.support.news import make_headlines

ROWS = make_headlines(400)


def test_the_cascade_skips_easy_rows_in_a_large_dataset(tmp_path, backbone, monkeypatch):
    monkeypatch.setattr(ngram_tier, "MIN_EPOCH_ROWS", 100)

    def count_steps(easy_fraction):
        override = f"easy_share={easy_fraction}"
        directory = train_checkpoint(
            tmp_path / override, ROWS, "default", override, backbone=backbone, export=False
        )
        return checkpoint.verify_checkpoint(directory).provenance.history[-1].step

    assert count_steps(0.2) < count_steps(1) / 2
