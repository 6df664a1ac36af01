"""Measure retraining on corrections, and drift detection, with a worker that never restarts."""

import json
import random
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.bench import BenchmarkContext, compute_accuracy, create_parser
from benchmarks.streaming import open_deployment, start_worker
from slugline.local.stack import Stack, open_local_stack
from slugline.settings import Settings
from slugline.tables.rows import Row
from tests.support.deployment import Deployment, wait_until
from tests.support.news import write_tsv

INITIAL_ROW_COUNT = 5000
ROWS_PER_ROUND = 12_000
RETRAINING_ROUND_COUNT = 5
MISLABELLED_ROW_COUNT = 500
NEW_LABEL = "education"
NEW_LABEL_ROW_COUNT = 500
DRIFT_RATE = 500


class RetrainingScenario:
    """A worker and a trainer with default settings, starting from a small `ngram` model."""

    def __init__(
        self, deployment: Deployment, rows: Sequence[Row], evaluation_rows: list[Row]
    ) -> None:
        self._deployment = deployment
        self._evaluation_rows = evaluation_rows
        deployment.start_service("trainer")
        deployment.start_service("worker")
        data_path = write_tsv(deployment.directory / "first.tsv", rows[:INITIAL_ROW_COUNT])
        deployment.run_cli("submit", data_path, "--recipe", "ngram", "--promote", "--wait")

    def classify_rows(self, rows: Sequence[Row]) -> list[str]:
        """Send `rows` through the worker, and return the labels that a subscriber reads."""
        first_id = self._deployment.sent_count
        self._deployment.send_headlines(rows)
        outputs = self._deployment.wait_for_all_results()
        labels_by_id = {int(output["id"]): output["label"] for output in outputs}
        return [labels_by_id[first_id + index] for index in range(len(rows))]

    def evaluate_live_model(self) -> dict[str, Any]:
        """Wait until the desired release is served, and return its generation and accuracy."""
        registry = self._deployment.registry
        release = registry.release_log.read_latest_record()
        registry.wait_until_served(release, 60)
        accuracy = compute_accuracy(
            self.classify_rows(self._evaluation_rows), self._evaluation_rows
        )
        return {"generation": release.generation, "accuracy": accuracy}

    def retrain_with(self, rows: Sequence[Row]) -> dict[str, Any]:
        """Send `rows` as corrections, wait for the retraining, and evaluate the live model."""
        registry = self._deployment.registry
        start_time = time.perf_counter()
        round_number = registry.rounds.get_last_number() + 1
        self._deployment.send_corrections(rows)
        wait_until(lambda: registry.rounds.get_last_number() >= round_number, 90)
        job_id = registry.rounds.read_record(round_number).job

        def is_finished() -> bool:
            state = registry.jobs.get_state(job_id)
            return state is not None and state.is_finished

        wait_until(is_finished)
        state = registry.jobs.get_state(job_id)
        results = {"corrections": len(rows), "seconds": time.perf_counter() - start_time}
        return results | {"refusal": state.error} | self.evaluate_live_model()


def measure_corrections(context: BenchmarkContext, stack: Stack, split: str) -> None:
    """Report the accuracy after each round of corrections, one of which is all wrong.

    The data set's labels simulate editors, who correct each row that the worker mislabels.
    """
    train_rows = context.read_rows("thucnews", "train")
    evaluation_rows = context.read_rows("thucnews", split)
    labels = sorted({row.labels[0] for row in train_rows})
    generator = random.Random(0)
    with open_deployment(stack) as deployment:
        scenario = RetrainingScenario(deployment, train_rows, evaluation_rows)
        steps = [scenario.evaluate_live_model()]
        for round_number in range(RETRAINING_ROUND_COUNT):
            rows = train_rows[INITIAL_ROW_COUNT + round_number * ROWS_PER_ROUND :][:ROWS_PER_ROUND]
            predictions = zip(rows, scenario.classify_rows(rows), strict=True)
            steps.append(
                scenario.retrain_with(
                    [row for row, label in predictions if label not in row.labels]
                )
            )
            if round_number == 1:
                mislabelled_rows = []
                for row in train_rows[-MISLABELLED_ROW_COUNT:]:
                    wrong_labels = [label for label in labels if label not in row.labels]
                    mislabelled_rows.append(row._replace(labels=(generator.choice(wrong_labels),)))
                steps.append(scenario.retrain_with(mislabelled_rows) | {"wrong": True})
        counts = json.loads(deployment.run_cli("corrections", "--json").stdout)
    context.write_report("corrections", {"steps": steps, "counts": counts})


def measure_new_label(context: BenchmarkContext, stack: Stack, split: str) -> None:
    """Report the accuracy and recall after NEW_LABEL is added through corrections."""
    train_rows = context.read_rows("thucnews", "train")
    evaluation_rows = context.read_rows("thucnews", split)
    new_label_rows = [row for row in train_rows if NEW_LABEL in row.labels]
    recall_rows = [row for row in evaluation_rows if NEW_LABEL in row.labels]
    with open_deployment(stack) as deployment:
        scenario = RetrainingScenario(
            deployment, [row for row in train_rows if NEW_LABEL not in row.labels], evaluation_rows
        )
        before = scenario.evaluate_live_model()
        deployment.send_corrections(new_label_rows[:NEW_LABEL_ROW_COUNT])
        wait_until(
            lambda: (
                json.loads(deployment.run_cli("corrections", "--json").stdout)["unknown"]
                == NEW_LABEL_ROW_COUNT
            )
        )
        deployment.run_cli("retrain", "--add-label", NEW_LABEL, "--wait")
        results = {
            "after": scenario.evaluate_live_model(),
            "recall": compute_accuracy(scenario.classify_rows(recall_rows), recall_rows),
        }
    context.write_report("category", {"before": before} | results)


def measure_drift(context: BenchmarkContext, stack: Stack, split: str) -> None:
    """Report each drift signal's highest ratio to its limit, and the rows until the first alarm.

    The signals are sampled once a second, on familiar and then on unfamiliar headlines.
    """
    results = {}
    with open_deployment(stack) as deployment:
        start_worker(deployment, context.get_checkpoint("thucnews"))
        for data_set in ("thucnews", "tnews"):
            rows = context.read_rows(data_set, split)
            rows_until_alarm = None
            max_ratios = {}
            for start in range(0, len(rows), DRIFT_RATE):
                deployment.send_headlines(rows[start : start + DRIFT_RATE])
                time.sleep(1)
                traffic = deployment.registry.deployment_state.list_workers()[0].traffic
                if rows_until_alarm is None and traffic.drift:
                    rows_until_alarm = start + DRIFT_RATE
                for signal, shift in traffic.shifts.items():
                    max_ratios[signal] = max(max_ratios.get(signal, 0), shift.size / shift.limit)
            results[data_set] = {
                "fired_after": rows_until_alarm,
                "highest": max_ratios,
                "status": deployment.get_status()["drift"],
            }
    context.write_report("drift", results)


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="test", help="dev, for tuning")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    parts = {
        "corrections": measure_corrections,
        "new_category": measure_new_label,
        "drift": measure_drift,
    }
    with open_local_stack(Settings()) as stack:
        for name, measure in parts.items():
            if context.is_selected(name):
                measure(context, stack, arguments.split)


if __name__ == "__main__":
    main()
