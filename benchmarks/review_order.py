"""Compare the review queue's order with random reviews, by the accuracy after retraining.

A data set's labels stand in for reviewers. Every model comes from `train` with the `ngram` recipe,
and the reviews reach it as corrections, as in a retraining round.
"""

import random
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.bench import BenchmarkContext, compute_accuracy, create_parser
from slugline.classifier.classifier import Classifier
from slugline.logs import configure_logs
from slugline.progress import Progress
from slugline.settings import Settings
from slugline.tables.rows import Row
from slugline.web.console.recent_results import (
    MAX_RECENT_RESULTS,
    RecentResult,
    compute_story_keys,
)
from slugline.web.console.review.priority import rank_results
from slugline_schemas.fields import get_utc_now
from slugline_trainer.corrections.screening import find_suspect_groups
from slugline_trainer.recipe import TrainingRequest, load_recipe
from slugline_trainer.training import train

DATA_SETS = ("thucnews", "huffpost")
QUEUE_REVIEW_COUNT = 1200
RANDOM_REVIEW_COUNT = 2000
SETTINGS = Settings()

type Ranker = Callable[[Sequence[RecentResult]], Sequence[int]]


class ReviewSimulation:
    """A first model's training rows, and a stream of the other rows in a seeded order."""

    def __init__(
        self, rows: Sequence[Row], evaluation_rows: list[Row], initial_count: int, seed: int
    ) -> None:
        shuffled_rows = random.Random(seed).sample(rows, len(rows))
        self._initial_rows = shuffled_rows[:initial_count]
        self._stream = shuffled_rows[initial_count:]
        self._evaluation_rows = evaluation_rows
        self._seed = seed
        self.initial_model = self.train_model([])

    def train_model(self, reviewed_rows: Sequence[Row]) -> Classifier:
        """Return a model of the initial rows, with `reviewed_rows` as corrections."""
        request = TrainingRequest(
            load_recipe("ngram"), self._initial_rows, None, corrections=reviewed_rows
        )
        with tempfile.TemporaryDirectory() as directory:
            train(request, Path(directory, "model"), SETTINGS.trainer, Progress())
            return Classifier(Path(directory, "model"))

    def measure_accuracy(self, model: Classifier) -> float:
        """Return the accuracy of `model` on the evaluation rows."""
        scores = model.score_texts([row.text for row in self._evaluation_rows])
        labels = [model.labels[index] for index in scores.probabilities.argmax(axis=1)]
        return compute_accuracy(labels, self._evaluation_rows)

    def review_at_random(self, count: int) -> Classifier:
        """Return the model after `count` reviews of distinct random stories."""
        rows = self._stream[: 2 * count]
        rows_by_story = dict(zip(compute_story_keys(row.text for row in rows), rows, strict=True))
        return self.train_model(list(rows_by_story.values())[:count])

    def review_from_queue(self, count: int, rank: Ranker = rank_results) -> Classifier:
        """Return the model after `count` reviews from the queue, with its random share.

        It is retrained after every `trainer.retrain_after` reviews and at the end, on the
        corrections that screening does not hold. Each model labels a new window of the stream.
        """
        generator = random.Random(self._seed)
        model, round_size = self.initial_model, SETTINGS.trainer.retrain_after
        decided_stories: set[int] = set()
        corrections: list[Row] = []
        for start in range(0, count, round_size):
            window = generator.sample(self._stream, min(MAX_RECENT_RESULTS, len(self._stream)))
            results = build_results(model, window)
            undecided = [result for result in results if result.story not in decided_stories]
            stories = list({result.story: result for result in undecided}.values())
            by_priority = (stories[index] for index in rank(stories))
            at_random = iter(generator.sample(undecided, len(undecided)))
            new_rows = []
            for _ in range(min(round_size, count - start)):
                is_sample = generator.random() < SETTINGS.console.sample_fraction
                candidates = at_random if is_sample else by_priority
                result = next(item for item in candidates if item.story not in decided_stories)
                decided_stories.add(result.story)
                new_rows.append(window[result.offset])
            groups = find_suspect_groups(new_rows, corrections, self._initial_rows)
            held = {position for group in groups for position in group.positions}
            corrections += [row for position, row in enumerate(new_rows) if position not in held]
            model = self.train_model(corrections)
        return model


def build_results(model: Classifier, rows: Sequence[Row]) -> list[RecentResult]:
    """Return what the console would hold for `rows`, with each row's index as its offset."""
    titles, now = [row.text for row in rows], get_utc_now()
    pairs = zip(compute_story_keys(titles), model.classify(titles), strict=True)
    return [
        RecentResult(
            partition=0,
            offset=offset,
            story=story,
            title=result["title"],
            labels=tuple(result.get("labels", [result["label"]])),
            confidence=result["confidence"],
            alternatives=tuple(
                (item["label"], item["confidence"]) for item in result["alternatives"]
            ),
            uncertain=result["uncertain"],
            version=model.version,
            classified_at=now,
            corrected=None,
        )
        for offset, (story, result) in enumerate(pairs)
    ]


def compare_orders(simulations: Sequence[ReviewSimulation]) -> dict[str, Any]:
    """Return each simulation's accuracy before reviews and after each kind, and their means."""
    arms: dict[str, Callable[[ReviewSimulation], Classifier]] = {
        "initial": lambda simulation: simulation.initial_model,
        f"random_{QUEUE_REVIEW_COUNT}": lambda run: run.review_at_random(QUEUE_REVIEW_COUNT),
        f"random_{RANDOM_REVIEW_COUNT}": lambda run: run.review_at_random(RANDOM_REVIEW_COUNT),
        f"queue_{QUEUE_REVIEW_COUNT}": lambda run: run.review_from_queue(QUEUE_REVIEW_COUNT),
    }
    report = {}
    for name, get_model in arms.items():
        accuracies = [round(run.measure_accuracy(get_model(run)), 4) for run in simulations]
        report[name] = {"mean": round(statistics.mean(accuracies), 4), "by_seed": accuracies}
    return report


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="test", help="dev, for tuning")
    parser.add_argument("--initial-rows", type=int, default=5000, help="of the first model")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    configure_logs("error")
    report = {}
    for data_set in context.selected_parts or DATA_SETS:
        rows = context.read_rows(data_set, "train")
        evaluation_rows = context.read_rows(data_set, arguments.split)
        report[data_set] = compare_orders(
            [
                ReviewSimulation(rows, evaluation_rows, arguments.initial_rows, seed)
                for seed in arguments.seeds
            ]
        )
    context.write_report("review_order", report)


if __name__ == "__main__":
    main()
