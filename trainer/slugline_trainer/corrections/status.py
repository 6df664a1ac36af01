"""The state of each stored correction, as a pure function of the deployment's history."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from slugline.evaluation.training_data import compute_row_keys
from slugline.tables.labels import get_label_key, parse_labels
from slugline.tables.rows import Row
from slugline.taxonomy.aliases import AliasResolver
from slugline_schemas.corrections import (
    CorrectionBatch,
    CorrectionReview,
    RetrainingRound,
    StoredCorrection,
    decode_ranges,
)
from slugline_schemas.releases import Release
from slugline_schemas.taxonomy import Taxonomy
from slugline_trainer.corrections.states import CorrectionState

# The states of a correction that the live version's training was given.
APPLIED_STATES = (CorrectionState.accepted, CorrectionState.gate_evidence)


class Entry(NamedTuple):
    """A stored correction, with the keys by which it is compared."""

    correction_index: int
    batch_number: int
    stored_at: datetime
    correction: StoredCorrection
    row: Row
    title_key: int
    label_keys: frozenset[str]


@dataclass(frozen=True)
class History:
    """Everything besides the corrections that determines their states. Lists are oldest first."""

    labels: Sequence[str]
    """The live version's labels, and any that are being added."""
    rounds: Sequence[RetrainingRound] = ()
    releases: Sequence[Release] = ()
    reviews: Sequence[CorrectionReview] = ()
    learned_rows: Sequence[Row] = ()
    """The corrections that the live version's training was given."""
    dev_rows: Sequence[Row] = ()
    """The live version's held-out rows."""
    retracted_ids: Set[str] = frozenset()
    """The `correction_id` of each stored retraction."""
    taxonomy: Taxonomy | None = None
    """The live version's taxonomy, whose aliases apply to every correction, however old."""
    gate_evidence_rows: Sequence[Row] = ()
    """Those of `learned_rows` that the training left out for the gate."""


def build_entries(
    batches: Sequence[CorrectionBatch], first_batch_number: int = 1, first_index: int = 0
) -> list[Entry]:
    """Return an entry for each correction in `batches`, numbered from the given positions."""
    items = [
        (batch_number, batch.at, correction)
        for batch_number, batch in enumerate(batches, start=first_batch_number)
        for correction in batch.corrections
    ]
    rows = [
        Row(0, item.title, parse_labels(item.label), body=item.body, publisher=item.publisher)
        for _, _, item in items
    ]
    return [
        Entry(first_index + offset, *item, row, title_key, _get_label_keys(row.labels))
        for offset, (item, row, title_key) in enumerate(
            zip(items, rows, compute_row_keys(rows), strict=True)
        )
    ]


class CorrectionStatus:
    """Assigns each correction one state. Adding a correction takes constant time."""

    def __init__(self, history: History) -> None:
        self._entries: dict[CorrectionState, dict[int, Entry]] = {
            state: {} for state in CorrectionState
        }
        self._latest_by_title: dict[int, Entry] = {}
        self._accepted_by_title: dict[int, Entry] = {}
        self._untried_indices: set[int] = set()
        self._resolver = AliasResolver(history.taxonomy)
        self._outcomes = _RoundOutcomes(history.rounds, history.releases)
        self._last_tried_batch_number = history.rounds[-1].through if history.rounds else 0
        self._model_keys = _get_label_keys(history.labels)
        self._dev_keys = set(compute_row_keys(history.dev_rows))
        self._gate_evidence_keys = set(compute_row_keys(history.gate_evidence_rows))
        learned_rows = history.learned_rows
        self._learned_labels = {
            title_key: _get_label_keys(row.labels)
            for title_key, row in zip(compute_row_keys(learned_rows), learned_rows, strict=True)
        }
        self._retracted_ids = history.retracted_ids
        self._review_actions: dict[int, str] = {}
        for review in history.reviews:
            for index in decode_ranges(review.indices):
                # A concurrent trainer may repeat a hold, which must not undo a person's decision.
                if review.action != "hold" or index not in self._review_actions:
                    self._review_actions[index] = review.action

    def add_entries(self, entries: Iterable[Entry]) -> None:
        """Assign a state to each of `entries`, which must follow those already added.

        In the entries that are then listed, `row` and `label_keys` have no aliases.
        """
        for entry in map(self._resolve_aliases, entries):
            if entry.correction.retracted:
                continue  # it is no correction; `History.retracted_ids` has its effect
            state = self._get_own_state(entry)
            self._entries[state][entry.correction_index] = entry
            if state == CorrectionState.waiting:
                if entry.batch_number > self._last_tried_batch_number:
                    self._untried_indices.add(entry.correction_index)
            elif state not in APPLIED_STATES:
                continue
            self._resolve_title(entry, is_accepted=state in APPLIED_STATES)

    def get_count(self, state: CorrectionState) -> int:
        """Return the number of corrections in `state`."""
        return len(self._entries[state])

    def count_states(self) -> dict[str, int]:
        """Return the number of corrections in each state, by the state's name."""
        return {state.name: self.get_count(state) for state in CorrectionState}

    def list_entries(self, state: CorrectionState) -> list[Entry]:
        """Return the corrections in `state`, in order of arrival."""
        return [entry for _, entry in sorted(self._entries[state].items())]

    def list_applied_entries(self) -> list[Entry]:
        """Return the corrections in `APPLIED_STATES`, in order of arrival."""
        entries = [entry for state in APPLIED_STATES for entry in self._entries[state].values()]
        return sorted(entries, key=lambda entry: entry.correction_index)

    def list_superseded_entries(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the superseded corrections that have the title of one of `entries`."""
        title_keys = {entry.title_key for entry in entries}
        superseded = self.list_entries(CorrectionState.superseded)
        return [entry for entry in superseded if entry.title_key in title_keys]

    def is_released(self, entry: Entry) -> bool:
        """Return whether `entry` was held, and a person released it."""
        return self._review_actions.get(entry.correction_index) == "release"

    def list_new_releases(self) -> list[Entry]:
        """Return the waiting corrections that a person released and that no round has included."""
        waiting = self._entries[CorrectionState.waiting]
        return [
            waiting[index]
            for index, action in sorted(self._review_actions.items())
            if action == "release" and index in waiting and not self._outcomes.is_tried(index)
        ]

    @property
    def waiting_since(self) -> datetime | None:
        """When the oldest waiting correction was stored, or None if none is waiting."""
        oldest = next(iter(self._entries[CorrectionState.waiting].values()), None)
        return oldest.stored_at if oldest else None

    @property
    def untried_count(self) -> int:
        """The number of waiting corrections that arrived after the last round started."""
        return len(self._untried_indices)

    def _resolve_aliases(self, entry: Entry) -> Entry:
        """Return `entry` with the labels that its own stand for. Its `correction` is unchanged."""
        labels = self._resolver.resolve_labels(entry.row.labels)
        if labels == entry.row.labels:
            return entry
        row = entry.row._replace(labels=labels)
        return entry._replace(row=row, label_keys=_get_label_keys(labels))

    def _get_own_state(self, entry: Entry) -> CorrectionState:
        """Return the state that `entry` would have if no other correction had its title."""
        if entry.correction.correction_id in self._retracted_ids:
            return CorrectionState.superseded
        was_released, was_rejected = self._outcomes.get_outcomes(entry)
        is_learned = was_released and self._learned_labels.get(entry.title_key) == entry.label_keys
        action = self._review_actions.get(entry.correction_index)
        if not is_learned and (was_rejected or action == "discard"):
            return CorrectionState.set_aside
        if not entry.label_keys <= self._model_keys:
            return CorrectionState.unknown
        if entry.title_key in self._dev_keys:
            return CorrectionState.dev_row
        if is_learned and entry.title_key in self._gate_evidence_keys:
            return CorrectionState.gate_evidence
        if is_learned:
            return CorrectionState.accepted
        return CorrectionState.held if action == "hold" else CorrectionState.waiting

    def _resolve_title(self, entry: Entry, *, is_accepted: bool) -> None:
        """Keep only the title's latest correction, and the one that the live version learned."""
        key = entry.title_key
        candidates = [entry, self._latest_by_title.get(key), self._accepted_by_title.get(key)]
        previous = self._latest_by_title.get(key)
        if previous is None or _is_later(entry, previous):
            self._latest_by_title[key] = entry
        if is_accepted:
            previous = self._accepted_by_title.get(key)
            if previous is None or self._latest_by_title[key] is entry:
                self._accepted_by_title[key] = entry
        kept = (self._latest_by_title[key], self._accepted_by_title.get(key))
        for candidate in candidates:
            if candidate and candidate not in kept:
                index = candidate.correction_index
                for state in (CorrectionState.waiting, *APPLIED_STATES):
                    self._entries[state].pop(index, None)
                self._untried_indices.discard(index)
                self._entries[CorrectionState.superseded][index] = candidate


class _RoundOutcomes:
    """The outcomes of the rounds to which each correction was new."""

    def __init__(self, rounds: Sequence[RetrainingRound], releases: Sequence[Release]) -> None:
        released_versions = {release.version for release in releases}
        active_versions = _get_live_lineage(releases)
        self._tried_indices: set[int] = set()
        self._active_indices: set[int] = set()
        self._rejected_indices: set[int] = set()
        # The decided rounds that list no indices, as `(through, label keys, is active)`.
        self._implicit_rounds: list[tuple[int, frozenset[str], bool]] = []
        for retraining_round in rounds:
            indices = decode_ranges(retraining_round.new_indices or [])
            self._tried_indices.update(indices)
            version = retraining_round.version
            if retraining_round.outcome != "refused" and version not in released_versions:
                continue
            is_active = version in active_versions
            (self._active_indices if is_active else self._rejected_indices).update(indices)
            if retraining_round.new_indices is None:
                label_keys = _get_label_keys(retraining_round.labels)
                self._implicit_rounds.append((retraining_round.through, label_keys, is_active))

    def is_tried(self, correction_index: int) -> bool:
        """Return whether a round lists the correction, whatever that round's outcome."""
        return correction_index in self._tried_indices

    def get_outcomes(self, entry: Entry) -> tuple[bool, bool]:
        """Return whether such a round is in the live lineage, and whether one was rejected.

        A round is rejected if its version was refused or withdrawn. Both can be true of a
        correction that waited again after the promotion of a version that lacked it.
        """
        is_active = entry.correction_index in self._active_indices
        is_rejected = entry.correction_index in self._rejected_indices
        rounds = self._implicit_rounds
        start = bisect_left(rounds, entry.batch_number, key=lambda item: item[0])
        for _, label_keys, is_round_active in rounds[start:]:
            sent_keys = _get_label_keys(parse_labels(entry.correction.label))
            # A round's labels are spelled as they were then, which may since have become aliases.
            if entry.label_keys <= label_keys or sent_keys <= label_keys:
                return is_active or is_round_active, is_rejected or not is_round_active
        return is_active, is_rejected


def _is_later(entry: Entry, previous: Entry) -> bool:
    """Return whether `entry`, which was stored after `previous`, was also sent after it.

    Within a partition, the order of arrival is exact. Across partitions, only the times tell.
    """
    first, second = previous.correction, entry.correction
    if first.partition is None or first.partition == second.partition:
        return True
    return (second.sent_at or entry.stored_at) >= (first.sent_at or previous.stored_at)


def _get_label_keys(labels: Iterable[str]) -> frozenset[str]:
    """Return the comparison key of each of `labels`."""
    return frozenset(map(get_label_key, labels))


def _get_live_lineage(releases: Sequence[Release]) -> set[str]:
    """Return the live version, and the versions that led up to its first release.

    Returning to an earlier version, by a rollback or by promoting it again, restores that
    version's lineage, and so withdraws the versions that were released after it.
    """
    predecessors: dict[str, str | None] = {}
    version = None
    for release in releases:
        predecessors.setdefault(release.version, version)
        version = release.version
    lineage = set()
    while version:
        lineage.add(version)
        version = predecessors[version]
    return lineage
