"""Compare a compressed `default` with the uncompressed one, and with the pipeline on BERT-base.

It needs the checkpoints NAME and NAME-compressed of `benchmarks.train`. Both label the test rows
from Kafka to Kafka. The pipeline has an untrained head, because only its rate is measured.
"""

from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from typing import Any

from benchmarks.bench import (
    DATA_SETS,
    BenchmarkContext,
    measure_rate,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.peers.in_process import create_pipeline_labeller
from benchmarks.streaming import audit_results, measure_drain_rate, open_deployment, start_worker
from benchmarks.throughput import PIPELINE_ROW_COUNT
from slugline.classifier.classifier import Classifier
from slugline.evaluation.comparison import compute_paired_difference
from slugline.evaluation.result import evaluate_model
from slugline.local.stack import Stack, open_local_stack
from slugline.progress import Progress
from slugline.settings import Settings
from slugline_trainer.transformer.backbone import choose_default_backbone


def compare_checkpoints(context: BenchmarkContext, stack: Stack, data_set: str) -> dict[str, Any]:
    """Return both checkpoints' test metrics and rates, and the differences between them."""
    rows = context.read_rows(data_set, "test")
    directories = {
        "compressed": context.get_checkpoint(f"{data_set}-compressed"),
        "uncompressed": context.get_checkpoint(data_set),
    }
    pipeline = create_pipeline_labeller(choose_default_backbone([row.text for row in rows]))
    measure_rate(pipeline, rows[-32:])
    measurements = {"pipeline": partial(measure_rate, pipeline, rows[:PIPELINE_ROW_COUNT])}
    with ExitStack() as cleanup:
        deployments = {name: cleanup.enter_context(open_deployment(stack)) for name in directories}
        for name, deployment in deployments.items():
            worker = start_worker(deployment, directories[name])
            measurements[name] = partial(measure_drain_rate, deployment, worker, rows)
        rates = run_interleaved(measurements)
        results: dict[str, Any] = {
            name: {
                "rate": summarize_values(rates[name]),
                "over_pipeline": summarize_ratios(rates[name], rates["pipeline"]),
                **audit_results(deployment, rows),
            }
            for name, deployment in deployments.items()
        }
    correct_masks = [
        evaluate_model(Classifier(directory, device="cpu"), rows, Progress()).correct_mask
        for directory in directories.values()
    ]
    return results | {
        "pipeline_rate": summarize_values(rates["pipeline"]),
        "over_uncompressed": summarize_ratios(rates["compressed"], rates["uncompressed"]),
        "minus_uncompressed": asdict(compute_paired_difference(*correct_masks)),
    }


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    with open_local_stack(Settings()) as stack:
        for data_set in filter(context.is_selected, DATA_SETS):
            results = compare_checkpoints(context, stack, data_set)
            context.write_report(f"compression-{data_set}", results)


if __name__ == "__main__":
    main()
