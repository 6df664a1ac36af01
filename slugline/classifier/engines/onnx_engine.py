"""The CPU engine: ONNX Runtime over groups of sequences of similar length."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.engines.engine import Engine
from slugline.classifier.engines.length_groups import group_by_width, restore_input_order
from slugline.classifier.inputs.token_batch import TokenBatch
from slugline.classifier.pending import Pending

# Enough tokens to fill the matrix kernels, and few enough that the activations stay in cache.
GROUP_TOKEN_BUDGET = 256
# A call's fixed cost would dominate in a graph smaller than this, whose groups are larger in
# proportion, up to `MAX_GROUP_TOKEN_BUDGET`.
SMALL_GRAPH_BYTES = 8 * 1024 * 1024
MAX_GROUP_TOKEN_BUDGET = 8192
# Lengths are padded to a multiple of this, because a small batch has few sequences of any one
# length, and small groups are slow.
WIDTH_STEP = 8
TOLERANCES = {"int8": 0.15, "fp32": 0.01}


class OnnxEngine(Engine):
    """Runs the ONNX graph at `graph_path`, whose `precision` is "int8" or "fp32", on a CPU.

    A sequence's arithmetic is the same alone and in any batch. Each of the `threads` runs whole
    groups. That wastes less time than splitting every operator among the cores, and no thread
    busy-waits while the Kafka client needs the CPU.
    """

    def __init__(self, graph_path: Path, precision: str, threads: int) -> None:
        self.name = f"onnx-{precision}"
        self.tolerance = TOLERANCES[precision]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        options.enable_mem_pattern = False  # it would cache a memory plan for every input shape
        self._session = onnxruntime.InferenceSession(
            graph_path, options, providers=["CPUExecutionProvider"]
        )
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]
        # A graph with no mask cannot ignore padding, so each of its groups has a single length.
        self._width_step = WIDTH_STEP if "mask" in self._input_names else 1
        self._thread_count = threads
        budget_factor = max(1, SMALL_GRAPH_BYTES // graph_path.stat().st_size)
        self._token_budget = min(MAX_GROUP_TOKEN_BUDGET, GROUP_TOKEN_BUDGET * budget_factor)
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="engine")

    def submit(self, batch: TokenBatch) -> Pending[FloatArray]:
        """Pad `batch`, and queue its groups for the engine's threads."""
        token_budget = min(self._token_budget, math.ceil(len(batch.ids) / self._thread_count))
        groups_by_width = group_by_width(batch.lengths, token_budget, self._width_step)
        groups: list[tuple[IntArray, IntArray]] = []
        for width, row_groups in groups_by_width.items():
            planes = batch.take_rows(np.concatenate(row_groups)).pad_rows(width)
            start = 0
            for rows in row_groups:
                groups.append((rows, planes[:, start : start + len(rows)]))
                start += len(rows)
        # The largest groups run first, so that the threads finish at about the same time.
        groups.sort(key=lambda group: group[1].size, reverse=True)
        futures = [self._executor.submit(self._run_graph, planes) for _, planes in groups]

        def collect_logits() -> FloatArray:
            # Waiting for the last group first wakes this thread once, not once for each group.
            outputs = [future.result() for future in reversed(futures)]
            return restore_input_order(outputs, [rows for rows, _ in reversed(groups)])

        return Pending(collect_logits)

    def _run_graph(self, planes: IntArray) -> FloatArray:
        """Return the logits of one group, given as `TokenBatch.pad_rows` returns it."""
        arrays = {"ids": planes[0], "mask": planes[1]}
        inputs = {name: arrays[name] for name in self._input_names}
        logits: FloatArray = self._session.run(None, inputs)[0]
        return logits
