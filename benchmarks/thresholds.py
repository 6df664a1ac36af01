"""Choose thresholds for a target precision on dev rows, and measure them on test rows."""

import math
import subprocess
from typing import Any

from benchmarks.bench import BenchmarkContext
from benchmarks.train import get_data_arguments
from slugline.classifier.classifier import Classifier
from slugline.evaluation.result import evaluate_model
from slugline.progress import Progress
from slugline.routing.summary import RoutingSummary, ThresholdProposal
from tests.support.deployment import SLUGLINE_COMMAND

# Maps a data set to the name of its `ngram` checkpoint.
CHECKPOINT_NAMES = {"thucnews": "ngram", "tnews": "ngram-tnews"}
TARGETS = (0.8, 0.9, 0.95)


def summarize_quality(summary: RoutingSummary, labels: list[str]) -> dict[str, Any]:
    """Return the overall quality, and the range of the precisions of `labels`."""
    precisions = sorted(round(summary.labels[label].precision or 0, 4) for label in labels)
    return {
        "precision": summary.routing.precision,
        "coverage": round(summary.routing.coverage, 4),
        "label_precision_range": precisions[:1] + precisions[-1:],
    }


def measure_data_set(context: BenchmarkContext, data_set: str) -> dict[str, Any]:
    """Return the quality on test rows at the model's own threshold, and for each of `TARGETS`."""
    directory = context.work_directory / CHECKPOINT_NAMES[data_set]
    if not directory.is_dir():
        options = ["--recipe", "ngram", "--out", directory]
        command = [*SLUGLINE_COMMAND, "train", *get_data_arguments(context, data_set), *options]
        subprocess.run(command, check=True)
    classifier = Classifier(directory)
    dev_result = evaluate_model(classifier, context.read_rows(data_set, "dev"), Progress())
    test_rows = context.read_rows(data_set, "test")

    def evaluate_thresholds(thresholds: dict[str, float]) -> RoutingSummary:
        candidate = classifier.copy_with_thresholds(thresholds)
        return RoutingSummary.from_result(evaluate_model(candidate, test_rows, Progress()))

    report = {"own threshold": summarize_quality(evaluate_thresholds({}), classifier.labels)}
    for target in TARGETS:
        proposal = ThresholdProposal.from_result(dev_result, target)
        summary = evaluate_thresholds(proposal.thresholds)
        reached = [label for label in classifier.labels if label not in proposal.unreached]
        # The distance of each label's precision from the target, in standard errors.
        z_scores = [
            (quality.precision - target) / math.sqrt(target * (1 - target) / quality.routed)
            for quality in map(summary.labels.get, reached)
        ]
        report[str(target)] = summarize_quality(summary, reached) | {
            "labels_with_a_threshold": len(reached),
            "labels_without": len(proposal.unreached),
            "routed_without": sum(summary.labels[label].routed for label in proposal.unreached),
            "labels_below_target": sum(z_score < 0 for z_score in z_scores),
            "lowest_z_score": min(z_scores, default=None),
        }
    return report


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    data_sets = filter(context.is_selected, CHECKPOINT_NAMES)
    context.write_report(
        "thresholds", {name: measure_data_set(context, name) for name in data_sets}
    )


if __name__ == "__main__":
    main()
