"""Train the checkpoints that the other benchmarks use. Existing checkpoints are skipped."""

import os
import subprocess
import sys
import time

from benchmarks.bench import DATA_SETS, BenchmarkContext
from benchmarks.streaming import open_deployment
from slugline.checkpoint import verify_checkpoint
from slugline.local.stack import open_local_stack
from slugline.settings import Settings
from tests.support.deployment import SLUGLINE_COMMAND

COMPRESSION_OPTIONS = ["--set=compression_sizes=[0.5]"]
# Maps a checkpoint name to its data set and its `slugline train` options.
CHECKPOINTS = {
    "ngram": ("thucnews", ["--recipe", "ngram"]),
    **{name: (name, []) for name in DATA_SETS},
    **{f"{name}-compressed": (name, COMPRESSION_OPTIONS) for name in DATA_SETS},
}


def get_data_arguments(context: BenchmarkContext, name: str) -> list[str]:
    """Return the arguments that select the train and dev files of the data set `name`."""
    return [
        str(context.data_directory / name / "train.tsv"),
        "--dev",
        str(context.data_directory / name / "dev.tsv"),
    ]


def train_bert_base(context: BenchmarkContext) -> None:
    """Train all 12 layers of BERT-base for one epoch, through the trainer service."""
    with open_local_stack(Settings()) as stack, open_deployment(stack) as deployment:
        deployment.start_service("trainer")
        options = ["--recipe", "transformer", "--set", "epochs=1", "--wait"]
        version = deployment.run_cli(
            "submit", *get_data_arguments(context, "thucnews"), *options
        ).stdout.strip()
        deployment.registry.store.download_checkpoint(version, context.work_directory / "bert-base")


def train_checkpoint(context: BenchmarkContext, name: str) -> None:
    """Run `slugline train` for `CHECKPOINTS[name]`, and report its time, memory and metrics."""
    data_set, options = CHECKPOINTS[name]
    start_time = time.perf_counter()
    command = [
        *SLUGLINE_COMMAND,
        "train",
        *get_data_arguments(context, data_set),
        "--out",
        name,
        *options,
    ]
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=context.work_directory).pid, 0)
    if status:
        sys.exit(f"Training {name} failed.")
    metrics = verify_checkpoint(context.work_directory / name).metrics
    results = {
        "minutes": (time.perf_counter() - start_time) / 60,
        "peak_gb": usage.ru_maxrss / 2**20,
    }
    context.write_report(
        f"train-{name}", results | {"dev": metrics.model_dump() if metrics else None}
    )


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    if context.is_selected("bert-base") and not (context.work_directory / "bert-base").exists():
        train_bert_base(context)
    for name in CHECKPOINTS:
        if context.is_selected(name) and not (context.work_directory / name).exists():
            train_checkpoint(context, name)


if __name__ == "__main__":
    main()
