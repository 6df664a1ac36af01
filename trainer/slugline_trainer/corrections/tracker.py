"""The corrections' states, kept up to date with the store at a cost that does not grow."""

from collections.abc import Sequence

from slugline.evaluation.training_data import TrainingData
from slugline.registry.registry import Registry
from slugline.tables.rows import Row
from slugline_schemas.corrections import CorrectionReview, RetrainingRound
from slugline_schemas.manifest import Manifest
from slugline_schemas.releases import Release
from slugline_trainer.corrections.states import CorrectionState
from slugline_trainer.corrections.status import CorrectionStatus, Entry, History, build_entries


class CorrectionTracker:
    """Reads each stored record once. Only a round, review, release or retraction recomputes all."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._entries: list[Entry] = []
        self._rounds: list[RetrainingRound] = []
        self._releases: list[Release] = []
        self._reviews: list[CorrectionReview] = []
        self._retracted_ids: set[str] = set()
        self._cache_key: object = None
        self._status = CorrectionStatus(History(labels=[]))
        self.batch_count = 0
        """The number of batches that the last status includes."""

    def get_status(
        self,
        live_manifest: Manifest | None,
        new_labels: Sequence[str] = (),
        *,
        read_batches: bool = True,
    ) -> CorrectionStatus:
        """Return the current states, as if the live version also had `new_labels`.

        If `read_batches` is False, corrections stored since the last call are left out.
        A later call may modify the returned object.
        """
        registry = self._registry
        batches = registry.corrections.read_records_after(self.batch_count) if read_batches else []
        new_entries = build_entries(batches, self.batch_count + 1, len(self._entries))
        self._status.add_entries(new_entries)
        self._entries += new_entries
        self._retracted_ids.update(
            entry.correction.correction_id
            for entry in new_entries
            if entry.correction.retracted and entry.correction.correction_id
        )
        self.batch_count += len(batches)

        # Only the last round is ever overwritten, so it alone is read again.
        final_round_count = max(len(self._rounds) - 1, 0)
        self._rounds[final_round_count:] = registry.rounds.read_records_after(final_round_count)
        self._releases += registry.release_log.read_records_after(len(self._releases))
        self._reviews += registry.reviews.read_records_after(len(self._reviews))
        cache_key = (
            self._rounds[-1:],
            len(self._releases),
            len(self._reviews),
            len(self._retracted_ids),
            live_manifest and live_manifest.version,
            list(new_labels),
        )
        if cache_key != self._cache_key:
            self._status = CorrectionStatus(self._load_history(live_manifest, new_labels))
            self._status.add_entries(self._entries)
            self._cache_key = cache_key
        return self._status

    def list_usable_rows(self, live_manifest: Manifest) -> list[Row]:
        """Return the applied corrections and then the waiting ones, each in order of arrival."""
        status = self.get_status(live_manifest)
        entries = status.list_applied_entries() + status.list_entries(CorrectionState.waiting)
        return [entry.row for entry in entries]

    def _load_history(self, manifest: Manifest | None, new_labels: Sequence[str]) -> History:
        """Return the history, with the corrections and dev rows of `manifest` from the store."""
        if manifest is None:
            return History(labels=[], retracted_ids=self._retracted_ids)
        data = TrainingData(manifest, self._registry.store.find_object)
        is_pseudo_labelled = manifest.provenance.pseudo_labelling is not None
        return History(
            [*manifest.labels, *new_labels],
            self._rounds,
            self._releases,
            self._reviews,
            learned_rows=data.corrections,
            dev_rows=data.held_out_rows,
            retracted_ids=self._retracted_ids,
            taxonomy=manifest.taxonomy,
            gate_evidence_rows=(
                data.exclude_trained_rows(data.corrections) if is_pseudo_labelled else ()
            ),
        )
