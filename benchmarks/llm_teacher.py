"""Accuracy of `train --taxonomy` with a simulated teacher that is right 85% of the time.

No LLM is called. The simulated teacher's errors are uniformly random, whereas a real LLM's
concentrate on the hard rows. `benchmarks.taxonomy` gives the figures without a teacher, and shares
its sentence vectors with this benchmark.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.bench import BenchmarkContext, create_parser
from benchmarks.taxonomy import Scenario, measure_scenario
from slugline.tables.rows import Row

TEACHER_ACCURACY = 0.85
DATA_SETS = ("thucnews", "ag_titles")
BUDGETS = (200, 1000)


@dataclass(frozen=True)
class SimulatedTeacher:
    """Gives a row its true label with `TEACHER_ACCURACY`, and otherwise any other label."""

    true_labels_by_text: dict[str, str]
    budget: int
    name: str = "simulated"

    def label_rows(self, rows: Sequence[Row], labels: Sequence[str]) -> list[str | None]:
        """Return a label for each of `rows`, which depends only on the row's text."""
        answers: list[str | None] = []
        for row in rows:
            generator, true_label = random.Random(row.text), self.true_labels_by_text[row.text]
            wrong_label = generator.choice([label for label in labels if label != true_label])
            answers.append(true_label if generator.random() < TEACHER_ACCURACY else wrong_label)
        return answers


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="rows to score")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    for data_set in DATA_SETS:
        true_labels = {row.text: row.labels[0] for row in context.read_rows(data_set, "train")}
        for budget in BUDGETS:
            name = f"{data_set}-teacher-{budget}"
            if context.is_selected(name):
                teacher = SimulatedTeacher(true_labels, budget)
                scenario = Scenario(data_set)
                results = measure_scenario(context, name, scenario, arguments.split, teacher)
                context.write_report(f"taxonomy-{name}-{arguments.split}", results)


if __name__ == "__main__":
    main()
