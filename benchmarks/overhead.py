"""Measure what a worker spends around its model, from Kafka to Kafka, on thucnews.

Four consumers drain the same backlog in turn: the bare kafka-python loop, an `ngram` worker, a
worker whose transformer is too small to cost anything, and a worker with a simulated GPU. The
benchmark trains its own small models, and keeps them in the work directory.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks.bench import (
    BenchmarkContext,
    create_parser,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.streaming import measure_drain_rate, open_deployment
from slugline.local.stack import open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row
from tests.support.deployment import SLUGLINE_COMMAND, Deployment, ServiceProcess
from tests.support.models import SPECIAL_TOKENS, train_checkpoint

PEER_DIRECTORY = Path(__file__).parent / "peers"
DEFAULT_ROW_COUNT = 150_000
NGRAM_TRAINING_ROW_COUNT = 10_000
TRANSFORMER_TRAINING_ROW_COUNT = 400
WARM_UP_ROW_COUNT = 10_000
TINY_SIZES = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}


def save_tiny_backbone(directory: Path, rows: list[Row]) -> Path:
    """Save a BERT of `TINY_SIZES` whose vocabulary has the characters of `rows`."""
    import transformers

    characters = sorted({character for row in rows for character in row.text.lower()} - {" "})
    continuations = [f"##{character}" for character in characters if character.isascii()]
    tokens = [*SPECIAL_TOKENS, *characters, *continuations]
    config = transformers.AutoConfig.for_model("bert", vocab_size=len(tokens), **TINY_SIZES)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    token_ids = {token: token_id for token_id, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=token_ids).save_pretrained(directory)
    return directory


def prepare_ngram_checkpoint(context: BenchmarkContext) -> Path:
    """Return the directory of the `ngram` model, training it if it is absent."""
    directory = context.work_directory / "overhead-ngram"
    if not directory.exists():
        rows = context.read_rows("thucnews", "train")[:NGRAM_TRAINING_ROW_COUNT]
        train_checkpoint(directory, rows, "ngram")
    return directory


def prepare_checkpoints(context: BenchmarkContext) -> tuple[Path, Path]:
    """Return the directories of the `ngram` model and the tiny transformer, training any absent."""
    transformer_directory = context.work_directory / "overhead-transformer"
    if not transformer_directory.exists():
        rows = context.read_rows("thucnews", "train")[:NGRAM_TRAINING_ROW_COUNT]
        backbone = save_tiny_backbone(context.work_directory / "overhead-backbone", rows)
        training_rows = rows[:TRANSFORMER_TRAINING_ROW_COUNT]
        train_checkpoint(transformer_directory, training_rows, "transformer", backbone=backbone)
    return prepare_ngram_checkpoint(context), transformer_directory


def start_consumer(
    deployment: Deployment, peer: str | None, checkpoint: Path | None
) -> ServiceProcess:
    """Start `peers/PEER.py`, or else a worker, after promoting `checkpoint` if there is one."""
    if checkpoint:
        deployment.promote_checkpoint(checkpoint)
    program = [sys.executable, str(PEER_DIRECTORY / f"{peer}.py")] if peer else SLUGLINE_COMMAND
    return deployment.start_service("worker", program=program)


def measure_consumer(
    deployment: Deployment,
    consumer: ServiceProcess,
    rows: list[Row],
    cpu_microseconds: list[float],
    send_rows: Callable[[Sequence[Row]], None] | None = None,
) -> float:
    """Return the rate of `consumer` on `rows`, and append its CPU time for a headline."""
    process = psutil.Process(consumer.pid)
    start_seconds = sum(process.cpu_times()[:2])
    rate = measure_drain_rate(deployment, consumer, rows, send_rows)
    cpu_microseconds.append((sum(process.cpu_times()[:2]) - start_seconds) / len(rows) * 1e6)
    return rate


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=DEFAULT_ROW_COUNT, help="the backlog's size")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    ngram_checkpoint, transformer_checkpoint = prepare_checkpoints(context)
    rows = context.make_backlog(arguments.rows)
    consumers = {
        "bare loop": ("bare_loop", None),
        "ngram": (None, ngram_checkpoint),
        "tiny transformer": (None, transformer_checkpoint),
        "simulated device": ("simulated_device", transformer_checkpoint),
    }
    cpu_times: dict[str, list[float]] = defaultdict(list)
    with open_local_stack(Settings()) as stack, ExitStack() as cleanup:
        measurements = {}
        for name, (peer, checkpoint) in consumers.items():
            deployment = cleanup.enter_context(open_deployment(stack))
            consumer = start_consumer(deployment, peer, checkpoint)
            measure_drain_rate(deployment, consumer, rows[:WARM_UP_ROW_COUNT])
            measurements[name] = partial(
                measure_consumer, deployment, consumer, rows, cpu_times[name]
            )
        rates = run_interleaved(dict(measurements))
    context.write_report(
        "overhead",
        {
            "rate": {name: summarize_values(values) for name, values in rates.items()},
            "cpu_microseconds": {
                name: summarize_values(values) for name, values in cpu_times.items()
            },
            "tiny transformer's CPU over ngram's": summarize_ratios(
                cpu_times["tiny transformer"], cpu_times["ngram"]
            ),
            "simulated device's rate over the bare loop's": summarize_ratios(
                rates["simulated device"], rates["bare loop"]
            ),
            "ngram's rate over the bare loop's": summarize_ratios(
                rates["ngram"], rates["bare loop"]
            ),
        },
    )


if __name__ == "__main__":
    main()
