"""Compare the default recipe with its own transformer tier, and measure the cascade's curve."""

import random
from functools import partial
from typing import Any

from benchmarks.bench import (
    DATA_SETS,
    BenchmarkContext,
    compute_accuracy,
    measure_rate,
    run_interleaved,
    summarize_ratios,
    summarize_values,
)
from benchmarks.peers.in_process import create_engine_labeller
from slugline.checkpoint import verify_checkpoint
from slugline.classifier.classifier import Classifier
from slugline.classifier.engines.engine import load_engine
from slugline.evaluation.result import evaluate_model
from slugline.progress import Progress
from slugline.tables.rows import Row

MAX_LOSS_VALUES = (1, 0.01, 0.005, 0.002, 0.001, 0.0005, 0)
TIMED_ROW_COUNT = 2048


def evaluate_quality(classifier: Classifier, rows: list[Row]) -> dict[str, Any]:
    """Return `classifier`'s metrics on `rows` as a dictionary."""
    return evaluate_model(classifier, rows, Progress()).metrics.model_dump()


def compare_with_transformer(context: BenchmarkContext, name: str) -> None:
    """Report the accuracy and rate of the cascade and of its transformer on data set `name`."""
    test_rows = context.read_rows(name, "test")
    directory = context.get_checkpoint(name)
    cascade = Classifier(directory, device="cpu")
    tier = verify_checkpoint(directory).transformer
    assert tier
    label_with_transformer = create_engine_labeller(
        directory, load_engine(directory, tier, "cpu", None)
    )
    results = evaluate_quality(cascade, test_rows) | {
        "engine": cascade.engine_name,
        "transformer_accuracy": compute_accuracy(
            label_with_transformer([row.text for row in test_rows]), test_rows
        ),
    }
    rates = run_interleaved(
        {
            "cascade": partial(measure_rate, cascade.score_texts, test_rows[:TIMED_ROW_COUNT]),
            "alone": partial(measure_rate, label_with_transformer, test_rows[:TIMED_ROW_COUNT]),
        }
    )
    results |= {
        "rate": summarize_values(rates["cascade"]),
        "over_alone": summarize_ratios(*rates.values()),
    }
    context.write_report(f"cascade-{name}", results)


def measure_curve(context: BenchmarkContext) -> None:
    """Report the accuracy and rate at each of MAX_LOSS_VALUES."""
    test_rows = context.read_rows("thucnews", "test")
    directory = context.get_checkpoint("thucnews")
    models = {
        str(max_loss): Classifier(directory, device="cpu", max_loss=max_loss)
        for max_loss in MAX_LOSS_VALUES
    }
    rates = run_interleaved(
        {
            max_loss: partial(measure_rate, model.classify, test_rows[:TIMED_ROW_COUNT])
            for max_loss, model in models.items()
        }
    )
    points = {
        max_loss: evaluate_quality(models[max_loss], test_rows)
        | {"rate": summarize_values(rates[max_loss])}
        for max_loss in models
    }
    context.write_report("curve", {"points": points})


def measure_uncertain_fractions(context: BenchmarkContext) -> None:
    """Report the fraction of each kind of text that two models mark as uncertain."""
    generator = random.Random(0)

    def make_random_text(min_code_point: int, max_code_point: int, length: int) -> str:
        return "".join(
            chr(generator.randint(min_code_point, max_code_point)) for _ in range(length)
        )

    texts_by_kind = {
        name: [row.text for row in context.read_rows(name, "test")[:1000]] for name in DATA_SETS
    }
    texts_by_kind["random Han"] = [make_random_text(0x4E00, 0x9FA5, 18) for _ in range(1000)]
    texts_by_kind["random letters"] = [
        " ".join(make_random_text(97, 122, 6) for _ in range(6)) for _ in range(1000)
    ]
    texts_by_kind["shuffled thucnews"] = [
        "".join(generator.sample(text, len(text))) for text in texts_by_kind["thucnews"]
    ]
    results = {}
    for name in ("thucnews", "ag_titles"):
        model = Classifier(context.get_checkpoint(name), device="cpu")
        results[name] = {
            kind: model.score_texts(texts).uncertain.mean() for kind, texts in texts_by_kind.items()
        }
    context.write_report("uncertain", results)


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    context = BenchmarkContext.from_command_line(__doc__)
    for name in filter(context.is_selected, DATA_SETS):
        compare_with_transformer(context, name)
    if context.is_selected("curve"):
        measure_curve(context)
    if context.is_selected("uncertain"):
        measure_uncertain_fractions(context)


if __name__ == "__main__":
    main()
