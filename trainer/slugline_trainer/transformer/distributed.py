"""Fine-tuning in one process, or in the several that torchrun or `accelerate launch` starts.

The main process prepares the data and writes the checkpoint. It broadcasts each stage to the
secondary processes, which take part only in fine-tuning.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list

from slugline.classifier.engines.devices import count_usable_cores
from slugline.classifier.engines.torch_engine import select_half_precision_dtype
from slugline.progress import Progress
from slugline_schemas.manifest import TrainingPoint
from slugline_trainer.recipe import Recipe
from slugline_trainer.transformer.fine_tuning import FineTuningLoop, Stage
from slugline_trainer.transformer.snapshot import SnapshotStore

# The secondary processes wait up to this long while the main process prepares the data.
PROCESS_GROUP_TIMEOUT = timedelta(hours=24)


def choose_training_precision(recipe: Recipe, device: str) -> str:
    """Return Accelerate's `mixed_precision`: "bf16" or "fp16" if `device` supports it, or "no"."""
    if not recipe.mixed_precision:
        return "no"
    if device == "cuda":
        return "bf16" if select_half_precision_dtype() == torch.bfloat16 else "fp16"
    # On a CPU that emulates bf16, training is slower than in fp32.
    has_native_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16" if has_native_bf16 else "no"


class StageRunner:
    """Runs stages in the main process, and resumes from the snapshot if `snapshots` has one."""

    def __init__(
        self, accelerator: Accelerator, snapshots: SnapshotStore, progress: Progress
    ) -> None:
        self._accelerator = accelerator
        self._snapshots = snapshots
        self._progress = progress
        self.snapshot = snapshots.load()
        """The snapshot to resume from, until its stage starts."""
        self.history: list[TrainingPoint] = []
        """The history of the last stage that has run."""

    def is_finished(self, stage_index: int) -> bool:
        """Return True if the snapshot is from a later stage than `stage_index`."""
        return self.snapshot is not None and stage_index < self.snapshot.position.stage

    def run_stage(self, stage: Stage) -> None:
        """Train `stage` in every process, unless it `is_finished`."""
        if self.is_finished(stage.index):
            return
        snapshot, self.snapshot = self.snapshot, None
        broadcast_object_list([stage, snapshot])
        loop = FineTuningLoop(self._accelerator, stage, snapshot)
        self.history = loop.run(self._snapshots, self._progress)


@contextmanager
def open_stage_runner(
    recipe: Recipe, device: str, snapshots: SnapshotStore, progress: Progress
) -> Iterator[StageRunner]:
    """As the main process, yield a runner, and end the secondary processes after the block."""
    with _open_accelerator(recipe, device) as accelerator:
        yield StageRunner(accelerator, snapshots, progress)
        broadcast_object_list([None, None])


def run_received_stages(recipe: Recipe, device: str) -> None:
    """As a secondary process, run each stage that the main process sends, until it sends None."""
    with _open_accelerator(recipe, device) as accelerator:
        while True:
            stage, snapshot = broadcast_object_list([None, None])
            if stage is None:
                return
            FineTuningLoop(accelerator, stage, snapshot).run(None, Progress())


@contextmanager
def _open_accelerator(recipe: Recipe, device: str) -> Iterator[Accelerator]:
    """Block until all the processes have joined, and divide the CPU cores between them."""
    # Accelerate keeps its device and precision for the life of a process, which may train again.
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(
        cpu=device == "cpu",
        mixed_precision=choose_training_precision(recipe, device),
        kwargs_handlers=[
            InitProcessGroupKwargs(backend=None, timeout=PROCESS_GROUP_TIMEOUT),
            DistributedDataParallelKwargs(find_unused_parameters=True),
        ],
    )
    local_process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    torch.set_num_threads(max(1, count_usable_cores() // local_process_count))
    try:
        yield accelerator
    finally:
        accelerator.end_training()
        torch.set_num_threads(count_usable_cores())
