"""Accuracy of `train --taxonomy` on the test rows, with the training rows' labels removed.

Each part's result is saved, and a later run skips it. The sentence vectors of a data set are kept
in WORK/taxonomy as a training snapshot, from which its other parts resume. So only a part whose
`reused_vectors` is false has the time of a whole training.
"""

import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.bench import BenchmarkContext, compute_accuracy, create_parser
from slugline.classifier.classifier import Classifier
from slugline.classifier.inputs.normalization import prepare_texts
from slugline.evaluation.result import evaluate_model
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline.tables.rows import Row
from slugline.taxonomy.reader import read_taxonomy
from slugline_schemas.manifest import TextPreparation
from slugline_schemas.taxonomy import Taxonomy
from slugline_trainer.data.request_files import choose_default_recipe
from slugline_trainer.export.workspace import SNAPSHOT_FILE, get_workspace_path
from slugline_trainer.pseudo_labels.encoder import SentenceEncoder
from slugline_trainer.recipe import SeedLabeller, TrainingRequest, load_recipe
from slugline_trainer.training import train
from slugline_trainer.transformer.snapshot import SnapshotStore

# For the data sets that come with no taxonomy. The descriptions are model-written and untuned.
TAXONOMY_DIRECTORY = Path(__file__).with_name("taxonomies")
IMBALANCE_RATIO = 10
NEAREST_ROW_COUNT = 1500


@dataclass(frozen=True)
class Scenario:
    """A data set, and what is changed in it."""

    data_set: str
    labelled_count: int = 0
    is_imbalanced: bool = False


SCENARIOS = {
    "thucnews": Scenario("thucnews"),
    "thucnews-200": Scenario("thucnews", 200),
    "ag_titles": Scenario("ag_titles"),
    "ag_titles-200": Scenario("ag_titles", 200),
    "tnews": Scenario("tnews"),
    "huffpost": Scenario("huffpost"),
    "thucnews-imbalanced": Scenario("thucnews", is_imbalanced=True),
    "thucnews-1000": Scenario("thucnews", 1000),
    "tnews-200": Scenario("tnews", 200),
    "huffpost-200": Scenario("huffpost", 200),
}


def load_data_set_taxonomy(context: BenchmarkContext, data_set: str) -> Taxonomy:
    """Return the taxonomy that comes with `data_set`, or else the benchmark's own."""
    path = context.data_directory / data_set / "taxonomy.csv"
    return read_taxonomy(path if path.exists() else TAXONOMY_DIRECTORY / f"{data_set}.csv")


def read_scenario_rows(context: BenchmarkContext, scenario: Scenario, split: str) -> list[Row]:
    """Return a split's shuffled rows. If imbalanced, the labels' sizes fall geometrically."""
    rows = context.read_rows(scenario.data_set, split)
    if not scenario.is_imbalanced:
        return rows
    generator = random.Random(0)
    labels = sorted({row.labels[0] for row in rows})
    generator.shuffle(labels)
    fractions = dict(zip(labels, np.geomspace(1, 1 / IMBALANCE_RATIO, len(labels)), strict=True))
    return [row for row in rows if generator.random() < fractions[row.labels[0]]]


def measure_scenario(
    context: BenchmarkContext,
    name: str,
    scenario: Scenario,
    split: str,
    seed_labeller: SeedLabeller | None = None,
) -> dict[str, Any]:
    """Train with the default settings, unless the checkpoint `name` exists, and score `split`."""
    directory = context.work_directory / "taxonomy" / name
    results: dict[str, Any] = {}
    if not directory.exists():
        rows = read_scenario_rows(context, scenario, "train")
        count = scenario.labelled_count
        rows = rows[:count] + [row._replace(labels=()) for row in rows[count:]]
        request = TrainingRequest(
            load_recipe(choose_default_recipe(rows)),
            rows,
            taxonomy=load_data_set_taxonomy(context, scenario.data_set),
            seed_labeller=seed_labeller,
        )
        results = _train_checkpoint(request, directory, f"{scenario.data_set}.safetensors")
    classifier = Classifier(directory, device="cpu")
    result = evaluate_model(classifier, read_scenario_rows(context, scenario, split), Progress())
    is_correct, is_uncertain = result.correct_mask, result.scores.uncertain
    return results | {
        split: result.metrics.model_dump(exclude_none=True),
        "uncertain": float(is_uncertain.mean()),
        "accuracy_if_uncertain": float(is_correct[is_uncertain].sum() / max(is_uncertain.sum(), 1)),
        "accuracy_if_certain": float(is_correct[~is_uncertain].mean()),
        "confidence_auroc": float(roc_auc_score(is_correct, result.confidences)),
        "mean_confidence": float(result.confidences.mean()),
    }


def _train_checkpoint(
    request: TrainingRequest, directory: Path, vectors_name: str
) -> dict[str, Any]:
    """Train `request`, sharing its snapshot of sentence vectors, and return the time taken."""
    vectors_path = directory.with_name(vectors_name)
    workspace = get_workspace_path(directory)
    workspace.mkdir(parents=True, exist_ok=True)
    reused_vectors = vectors_path.exists()
    if reused_vectors:
        shutil.copyfile(vectors_path, workspace / SNAPSHOT_FILE)

    def keep_vectors(snapshot_path: Path) -> None:
        shutil.copyfile(snapshot_path, vectors_path)

    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    train(request, directory, TrainerSettings(), Progress(), keep_vectors)
    return {
        "minutes": (time.perf_counter() - start_time) / 60,
        "cpu_minutes": (time.process_time() - start_cpu_time) / 60,
        "reused_vectors": reused_vectors,
    }


def measure_nearest_description(context: BenchmarkContext, split: str) -> dict[str, Any]:
    """Return the accuracy of the most similar description, on a sample of each data set."""
    results: dict[str, Any] = {}
    for recipe in map(load_recipe, ("taxonomy", "starter")):
        path = context.work_directory / "taxonomy" / "nearest.safetensors"
        path.parent.mkdir(exist_ok=True)
        snapshots = SnapshotStore(path, "", TrainerSettings().snapshot_seconds, lambda _: None)
        encoder = SentenceEncoder(recipe, "cpu", snapshots, Progress())
        for data_set in sorted({scenario.data_set for scenario in SCENARIOS.values()}):
            entries = load_data_set_taxonomy(context, data_set).entries
            rows = context.read_rows(data_set, split)[:NEAREST_ROW_COUNT]
            texts = [entry.description for entry in entries] + [row.text for row in rows]
            vectors = encoder.encode_texts(prepare_texts(texts, None, TextPreparation()))
            indices = (vectors[len(entries) :] @ vectors[: len(entries)].T).argmax(axis=1)
            accuracy = compute_accuracy([entries[index].label for index in indices], rows)
            results.setdefault(data_set, {"rows": len(rows)})[recipe.backbone] = accuracy
    return results


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = create_parser(__doc__)
    parser.add_argument("--split", choices=["dev", "test"], default="test", help="rows to score")
    arguments = parser.parse_args()
    context = BenchmarkContext.from_arguments(arguments)
    for name, scenario in SCENARIOS.items():
        report_name = f"taxonomy-{name}-{arguments.split}"
        is_done = (context.work_directory / f"{report_name}.json").exists()
        if context.is_selected(name) and not is_done:
            results = measure_scenario(context, name, scenario, arguments.split)
            context.write_report(report_name, results)
    report_name = f"taxonomy-nearest-{arguments.split}"
    is_done = (context.work_directory / f"{report_name}.json").exists()
    if context.is_selected("nearest") and not is_done:
        context.write_report(report_name, measure_nearest_description(context, arguments.split))


if __name__ == "__main__":
    main()
