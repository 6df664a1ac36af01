"""Detection of the GPU and of the usable CPU cores."""

import builtins
import io
import os
from types import SimpleNamespace

import pytest
import torch
from structlog.testing import capture_logs

from slugline.classifier.engines import devices
from slugline.classifier.engines.devices import (
    choose_device,
    count_usable_cores,
    has_kernels,
    list_usable_gpus,
    resolve_device,
)
from slugline.errors import SluglineError

CPU_QUOTA_PATH = "/sys/fs/cgroup/cpu.max"


def test_the_core_count_follows_the_container_quota(monkeypatch):
    real_open, real_exists = open, os.path.exists

    def open_with_quota(path, *args, **kwargs):
        if path == CPU_QUOTA_PATH:
            return io.StringIO("300000 100000")
        return real_open(path, *args, **kwargs)

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == CPU_QUOTA_PATH or real_exists(path))
    monkeypatch.setattr(builtins, "open", open_with_quota)
    assert count_usable_cores() == 3


def simulate_machine(monkeypatch, driver_version, torch_cuda_version, capabilities):
    """Make torch report one GPU for each of `capabilities`, and kernels from Turing on."""
    gpus = [
        SimpleNamespace(name="Test GPU", major=major, minor=minor, total_memory=2**30)
        for major, minor in capabilities
    ]
    monkeypatch.setattr(devices, "_get_driver_cuda_version", lambda: driver_version)
    monkeypatch.setattr(torch.version, "cuda", torch_cuda_version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(torch.cuda, "get_device_properties", gpus.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90"])


@pytest.mark.parametrize(
    ("driver_version", "torch_cuda_version", "capabilities", "expected_reason"),
    [
        ((12, 4), "13.0", [], "The driver supports CUDA 12.4, and torch needs CUDA 13.0"),
        ((13, 0), "13.0", [(7, 0)], "has no kernels"),
        ((13, 0), None, [], "built without CUDA"),
        ((13, 0), "13.2", [], "shows no GPU"),
    ],
)
def test_an_unusable_gpu_is_not_taken_and_the_reason_is_logged(
    monkeypatch, driver_version, torch_cuda_version, capabilities, expected_reason
):
    simulate_machine(monkeypatch, driver_version, torch_cuda_version, capabilities)
    with capture_logs() as logs:
        choice = choose_device("auto")
    assert (choice.device, choice.has_unusable_gpu) == ("cpu", True)
    assert expected_reason in choice.reason
    assert [entry["reason"] for entry in logs] == [choice.reason]
    with pytest.raises(SluglineError, match=expected_reason):
        choose_device("cuda")


def test_only_gpus_that_torch_has_kernels_for_are_listed(monkeypatch):
    simulate_machine(monkeypatch, (13, 0), "13.0", [(8, 9), (7, 0), (9, 0)])
    assert choose_device("auto").device == "cuda"
    assert [gpu.index for gpu in list_usable_gpus()] == [0, 2]


@pytest.mark.parametrize(
    ("capability", "architecture", "expected"),
    [
        ((8, 9), "sm_86", True),
        ((8, 0), "sm_86", False),
        ((9, 0), "sm_86", False),
        ((12, 0), "compute_90", True),
        ((7, 5), "compute_90", False),
        ((9, 0), "sm_90a", True),
        ((10, 3), "sm_100a", False),
        ((10, 3), "sm_100f", True),
    ],
)
def test_architecture_compatibility(capability, architecture, expected):
    assert has_kernels(capability, [architecture]) == expected


def test_the_device_is_cuda_only_when_a_gpu_is_available():
    if torch.cuda.is_available():
        assert resolve_device("auto") == "cuda"
    else:
        assert resolve_device("auto") == "cpu"
        with pytest.raises(SluglineError, match="finds no GPU"):
            resolve_device("cuda")
