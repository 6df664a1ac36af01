"""Compare removing a title's attributions with removing as many random words."""

import random
from collections.abc import Sequence

import numpy as np

from benchmarks.bench import BenchmarkContext, create_parser
from slugline.classifier.classifier import Classifier
from slugline.classifier.explanation import Span, list_candidate_spans

REMOVED_SPAN_COUNT = 2


def remove_spans(title: str, spans: Sequence[Span]) -> str:
    """Return `title` without the disjoint `spans`."""
    for start, end in sorted(spans, reverse=True):
        title = title[:start] + title[end:]
    return title


def choose_random_spans(title: str, spans: Sequence[Span], generator: random.Random) -> list[Span]:
    """Return, for each of `spans`, a random run of as many words or characters. None overlap."""
    units = list_candidate_spans(title)
    chosen_spans: list[Span] = []
    for start, end in spans:
        length = sum(start <= unit_start < end for unit_start, _ in units)
        runs = [
            (first[0], last[1]) for first, last in zip(units, units[length - 1 :], strict=False)
        ]
        free_runs = [
            run
            for run in runs
            if all(run[1] <= other[0] or other[1] <= run[0] for other in chosen_spans)
        ]
        chosen_spans += generator.sample(free_runs, min(1, len(free_runs)))
    return chosen_spans


def measure_removal(classifier: Classifier, titles: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the mean drop in probability and the fraction of changed labels, for each removal."""
    generator = random.Random(0)
    variants: dict[str, list[str]] = {"attributions": [], "random": []}
    for title, attributions in zip(titles, classifier.explain(titles), strict=True):
        spans = [(span["start"], span["end"]) for span in attributions[:REMOVED_SPAN_COUNT]]
        variants["attributions"].append(remove_spans(title, spans))
        variants["random"].append(remove_spans(title, choose_random_spans(title, spans, generator)))
    original = classifier.score_texts(titles).probabilities
    label_indices = original.argmax(axis=1)
    report = {}
    for name, texts in variants.items():
        probabilities = classifier.score_texts(texts).probabilities
        drops = (original - probabilities)[np.arange(len(titles)), label_indices]
        report[name] = {
            "probability_drop": float(drops.mean()),
            "changed_labels": float((probabilities.argmax(axis=1) != label_indices).mean()),
        }
    return report


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--model", default="thucnews", help="a checkpoint in the work directory")
    parser.add_argument("--data-set", default="thucnews")
    parser.add_argument("--rows", type=int, default=300, help="of the test split")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    classifier = Classifier(context.get_checkpoint(arguments.model))
    titles = [row.text for row in context.read_rows(arguments.data_set, "test")[: arguments.rows]]
    context.write_report("explanations", measure_removal(classifier, titles))


if __name__ == "__main__":
    main()
