"""Captures the network as one CUDA graph for each bucket size, and replays the graphs."""

import threading
import weakref
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.classifier.engines.device_memory import CAPTURE_LOCK, get_memory_releaser
from slugline.classifier.engines.inference_bert import InferenceBert
from slugline.classifier.pending import Pending

# A grid of up to this many rows takes about a millisecond. That is too short to gain from
# sleeping instead of busy-waiting.
MAX_SMALL_GRID_ROWS = 16


class CudaStreams:
    """The streams for computation and for graph capture."""

    def __init__(self) -> None:
        self.compute = torch.cuda.Stream()
        self.capture = torch.cuda.Stream()


@cache
def get_shared_streams() -> CudaStreams:
    """Return the streams that all models share, because cuBLAS keeps memory for every stream."""
    return CudaStreams()


@dataclass(frozen=True)
class CapturedGraph:
    """A CUDA graph, with the device tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    grid: torch.Tensor
    logits: torch.Tensor


class DeviceResources:
    """The device memory that a runner's queued launches read and write."""

    def __init__(self, bert: InferenceBert, compute_stream: torch.cuda.Stream) -> None:
        self.graphs: dict[int, CapturedGraph] = {}
        # The graphs hold only the weights' addresses, so this reference keeps the weights alive.
        self._bert: InferenceBert | None = bert
        self._compute_stream = compute_stream

    def release(self) -> None:
        """Drop every tensor, after any launch whose result was never requested has finished."""
        self._compute_stream.record_event().synchronize()
        self.graphs.clear()
        self._bert = None


class CudaGraphRunner:
    """An asynchronous `packed_engine.Runner` with one CUDA graph for each of `bucket_sizes`.

    The graphs share one memory pool, because they run one at a time. A launch allocates no device
    memory, so it cannot run out of it. The constructor blocks while it captures the graphs, and
    while another thread is capturing.
    """

    def __init__(self, bert: InferenceBert, bucket_sizes: list[int], row_width: int) -> None:
        self._streams = get_shared_streams()
        self._launch_lock = threading.Lock()
        resources = DeviceResources(bert, self._streams.compute)
        self._graphs = resources.graphs
        finalizer = weakref.finalize(
            self, get_memory_releaser().schedule_release, resources.release
        )
        finalizer.atexit = False
        pool = torch.cuda.graph_pool_handle()
        with CAPTURE_LOCK, torch.no_grad():
            try:
                # The largest is first, so that the smaller graphs reuse its memory.
                for row_count in sorted(bucket_sizes, reverse=True):
                    shape = (row_count, 3, row_width)
                    self._graphs[row_count] = self._capture_graph(bert, shape, pool)
            finally:
                # A graph contains the address of cuBLAS's workspace. Clearing the workspace makes
                # each model capture one in its own pool, which deleting another model cannot free.
                torch._C._cuda_clearCublasWorkspaces()

    def launch_grid(self, grid: IntArray) -> Pending[FloatArray]:
        """Queue `grid` on the GPU without waiting for it, or for any earlier launch."""
        captured = self._graphs[len(grid)]
        # Each launch has its own pinned buffers and event, so any number may be in flight. torch
        # caches pinned blocks, and does not reuse one until its copy has finished.
        host_grid = torch.empty(grid.shape, dtype=captured.grid.dtype, pin_memory=True)
        host_grid.numpy()[:] = grid
        host_logits = torch.empty(
            captured.logits.shape, dtype=captured.logits.dtype, pin_memory=True
        )
        finished = torch.cuda.Event(blocking=len(grid) > MAX_SMALL_GRID_ROWS)
        # The next replay overwrites the device tensors, so these steps must be queued together.
        with self._launch_lock, torch.cuda.stream(self._streams.compute):
            captured.grid.copy_(host_grid, non_blocking=True)
            captured.graph.replay()
            host_logits.copy_(captured.logits, non_blocking=True)
            finished.record(self._streams.compute)

        def wait_for_logits() -> FloatArray:
            finished.synchronize()
            logits: FloatArray = host_logits.numpy()
            return logits

        return Pending(wait_for_logits)

    def _capture_graph(
        self, bert: InferenceBert, shape: tuple[int, int, int], pool: Any
    ) -> CapturedGraph:
        """Warm `bert` up on a grid of `shape`, and capture it as a graph in the memory `pool`."""
        grid = torch.zeros(shape, dtype=torch.int32, device="cuda")
        torch.cuda.current_stream().synchronize()
        # Warming up on the capture stream would give that stream a workspace outside the pool.
        with torch.cuda.stream(self._streams.compute):
            bert.forward_packed(grid)
        # An event, unlike the stream, does not also wait for the live model's later launches.
        self._streams.compute.record_event().synchronize()
        graph = torch.cuda.CUDAGraph()
        # torch.cuda.graph() would synchronize the whole device, and so pause the live model.
        with torch.cuda.stream(self._streams.capture):
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                logits = bert.forward_packed(grid)
            finally:
                graph.capture_end()
        return CapturedGraph(graph, grid, logits)
