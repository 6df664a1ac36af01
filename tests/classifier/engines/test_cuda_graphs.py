"""Runs `CudaGraphRunner` on a CPU, against a simulation of CUDA's streams, events and graphs.

The simulated device executes queued work only when an event is waited for, so reading a result
early, or sharing a buffer between launches, gives wrong logits.
"""

import threading
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from slugline.classifier.engines import cuda_graphs
from slugline.classifier.engines.cuda_graphs import CudaGraphRunner
from slugline.classifier.engines.device_memory import CAPTURE_LOCK, get_memory_releaser


class SimulatedDevice:
    """One queue of operations, which stands for every stream."""

    def __init__(self):
        self.queue = deque()
        self.lock = threading.Lock()
        self.last_forward_pass = None

    def create_event(self, **_):
        reached = threading.Event()

        def synchronize():
            with self.lock:
                while not reached.is_set():
                    self.queue.popleft()()

        return SimpleNamespace(
            record=lambda _stream: self.queue.append(reached.set), synchronize=synchronize
        )

    def record_event(self):
        event = self.create_event()
        event.record(self)
        return event

    def create_graph(self):
        graph = Mock()

        def end_capture():
            grid, logits = self.last_forward_pass
            graph.replay = lambda: self.queue.append(lambda: logits.set_(compute_logits(grid)))

        graph.capture_end = end_capture
        return graph


class SimulatedBert:
    """A network whose logits are each row's token ids."""

    def __init__(self, device):
        self.device = device

    def forward_packed(self, grid):
        logits = compute_logits(grid)
        self.device.last_forward_pass = (grid, logits)
        return logits


def compute_logits(grid):
    return grid[:, 0].float()


def make_grid(row_count, token_id):
    return np.full((row_count, 3, 64), token_id, dtype=np.int32)


@pytest.fixture
def device(monkeypatch):
    simulated = SimulatedDevice()
    simulated_cuda = Mock(
        Event=simulated.create_event,
        CUDAGraph=simulated.create_graph,
        stream=lambda _: nullcontext(),
    )
    simulated_torch = Mock(
        cuda=simulated_cuda,
        no_grad=torch.no_grad,
        int32=torch.int32,
        empty=lambda shape, dtype, **_: torch.zeros(shape, dtype=dtype),
        zeros=lambda shape, dtype, **_: torch.zeros(shape, dtype=dtype),
    )
    copy_tensor = torch.Tensor.copy_

    def queue_copy(destination, source, *, non_blocking):
        assert non_blocking
        simulated.queue.append(lambda: copy_tensor(destination, source))

    monkeypatch.setattr(torch.Tensor, "copy_", queue_copy)
    monkeypatch.setattr(cuda_graphs, "torch", simulated_torch)
    streams = SimpleNamespace(compute=simulated, capture=simulated)
    monkeypatch.setattr(cuda_graphs, "get_shared_streams", lambda: streams)
    yield simulated
    get_memory_releaser().wait_until_idle()


def test_launches_from_several_threads_do_not_wait_and_keep_their_own_results(device):
    runner = CudaGraphRunner(SimulatedBert(device), [1, 20], 64)
    grids = [make_grid(1 if token_id % 3 else 20, token_id) for token_id in range(200)]
    with ThreadPoolExecutor(4) as executor:
        launches = list(executor.map(runner.launch_grid, grids))
    assert len(device.queue) == 4 * len(grids)  # two copies, a replay and an event for each
    for grid, launch in zip(grids, launches, strict=True):
        np.testing.assert_array_equal(launch.result(), grid[:, 0])


def test_a_dropped_runner_is_freed_after_its_launches_and_not_during_a_capture(device):
    bert = SimulatedBert(device)
    runner = CudaGraphRunner(bert, [1], 64)
    launch = runner.launch_grid(make_grid(1, 7))
    queue_lengths_at_release = []
    weakref.finalize(bert, lambda: queue_lengths_at_release.append(len(device.queue)))
    with CAPTURE_LOCK:
        del bert, runner
        assert queue_lengths_at_release == []
    get_memory_releaser().wait_until_idle()
    assert queue_lengths_at_release == [0]
    assert (launch.result() == 7).all()
