"""Applying a taxonomy to training data: its aliases, and the labels that a model predicts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import structlog

from slugline.errors import SluglineError
from slugline.evaluation.comparison import format_labels
from slugline.tables.rows import Row
from slugline.taxonomy.aliases import AliasResolver
from slugline_schemas.taxonomy import Taxonomy
from slugline_trainer.data.splits import MAX_LABELS, collect_labels, infer_task
from slugline_trainer.recipe import TrainingRequest

log = structlog.get_logger()


def resolve_aliases(request: TrainingRequest) -> TrainingRequest:
    """Return `request` with each label spelled as in its taxonomy, if it has one.

    Raises `SluglineError` if a training row has a label that the taxonomy lacks. A correction may
    have one, because a retraining can add labels.
    """
    if request.taxonomy is None:
        return request
    resolver = AliasResolver(request.taxonomy)
    unknown_lines: dict[str, int] = {}
    for row in request.rows:
        for name in row.labels:
            if resolver.find_label(name) is None:
                unknown_lines.setdefault(name, row.line)
    if unknown_lines:
        raise SluglineError(
            f"The data has labels that the taxonomy lacks: {format_labels(list(unknown_lines))}, "
            f"the first on line {min(unknown_lines.values())}. Add them to the taxonomy as labels "
            "or aliases, or train without the data's labels with --ignore-labels."
        )
    return replace(
        request,
        rows=resolver.resolve_rows(request.rows),
        dev_rows=request.dev_rows and resolver.resolve_rows(request.dev_rows),
        corrections=resolver.resolve_rows(request.corrections),
        seed_rows=resolver.resolve_rows(request.seed_rows),
    )


def needs_pseudo_labels(request: TrainingRequest) -> bool:
    """Return True if `request` has a taxonomy, and a row with no label."""
    return request.taxonomy is not None and not all(row.labels for row in request.rows)


def list_predicted_labels(taxonomy: Taxonomy, rows: Sequence[Row]) -> list[str]:
    """Return the sorted labels of `taxonomy`, except the parents that only group their children.

    Those are the parents of two or more labels, unless one of `rows` has the parent itself.
    """
    child_counts = Counter(entry.parent for entry in taxonomy.entries)
    used_labels = {label for row in rows for label in row.labels}
    return sorted(
        entry.label
        for entry in taxonomy.entries
        if child_counts[entry.label] < 2 or entry.label in used_labels
    )


def check_request_labels(request: TrainingRequest) -> None:
    """Raise `SluglineError` if no model can be trained on the labels of `request`."""
    request = resolve_aliases(request)
    task = infer_task([row for row in request.rows if row.labels], request.recipe.multi_label)
    expected_labels = []
    if request.taxonomy:
        expected_labels = list_predicted_labels(request.taxonomy, request.rows)
    if not needs_pseudo_labels(request):
        labels = set(collect_labels(request.rows))
        if missing_labels := [label for label in expected_labels if label not in labels]:
            log.warning(
                f"Every row is labelled, and none has {format_labels(missing_labels)}, so the "
                "model cannot learn those labels. Add rows that have them, or unlabelled rows"
            )
    elif task.is_multi_label:
        raise SluglineError(
            "A multi-label model cannot learn from unlabelled rows. Remove them, or learn each "
            "row's first label with --set multi_label=false."
        )
    elif len(expected_labels) > MAX_LABELS:
        raise SluglineError(
            f"The taxonomy has {len(expected_labels):,} labels, and the limit is {MAX_LABELS:,}."
        )


def serialize_taxonomy(taxonomy: Taxonomy | None) -> bytes:
    """Return the form in which `taxonomy` is stored and hashed; empty if there is none."""
    return taxonomy.model_dump_json().encode() if taxonomy else b""
