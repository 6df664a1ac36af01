"""Compare ten incremental retrainings with one full training on the same corrections.

There are two parts. Finished checkpoints are kept, so each part resumes.

- `unseen` withholds a fifth of the training rows as a stream. Each round, the live model labels the
  next tenth of them, and the rows whose true label it finds least likely become corrections. It
  takes about as long as three full trainings.
- `hard` starts from a checkpoint of `benchmarks.train`. The corrections are training
  rows that a cross-validated n-gram model labels wrongly. They leave the data unchanged, so the
  full training is that checkpoint itself, and this part measures only what updates lose.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path
from typing import Any

from benchmarks.bench import BenchmarkContext, create_parser, summarize_values
from slugline.checkpoint import verify_checkpoint
from slugline.classifier.classifier import Classifier
from slugline.classifier.tasks import get_top_label_mask
from slugline.evaluation.comparison import compute_paired_difference
from slugline.evaluation.result import EvaluationResult, evaluate_model
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline.tables.rows import Row
from slugline_schemas.manifest import TextPreparation
from slugline_trainer.data.splits import split_dataset
from slugline_trainer.ngram.fitting import NgramFitter
from slugline_trainer.recipe import TrainingRequest, WarmStart, load_recipe
from slugline_trainer.training import train

ROUND_COUNT = 10
STREAM_FRACTION = 0.2


def train_and_time(request: TrainingRequest, directory: Path) -> float:
    """Train `request` into `directory` unless that is done, and return the seconds that it took."""
    seconds_path = directory.with_suffix(".seconds")
    if not directory.exists():
        start_time = time.perf_counter()
        train(request, directory, TrainerSettings(), Progress())
        seconds_path.write_text(json.dumps(time.perf_counter() - start_time))
    return float(json.loads(seconds_path.read_text()))


def evaluate_checkpoint(directory: Path, rows: list[Row]) -> EvaluationResult:
    """Score `rows` with the checkpoint in `directory`."""
    return evaluate_model(Classifier(directory), rows, Progress())


def select_corrections(directory: Path, rows: list[Row], count: int) -> list[Row]:
    """Return the `count` of `rows` whose labels the model in `directory` finds least likely."""
    result = evaluate_checkpoint(directory, rows)
    probabilities = result.scores.probabilities
    likelihoods = (probabilities * result.targets[:, : probabilities.shape[1]]).sum(axis=1)
    return [rows[index] for index in likelihoods.argsort(kind="stable")[:count]]


def run_rounds(
    request: TrainingRequest,
    first_directory: Path,
    output_directory: Path,
    get_corrections: Callable[[int, Path], Sequence[Row]],
) -> tuple[TrainingRequest, Path, list[float]]:
    """Update the model on `get_corrections(round index, live checkpoint)` in each round.

    Return the last request, the last checkpoint, and the seconds of each round.
    """
    live_directory, update_seconds = first_directory, []
    for index in range(ROUND_COUNT):
        manifest = verify_checkpoint(live_directory)
        request = replace(
            request,
            corrections=[*request.corrections, *get_corrections(index, live_directory)],
            warm_start=WarmStart(live_directory, manifest, request.corrections),
        )
        live_directory = output_directory / f"round-{index + 1}"
        update_seconds.append(train_and_time(request, live_directory))
    return request, live_directory, update_seconds


def compare_with_full_training(
    directories: dict[str, Path], test_rows: list[Row], update_seconds: list[float]
) -> dict[str, Any]:
    """Return the test metrics of `directories`, whose keys include "updated" and "full"."""
    results = {name: evaluate_checkpoint(path, test_rows) for name, path in directories.items()}
    difference = compute_paired_difference(
        results["updated"].correct_mask, results["full"].correct_mask
    )
    return {name: result.metrics.model_dump() for name, result in results.items()} | {
        "update_minutes": summarize_values([seconds / 60 for seconds in update_seconds]),
        "updated_minus_full": asdict(difference),
    }


def measure_unseen_corrections(
    request: TrainingRequest, test_rows: list[Row], output_directory: Path, count: int
) -> dict[str, Any]:
    """Return the results of the part `unseen`, with `count` corrections in each round."""
    rows = list(request.rows)
    stream_size = int(len(rows) * STREAM_FRACTION)
    request = replace(request, rows=rows[stream_size:])
    first_directory, full_directory = output_directory / "first", output_directory / "full"
    train_and_time(request, first_directory)
    request, updated_directory, update_seconds = run_rounds(
        request,
        first_directory,
        output_directory,
        lambda index, live: select_corrections(live, rows[index:stream_size:ROUND_COUNT], count),
    )
    full_seconds = train_and_time(replace(request, warm_start=None), full_directory)
    directories = {"first": first_directory, "updated": updated_directory, "full": full_directory}
    results = compare_with_full_training(directories, test_rows, update_seconds)
    return results | {"full_minutes": full_seconds / 60}


def list_hard_rows(request: TrainingRequest, preparation: TextPreparation) -> list[Row]:
    """Return the training rows that a cross-validated n-gram model labels wrongly."""
    dataset = split_dataset(request.rows, request.dev_rows, request.recipe.holdout, preparation)
    logits = NgramFitter(dataset.train, dataset.task, 0, Progress()).compute_out_of_fold_logits()
    return list(compress(dataset.train.rows, ~dataset.train.targets[get_top_label_mask(logits)]))


def measure_hard_corrections(
    request: TrainingRequest,
    test_rows: list[Row],
    output_directory: Path,
    count: int,
    full_directory: Path,
) -> dict[str, Any]:
    """Return the results of the part `hard`, with up to `count` corrections in each round."""
    rows = list_hard_rows(request, verify_checkpoint(full_directory).text)
    _, updated_directory, update_seconds = run_rounds(
        request, full_directory, output_directory, lambda index, _: rows[index::ROUND_COUNT][:count]
    )
    directories = {"updated": updated_directory, "full": full_directory}
    return compare_with_full_training(directories, test_rows, update_seconds)


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--data-set", default="thucnews")
    parser.add_argument("--checkpoint", default="thucnews-compressed", help="for the part `hard`")
    parser.add_argument("--corrections", type=int, default=500, help="in each round")
    parser.add_argument("--set", action="append", default=[], dest="overrides", help="KEY=VALUE")
    arguments = parser.parse_args()
    context, data_set = BenchmarkContext.from_arguments(arguments), arguments.data_set
    rows, dev_rows, test_rows = (
        context.read_rows(data_set, split) for split in ("train", "dev", "test")
    )
    request = TrainingRequest(load_recipe("default", arguments.overrides), rows, dev_rows)
    for part in filter(context.is_selected, ("hard", "unseen")):
        name = f"retraining-{data_set}-{part}"
        inputs = (request, test_rows, context.work_directory / name, arguments.corrections)
        if part == "hard":
            results = measure_hard_corrections(
                *inputs, context.get_checkpoint(arguments.checkpoint)
            )
        else:
            results = measure_unseen_corrections(*inputs)
        context.write_report(name, results)


if __name__ == "__main__":
    main()
