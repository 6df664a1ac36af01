"""Holding suspect corrections, and recording a person's decision about them."""

from collections.abc import Sequence

import structlog

from slugline.errors import SluglineError
from slugline.evaluation.training_data import TrainingData
from slugline.registry.registry import Registry
from slugline.tables.labels import get_label_key
from slugline_schemas.corrections import CorrectionReview, encode_ranges, get_held_groups
from slugline_schemas.fields import get_utc_now
from slugline_schemas.manifest import Manifest
from slugline_trainer.corrections.screening import find_suspect_groups
from slugline_trainer.corrections.states import CorrectionState
from slugline_trainer.corrections.status import CorrectionStatus

log = structlog.get_logger()


def hold_suspect_corrections(
    registry: Registry, status: CorrectionStatus, manifest: Manifest, by: str
) -> bool:
    """Record a hold of each group of waiting corrections that contradicts the trusted rows.

    Those are the training file of `manifest`, and the corrections that a person has released.
    Return whether any group was held.
    """
    waiting = status.list_entries(CorrectionState.waiting)
    earlier = status.list_applied_entries()
    earlier += status.list_entries(CorrectionState.held)
    unreviewed = [entry for entry in waiting if not status.is_released(entry)]
    released_rows = [entry.row for entry in earlier + waiting if status.is_released(entry)]
    groups = find_suspect_groups(
        [entry.row for entry in unreviewed],
        [entry.row for entry in earlier if not status.is_released(entry)],
        TrainingData(manifest, registry.store.find_object).file_rows + released_rows,
        with_bodies=manifest.text.body,
    )
    superseded = status.list_entries(CorrectionState.superseded)
    labels_by_key = {get_label_key(label): label for label in manifest.labels}
    for group in groups:
        members = [unreviewed[position] for position in group.positions]
        # An earlier copy of a held correction would otherwise apply in its place.
        member_keys = {(entry.title_key, entry.label_keys) for entry in members}
        members += [
            entry for entry in superseded if (entry.title_key, entry.label_keys) in member_keys
        ]
        indices = [entry.correction_index for entry in members]
        hold = CorrectionReview(
            action="hold",
            indices=encode_ranges(indices),
            phrase=group.phrase,
            label=labels_by_key.get(group.label_key, group.label_key),
            trusted_rows=group.trusted_row_count,
            contradicted_rows=group.contradicted_row_count,
            by=by,
        )
        log.warning(
            "Held corrections that contradict the training data. See `slugline review`",
            group=registry.reviews.append_record(hold),
            corrections=len(indices),
            phrase=hold.phrase,
            label=hold.label,
        )
    return bool(groups)


def decide_held_groups(
    registry: Registry, released: Sequence[int], discarded: Sequence[int], by: str
) -> None:
    """Release and discard the groups with the given numbers, on behalf of `by`.

    Raise `SluglineError` and record nothing if a number is repeated or is not of a held group.
    """
    groups = get_held_groups(registry.reviews.read_records_after())
    reviews = []
    for number in [*released, *discarded]:
        if number not in groups:
            raise SluglineError(
                f"Group {number} is not held, or is given twice. See `slugline review`."
            )
        action = "release" if number in released else "discard"
        fields = {"action": action, "by": by, "at": get_utc_now()}
        reviews.append(groups.pop(number).model_copy(update=fields))
    for review in reviews:
        registry.reviews.append_record(review)
