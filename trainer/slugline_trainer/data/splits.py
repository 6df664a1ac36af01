"""Splitting labelled rows into training examples and dev examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import groupby
from typing import NamedTuple

import numpy as np
import structlog

from slugline.classifier.arrays import BoolArray
from slugline.classifier.tasks import Task, create_task
from slugline.errors import SluglineError
from slugline.evaluation.comparison import MIN_LABEL_ROW_COUNT
from slugline.evaluation.fingerprints import compute_fingerprint, prepare_row_texts
from slugline.evaluation.metrics import build_target_matrix
from slugline.evaluation.training_data import compute_row_keys
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline_schemas.manifest import PseudoLabelling, TextPreparation

MAX_LABELS = 1000
# Limits the rows that are held out from the training file. A dev file is used whole.
MAX_DEV_ROWS = 20_000
MAX_HEADLINE_CHARS = 200
MAX_LOGGED_DUPLICATES = 5
MIN_MULTI_LABEL_FRACTION = 0.01

log = structlog.get_logger()


@dataclass(frozen=True)
class Examples:
    """One split of a dataset."""

    texts: list[str]
    """The texts after normalization and truncation."""
    targets: BoolArray
    """A row for each text, and a column for each label."""
    rows: Sequence[Row] = ()
    """The input rows of the first texts. Further texts are bare titles, or pseudo-labelled."""

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True)
class ModelLabels:
    """Which of a dataset's labels are true, and which a model has made."""

    summary: PseudoLabelling
    true_texts: Sequence[str]
    """The training texts that have true labels."""
    seed_rows: Sequence[Row]
    trained_rows: Sequence[Row]
    held_out_rows: Sequence[Row]


@dataclass(frozen=True)
class Dataset:
    """The training and dev splits. The columns of their `targets` follow `labels`."""

    labels: list[str]
    task: Task
    train: Examples
    dev: Examples
    model_labels: ModelLabels | None = None


class _Example(NamedTuple):
    text_hash: float
    """From 0 to 1. A text has the same value in any file, and in every later training run."""
    text: str
    labels: tuple[str, ...]
    row: Row


def split_dataset(
    rows: Sequence[Row],
    dev_rows: Sequence[Row] | None,
    holdout: float,
    text_preparation: TextPreparation,
    multi_label: bool | None = None,
    corrections: Sequence[Row] = (),
    labels: list[str] | None = None,
) -> Dataset:
    """Return training and dev splits that have no text in common, whatever the order of `rows`.

    The dev split has the usable `dev_rows`, and the rows that `_hold_out_examples` adds.
    `corrections` change only the training split, and the last correction of a title applies.
    `labels` defaults to those of `rows`.
    Raises `SluglineError` as `infer_task` and `collect_labels` do.
    """
    task = infer_task(rows, multi_label)
    if not task.is_multi_label:
        rows = _keep_first_labels(rows)
        corrections = _keep_first_labels(corrections)
    labels = labels or collect_labels(rows)
    train = _prepare_examples(rows, labels, text_preparation)
    if train:  # With a taxonomy, there may be no labelled rows.
        _log_data_summary(train)

    train_hashes = {example.text_hash for example in train}
    dev = _prepare_examples(dev_rows or [], labels, text_preparation)
    dev = [example for example in dev if example.text_hash not in train_hashes]
    if dev_rows and len(dev) < len(dev_rows):
        log.warning(
            "Left out dev rows that are in the training data, or have labels that it lacks",
            rows=len(dev_rows) - len(dev),
        )
    train, dev = _hold_out_examples(train, dev, holdout, len(labels))

    if corrections:
        labels = _add_correction_labels(labels, corrections)
        corrected = _prepare_examples(corrections, labels, text_preparation)
        train = _apply_corrections(train, dev, corrected)
    if train:
        log.info("Split the data", train=len(train), dev=len(dev))
    return Dataset(labels, task, _build_split(train, labels, task), _build_split(dev, labels, task))


def build_dev_examples(
    rows: Sequence[Row], labels: Sequence[str], task: Task, text_preparation: TextPreparation
) -> Examples:
    """Return a dev split of the `rows` that have one of `labels`."""
    return _build_split(_prepare_examples(rows, labels, text_preparation), labels, task)


def is_article_data(rows: Sequence[Row], *, with_bodies: bool) -> bool:
    """Return True if the median row is longer than `MAX_HEADLINE_CHARS`."""
    if with_bodies:
        lengths = [len(row.text) + len(row.body or "") for row in rows]
    else:
        lengths = [len(row.text) for row in rows]
    return bool(np.median(lengths) > MAX_HEADLINE_CHARS)


def collect_labels(rows: Sequence[Row]) -> list[str]:
    """Return the sorted distinct labels of `rows`, each in its most frequent spelling.

    Raises `SluglineError` if there are fewer than two, or more than `MAX_LABELS`.
    """
    counts = Counter(label for row in rows for label in row.labels)
    rarest_first = sorted(counts, key=lambda label: (counts[label], label))
    spellings = {get_label_key(label): label for label in rarest_first}
    if len(spellings) < 2:
        raise SluglineError(
            f"Every row has the label {rows[0].labels[0]!r}. Give two or more labels."
        )
    if len(spellings) > MAX_LABELS:
        raise SluglineError(
            f"There are {len(spellings):,} labels, and the limit is {MAX_LABELS:,}. "
            "Check that --label-column names the right column."
        )
    return sorted(spellings.values())


def infer_task(rows: Sequence[Row], multi_label: bool | None) -> Task:
    """Return the task that `multi_label` selects or, if it is None, that `rows` imply.

    Raises `SluglineError` if `multi_label` is None and very few rows have several labels,
    because those rows are as likely to be mistakes as to be intended.
    """
    if multi_label is not None:
        return create_task(is_multi_label=multi_label)
    multi_label_rows = [row for row in rows if len(set(map(get_label_key, row.labels))) > 1]
    if 0 < len(multi_label_rows) < MIN_MULTI_LABEL_FRACTION * len(rows):
        first_row = multi_label_rows[0]
        raise SluglineError(
            f"Only {len(multi_label_rows):,} of {len(rows):,} rows have several labels, the first "
            f"on line {first_row.line} ({'|'.join(first_row.labels)!r}). To learn them all, add "
            "--set multi_label=true; to learn the first of each, --set multi_label=false."
        )
    return create_task(is_multi_label=bool(multi_label_rows))


def _keep_first_labels(rows: Sequence[Row]) -> list[Row]:
    return [row if len(row.labels) == 1 else row._replace(labels=row.labels[:1]) for row in rows]


def _prepare_examples(
    rows: Sequence[Row], labels: Sequence[str], text_preparation: TextPreparation
) -> list[_Example]:
    """Return the rows that have one of `labels` as examples, sorted by text hash."""
    spellings = {get_label_key(label): label for label in labels}
    examples = []
    for row, text in zip(rows, prepare_row_texts(rows, text_preparation), strict=True):
        label_keys = dict.fromkeys(map(get_label_key, row.labels))
        known_labels = tuple(spellings[key] for key in label_keys if key in spellings)
        if known_labels:
            examples.append(_Example(compute_fingerprint(text) / 2**64, text, known_labels, row))
    return sorted(examples)


def _hold_out_examples(
    examples: list[_Example], given_dev: list[_Example], holdout: float, label_count: int
) -> tuple[list[_Example], list[_Example]]:
    """Return `(train, dev)`, where `dev` is `given_dev` plus examples with a hash below `holdout`.

    Without `given_dev`, the first `MAX_DEV_ROWS` of those examples are held out. A label that
    then has fewer than `MIN_LABEL_ROW_COUNT` dev examples gets its own, up to an equal share of
    `MAX_DEV_ROWS`. Every label keeps a training example.
    """
    eligible = [example for example in examples if example.text_hash < holdout]
    held_out = [] if given_dev else eligible[:MAX_DEV_ROWS]
    dev_counts = Counter(label for example in given_dev + held_out for label in example.labels)
    covered_labels = {label for label, count in dev_counts.items() if count >= MIN_LABEL_ROW_COUNT}
    for example in eligible[len(held_out) :]:
        scarce_labels = set(example.labels) - covered_labels
        if any(dev_counts[label] < MAX_DEV_ROWS // label_count for label in scarce_labels):
            held_out.append(example)
            dev_counts.update(example.labels)
    dev_hashes = {example.text_hash for example in held_out}
    train_labels: set[str] = set()
    for example in examples:
        if example.text_hash not in dev_hashes:
            train_labels.update(example.labels)
    dev_hashes -= {
        example.text_hash for example in examples if not train_labels.issuperset(example.labels)
    }
    train = [example for example in examples if example.text_hash not in dev_hashes]
    dev = [example for example in examples if example.text_hash in dev_hashes]
    if given_dev and dev:
        log.info("Also held out training rows of labels that have few dev rows", rows=len(dev))
    return train, list(merge(given_dev, dev))


def _add_correction_labels(labels: list[str], corrections: Sequence[Row]) -> list[str]:
    """Return `labels` plus the new labels in `corrections`. Existing spellings are kept."""
    correction_labels = [label for row in corrections for label in row.labels]
    spellings = {get_label_key(label): label for label in correction_labels + labels}
    return sorted(spellings.values())


def _apply_corrections(
    train: list[_Example], dev: list[_Example], corrections: list[_Example]
) -> list[_Example]:
    """Return `train` with the last correction of each title added, and overriding its rows.

    Rows match by title, so that a correction with no body relabels the article that has its title.
    """
    oldest_first = sorted(corrections, key=lambda correction: correction.row.line)
    latest = dict(zip(_compute_title_keys(oldest_first), oldest_first, strict=True))
    # Training on a dev row's title would inflate the accuracy that the gate measures.
    dev_keys, dev_hashes = set(_compute_title_keys(dev)), {example.text_hash for example in dev}
    applied = {
        key: correction
        for key, correction in latest.items()
        if key not in dev_keys and correction.text_hash not in dev_hashes
    }
    if len(applied) < len(latest):
        log.info("Left out corrections of held-out rows", corrections=len(latest) - len(applied))
    corrected = {correction.text_hash: correction for correction in applied.values()}
    train_keys = _compute_title_keys(train)
    keys_by_text = {example.text: key for example, key in zip(train, train_keys, strict=True)}
    text_counts = Counter(keys_by_text.values())
    examples = list(corrected.values())
    for key, example in zip(train_keys, train, strict=True):
        if example.text_hash in corrected:
            continue
        # Where several articles share a title, a correction's body tells which one it is about.
        correction = applied.get(key)
        if correction and not (correction.row.body and example.row.body and text_counts[key] > 1):
            row = example.row._replace(labels=correction.labels)
            example = example._replace(labels=correction.labels, row=row)
        examples.append(example)
    return sorted(examples)


def _compute_title_keys(examples: Sequence[_Example]) -> list[int]:
    """Return a hash of each example's normalized title, whatever its body."""
    return compute_row_keys([example.row for example in examples])


def _build_split(examples: Sequence[_Example], labels: Sequence[str], task: Task) -> Examples:
    """Convert `examples` to columns. For a single-label task, a row's target is its first label."""
    target_labels = [
        example.labels if task.is_multi_label else example.labels[:1] for example in examples
    ]
    return Examples(
        texts=[example.text for example in examples],
        targets=build_target_matrix(labels, target_labels),
        rows=[example.row for example in examples],
    )


def _log_data_summary(examples: Sequence[_Example]) -> None:
    """Log the label counts, and the line numbers of the first duplicated texts."""
    groups = (list(group) for _, group in groupby(examples, key=lambda example: example.text_hash))
    duplicated = [group for group in groups if len(group) > 1]
    conflicting = [
        group for group in duplicated if len({frozenset(example.labels) for example in group}) > 1
    ]
    label_counts = Counter(label for example in examples for label in example.labels)
    log.info(
        "Read the data",
        rows=len(examples),
        with_several_labels=sum(len(example.labels) > 1 for example in examples),
        duplicates=sum(len(group) - 1 for group in duplicated),
        conflicting=len(conflicting),
        labels=dict(label_counts.most_common()),
    )
    _log_line_numbers("One text has different labels", conflicting)
    _log_line_numbers("One text is repeated", duplicated)


def _log_line_numbers(message: str, groups: list[list[_Example]]) -> None:
    line_groups = sorted(sorted(example.row.line for example in group) for group in groups)
    for lines in line_groups[:MAX_LOGGED_DUPLICATES]:
        log.warning(f"{message}, on lines {', '.join(map(str, lines[:MAX_LOGGED_DUPLICATES]))}")
