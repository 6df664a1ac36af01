"""How many processes a worker runs, and on which GPUs."""

import os
from functools import partial

import pytest

from slugline.errors import SluglineError
from slugline.settings import load_settings
from slugline_worker import process_count
from slugline_worker.process_count import ModelFootprint, assign_processes_to_gpus, plan_processes

GIB = 2**30
TRANSFORMER = ModelFootprint()
CASCADE = ModelFootprint(has_ngram_tier=True)
NGRAM = ModelFootprint(transformer_bytes=0, has_ngram_tier=True)


@pytest.mark.parametrize(
    ("free_gib", "overrides", "expected"),
    [
        pytest.param([78], {}, [0] * 8, id="a cascade"),
        pytest.param([78], {"model": TRANSFORMER}, [0] * 4, id="a transformer saturates it"),
        pytest.param([78], {"core_count": 6}, [0] * 3, id="few cores"),
        pytest.param([78], {"core_count": 1}, [0], id="one core"),
        pytest.param([78], {"partition_count": 2}, [0] * 2, id="few partitions"),
        pytest.param([78], {"partition_count": 0}, [0], id="no topic"),
        pytest.param([78], {"host_bytes": 2 * GIB}, [0], id="a small container"),
        pytest.param([7], {}, [0] * 2, id="a small GPU"),
        pytest.param([14], {"model": ModelFootprint(3 * GIB)}, [0], id="a large model"),
        pytest.param([0, 1], {}, [1], id="every GPU is full"),
        pytest.param([1], {"model": NGRAM, "host_bytes": 4 * GIB}, [0] * 8, id="n-grams only"),
        pytest.param([78, 78], {"core_count": 2}, [0, 1], id="a core for each GPU"),
        pytest.param([4, 78, 1], {"core_count": 8}, [1, 0, 1, 1], id="unequal GPUs"),
    ],
)
def test_the_scarcest_resource_limits_the_processes(free_gib, overrides, expected):
    ample = {"core_count": 32, "partition_count": 32, "host_bytes": 128 * GIB, "model": CASCADE}
    free_bytes = [size * GIB for size in free_gib]
    assert assign_processes_to_gpus(free_bytes, **ample | overrides) == expected


@pytest.mark.parametrize(("processes", "expected"), [(None, [None]), (3, [None] * 3)])
def test_a_cpu_has_one_process_unless_a_count_is_set(processes, expected):
    settings = load_settings(flags={"worker.device": "cpu", "worker.processes": processes})
    assert plan_processes(settings) == expected


@pytest.mark.parametrize(
    ("model", "processes", "expected"),
    [
        ("ngram_model", None, ["5", "2", "5", "2"]),
        ("transformer_model", None, ["5"] * 4),
        ("ngram_model", 1, [None]),
        ("ngram_model", 3, ["2", "5", "2"]),
    ],
)
def test_the_plan_follows_the_release_the_partitions_and_the_flag(
    deployment, monkeypatch, request, model, processes, expected
):
    deployment.promote_checkpoint(request.getfixturevalue(model))
    monkeypatch.setattr(process_count, "_measure_gpus", lambda _: {"2": 0, "5": 78 * GIB})
    monkeypatch.setattr(process_count, "_read_host_memory_limit", lambda: 128 * GIB)
    monkeypatch.setattr(process_count.devices, "count_usable_cores", lambda: 16)
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    assert plan_processes(load_settings(flags={"worker.processes": processes})) == expected


def test_the_gpus_are_measured_in_a_child_process(monkeypatch):
    monkeypatch.setattr(process_count.devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(process_count.devices, "choose_device", None)  # not to be called here
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert plan_processes(load_settings()) == [None]


def test_a_crash_of_that_child_is_a_clear_error(monkeypatch):
    crashing_pool = partial(process_count.ProcessPoolExecutor, initializer=os._exit, initargs=[1])
    monkeypatch.setattr(process_count, "ProcessPoolExecutor", crashing_pool)
    monkeypatch.setattr(process_count.devices, "has_nvidia_driver", lambda: True)
    with pytest.raises(SluglineError, match="measures the GPUs crashed"):
        plan_processes(load_settings())
