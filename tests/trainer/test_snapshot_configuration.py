"""A snapshot of release 0.1.0 resumes with the architecture that it was trained with."""

import pytest

from slugline.checkpoint import verify_checkpoint
from slugline.progress import Progress
from slugline_trainer import training
from slugline_trainer.transformer.snapshot import SnapshotStore
from tests.support.models import train_method_checkpoint
from tests.support.news import make_headlines


@pytest.mark.parametrize(("seed", "is_parallel"), [(0, False), (1, True)])
def test_only_the_same_run_keeps_its_serial_blocks(tmp_path, monkeypatch, seed, is_parallel):
    arguments = (tmp_path / "out", make_headlines(100), "att-cn-bilstm", None)
    save_snapshot = SnapshotStore.save

    def save_and_interrupt(store, snapshot):
        save_snapshot(store, snapshot)
        raise KeyboardInterrupt

    def use_version_1(_, options):
        return options.model_copy(update={"version": 1})

    with monkeypatch.context() as patch:
        patch.setattr(training, "fit_text_preparation", use_version_1)
        patch.setattr(SnapshotStore, "save", save_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            train_method_checkpoint(*arguments, "parallel_branches=false", progress=Progress())

    directory = train_method_checkpoint(*arguments, f"seed={seed}", export=False)
    head_options = verify_checkpoint(directory).transformer.head_options
    assert head_options.parallel_branches == is_parallel
