"""Building a dataset from a taxonomy and rows of which some or all are unlabelled."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import structlog

from slugline.classifier.arrays import FloatArray, IntArray
from slugline.errors import SluglineError
from slugline.evaluation.fingerprints import compute_fingerprint, prepare_row_texts
from slugline.evaluation.intervals import MIN_ACCURACY_ROW_COUNT
from slugline.evaluation.metrics import build_target_matrix
from slugline.evaluation.training_data import compute_row_keys
from slugline.progress import Progress
from slugline.promotion.rules import MIN_EVALUATION_ROW_COUNT
from slugline.tables.rows import Row
from slugline_schemas.manifest import PseudoLabelling, TextPreparation
from slugline_trainer.data.splits import Dataset, Examples, ModelLabels, split_dataset
from slugline_trainer.data.taxonomy import list_predicted_labels
from slugline_trainer.pseudo_labels.descriptions import Description, build_descriptions
from slugline_trainer.pseudo_labels.encoder_view import Prototypes, build_prototypes
from slugline_trainer.pseudo_labels.head import fit_head
from slugline_trainer.pseudo_labels.labelling import LabelOrigin, PseudoLabeller, PseudoLabels
from slugline_trainer.pseudo_labels.languages import (
    is_bilingual,
    list_translation_texts,
    remove_language,
)
from slugline_trainer.recipe import Recipe, SeedLabeller, TrainingRequest

# The encoder takes most of the time. Only the n-gram view labels the rows past this limit.
MAX_ENCODED_ROWS = 20_000
MAX_UNLABELLED_ROWS = 200_000
# With fewer dev rows that have true labels, pseudo-labelled rows are also used for calibration.
MIN_TRUE_CALIBRATION_ROWS = 300
# Sharpens the mean of the views, which is less confident than it is accurate.
CALIBRATION_EXPONENT = 2
# Corrections that are held out as the gate's evidence, while there are too few dev rows for it.
HELD_OUT_CORRECTION_FRACTION = 0.2
MAX_HELD_OUT_CORRECTIONS = 1000
# A row with a true label is repeated up to this many times among many more pseudo-labelled rows.
MAX_TRUE_ROW_REPEATS = 3
PSEUDO_LABELLED_ROWS_PER_REPEAT = 5

TextEncoder = Callable[[Sequence[str]], FloatArray]
"""Returns a unit vector for each normalized text."""

log = structlog.get_logger()


class _Item(NamedTuple):
    """A row with its normalized text. The row's first label, if any, has `origin`."""

    text: str
    row: Row
    origin: LabelOrigin = LabelOrigin.NONE

    def assign_label(self, label: str, origin: LabelOrigin = LabelOrigin.NONE) -> "_Item":
        return _Item(self.text, self.row._replace(labels=(label,)), origin)


def build_pseudo_labelled_data(
    request: TrainingRequest,
    recipe: Recipe,
    preparation: TextPreparation,
    encoder_name: str,
    encode_texts: TextEncoder,
    progress: Progress,
) -> tuple[Dataset, FloatArray]:
    """Return the true and pseudo-labelled examples of `request`, and `fit_head`'s parameters.

    The aliases in `request` must be resolved. The result does not depend on the order of the rows.
    Only rows with true labels are in the dev split's `rows`, so only they are ever scored.
    """
    assert request.taxonomy
    labelled = _split_labelled_rows(request, recipe, preparation)
    labels = labelled.labels
    descriptions = build_descriptions(request.taxonomy, labels, preparation)
    true_items = _list_true_items(labelled.train, request.corrections)
    unlabelled_items = _list_unlabelled_items(request, labelled, preparation)
    true_count = max(MAX_ENCODED_ROWS // 2, MAX_ENCODED_ROWS - len(unlabelled_items))
    items = true_items[:true_count] + unlabelled_items
    if not items:
        raise SluglineError("Every training row is also a dev row. Give other rows with --dev.")
    # Hash order mixes the true rows into every fold of the n-gram view.
    encoded = sorted(items[:MAX_ENCODED_ROWS], key=lambda item: compute_fingerprint(item.text))
    further = items[MAX_ENCODED_ROWS:]

    texts = [item.text for item in encoded]
    vectors, prototypes = _encode_rows_and_descriptions(texts, descriptions, encode_texts)
    labeller = PseudoLabeller(
        texts,
        [item.text for item in further],
        vectors,
        prototypes,
        descriptions,
        recipe.seed,
        progress,
    )
    if request.seed_labeller:
        encoded = _add_seed_labels(encoded, labels, labeller, request.seed_labeller)
    pseudo_labels = labeller.compute_labels(*_get_classes_and_origins(encoded, labels))
    classes = pseudo_labels.probabilities.argmax(axis=1)
    items = encoded + further
    held_out_indices = _choose_calibration_rows(encoded, len(labelled.dev), recipe.holdout)
    is_trained = pseudo_labels.is_kept.copy()
    is_trained[held_out_indices] = False

    def list_model_labelled(indices: IntArray) -> list[_Item]:
        return [
            items[index].assign_label(labels[classes[index]])
            for index in indices
            if items[index].origin < LabelOrigin.FILE
        ]

    model_items = list_model_labelled(np.flatnonzero(is_trained))
    seed_rows = [item.row for item in encoded if item.origin == LabelOrigin.SEED]
    summary = PseudoLabelling(
        encoder=Path(encoder_name).name if Path(encoder_name).is_absolute() else encoder_name,
        true_rows=len(true_items),
        seed_rows=len(seed_rows),
        seed_model=request.seed_labeller.name if request.seed_labeller else None,
        model_labelled_rows=len(model_items),
        calibrated_on_true_labels=bool(labelled.dev) and len(held_out_indices) == 0,
    )
    _log_label_counts(model_items, labels)
    model_items += _list_description_items(descriptions, labels)
    kept_indices = held_out_indices[pseudo_labels.is_kept[held_out_indices]]
    dataset = replace(
        labelled,
        train=_build_training_examples(true_items, model_items, labels),
        dev=_add_calibration_rows(labelled.dev, texts, pseudo_labels, held_out_indices, recipe),
        model_labels=ModelLabels(
            summary,
            true_texts=labelled.train.texts,
            seed_rows=seed_rows,
            trained_rows=[item.row for item in model_items],
            held_out_rows=[item.row for item in list_model_labelled(kept_indices)],
        ),
    )
    head_indices = np.flatnonzero(is_trained[: len(encoded)])
    head_targets = classes[head_indices, None] == np.arange(len(labels))
    progress.report("Fitting the linear head")
    return dataset, fit_head(vectors[head_indices], head_targets, prototypes)


def _split_labelled_rows(
    request: TrainingRequest, recipe: Recipe, preparation: TextPreparation
) -> Dataset:
    """Return the splits of the rows that have true labels, over all the labels to be predicted."""
    assert request.taxonomy
    rows = [row for row in request.rows if row.labels]
    # Too few held-out rows would measure nothing, and each one is valuable in training.
    holdout = recipe.holdout if recipe.holdout * len(rows) >= MIN_ACCURACY_ROW_COUNT else 0
    corrections = request.corrections
    if holdout * len(rows) + len(request.dev_rows or ()) < 2 * MIN_EVALUATION_ROW_COUNT:
        corrections = exclude_held_out_corrections(corrections)
    labels = list_predicted_labels(request.taxonomy, rows)
    return split_dataset(rows, request.dev_rows, holdout, preparation, False, corrections, labels)


def exclude_held_out_corrections(corrections: Sequence[Row]) -> list[Row]:
    """Return `corrections` without those that are left for the gate to measure on.

    They are chosen by title, so that later retrainings leave out the same ones. None is left out
    if they would be too few for an accuracy, and every label keeps a correction.
    """
    keys = compute_row_keys(corrections)
    eligible_keys = sorted({key for key in keys if key < HELD_OUT_CORRECTION_FRACTION * 2**64})
    if len(eligible_keys) < MIN_ACCURACY_ROW_COUNT:
        return list(corrections)
    held_out_keys = set(eligible_keys[:MAX_HELD_OUT_CORRECTIONS])
    is_trained = [key not in held_out_keys for key in keys]
    trained_labels = {row.labels[0] for row in compress(corrections, is_trained)}
    return [
        row
        for row, is_row_trained in zip(corrections, is_trained, strict=True)
        if is_row_trained or row.labels[0] not in trained_labels
    ]


def _list_true_items(train: Examples, corrections: Sequence[Row]) -> list[_Item]:
    """Return an item for each of the true examples `train`, the corrections first."""
    corrected_keys = set(compute_row_keys(corrections))
    items = [
        _Item(text, row, LabelOrigin.CORRECTION if key in corrected_keys else LabelOrigin.FILE)
        for text, row, key in zip(
            train.texts, train.rows, compute_row_keys(train.rows), strict=True
        )
    ]
    return sorted(items, key=lambda item: -item.origin)


def _list_unlabelled_items(
    request: TrainingRequest, labelled: Dataset, preparation: TextPreparation
) -> list[_Item]:
    """Return the distinct rows whose titles have no true label: seeds first, then by hash."""
    rows = [row for row in request.rows if not row.labels]
    rows += [row for row in request.seed_rows if row.labels[0] in labelled.labels]
    true_keys = set(compute_row_keys([*labelled.train.rows, *labelled.dev.rows]))
    if true_keys:
        rows = list(compress(rows, (key not in true_keys for key in compute_row_keys(rows))))
    items = [
        _Item(text, row, LabelOrigin.SEED if row.labels else LabelOrigin.NONE)
        for text, row in zip(prepare_row_texts(rows, preparation), rows, strict=True)
    ]
    items_by_hash: dict[int, _Item] = {}
    for item in sorted(items, key=lambda item: (-item.origin, item.text, item.row.text)):
        items_by_hash.setdefault(compute_fingerprint(item.text), item)
    hashes = sorted(items_by_hash, key=lambda value: (-items_by_hash[value].origin, value))
    if len(hashes) > MAX_UNLABELLED_ROWS:
        log.warning(f"Using a sample of {MAX_UNLABELLED_ROWS:,} of {len(hashes):,} unlabelled rows")
    return [items_by_hash[value] for value in hashes[:MAX_UNLABELLED_ROWS]]


def _encode_rows_and_descriptions(
    texts: list[str], descriptions: Sequence[Description], encode_texts: TextEncoder
) -> tuple[FloatArray, Prototypes]:
    """Return the vectors of `texts` and each label's prototype, from one call to the encoder."""
    description_texts = [description.text for description in descriptions]
    groups = [texts, description_texts, *(description.terms for description in descriptions)]
    all_texts = [text for group in groups for text in group]
    if is_bilingual(texts, description_texts):
        all_vectors = encode_texts(all_texts + list_translation_texts())
        all_vectors = remove_language(*np.split(all_vectors, [len(all_texts)]))
    else:
        all_vectors = encode_texts(all_texts)
    boundaries = np.cumsum([len(group) for group in groups])[:-1]
    vectors, description_vectors, *term_vectors = np.split(all_vectors, boundaries)
    return vectors, build_prototypes(description_vectors, term_vectors, vectors)


def _get_classes_and_origins(items: list[_Item], labels: list[str]) -> tuple[IntArray, IntArray]:
    """Return each item's label index, which is 0 if it has no label, and its `LabelOrigin`."""
    targets = build_target_matrix(labels, [item.row.labels[:1] for item in items])
    return targets.argmax(axis=1), np.array([item.origin for item in items])


def _add_seed_labels(
    items: list[_Item], labels: list[str], labeller: PseudoLabeller, seed_labeller: SeedLabeller
) -> list[_Item]:
    """Return `items` with the labels that `seed_labeller` gives to the most useful of them."""
    classes, origins = _get_classes_and_origins(items, labels)
    indices = labeller.rank_useful_rows(classes, origins, seed_labeller.budget).tolist()
    answers = seed_labeller.label_rows([items[index].row for index in indices], labels)
    items = list(items)
    for index, label in zip(indices, answers, strict=True):
        if label in labels:
            items[index] = items[index].assign_label(label, LabelOrigin.SEED)
    return items


def _choose_calibration_rows(items: list[_Item], true_dev_count: int, holdout: float) -> IntArray:
    """Return the indices of the unlabelled `items` to hold out. `items` are in hash order."""
    indices = np.flatnonzero([item.origin == LabelOrigin.NONE for item in items])
    count = int(holdout * len(indices))
    is_useful = true_dev_count < MIN_TRUE_CALIBRATION_ROWS and count >= MIN_ACCURACY_ROW_COUNT
    return indices[: count if is_useful else 0]


def _add_calibration_rows(
    dev: Examples, texts: list[str], pseudo_labels: PseudoLabels, indices: IntArray, recipe: Recipe
) -> Examples:
    """Return `dev` with the `texts` at `indices`, whose targets are drawn from their probabilities.

    Calibrating on the most probable labels instead would give the model the confidence with which
    it imitates the pseudo-labels, which is far more than that with which it is right.
    """
    probabilities = pseudo_labels.probabilities[indices] ** CALIBRATION_EXPONENT
    noise = np.random.default_rng(recipe.seed).exponential(size=probabilities.shape)
    classes = (probabilities / noise).argmax(axis=1)
    targets = classes[:, None] == np.arange(probabilities.shape[1])
    return replace(
        dev,
        texts=dev.texts + [texts[index] for index in indices],
        targets=np.concatenate([dev.targets, targets]),
    )


def _list_description_items(descriptions: Sequence[Description], labels: list[str]) -> list[_Item]:
    """Return each description as a row, so that every label has a training example."""
    return [
        _Item(description.text, Row(0, description.text, (label,)))
        for description, label in zip(descriptions, labels, strict=True)
    ]


def _build_training_examples(
    true_items: list[_Item], model_items: list[_Item], labels: list[str]
) -> Examples:
    """Return the items as examples in hash order, with the true ones repeated if they are few."""
    repeat_count = len(model_items) // (PSEUDO_LABELLED_ROWS_PER_REPEAT * len(true_items) + 1)
    items = true_items * min(max(repeat_count, 1), MAX_TRUE_ROW_REPEATS) + model_items
    items.sort(key=lambda item: compute_fingerprint(item.text))
    return Examples(
        [item.text for item in items],
        build_target_matrix(labels, [item.row.labels[:1] for item in items]),
        [item.row for item in items],
    )


def _log_label_counts(items: list[_Item], labels: list[str]) -> None:
    counts = dict.fromkeys(labels, 0) | Counter(item.row.labels[0] for item in items)
    log.info("Made the pseudo-labels", model_labelled_rows=len(items), labels=counts)
