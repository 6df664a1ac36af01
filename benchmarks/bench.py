"""Code that the benchmarks share: arguments, data sets, interleaved rounds and reports."""

import argparse
import itertools
import json
import platform
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from slugline.classifier.engines.devices import count_usable_cores
from slugline.logs import configure_logs
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_labelled_rows
from slugline.tables.rows import Row

ROUND_COUNT = 3
DATA_SETS = ("thucnews", "tnews", "huffpost", "ag_titles")
REPORTED_CPU_FLAGS = ("avx2", "avx512_vnni", "avx512_bf16", "amx_tile")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser for the arguments that `BenchmarkContext` needs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="contains NAME/train.tsv, dev.tsv and test.tsv")
    parser.add_argument("work", type=Path, help="stores checkpoints and results between runs")
    parser.add_argument("--only", nargs="+", default=[], help="the parts to run")
    return parser


@dataclass(frozen=True)
class BenchmarkContext:
    """The input and output directories of a benchmark, and the parts selected by `--only`."""

    data_directory: Path
    work_directory: Path
    selected_parts: list[str]

    @classmethod
    def from_command_line(cls, description: str | None) -> Self:
        """Parse `sys.argv`, for a benchmark that has no options of its own."""
        return cls.from_arguments(create_parser(description).parse_args())

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        """Create the work directory, configure logging, and return the context."""
        arguments.work.mkdir(parents=True, exist_ok=True)
        configure_logs("warning")
        return cls(arguments.data.resolve(), arguments.work.resolve(), arguments.only)

    def is_selected(self, part: str) -> bool:
        """Return whether `part` should run. Without `--only`, every part does."""
        return not self.selected_parts or part in self.selected_parts

    def read_rows(self, data_set: str, split: str) -> list[Row]:
        """Return the rows of one split, shuffled with a fixed seed."""
        rows = read_labelled_rows(self.data_directory / data_set / f"{split}.tsv", ReadOptions())
        random.Random(0).shuffle(rows)
        return rows

    def make_backlog(self, row_count: int) -> list[Row]:
        """Return `row_count` rows by repeating the thucnews test and dev splits.

        Training rows would overstate how many the n-gram tier keeps. Repeats are harmless, because
        Slugline does not cache results.
        """
        unseen_rows = self.read_rows("thucnews", "test") + self.read_rows("thucnews", "dev")
        return list(itertools.islice(itertools.cycle(unseen_rows), row_count))

    def get_checkpoint(self, name: str) -> Path:
        """Return the directory of a checkpoint from `benchmarks.train`, or exit if it is absent."""
        directory = self.work_directory / name
        if not directory.is_dir():
            sys.exit(f"{directory} is missing. Run `python -m benchmarks.train --only {name}`.")
        return directory

    def write_report(self, name: str, results: dict[str, Any]) -> None:
        """Print `results` with a description of the hardware, and save them as NAME.json."""
        text = json.dumps({"hardware": describe_hardware()} | results, indent=1)
        (self.work_directory / f"{name}.json").write_text(text)
        print(name, text, flush=True)


def describe_hardware() -> str:
    """Return the usable core count, the CPU model and its vector extensions."""
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    cpu_model = cpu_info.partition("model name")[2].partition("\n")[0].strip("\t :")
    flags = [flag for flag in REPORTED_CPU_FLAGS if flag in cpu_info]
    return f"{count_usable_cores()} cores of {cpu_model or platform.machine()} ({', '.join(flags)})"


def run_interleaved(measurements: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
    """Call each function once in each of ROUND_COUNT rounds, and return the values by name.

    Interleaving spreads a period of machine noise over all the measurements.
    """
    values: dict[str, list[float]] = {name: [] for name in measurements}
    for _ in range(ROUND_COUNT):
        for name, measure in measurements.items():
            values[name].append(measure())
            print(f"{name}: {values[name][-1]:,.4g}", file=sys.stderr, flush=True)
    return values


def summarize_values(values: Sequence[float]) -> list[float]:
    """Return the median, the minimum and the maximum, each to four significant digits."""
    summary = (statistics.median(values), min(values), max(values))
    return [float(f"{value:.4g}") for value in summary]


def summarize_ratios(candidate: Sequence[float], baseline: Sequence[float]) -> list[float]:
    """Return the median, minimum and maximum of `candidate / baseline`, round by round."""
    pairs = zip(candidate, baseline, strict=True)
    return summarize_values([numerator / denominator for numerator, denominator in pairs])


def measure_rate(classify: Callable[[list[str]], Any], rows: Sequence[Row]) -> float:
    """Return the headlines per second of one call of `classify` on the texts of `rows`."""
    texts = [row.text for row in rows]
    start_time = time.perf_counter()
    classify(texts)
    return len(texts) / (time.perf_counter() - start_time)


def compute_accuracy(predicted_labels: Sequence[str], rows: Sequence[Row]) -> float:
    """Return the fraction of `rows` whose labels include the predicted one."""
    pairs = zip(predicted_labels, rows, strict=True)
    return sum(label in row.labels for label, row in pairs) / len(rows)
