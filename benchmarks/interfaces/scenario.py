"""A deployment of a given size, and the timings that are taken on it."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.bench import BenchmarkContext
from slugline.client import Client
from slugline.tables.rows import Row
from tests.support.deployment import Deployment
from tests.support.models import copy_modified_checkpoint

# Corrections, dead letters and explanations are rarer than headlines, by this factor.
RARE_ROW_DIVISOR = 10


@dataclass(frozen=True)
class Size:
    """How much a deployment holds."""

    row_count: int
    """The rows of each file, and the records of the input topic."""
    version_count: int
    """The stored versions, and also the releases and the jobs."""


@dataclass
class Scenario:
    """The inputs of the timed commands, and the seconds that each has taken."""

    context: BenchmarkContext
    deployment: Deployment
    size: Size
    model: Path
    versions: list[str] = field(default_factory=list)
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        # The suffix keeps the rows distinct, because several commands skip a repeated text.
        self.rows = [
            row._replace(text=f"{row.text} {index}")
            for index, row in enumerate(self.context.make_backlog(self.size.row_count))
        ]
        self.rare_rows = self.rows[: self.size.row_count // RARE_ROW_DIVISOR]
        self.file = self._write_rows("rows.tsv", self.rows)
        self.rare_file = self._write_rows("rare.tsv", self.rare_rows)
        self.client = Client(self.deployment.settings)

    def fill_store(self) -> None:
        """Store and release `size.version_count` copies of the model, and cancel as many jobs."""
        training_file = self._write_rows("job.tsv", self.context.read_rows("thucnews", "dev")[:200])
        for index in range(self.size.version_count):
            directory = copy_modified_checkpoint(
                self.model, self.get_path(f"copy-{index}"), lambda _: None
            )
            self.versions.append(self.client.promote_version(directory, force=True).version)
            self.client.cancel_job(self.client.submit_job(training_file, recipe="ngram").id)

    def get_path(self, name: str) -> Path:
        """Return the path of a temporary file or directory."""
        return self.deployment.directory / name

    @contextmanager
    def record_duration(self, name: str) -> Iterator[None]:
        """Add the duration of the block to `seconds[name]`."""
        start_time = time.perf_counter()
        yield
        self.seconds[name].append(time.perf_counter() - start_time)
        print(f"{name}: {self.seconds[name][-1]:.3f} s", file=sys.stderr, flush=True)

    def time_command(self, name: str, *arguments: object) -> str:
        """Run the command that is the first word of `name`, and return its standard output."""
        with self.record_duration(name):
            return self.deployment.run_cli(name.split(maxsplit=1)[0], *arguments).stdout

    def _write_rows(self, name: str, rows: Sequence[Row]) -> Path:
        lines = ["text\tlabel", *(f"{row.text}\t{row.labels[0]}" for row in rows), ""]
        self.get_path(name).write_text("\n".join(lines), "utf-8")
        return self.get_path(name)
