"""Recording the recipe and the data from which a checkpoint is trained."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path

from slugline.checkpoint import save_source, verify_checkpoint
from slugline.evaluation.fingerprints import pack_fingerprints
from slugline.tables.serialization import serialize_rows
from slugline_schemas.manifest import Provenance, TextPreparation
from slugline_trainer.data.splits import Dataset
from slugline_trainer.data.taxonomy import serialize_taxonomy
from slugline_trainer.recipe import CONDITIONAL_TABLES, Recipe, TrainingRequest


def save_training_sources(
    directory: Path, request: TrainingRequest, resolved_recipe: Recipe, dataset: Dataset
) -> Provenance:
    """Save the recipe and the data in the checkpoint `directory`, and return their hashes.

    They are all that is needed to evaluate a later candidate, or to train one on the same data.
    """
    return _build_provenance(
        request, request.recipe, resolved_recipe, dataset, partial(save_source, directory)
    )


def compute_run_fingerprint(
    request: TrainingRequest, resolved_recipe: Recipe, dataset: Dataset, options: TextPreparation
) -> str:
    """Return the hash by which a snapshot is matched to a run with the same recipe and data.

    Snapshots store it, so a change to the fields of `Provenance` or `Recipe` needs a migration.
    For normalization version 1 it has no prefix.
    """
    provenance = _build_provenance(
        request,
        request.recipe.reset_post_training_keys(),
        resolved_recipe.reset_post_training_keys(),
        dataset,
        lambda data: sha256(data).hexdigest() if data else None,
    )
    # The string form omits these, so that it is the same as before they were added.
    added_hashes = (provenance.taxonomy_sha256, provenance.model_labelled_sha256)
    digest = sha256("".join([str(provenance), *filter(None, added_hashes)]).encode()).hexdigest()
    return digest if options.version == 1 else f"{options.version}-{digest}"


def _build_provenance(
    request: TrainingRequest,
    submitted_recipe: Recipe,
    resolved_recipe: Recipe,
    dataset: Dataset,
    add_source: Callable[[bytes], str | None],
) -> Provenance:
    """Return the provenance, with the result of `add_source` as the hash of each source."""
    recipe_fields = resolved_recipe.model_dump(mode="json", exclude=set(CONDITIONAL_TABLES))
    if resolved_recipe.backbone and Path(resolved_recipe.backbone).is_absolute():
        recipe_fields["backbone"] = Path(resolved_recipe.backbone).name
    model_labels = dataset.model_labels
    # A text that was trained on with a pseudo-label can still measure the model by its true label.
    trained_texts = model_labels.true_texts if model_labels else dataset.train.texts
    provenance = Provenance(
        recipe=recipe_fields,
        parent=request.parent,
        teacher=verify_checkpoint(request.teacher).version if request.teacher else None,
        recipe_sha256=add_source(submitted_recipe.model_dump_json().encode()),
        data_sha256=add_source(serialize_rows(request.rows)),
        dev_sha256=add_source(serialize_rows(request.dev_rows or [])),
        unlabelled_sha256=add_source(serialize_rows(request.unlabelled)),
        corrections_sha256=add_source(serialize_rows(request.corrections)),
        held_out_sha256=add_source(serialize_rows(dataset.dev.rows)),
        trained_sha256=add_source(pack_fingerprints(trained_texts)),
        taxonomy_sha256=add_source(serialize_taxonomy(request.taxonomy)),
    )
    if model_labels is None:
        return provenance
    fields = {
        "pseudo_labelling": model_labels.summary,
        "seed_labels_sha256": add_source(serialize_rows(model_labels.seed_rows)),
        "model_labelled_sha256": add_source(serialize_rows(model_labels.trained_rows)),
        "model_labelled_held_out_sha256": add_source(serialize_rows(model_labels.held_out_rows)),
    }
    return provenance.model_copy(update=fields)
