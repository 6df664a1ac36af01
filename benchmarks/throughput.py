"""Measure the throughput of workers and their peers on the thucnews test split."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench import (
    BenchmarkContext,
    compute_accuracy,
    measure_rate,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.peers.in_process import create_onnx_int8_labeller, create_pipeline_labeller
from benchmarks.streaming import audit_results, measure_drain_rate, open_deployment, start_worker
from slugline.local.stack import Stack, open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row

PEER_DIRECTORY = Path(__file__).parent / "peers"
PEER_ENVIRONMENT = {"PYTHONPATH": str(Path(sys.prefix, "peers"))}
# Slow systems get fewer rows, so that each measurement takes about ten seconds.
PIPELINE_ROW_COUNT = 512
BERT_ROW_COUNT = 2500


class ThroughputRunner:
    """Measures rates in headlines per second, and records each system's accuracy in `quality`."""

    def __init__(self, context: BenchmarkContext, stack: Stack) -> None:
        self._context = context
        self._stack = stack
        self.quality: dict[str, Any] = {}

    def measure_worker(
        self, name: str, checkpoint_name: str, rows: Sequence[Row], **settings: Any
    ) -> float:
        """Return the rate of a new worker on `rows`, and audit its results once for each `name`."""
        with open_deployment(self._stack) as deployment:
            worker = start_worker(
                deployment, self._context.get_checkpoint(checkpoint_name), **settings
            )
            rate = measure_drain_rate(deployment, worker, rows)
            if name not in self.quality:
                self.quality[name] = audit_results(deployment, rows)
        return rate

    def measure_peer(self, script: str, rows: Sequence[Row], *arguments: str) -> float:
        """Return the rate of `peers/SCRIPT.py` on `rows`, from Kafka to Kafka."""
        with open_deployment(self._stack) as deployment:
            if script == "quix":
                deployment.env |= PEER_ENVIRONMENT
            program = [sys.executable, str(PEER_DIRECTORY / f"{script}.py")]
            return measure_drain_rate(
                deployment, deployment.start_service(script, *arguments, program=program), rows
            )

    def measure_fasttext(self) -> float:
        """Return fastText's rate on the test split, without Kafka."""
        directories = (self._context.data_directory / "thucnews", self._context.work_directory)
        command = [sys.executable, PEER_DIRECTORY / "fast_text.py", *directories]
        output = subprocess.check_output(command, env=os.environ | PEER_ENVIRONMENT)
        rate, accuracy = json.loads(output)
        self.quality["fasttext"] = {"accuracy": accuracy}
        return float(rate)


def compare_with_bert_peers(context: BenchmarkContext, runner: ThroughputRunner) -> None:
    """Report the rate of each worker and peer, relative to the Transformers pipeline."""
    test_rows = context.read_rows("thucnews", "test")
    bert_directory = context.get_checkpoint("bert-base")
    label_with_pipeline = create_pipeline_labeller(bert_directory / "transformer")
    label_with_onnx = create_onnx_int8_labeller(bert_directory)
    measure_rate(label_with_pipeline, test_rows[-32:])
    runner.quality["onnx int8"] = {
        "accuracy": compute_accuracy(label_with_onnx([row.text for row in test_rows]), test_rows)
    }
    rates = run_interleaved(
        {
            "stock pipeline": partial(
                measure_rate, label_with_pipeline, test_rows[:PIPELINE_ROW_COUNT]
            ),
            "default": partial(runner.measure_worker, "default", "thucnews", test_rows),
            "bert-base worker": partial(
                runner.measure_worker, "bert-base", "bert-base", test_rows[:BERT_ROW_COUNT]
            ),
            "onnx int8": partial(measure_rate, label_with_onnx, test_rows[:BERT_ROW_COUNT]),
            "quix streams": partial(
                runner.measure_peer,
                "quix",
                test_rows[:BERT_ROW_COUNT],
                str(bert_directory / "transformer"),
            ),
            "fasttext": runner.measure_fasttext,
            "ngram": partial(runner.measure_worker, "ngram", "ngram", test_rows),
        }
    )
    results = {
        name: {
            "rate": summarize_values(round_rates),
            "over_stock": summarize_ratios(round_rates, rates["stock pipeline"]),
        }
        for name, round_rates in rates.items()
    }
    results["default"]["over_onnx_int8"] = summarize_ratios(rates["default"], rates["onnx int8"])
    context.write_report("throughput", results | {"quality": runner.quality})


def compare_with_bare_loop(context: BenchmarkContext, runner: ThroughputRunner) -> None:
    """Report the rate of `ngram` workers, relative to a loop that only copies records."""
    rows = [
        row for split in ("train", "dev", "test") for row in context.read_rows("thucnews", split)
    ]
    rates = run_interleaved(
        {
            "bare loop": partial(runner.measure_peer, "bare_loop", rows),
            "ngram": partial(runner.measure_worker, "loop", "ngram", rows),
            "ngram, exactly once": partial(
                runner.measure_worker, "loop", "ngram", rows, worker__exactly_once=True
            ),
            "ngram, 2 processes": partial(
                runner.measure_worker, "loop", "ngram", rows, worker__processes=2
            ),
        }
    )
    results = {
        name: {
            "rate": summarize_values(round_rates),
            "over_bare_loop": summarize_ratios(round_rates, rates["bare loop"]),
        }
        for name, round_rates in rates.items()
    }
    results["ngram, exactly once"]["over_default"] = summarize_ratios(
        rates["ngram, exactly once"], rates["ngram"]
    )
    context.write_report("loop", results)


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    with open_local_stack(Settings()) as stack:
        if context.is_selected("loop"):
            compare_with_bare_loop(context, ThroughputRunner(context, stack))
        if context.is_selected("bert"):
            compare_with_bert_peers(context, ThroughputRunner(context, stack))


if __name__ == "__main__":
    main()
