"""Computing sentence vectors, with snapshots from which an interrupted run resumes."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch

from slugline.classifier.arrays import FloatArray
from slugline.classifier.engines.devices import count_usable_cores
from slugline.classifier.tasks import create_task
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline_trainer.recipe import Recipe
from slugline_trainer.transformer.backbone import open_backbone
from slugline_trainer.transformer.frozen_encoder import CHUNK_ROWS, compute_text_vectors
from slugline_trainer.transformer.snapshot import Position, Snapshot, SnapshotStore

TENSOR_GROUP = "vectors"


class SentenceEncoder:
    """The frozen encoder of `recipe`. It encodes each text once, even across interrupted runs.

    Its snapshots go where those of `snapshots` do, under a fingerprint of the encoder alone.
    With `keeps_other_snapshot`, it saves none over a snapshot that is not its own.
    """

    def __init__(
        self,
        recipe: Recipe,
        device: str,
        snapshots: SnapshotStore,
        progress: Progress,
        *,
        keeps_other_snapshot: bool = False,
    ) -> None:
        self._recipe, self._device, self._progress = recipe, device, progress
        settings = repr((recipe.backbone, recipe.layers, recipe.max_tokens))
        fingerprint = f"{TENSOR_GROUP}-{sha256(settings.encode()).hexdigest()}"
        self._snapshots = replace(snapshots, fingerprint=fingerprint)
        self._vectors_by_key: dict[int, FloatArray] = {}
        snapshot = self._snapshots.load()
        if snapshot:
            tensors = snapshot.tensor_groups[TENSOR_GROUP]
            keys, vectors = tensors["keys"].tolist(), tensors["values"].numpy()
            self._vectors_by_key = dict(zip(keys, vectors, strict=True))
        self._can_save = bool(snapshot) or not (keeps_other_snapshot and snapshots.path.exists())

    def encode_texts(self, texts: Sequence[str]) -> FloatArray:
        """Return a unit vector for each of the normalized `texts`. This may block for minutes.

        Raises `SluglineError` if the encoder cannot be loaded, or returns NaN.
        """
        keys = [compute_text_key(text) for text in texts]
        texts_by_key = dict(zip(keys, texts, strict=True))
        missing_keys = [key for key in texts_by_key if key not in self._vectors_by_key]
        if missing_keys:
            missing_keys.sort(key=lambda key: len(texts_by_key[key]))  # for less padding
            self._add_vectors(missing_keys, [texts_by_key[key] for key in missing_keys])
        return np.stack([self._vectors_by_key[key] for key in keys])

    def _add_vectors(self, keys: list[int], texts: list[str]) -> None:
        """Load the encoder and encode `texts`, saving a snapshot periodically and at the end."""
        name, task = str(self._recipe.backbone), create_task(is_multi_label=False)
        self._progress.report(f"Opening {name}")
        torch.set_num_threads(count_usable_cores())
        with tempfile.TemporaryDirectory() as directory:
            backbone = open_backbone(name, self._recipe, ["0", "1"], task, Path(directory))
        backbone.network.to(self._device).eval()
        for chunk in self._progress.iterate_slices("Encoding", len(texts), CHUNK_ROWS):
            sequences = backbone.input_encoder(texts[chunk])
            vectors = compute_text_vectors(backbone.network, sequences, self._device)
            if not np.isfinite(vectors).all():
                raise SluglineError(
                    f"The model {name} returns NaN or infinite vectors. "
                    "Use a model with valid weights."
                )
            self._vectors_by_key.update(zip(keys[chunk], vectors, strict=True))
            if self._can_save and (self._snapshots.is_due() or chunk.stop >= len(texts)):
                self._save_snapshot()

    def _save_snapshot(self) -> None:
        tensors = {
            "keys": torch.tensor(list(self._vectors_by_key)),
            "values": torch.from_numpy(np.stack(list(self._vectors_by_key.values()))),
        }
        self._snapshots.save(Snapshot(Position(), {TENSOR_GROUP: tensors}))


def compute_text_key(text: str) -> int:
    """Return a signed 64-bit hash of `text`. Unlike a fingerprint, it depends on letter case."""
    return int.from_bytes(sha256(text.encode()).digest()[:8], signed=True)
