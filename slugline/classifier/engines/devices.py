"""Detects the hardware that this process can use: a GPU, and its CPU cores.

torch is imported only on a machine with NVIDIA's driver, and no function creates a CUDA context.
"""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import structlog

from slugline.errors import SluglineError
from slugline.settings import Device

DRIVER_LIBRARY = "libcuda.so.1"

log = structlog.get_logger()


@dataclass(frozen=True)
class DeviceChoice:
    """The device on which a transformer runs, and the reason for it."""

    device: str
    """Either "cuda" or "cpu"."""
    reason: str
    """One or two sentences, with a remedy if `has_unusable_gpu`."""
    has_unusable_gpu: bool = False
    """True if the CPU was taken although the machine has NVIDIA's driver."""


@dataclass(frozen=True)
class Gpu:
    """A GPU, with its `index` among those that `CUDA_VISIBLE_DEVICES` lists."""

    index: int
    name: str
    memory_bytes: int


def choose_device(device: Device) -> DeviceChoice:
    """Return the first visible GPU if `device` allows one and torch can use it, or else the CPU.

    Raises `SluglineError` if `device` is "cuda" and that GPU is missing or unusable.
    """
    if device == "cpu":
        return DeviceChoice("cpu", "The device is set to cpu.")
    choice = _detect_device()
    if device == "cuda" and choice.device != "cuda":
        raise SluglineError(
            f"The device is set to cuda, but torch finds no GPU that it can use. {choice.reason} "
            "Set the device to `auto` to use the CPU."
        )
    if choice.has_unusable_gpu:
        _warn_about_unusable_gpu(choice.reason)
    return choice


def resolve_device(device: Device) -> str:
    """Return the device, "cuda" or "cpu", that `choose_device` takes."""
    return choose_device(device).device


def list_usable_gpus() -> list[Gpu]:
    """Return the visible GPUs for which the installed torch has kernels."""
    if not (has_nvidia_driver() and find_spec("torch")):
        return []
    import torch

    if not torch.cuda.is_available():
        return []
    gpus = []
    for index in range(torch.cuda.device_count()):
        properties = torch.cuda.get_device_properties(index)
        if has_kernels((properties.major, properties.minor), torch.cuda.get_arch_list()):
            gpus.append(Gpu(index, properties.name, properties.total_memory))
    return gpus


def has_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Return True if code for one of `architectures` runs on a GPU of compute `capability`.

    A binary ("sm_80") runs on later minor versions, and PTX ("compute_80") on any later version.
    The suffix "a" restricts either to its own version, and "f" to its own major version.
    """
    for architecture in architectures:
        match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)
        if not match:
            continue
        kind, major, minor, suffix = match.groups()
        target = (int(major), int(minor))
        is_portable = kind == "compute" and not suffix
        is_same_family = target[0] == capability[0] and suffix != "a"
        if target == capability or (target < capability and (is_portable or is_same_family)):
            return True
    return False


def count_usable_cores() -> int:
    """Return the smaller of the container's CPU quota and the size of the CPU affinity mask."""
    from joblib import cpu_count

    return int(cpu_count())


def has_nvidia_driver() -> bool:
    """Return True if the CUDA driver library can be loaded."""
    return _get_driver_cuda_version() is not None


def _get_driver_cuda_version() -> tuple[int, int] | None:
    """Return the latest CUDA version that the driver supports, or None if there is no driver."""
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def _detect_device() -> DeviceChoice:
    """Return the choice for the setting "auto"."""
    driver_version = _get_driver_cuda_version()
    if driver_version is None:
        return DeviceChoice("cpu", "This machine or container has no NVIDIA driver.")
    if not find_spec("torch"):
        reason = "torch is not installed. Install it to use a GPU."
        return DeviceChoice("cpu", reason, has_unusable_gpu=True)
    import torch

    if torch.cuda.is_available():
        properties = torch.cuda.get_device_properties(0)
        capability = (properties.major, properties.minor)
        gpu = f"{properties.name} has compute capability {properties.major}.{properties.minor}"
        if has_kernels(capability, torch.cuda.get_arch_list()):
            return DeviceChoice("cuda", f"{gpu}, which torch {torch.__version__} supports.")
        reason = (
            f"{gpu}, for which torch {torch.__version__} has no kernels. "
            "Install a build of torch that has them."
        )
    elif torch.version.cuda is None:
        reason = f"torch {torch.__version__} is built without CUDA. Install a CUDA build."
    elif driver_version[0] < int(torch.version.cuda.split(".")[0]):
        reason = (
            f"The driver supports CUDA {driver_version[0]}.{driver_version[1]}, and torch needs "
            f"CUDA {torch.version.cuda}. Upgrade the driver, or install a build of torch for it."
        )
    else:
        reason = "The driver shows no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    return DeviceChoice("cpu", reason, has_unusable_gpu=True)


@cache
def _warn_about_unusable_gpu(reason: str) -> None:
    """Log that the CPU replaces a GPU, once for each `reason`."""
    log.warning("Using the CPU, because no GPU is usable", reason=reason)
