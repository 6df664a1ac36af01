"""Choosing how many worker processes to run, and on which GPUs.

One Python process cannot keep a GPU busy. The constants here are estimates, not measurements.
"""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slugline.checkpoint import TRANSFORMER_DIRECTORY
from slugline.classifier.engines import devices
from slugline.errors import SluglineError
from slugline.kafka.inputs import list_input_topics
from slugline.kafka.topics import count_partitions
from slugline.registry.release_log import ReleaseLog
from slugline.registry.store import Store
from slugline.settings import Device, Settings

MIB = 2**20
# Python takes one core, and the tokenizer, compression and the Kafka client's threads another.
CORES_PER_PROCESS = 2
# Processes take turns on a GPU, so any beyond those that saturate it only add latency. An n-gram
# tier answers most headlines on the host, so it takes more processes to saturate one.
MAX_PROCESSES_PER_GPU = 4
MAX_CASCADE_PROCESSES_PER_GPU = 8
# A process holds the live model, a shadow candidate, and either the previous or the next model.
MODELS_PER_PROCESS = 3
CUDA_CONTEXT_BYTES = 1024 * MIB
MODEL_WORKSPACE_BYTES = 300 * MIB
HOST_RUNTIME_BYTES = 2048 * MIB
NGRAM_PROCESS_BYTES = 512 * MIB
BERT_BASE_WEIGHT_BYTES = 420 * MIB
CGROUP_MEMORY_LIMIT_FILES = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


@dataclass(frozen=True)
class ModelFootprint:
    """What sizing needs to know of a model. The defaults are for one that is not known yet."""

    transformer_bytes: int = BERT_BASE_WEIGHT_BYTES
    """The size of the transformer's weights, or 0 if the model has only an n-gram tier."""
    has_ngram_tier: bool = False


def plan_processes(settings: Settings) -> list[str | None]:
    """Return the `CUDA_VISIBLE_DEVICES` value of each process to run, or None for one on the CPU.

    If `worker.processes` is set, that many take the GPUs round-robin. Otherwise there is one on a
    CPU, and `assign_processes_to_gpus` decides for GPUs. Blocks on the GPUs, Kafka and the store.
    A single process needs no assignment, so a plan of one may be `[None]` on any device.
    """
    is_count_set = "processes" in settings.worker.model_fields_set
    process_count = settings.worker.processes
    if is_count_set and process_count == 1:
        return [None]
    free_bytes_by_gpu = _measure_gpus(settings.worker.device)
    gpu_ids = list(free_bytes_by_gpu)
    if not gpu_ids:
        return [None] * process_count
    if is_count_set:
        return [gpu_ids[index % len(gpu_ids)] for index in range(process_count)]
    gpu_indices = assign_processes_to_gpus(
        list(free_bytes_by_gpu.values()),
        core_count=devices.count_usable_cores(),
        partition_count=count_partitions(settings.kafka, list_input_topics(settings)),
        host_bytes=_read_host_memory_limit(),
        model=_read_model_footprint(settings),
    )
    return [gpu_ids[index] for index in gpu_indices]


def assign_processes_to_gpus(
    free_gpu_bytes: Sequence[int],
    *,
    core_count: int,
    partition_count: int,
    host_bytes: int,
    model: ModelFootprint,
) -> list[int]:
    """Return, for each process to run, an index into `free_gpu_bytes`. There is at least one.

    The GPUs are filled in turn, the one with the most free memory first, until the cores, the
    partitions, the host's memory or every GPU's capacity is used up.
    """
    capacities = [_compute_gpu_capacity(free_bytes, model) for free_bytes in free_gpu_bytes]
    gpu_order = sorted(range(len(capacities)), key=lambda index: -free_gpu_bytes[index])
    slots = [
        index for turn in range(max(capacities)) for index in gpu_order if turn < capacities[index]
    ]
    # A second GPU is worth more than a process's second core.
    core_limit = max(core_count // CORES_PER_PROCESS, min(core_count, len(capacities)))
    # Without a transformer, a process loads neither torch nor CUDA.
    host_bytes_per_process = (
        HOST_RUNTIME_BYTES + model.transformer_bytes
        if model.transformer_bytes
        else NGRAM_PROCESS_BYTES
    )
    process_count = min(core_limit, partition_count, host_bytes // host_bytes_per_process)
    return slots[:process_count] or gpu_order[:1]


def _compute_gpu_capacity(free_bytes: int, model: ModelFootprint) -> int:
    """Return how many processes that serve `model` a GPU with `free_bytes` of memory can take."""
    max_count = MAX_CASCADE_PROCESSES_PER_GPU if model.has_ngram_tier else MAX_PROCESSES_PER_GPU
    if not model.transformer_bytes:
        return max_count
    model_bytes = model.transformer_bytes + MODEL_WORKSPACE_BYTES
    return min(max_count, free_bytes // (CUDA_CONTEXT_BYTES + MODELS_PER_PROCESS * model_bytes))


def _measure_gpus(device: Device) -> dict[str, int]:
    """Return the free bytes of each GPU that `device` allows, by `CUDA_VISIBLE_DEVICES` value.

    A short-lived child process measures them, so that this one keeps neither torch nor a CUDA
    context in memory. Raises `SluglineError` if `device` is "cuda" and no GPU works, or if the
    child crashes, as a worker that initialized CUDA would too.
    """
    if device == "cpu" or (device == "auto" and not devices.has_nvidia_driver()):
        return {}
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            return executor.submit(_query_free_memory, device).result()
    except BrokenProcessPool:
        raise SluglineError(
            "The process that measures the GPUs crashed. Check the driver with nvidia-smi and the "
            "memory limit, or set worker.device to cpu."
        ) from None


def _query_free_memory(device: Device) -> dict[str, int]:
    """Return the result of `_measure_gpus`, importing torch and creating a context on each GPU."""
    if devices.choose_device(device).device == "cpu":
        return {}
    import torch

    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    free_bytes_by_gpu = {}
    for gpu in devices.list_usable_gpus():
        gpu_id = visible_ids.split(",")[gpu.index].strip() if visible_ids else str(gpu.index)
        try:
            free_bytes_by_gpu[gpu_id], _ = torch.cuda.mem_get_info(gpu.index)
        except RuntimeError:  # the GPU is too full for a context, or in exclusive use
            free_bytes_by_gpu[gpu_id] = 0
    return free_bytes_by_gpu


def _read_host_memory_limit() -> int:
    """Return the smaller of the machine's memory and the container's limit, in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CGROUP_MEMORY_LIMIT_FILES:
        with suppress(OSError, ValueError):  # a cgroup with no limit has the value "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _read_model_footprint(settings: Settings) -> ModelFootprint:
    """Return the footprint of the latest release, or the default if the store gives none."""
    with suppress(SluglineError, FileNotFoundError):
        store = Store(settings.store.url)
        release = ReleaseLog(store, settings.deployment).read_latest_record()
        if release:
            manifest, _ = store.read_manifest(release.version)
            transformer_bytes = sum(
                store.get_file_size(f"checkpoints/{release.version}/{name}")
                for name in manifest.files
                if name.startswith(f"{TRANSFORMER_DIRECTORY}/")
            )
            return ModelFootprint(transformer_bytes, has_ngram_tier=manifest.ngram is not None)
    return ModelFootprint()
