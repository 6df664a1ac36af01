"""Markdown tables of the finished runs."""

import json
from typing import Any

import numpy as np

from benchmarks.bench import BenchmarkContext
from benchmarks.methods.execution import get_result_path
from benchmarks.methods.plan import RUNS, TrainingRun
from slugline.classifier.arrays import BoolArray
from slugline.evaluation.comparison import compute_paired_difference

Result = dict[str, Any]


def format_tables(context: BenchmarkContext) -> str:
    """Return a table for each part that has a finished run, and the settings of its runs."""
    speed_path = context.work_directory / "speed.json"
    speeds = json.loads(speed_path.read_text()) if speed_path.exists() else {}
    results_by_part: dict[str, dict[TrainingRun, Result]] = {}
    for run in RUNS:
        if (path := get_result_path(context, run)).exists():
            results_by_part.setdefault(run.part, {})[run] = json.loads(path.read_text())
    return "\n".join(_format_part(results, speeds) for results in results_by_part.values())


def _format_part(results: dict[TrainingRun, Result], speeds: Result) -> str:
    """Return the table of one part's `results`, the first of which is the baseline."""
    baseline_run, baseline = next(iter(results.items()))
    rows = []
    for run, result in results.items():
        row = {"Run": run.name, **_format_metrics(result)}
        row[f"Against {baseline_run.name} (95% interval)"] = (
            "" if result is baseline else _format_difference(result, baseline)
        )
        row["Minutes to train"] = f"{result['minutes']:.1f}" if result["minutes"] else ""
        speed = speeds.get(run.key)
        row["Headlines/s on the CPU"] = f"{speed['rate'][0]:,.0f}" if speed else ""
        row["Times the plain"] = f"{speed['over_plain'][0]:.2f}" if speed else ""
        rows.append(row | {"Its paper": run.published_result})
    header = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [header, ["---"] * len(header), *([row[column] for column in header] for row in rows)]
    return "\n".join(
        [
            f"{baseline_run.part}: {baseline['metrics']['rows']:,} test rows. "
            f"Up to {baseline['jobs']} runs at once, each on {baseline['hardware']}\n",
            *(f"| {' | '.join(cells)} |" for cells in lines),
            "\nEach run's backbone, and the keys that replace its recipe's:\n",
            *(
                f"- {run.name}: {result['backbone']}, {result['overrides']}"
                for run, result in results.items()
                if result["backbone"]
            ),
            "",
        ]
    )


def _format_metrics(result: Result) -> dict[str, str]:
    """Return the metrics' cells. For multi-label data, accuracy requires the whole label set."""
    metrics = result["metrics"]
    cells = {
        "Accuracy": f"{100 * _get_correct_mask(result).mean():.2f}",
        "Macro-F1": f"{100 * metrics['macro_f1']:.2f}",
    }
    if metrics["micro_f1"] is None:
        return cells | {"Top-3": f"{100 * metrics['top3_accuracy']:.2f}"}
    return cells | {
        "Micro-F1": f"{100 * metrics['micro_f1']:.2f}",
        "Hamming loss": f"{metrics['hamming_loss']:.5f}",
    }


def _format_difference(result: Result, baseline: Result) -> str:
    difference = compute_paired_difference(_get_correct_mask(result), _get_correct_mask(baseline))
    points, low, high = (100 * value for value in vars(difference).values())
    return f"{points:+.2f} ({low:+.2f} to {high:+.2f})"


def _get_correct_mask(result: Result) -> BoolArray:
    pairs = zip(result["predictions"], result["targets"], strict=True)
    return np.array([predicted == expected for predicted, expected in pairs])
