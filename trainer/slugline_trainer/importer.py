"""Build a checkpoint from a Transformers classifier that was trained outside Slugline."""

from collections.abc import Sequence
from pathlib import Path

from slugline.checkpoint import save_source
from slugline.classifier.inputs.normalization import normalize_text
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline.tables.class_names import read_class_names
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline.tables.serialization import serialize_rows
from slugline_schemas.manifest import Manifest, Provenance, TextPreparation
from slugline_trainer.data.preparation import fit_imported_text_preparation
from slugline_trainer.data.splits import build_dev_examples, infer_task
from slugline_trainer.export.checkpoint_builder import SAMPLE_ROW_COUNT, CheckpointBuilder
from slugline_trainer.export.workspace import open_workspace
from slugline_trainer.recipe import CONDITIONAL_TABLES, Recipe
from slugline_trainer.training import CHARS_PER_TOKEN
from slugline_trainer.transformer.backbone import (
    MULTI_LABEL_PROBLEM,
    SINGLE_LABEL_PROBLEM,
    open_classifier,
)
from slugline_trainer.transformer.tier import export_transformer

SUPPORTED_RECIPE_KEYS = {"int8", "max_tokens", "multi_label", "uncertain_below"}


def import_classifier(
    source: str,
    output_directory: Path,
    recipe: Recipe,
    dev_rows: Sequence[Row],
    fallback_texts: Sequence[str],
    progress: Progress,
    classes_file: Path | None = None,
) -> Manifest:
    """Write a checkpoint of the classifier at `source`, which is a directory or a hub name.

    Without `dev_rows`, the confidence is not calibrated, and int8 is compared with fp32 on
    `fallback_texts`. `classes_file` names the labels of a model that only numbers them. Raises
    SluglineError if `recipe` sets a training option, or if the model's labels have duplicates or
    do not occur in `dev_rows`.
    """
    _reject_training_options(recipe)
    # The model was trained on Chinese punctuation as it is written, which NFKC would change.
    text_preparation = fit_imported_text_preparation(
        dev_rows, TextPreparation(max_chars=recipe.max_tokens * CHARS_PER_TOKEN, nfkc=False)
    )
    with open_workspace(output_directory) as directory:
        progress.report(f"Opening {source}")
        backbone, task = open_classifier(source, recipe, directory)
        config = backbone.network.config
        labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        if classes_file and (names := _read_label_names(labels, classes_file)):
            labels = list(names.values())
            dev_rows = [
                row._replace(labels=tuple(names.get(label, label) for label in row.labels))
                for row in dev_rows
            ]
        if len(set(map(get_label_key, labels))) < config.num_labels:
            raise SluglineError(
                f"{source} has duplicate label names. Correct its id2label, or --classes."
            )
        if recipe.multi_label is not None or config.problem_type is None:
            task = infer_task(dev_rows, recipe.multi_label)
        # The checkpoint's copy of the model is itself a Transformers classifier.
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: index for index, label in enumerate(labels)}
        config.problem_type = MULTI_LABEL_PROBLEM if task.is_multi_label else SINGLE_LABEL_PROBLEM

        dev = build_dev_examples(dev_rows, labels, task, text_preparation)
        if len(dev_rows) and not dev:
            raise SluglineError(
                f"The dev file has none of the model's labels ({', '.join(labels[:5])}). "
                "Name the model's labels with --classes, or correct id2label in its config.json."
            )
        if dev:
            sample_texts = dev.texts[:SAMPLE_ROW_COUNT]
        else:
            sample_texts = [normalize_text(text, text_preparation) for text in fallback_texts]
        provenance = Provenance(
            recipe={"imported": backbone.architecture.backbone},
            held_out_sha256=save_source(directory, serialize_rows(dev.rows)),
        )

        builder = CheckpointBuilder(
            directory, recipe, text_preparation, labels, task, dev, sample_texts, progress
        )
        transformer = export_transformer(builder, backbone)
        return builder.write_manifest(provenance, builder.calibrate(transformer))


def _read_label_names(labels: Sequence[str], classes_file: Path) -> dict[str, str]:
    """Map each of `labels` to its name in `classes_file`; empty unless all are like `LABEL_0`."""
    numbers = {label: label.removeprefix("LABEL_") for label in labels}
    if not all(number.isdecimal() for number in numbers.values()):
        return {}
    names = read_class_names(classes_file, list(numbers.values()))
    return {label: names[number] for label, number in numbers.items()}


def _reject_training_options(recipe: Recipe) -> None:
    """Raise SluglineError if `recipe` changes a key that only affects training."""
    changed_keys = set(recipe.model_dump(exclude_defaults=True))
    unsupported_keys = changed_keys - SUPPORTED_RECIPE_KEYS - set(CONDITIONAL_TABLES)
    if unsupported_keys:
        raise SluglineError(
            f"Importing trains nothing, so {min(unsupported_keys)} has no effect. "
            f"The supported keys are {', '.join(sorted(SUPPORTED_RECIPE_KEYS))}."
        )
