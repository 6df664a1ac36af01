"""Checks of this machine: the cache directory and the inference device."""

import tempfile
from collections.abc import Iterator

from slugline.classifier.engines.devices import choose_device
from slugline.operations.doctor.findings import Finding
from slugline.settings import Settings


def check_cache(settings: Settings) -> Iterator[Finding]:
    """Create `cache_dir` and write a temporary file there. Raises `OSError` if either fails."""
    settings.cache_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=settings.cache_dir, buffering=0) as file:
        file.write(bytes(1024))
    yield Finding("cache", f"{settings.cache_dir} is writable.")


def check_device(settings: Settings) -> Iterator[Finding]:
    """Report the device that `worker.device` selects, and why.

    Raises `SluglineError` if it is "cuda" and no GPU works.
    """
    choice = choose_device(settings.worker.device)
    detail = f"A transformer would run on {choice.device}. {choice.reason}"
    yield Finding("device", detail, is_warning=choice.has_unusable_gpu)
