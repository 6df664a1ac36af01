"""Measure how many of the top rows from `find-label-errors` have labels that were flipped."""

import random
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.bench import BenchmarkContext
from slugline.classifier.classifier import Classifier
from slugline.evaluation.training_data import TrainingData, find_directory_source
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline.tables.rows import Row
from slugline_trainer.label_errors import find_label_errors
from slugline_trainer.recipe import TrainingRequest, load_recipe
from slugline_trainer.training import train

FLIPPED_FRACTION = 0.05


def flip_labels(rows: Sequence[Row]) -> tuple[list[Row], dict[int, tuple[str, ...]]]:
    """Return `rows` with random wrong labels on `FLIPPED_FRACTION`, and the true labels by line."""
    generator = random.Random(1)
    labels = sorted({label for row in rows for label in row.labels})
    chosen_rows = generator.sample(rows, round(FLIPPED_FRACTION * len(rows)))
    flipped_rows = {}
    for row in chosen_rows:
        wrong_label = generator.choice([label for label in labels if label not in row.labels])
        flipped_rows[row.line] = row._replace(labels=(wrong_label,))
    true_labels = {row.line: row.labels for row in chosen_rows}
    return [flipped_rows.get(row.line, row) for row in rows], true_labels


def measure_precision(
    directory: Path, rows: Sequence[Row], true_labels: dict[int, tuple[str, ...]]
) -> dict[str, float]:
    """Return the counts and fractions of flipped rows that the model in `directory` finds."""
    classifier = Classifier(directory)
    training_data = TrainingData(classifier.manifest, partial(find_directory_source, directory))
    errors = find_label_errors(classifier, training_data, rows, Progress())
    flipped_count = len(true_labels)
    found = [error for error in errors[:flipped_count] if error.row.line in true_labels]
    restored = [error for error in found if error.suggested_labels == true_labels[error.row.line]]
    return {
        "flipped_rows": flipped_count,
        "listed_rows": len(errors),
        "flipped_of_top": len(found) / flipped_count,
        "true_label_suggested": len(restored) / max(len(found), 1),
        "flipped_listed": sum(error.row.line in true_labels for error in errors) / flipped_count,
    }


def main() -> None:
    """Train `ngram` on flipped rows, then search those rows and the flipped test split."""
    context = BenchmarkContext.from_command_line(__doc__)
    report = {}
    for data_set in context.selected_parts or ["thucnews"]:
        rows, true_labels = flip_labels(context.read_rows(data_set, "train"))
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory, "model")
            request = TrainingRequest(load_recipe("ngram"), rows, None)
            train(request, directory, TrainerSettings(), Progress())
            report[data_set] = {
                "trained": measure_precision(directory, rows, true_labels),
                "unseen": measure_precision(
                    directory, *flip_labels(context.read_rows(data_set, "test"))
                ),
            }
    context.write_report("label_errors", report)


if __name__ == "__main__":
    main()
