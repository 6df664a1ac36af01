"""Run `slugline` with an engine that takes a GPU's time for each headline, and no CPU time."""

import time
from typing import Any

import numpy as np

from slugline.classifier import classifier
from slugline.classifier.arrays import FloatArray
from slugline.classifier.engines.engine import Engine, load_engine
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.pending import Pending
from slugline.cli import main

# BERT-base on an H100.
DEVICE_SECONDS_PER_HEADLINE = 8e-6


class SimulatedEngine(Engine):
    """Computes batches one after another, as a device does, and returns random logits.

    The first batch is the self-test, which `engine` computes so that the checkpoint loads.
    """

    name = "simulated"

    def __init__(self, engine: Engine) -> None:
        self.tolerance = engine.tolerance
        self._engine = engine
        self._label_count = 0
        self._busy_until = 0.0
        self._generator = np.random.default_rng(0)

    def submit(self, batch: TokenBatch) -> Pending[FloatArray]:
        """Return logits that are ready when the device would have finished `batch`."""
        if not self._label_count:
            self_test_logits = self._engine.submit(batch).result()
            self._label_count = self_test_logits.shape[1]
            return Pending(lambda: self_test_logits)
        start_time = max(self._busy_until, time.perf_counter())
        self._busy_until = ready_at = start_time + len(batch) * DEVICE_SECONDS_PER_HEADLINE
        logits = self._generator.random((len(batch), self._label_count), dtype=np.float32)

        def wait_for_logits() -> FloatArray:
            time.sleep(max(0, ready_at - time.perf_counter()))
            return logits

        return Pending(wait_for_logits)


def load_simulated_engine(*arguments: Any) -> Engine:
    """Return a `SimulatedEngine` in place of the engine that `load_engine` returns."""
    return SimulatedEngine(load_engine(*arguments))


if __name__ == "__main__":
    classifier.load_engine = load_simulated_engine  # type: ignore[attr-defined, assignment]
    main()
