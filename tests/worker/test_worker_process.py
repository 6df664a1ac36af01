"""How cores and GPUs are divided among worker processes."""

import pytest

from slugline_worker.worker_process import allocate_resources


@pytest.mark.parametrize(
    ("gpu_ids", "core_count", "expected"),
    [
        ([None] * 3, 8, [(3, None), (3, None), (2, None)]),
        (["0"] * 3, 2, [(1, "0")] * 3),
        (["2", "5"], 8, [(4, "2"), (4, "5")]),
    ],
)
def test_cores_are_divided_evenly(gpu_ids, core_count, expected):
    allocations = allocate_resources(gpu_ids, core_count)
    assert [(allocation.thread_count, allocation.gpu_id) for allocation in allocations] == expected
