"""Saving and loading the snapshot of an unfinished training run."""

import torch

from slugline_trainer.transformer.snapshot import Position, Snapshot, SnapshotStore

SNAPSHOT = Snapshot(Position(stage=1, step=7), {"weights": {"head.bias": torch.ones(2)}})


def create_store(directory, fingerprint="run"):
    return SnapshotStore(directory / "snapshot.safetensors", fingerprint, 0, lambda _: None)


def test_a_snapshot_is_loaded_only_with_its_own_fingerprint(tmp_path):
    assert create_store(tmp_path).load() is None
    create_store(tmp_path).save(SNAPSHOT)
    position, tensor_groups = create_store(tmp_path).load()
    assert position == SNAPSHOT.position
    assert tensor_groups["weights"]["head.bias"].tolist() == [1, 1]
    assert create_store(tmp_path, "another run").load() is None


def test_saving_removes_the_temporary_file_of_a_killed_run(tmp_path):
    (tmp_path / ".snapshot.safetensors.0123abcd.tmp").write_bytes(b"incomplete")
    create_store(tmp_path).save(SNAPSHOT)
    assert [path.name for path in tmp_path.iterdir()] == ["snapshot.safetensors"]
