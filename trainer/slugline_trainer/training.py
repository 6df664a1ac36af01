"""One training run, from rows to a checkpoint directory."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import structlog
from safetensors import SafetensorError, safe_open

from slugline.classifier.arrays import FloatArray
from slugline.classifier.engines.devices import resolve_device
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline.settings import TrainerSettings
from slugline_schemas.manifest import Manifest, TextPreparation, TrainingPoint
from slugline_trainer.data.bare_titles import add_bare_titles
from slugline_trainer.data.preparation import fit_text_preparation
from slugline_trainer.data.provenance import compute_run_fingerprint, save_training_sources
from slugline_trainer.data.splits import Dataset, collect_labels, is_article_data, split_dataset
from slugline_trainer.data.taxonomy import (
    check_request_labels,
    needs_pseudo_labels,
    resolve_aliases,
)
from slugline_trainer.export.checkpoint_builder import (
    SAMPLE_ROW_COUNT,
    CalibratedModel,
    CheckpointBuilder,
)
from slugline_trainer.export.workspace import SNAPSHOT_FILE, get_workspace_path, open_workspace
from slugline_trainer.ngram.tier import NgramTierFit, fit_ngram_tier
from slugline_trainer.recipe import Recipe, TrainingRequest, load_recipe

# Texts are truncated to `max_tokens` times this many characters before they are tokenized.
CHARS_PER_TOKEN = 8
# A frozen encoder with fewer rows for each label has none to spare as dev rows, and too few to
# measure what int8 loses. It then holds out nothing, and stays in fp32.
MIN_FROZEN_ROWS_PER_LABEL = 10
# With fewer rows, pseudo-labels cannot train or calibrate an n-gram tier in front of a frozen
# encoder. The model is then the encoder alone, in fp32.
MIN_PSEUDO_LABELLED_CASCADE_ROWS = 1000

log = structlog.get_logger()


def train(
    request: TrainingRequest,
    output_directory: Path,
    settings: TrainerSettings,
    progress: Progress,
    on_snapshot_saved: Callable[[Path], None] = lambda _: None,
) -> Manifest:
    """Train the tiers of `request.recipe`, write the checkpoint, and return its manifest.

    Blocks until `output_directory` is complete. If a run is interrupted, the same call resumes
    from its last snapshot; `on_snapshot_saved` is called with the path of each snapshot.
    Raises `SluglineError` if the data, the backbone or `output_directory` cannot be used.
    """
    check_request_labels(request)
    request = resolve_aliases(request)
    has_transformer = "transformer" in request.recipe.tiers
    device = resolve_device(settings.device) if has_transformer else "cpu"
    recipe, text_preparation = _resolve_configuration(request, device)

    with open_workspace(output_directory) as directory:
        snapshot_path = get_workspace_path(output_directory) / SNAPSHOT_FILE
        head_parameters = None
        if needs_pseudo_labels(request):
            text_preparation = fit_text_preparation(request.rows, text_preparation)
            dataset, head_parameters = _prepare_pseudo_labelled_data(
                request,
                recipe,
                text_preparation,
                settings,
                progress,
                snapshot_path,
                on_snapshot_saved,
            )
        else:
            request, recipe, text_preparation = _restore_snapshot_configuration(
                request, recipe, text_preparation, snapshot_path
            ) or (request, recipe, fit_text_preparation(request.rows, text_preparation))
            dataset = _split_rows(request, recipe, text_preparation)
            if text_preparation.body and text_preparation.version > 1:
                dataset = add_bare_titles(dataset, text_preparation)
        provenance = save_training_sources(directory, request, recipe, dataset)
        builder = _create_builder(directory, recipe, text_preparation, dataset, progress)

        ngram = NgramTierFit()
        if "ngram" in recipe.tiers:
            ngram = fit_ngram_tier(dataset, recipe, progress)

        transformer = None
        if has_transformer:
            # Imported here because torch takes seconds to load, and `ngram` does not need it.
            from slugline_trainer.transformer.frozen_encoder import set_head_parameters
            from slugline_trainer.transformer.initialization import initialize_backbone
            from slugline_trainer.transformer.snapshot import SnapshotStore
            from slugline_trainer.transformer.tier import export_transformer, fit_transformer_tier

            if recipe.frozen and head_parameters is not None:
                backbone = initialize_backbone(builder, dataset.train, [])
                set_head_parameters(backbone.network, head_parameters)
            else:
                snapshots = SnapshotStore(
                    snapshot_path,
                    compute_run_fingerprint(request, recipe, dataset, text_preparation),
                    settings.snapshot_seconds,
                    on_snapshot_saved,
                )
                backbone, history, update_count = fit_transformer_tier(
                    builder,
                    request,
                    dataset,
                    ngram.sampling_probabilities,
                    settings.device,
                    snapshots,
                    ngram.model,
                )
                history = _keep_true_accuracies(history, dataset)
                provenance = provenance.model_copy(
                    update={"history": history, "update_count": update_count}
                )
            # Export precedes calibration, which must fit the logits of the exported model.
            transformer = export_transformer(builder, backbone)

        calibrated = builder.calibrate(transformer, ngram.model, ngram.familiarity)
        spec = calibrated.spec.model_copy(update={"taxonomy": request.taxonomy})
        # Agreement with pseudo-labels is no accuracy.
        metrics = calibrated.metrics if dataset.dev.rows else None
        return builder.write_manifest(provenance, CalibratedModel(spec, metrics))


def is_secondary_process() -> bool:
    """Return True if a launcher such as torchrun started this process with a rank above 0."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK", "0") != "0"


def run_secondary_process(recipe: Recipe, settings: TrainerSettings) -> None:
    """Take part in the main process's fine-tuning, and block until it ends.

    The main process sends the data and the network. Returns at once if `recipe` fine-tunes nothing.
    """
    if recipe.fine_tunes:
        from slugline_trainer.transformer.distributed import run_received_stages

        device = resolve_device(settings.device)
        run_received_stages(recipe.resolve_overrides(device), device)


def _resolve_configuration(request: TrainingRequest, device: str) -> tuple[Recipe, TextPreparation]:
    """Return the recipe and the text preparation that apply to the request's rows on `device`."""
    with_bodies = request.recipe.body and any(row.body for row in request.rows)
    if with_bodies:
        log.info("Reading titles with their bodies. For titles alone, use --set body=false")
        if request.dev_rows and not any(row.body for row in request.dev_rows):
            raise SluglineError(
                "The dev file has no bodies, but the training file does. "
                "Add them, or use --set body=false."
            )
    articles = is_article_data(request.rows, with_bodies=with_bodies)
    recipe = request.recipe.resolve_overrides(device, articles=articles)
    rows = request.rows
    if needs_pseudo_labels(request):
        if recipe.frozen:
            recipe = recipe.model_copy(update={"backbone": _get_encoder_recipe(recipe).backbone})
            if "transformer" in recipe.tiers and len(rows) < MIN_PSEUDO_LABELLED_CASCADE_ROWS:
                recipe = recipe.model_copy(update={"tiers": ["transformer"], "int8": False})
    elif recipe.frozen and len(rows) < MIN_FROZEN_ROWS_PER_LABEL * len(collect_labels(rows)):
        recipe = recipe.model_copy(update={"holdout": 0.0, "int8": False})
    return recipe, TextPreparation(max_chars=recipe.max_tokens * CHARS_PER_TOKEN, body=with_bodies)


def _restore_snapshot_configuration(
    request: TrainingRequest, recipe: Recipe, options: TextPreparation, snapshot_path: Path
) -> tuple[TrainingRequest, Recipe, TextPreparation] | None:
    """Return `request`, `recipe` and `options` as release 0.1.0 ran them, or None.

    The result is None unless `snapshot_path` is that release's snapshot of this run. Its weights
    were trained on normalization version 1, and without `parallel_branches`.
    """
    fingerprint = _read_snapshot_fingerprint(snapshot_path)
    if not fingerprint.isalnum():  # the fingerprints of later versions have a prefix
        return None
    changes = {"parallel_branches": False}
    request = replace(request, recipe=request.recipe.model_copy(update=changes))
    recipe, options = recipe.model_copy(update=changes), options.model_copy(update={"version": 1})
    dataset = _split_rows(request, recipe, options)
    is_same_run = compute_run_fingerprint(request, recipe, dataset, options) == fingerprint
    return (request, recipe, options) if is_same_run else None


def _prepare_pseudo_labelled_data(
    request: TrainingRequest,
    recipe: Recipe,
    options: TextPreparation,
    settings: TrainerSettings,
    progress: Progress,
    snapshot_path: Path,
    on_snapshot_saved: Callable[[Path], None],
) -> tuple[Dataset, FloatArray]:
    """Return the dataset with pseudo-labels, and the parameters of a head over their encoder."""
    from slugline_trainer.pseudo_labels.dataset import build_pseudo_labelled_data
    from slugline_trainer.pseudo_labels.encoder import SentenceEncoder
    from slugline_trainer.transformer.snapshot import SnapshotStore

    encoder_recipe = _get_encoder_recipe(recipe)
    encoder = SentenceEncoder(
        encoder_recipe,
        resolve_device(settings.device),
        SnapshotStore(snapshot_path, "", settings.snapshot_seconds, on_snapshot_saved),
        progress,
        keeps_other_snapshot=recipe.fine_tunes,
    )
    dataset, head_parameters = build_pseudo_labelled_data(
        request, recipe, options, str(encoder_recipe.backbone), encoder.encode_texts, progress
    )
    return add_bare_titles(dataset, options) if options.body else dataset, head_parameters


def _get_encoder_recipe(recipe: Recipe) -> Recipe:
    """Return the recipe of the sentence encoder: `recipe`'s backbone, unless that is fine-tuned."""
    fields: dict[str, object] = {"max_tokens": recipe.max_tokens}
    if not recipe.fine_tunes:
        fields["layers"] = recipe.layers
        if recipe.backbone:
            fields["backbone"] = recipe.backbone
    return load_recipe("taxonomy").model_copy(update=fields)


def _keep_true_accuracies(history: list[TrainingPoint], dataset: Dataset) -> list[TrainingPoint]:
    """Return `history`, without its dev accuracies if any dev row is pseudo-labelled."""
    if dataset.model_labels and not dataset.model_labels.summary.calibrated_on_true_labels:
        return [point.model_copy(update={"dev_accuracy": None}) for point in history]
    return history


def _read_snapshot_fingerprint(snapshot_path: Path) -> str:
    """Return the fingerprint of the snapshot's run, or "" if the file is missing or corrupt."""
    with suppress(FileNotFoundError, SafetensorError), safe_open(snapshot_path, "np") as file:
        return str(next(iter(file.metadata() or ()), ""))
    return ""


def _split_rows(request: TrainingRequest, recipe: Recipe, options: TextPreparation) -> Dataset:
    return split_dataset(
        request.rows,
        request.dev_rows,
        recipe.holdout,
        options,
        recipe.multi_label,
        request.corrections,
    )


def _create_builder(
    directory: Path,
    recipe: Recipe,
    text_preparation: TextPreparation,
    dataset: Dataset,
    progress: Progress,
) -> CheckpointBuilder:
    """Return a builder whose sample texts are dev texts, then training texts if more are needed."""
    sample_texts = (dataset.dev.texts + dataset.train.texts[:SAMPLE_ROW_COUNT])[:SAMPLE_ROW_COUNT]
    return CheckpointBuilder(
        directory,
        recipe,
        text_preparation,
        dataset.labels,
        dataset.task,
        dataset.dev,
        sample_texts,
        progress,
    )
