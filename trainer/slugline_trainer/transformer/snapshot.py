"""Snapshots: the state of an unfinished training run, in one safetensors file.

Tensors are named `GROUP/NAME`. The file's metadata maps the run's fingerprint to its `Position`.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from slugline.atomic_write import TEMPORARY_SUFFIX, write_atomically
from slugline_schemas.manifest import TrainingPoint


class Position(BaseModel):
    """How far a run has progressed. The field names are stored in snapshots."""

    stage: int = 0
    step: int = 0
    best_accuracy: float = -1
    stale_rounds: int = 0
    """The number of consecutive evaluations that did not improve on `best_accuracy`."""
    history: list[TrainingPoint] = Field(default_factory=list)
    is_optimized: bool = False
    """Whether the stage uses the optimizations that change which dropout masks a seed gives."""
    stage_settings: str = ""
    """The `Stage.settings` of `stage`."""


class Snapshot(NamedTuple):
    """Everything that is needed to resume a run."""

    position: Position
    tensor_groups: dict[str, dict[str, torch.Tensor]]
    """The groups are "weights", "best", and the optimizer's state for each parameter index."""


@dataclass
class SnapshotStore:
    """Saves and loads one run's snapshot. Only a run with the same `fingerprint` can load it."""

    path: Path
    fingerprint: str
    interval_seconds: float
    on_saved: Callable[[Path], None]
    _last_save_time: float = field(default_factory=time.monotonic)

    def is_due(self) -> bool:
        """Return True if `interval_seconds` have passed since the last save, or since creation."""
        return time.monotonic() - self._last_save_time >= self.interval_seconds

    def save(self, snapshot: Snapshot) -> None:
        """Replace the snapshot file atomically, and then call `on_saved`."""
        tensors = {
            f"{group_name}/{name}": tensor.detach().cpu().contiguous()
            for group_name, group in snapshot.tensor_groups.items()
            for name, tensor in group.items()
        }
        # A run that was killed during a save leaves a temporary file, which may be gigabytes.
        for stale_path in self.path.parent.glob(f".{self.path.name}.*{TEMPORARY_SUFFIX}"):
            stale_path.unlink()
        metadata = {self.fingerprint: snapshot.position.model_dump_json()}
        with write_atomically(self.path) as temporary_path:
            save_file(tensors, temporary_path, metadata)
        self.on_saved(self.path)
        self._last_save_time = time.monotonic()

    def has_snapshot(self) -> bool:
        """Return True if the file is from this run, without reading its tensors."""
        with suppress(FileNotFoundError, SafetensorError), safe_open(self.path, "pt") as file:
            return self.fingerprint in (file.metadata() or ())
        return False

    def load(self) -> Snapshot | None:
        """Return the snapshot, or None if the file is missing, corrupt or from another run."""
        tensor_groups: dict[str, dict[str, torch.Tensor]] = {}
        try:
            with safe_open(self.path, "pt") as file:
                position_json = file.metadata().get(self.fingerprint)
                if not position_json:
                    return None
                for key in file.offset_keys():
                    group_name, _, name = key.partition("/")
                    tensor_groups.setdefault(group_name, {})[name] = file.get_tensor(key).clone()
        except (FileNotFoundError, SafetensorError):
            return None
        return Snapshot(Position.model_validate_json(position_json), tensor_groups)
