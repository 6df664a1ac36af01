"""Reporting the progress of long operations: a bar on a terminal, and log lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import structlog

LOG_INTERVAL_SECONDS = 20

Reporter = Callable[[float, str], None]
"""Is called with the completed fraction of the current stage, and a one-line description."""

log = structlog.get_logger()


class Progress:
    """Estimates a stage's remaining time for `reporter`, which may raise to cancel the work."""

    def __init__(self, reporter: Reporter = lambda *_: None) -> None:
        self._reporter = reporter
        self._stage = ""
        self._start_time = 0.0
        self._start_count = 0

    def report(self, stage: str, completed: int = 0, total: int = 0) -> None:
        """Report that `completed` of the `total` items of `stage` are done."""
        if stage != self._stage or completed < self._start_count or not completed:
            self._stage = stage
            self._start_time = time.monotonic()
            self._start_count = completed
        description = stage
        if completed > self._start_count:
            item_seconds = (time.monotonic() - self._start_time) / (completed - self._start_count)
            remaining = timedelta(seconds=round(item_seconds * (total - completed)))
            description += f": {completed:,} of {total:,}, {remaining} left"
        self._reporter(completed / total if total else 0, description)

    def iterate_slices(self, stage: str, total: int, size: int) -> Iterator[slice]:
        """Yield consecutive slices of `size` items that cover `total`, reporting before each."""
        for start in range(0, total, size):
            self.report(stage, start, total)
            yield slice(start, start + size)


def create_log_reporter() -> Reporter:
    """Return a reporter that logs each new stage, and then every `LOG_INTERVAL_SECONDS`."""
    last_stage, last_time = "", 0.0

    def log_progress(_fraction: float, description: str) -> None:
        nonlocal last_stage, last_time
        stage = description.partition(":")[0]
        if stage != last_stage or time.monotonic() - last_time > LOG_INTERVAL_SECONDS:
            last_stage, last_time = stage, time.monotonic()
            log.info(description)

    return log_progress


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar if standard error is a terminal, and otherwise logs."""
    if not sys.stderr.isatty():
        yield Progress(create_log_reporter())
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield Progress(
            lambda fraction, text: bar.update(task, completed=fraction, description=text)
        )
