"""The teacher's side of distillation: scoring rows with another checkpoint or a network."""

from pathlib import Path

import numpy as np
import torch

from slugline.classifier.arrays import FloatArray
from slugline.classifier.classifier import Classifier
from slugline.classifier.engines.torch_engine import TorchEngine
from slugline.classifier.inputs.tokenizer import TokenIds
from slugline.classifier.networks.network import Network
from slugline.errors import SluglineError
from slugline.evaluation.scoring import score_texts
from slugline.progress import Progress
from slugline.settings import Device
from slugline_trainer.data.splits import Dataset
from slugline_trainer.transformer.step_optimizations import skip_unused_tokens

SCORING_CHUNK_ROWS = 1024


def compute_teacher_logits(
    teacher_directory: Path, dataset: Dataset, device: Device, progress: Progress
) -> FloatArray:
    """Return the teacher's logits for each training row, in the order of `dataset.labels`.

    Raises `SluglineError` if the teacher's labels or task differ from those of `dataset`.
    """
    teacher = Classifier(teacher_directory, device=device)
    if sorted(teacher.labels) != dataset.labels:
        differing_labels = set(teacher.labels) ^ set(dataset.labels)
        raise SluglineError(
            f"The teacher has other labels than the data: only one of them has "
            f"{min(differing_labels)!r}. Give a --teacher that was trained on the same labels."
        )
    if dataset.task.is_multi_label != bool(teacher.manifest.thresholds):
        task_name = "multi-label" if dataset.task.is_multi_label else "single-label"
        raise SluglineError(
            f"The data is {task_name}, but the teacher is not. Give a {task_name} --teacher."
        )
    probabilities = score_texts(teacher, dataset.train.texts, progress).probabilities
    columns = [teacher.labels.index(label) for label in dataset.labels]
    return dataset.task.compute_logits(probabilities[:, columns])


def compute_network_logits(
    network: Network, sequences: TokenIds, device: str, progress: Progress
) -> FloatArray:
    """Return the fp32 logits of `sequences`, computed on `device`. Leaves `network` on the CPU."""
    engine = TorchEngine(network, device, torch.float32)
    chunks = progress.iterate_slices("Scoring", len(sequences), SCORING_CHUNK_ROWS)
    with skip_unused_tokens(network):
        logits = np.concatenate([engine.compute_logits(sequences[chunk]) for chunk in chunks])
    network.cpu()
    return logits
