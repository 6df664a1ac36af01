"""Measure accuracy on noisy forms of clean headlines, and the time that normalization takes."""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from opencc import OpenCC

from benchmarks.bench import BenchmarkContext, create_parser
from slugline.classifier.arrays import BoolArray
from slugline.classifier.classifier import Classifier
from slugline.classifier.inputs.normalization import get_normalizer
from slugline.evaluation.scoring import score_rows
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline.tables.rows import Row
from slugline_schemas.manifest import TextPreparation
from slugline_trainer.recipe import TrainingRequest, load_recipe
from slugline_trainer.training import train

DATA_SETS = ("thucnews", "ag_titles")
MAX_TRANSFORMER_ROWS = 2000
TIMING_ROUND_COUNT = 15
TIMING_ROW_COUNT = 2000

# Each form is a list of templates, in which `{}` is the clean title.
COMMON_FORMS = {
    "link": [
        "{} http://t.cn/A6x9KqZp",
        "{} https://news.example.com/sport/2027/game-1.html?id=7&ref=rss",
        "{} www.example.org/markets",
        "{} (bit.ly/3xYz9Q)",
        "https://example.com/a/1 {}",
    ],
    "handle or address": ["{} via @sports_desk", "RT @MarketWire: {}", "{} - tips@example.com"],
    "markup": ["{} &ZeroWidthSpace;", "&lt;![CDATA[{}]]&gt;", "<span>" * 1000 + "{}"],
}
WIRE_MARKERS = {
    "thucnews": ["【快讯】{}", "快讯：{}", "[突发] {}", "独家 | {}", "{}（更新）", "UPDATE 1-{}"],
    "ag_titles": ["UPDATE 2-{}", "BREAKING: {}", "URGENT - {}", "[Exclusive] {}", "{} (Update3)"],
}
# Pairs of a template and the publisher that the record names.
PUBLISHERS = {
    "thucnews": [
        ("{}_手机新浪网", "手机新浪网"),
        ("{}_财经频道_东方财富网", "东方财富网"),
        ("{} - 腾讯体育", "腾讯体育"),
        ("【游戏日报】{}", "游戏日报"),
    ],
    "ag_titles": [
        ("{} - The Wall Street Journal", "The Wall Street Journal"),
        ("{} | Sports Illustrated", "Sports Illustrated"),
        ("{} (PC World)", "PC World"),
        ("BBC News: {}", "BBC News - World"),
    ],
}


def build_forms(data_set: str, rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Return the noisy copies of `rows` by form. Each row takes a seeded choice of template."""
    choose = random.Random(0).choice

    def rewrite(convert: Callable[[str], str]) -> list[Row]:
        return [row._replace(text=convert(row.text)) for row in rows]

    def apply_template(templates: list[str], text: str) -> str:
        return choose(templates).format(text)

    forms = {
        name: rewrite(partial(apply_template, templates))
        for name, templates in (COMMON_FORMS | {"wire marker": WIRE_MARKERS[data_set]}).items()
    }
    credits = [choose(PUBLISHERS[data_set]) for _ in rows]
    forms["publisher"] = [
        row._replace(text=template.format(row.text), publisher=publisher)
        for row, (template, publisher) in zip(rows, credits, strict=True)
    ]
    if data_set == "thucnews":
        forms["traditional"] = rewrite(OpenCC("s2t").convert)
        forms["traditional, Taiwan"] = rewrite(OpenCC("s2tw").convert)
        forms["spaced characters"] = rewrite(" ".join)
    return forms


def get_correct_mask(classifier: Classifier, rows: Sequence[Row]) -> BoolArray:
    """Return a mask of the `rows` whose top label is their own."""
    if not rows:
        return np.zeros(0, dtype=bool)
    top_indices = score_rows(classifier, rows, Progress()).probabilities.argmax(axis=1)
    pairs = zip(top_indices, rows, strict=True)
    return np.array([classifier.labels[index] == row.labels[0] for index, row in pairs])


def measure_forms(directory: Path, data_set: str, rows: Sequence[Row]) -> dict[str, Any]:
    """Return the clean accuracy in percent, and each form's difference from it in points.

    A noisy row whose model input equals the clean row's is not scored again.
    """
    classifier = Classifier(directory, device="cpu")

    def prepare_rows(rows: Sequence[Row]) -> list[str]:
        publishers = [row.publisher for row in rows]
        return classifier.normalizer.prepare_texts([row.text for row in rows], None, publishers)

    clean_texts = prepare_rows(rows)
    clean_mask = get_correct_mask(classifier, rows)
    results: dict[str, Any] = {
        "format": classifier.manifest.format,
        "rows": len(rows),
        "clean": round(100 * clean_mask.mean(), 2),
    }
    for name, noisy_rows in build_forms(data_set, rows).items():
        noisy_texts = prepare_rows(noisy_rows)
        changed = [index for index, text in enumerate(noisy_texts) if text != clean_texts[index]]
        correct_count = get_correct_mask(classifier, [noisy_rows[index] for index in changed]).sum()
        points = 100 * (correct_count - clean_mask[changed].sum()) / len(rows)
        results[name] = {"points": round(points, 2), "changed_inputs": len(changed)}
    return results


def measure_time(directory: Path, rows: Sequence[Row]) -> dict[str, float]:
    """Return the lowest CPU time in microseconds for a clean headline, by normalization."""
    titles = [row.text for row in rows[:TIMING_ROW_COUNT]]
    prepare = Classifier(directory).normalizer.prepare_texts
    functions: dict[str, Callable[[], object]] = {
        "version 1": partial(get_normalizer(TextPreparation(version=1)).prepare_texts, titles),
        "current": partial(prepare, titles),
        "current, with a publisher": partial(prepare, titles, None, ["Example News"] * len(titles)),
    }
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(TIMING_ROUND_COUNT):
        for name, function in functions.items():
            start_time = time.process_time()
            function()
            times[name].append(time.process_time() - start_time)
    return {name: round(min(values) / len(titles) * 1e6, 2) for name, values in times.items()}


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    results: dict[str, Any] = {}
    for data_set in DATA_SETS:
        rows = context.read_rows(data_set, arguments.split)
        if context.is_selected("ngram"):
            directory = context.work_directory / f"normalization-{data_set}"
            if not directory.is_dir():
                splits = (context.read_rows(data_set, split) for split in ("train", "dev"))
                request = TrainingRequest(load_recipe("ngram"), next(splits), next(splits))
                train(request, directory, TrainerSettings(), Progress())
            results[f"{data_set} ngram"] = measure_forms(directory, data_set, rows)
            results[f"{data_set} microseconds"] = measure_time(directory, rows)
        directory = context.work_directory / data_set
        if context.is_selected("default") and directory.is_dir():
            sample = rows[:MAX_TRANSFORMER_ROWS]
            results[f"{data_set} default"] = measure_forms(directory, data_set, sample)
    context.write_report("normalization", results)


if __name__ == "__main__":
    main()
