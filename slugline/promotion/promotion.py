"""Promotion of a version: run the gate, append the release, and notify the workers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from slugline.classifier.classifier import Classifier
from slugline.errors import (
    GateRefusedError,
    InvalidCheckpointError,
    ReleaseConflictError,
    ServiceUnavailableError,
    SluglineError,
    describe_error,
)
from slugline.evaluation.label_outcomes import collect_label_outcomes
from slugline.notifications.notifier import Notifier
from slugline.progress import Progress
from slugline.promotion import rules
from slugline.promotion.gate import CorrectionLister, Gate
from slugline.promotion.label_change import LabelChange, compute_label_change
from slugline.registry.locks import lock_for_use
from slugline.registry.registry import Registry
from slugline.registry.release_log import build_promotion
from slugline.routing.required_topics import list_required_topics
from slugline.settings import Settings
from slugline.tables.rows import Row
from slugline_schemas.gate import Comparison
from slugline_schemas.manifest import Manifest
from slugline_schemas.releases import GateReport, LabelReport, Refusal, Release

RECENT_REFUSAL_COUNT = 10

log = structlog.get_logger()


@dataclass(frozen=True)
class Promotion:
    """One request to make `version`, which is in the store, the desired release."""

    registry: Registry
    settings: Settings
    version: str
    by: str
    """The requester, as recorded in the release log."""
    reason: str | None = None
    force: bool = False
    """Skip the gate and accept any label change. The checkpoint must still load."""
    accept_labels: bool = False
    rows: Sequence[Row] = ()
    """Evaluation rows to use instead of the live version's held-out rows."""
    progress: Progress = field(default_factory=Progress)
    retrained: bool = False
    """Apply the stricter rules for an automatic retraining, which no operator has reviewed."""
    job_id: str | None = None
    """The job that makes the request, if one does."""
    notifier: Notifier | None = None
    """It is told of the release or the refusal."""
    list_corrections: CorrectionLister = lambda _: ()
    """The corrections are evidence if the live version has few true held-out rows."""

    def get_live_release(self) -> Release | None:
        """Return the release that this promotion would replace, or None if there is none.

        Raise `ServiceUnavailableError` if Redis or the store is down, so that nothing changes,
        and `StoreMismatchError` if they do not belong together.
        """
        return self.registry.require_matching_store()

    def release_candidate(self, live: Release | None) -> Release:
        """Check the candidate, append a release that replaces `live`, and return that release.

        `prune` cannot remove the candidate meanwhile. Raise as `prepare_release` and
        `commit_release` do.
        """
        store = self.registry.store
        store.read_manifest(self.version)  # validates `version` before it names a lock file
        with lock_for_use(store, [self.version]) as lock:
            release = self.prepare_release(live)
            lock.require_lock_held()
            return self.commit_release(release)

    def prepare_release(self, live: Release | None) -> Release:
        """Return the release that would replace `live`. Raise as `evaluate_candidate` does.

        A refusal is recorded in the history before it is raised.
        """
        comparison, cumulative_drop = None, 0.0
        try:
            report = self.evaluate_candidate(live)
            comparison = report.comparison
            if self.retrained and live and comparison:
                rules.require_small_cumulative_drop(self.version, live, comparison)
                cumulative_drop = rules.compute_cumulative_drop(live, comparison)
        except GateRefusedError as error:
            self._record_refusal(
                live, error, error.report.comparison if error.report else comparison
            )
            raise
        manifest, digest = self.registry.store.read_manifest(self.version)
        label_change = self._get_label_change(live, manifest)
        return build_promotion(
            self.version,
            digest,
            after=live,
            forced=self.force,
            reason=self.reason,
            comparison=comparison,
            agreement=report.agreement,
            slipped=cumulative_drop,
            added=label_change.added,
            removed=label_change.removed,
            by=self.by,
        )

    def commit_release(self, release: Release) -> Release:
        """Append `release`, notify the workers, and return it. This is idempotent.

        If a concurrent release has taken its generation, return that one if it has the same
        version, and otherwise raise `ReleaseConflictError`.
        """
        release_log = self.registry.release_log
        if not release_log.append_release(release):
            release = release_log.read_record(release.generation)
            if release.version != self.version:
                raise ReleaseConflictError(
                    f"{release.by} released {release.version} meanwhile, so {self.version} is not "
                    "promoted. Check `slugline history`, then retry if it should still go live."
                )
        self.registry.notify_workers()
        if self.notifier:
            self.notifier.report_release(release)
        return release

    def evaluate_candidate(self, live: Release | None) -> GateReport:
        """Load the candidate and run the gate against `live`, without recording anything.

        The report has no comparison if the gate is skipped: with `force`, for the first release,
        or if the candidate is already live. Raise `GateRefusedError`, with its `report` set, if a
        rule refuses the candidate, and another `SluglineError` if it cannot be promoted.
        """
        candidate = self._load_classifier(self.version)
        label_change = self._get_label_change(live, candidate.manifest)
        gate = comparison = None

        def build_report(refusal: str | None) -> GateReport:
            evidence = gate.evidence if gate else None
            return GateReport(
                version=self.version,
                against=live.version if live else None,
                passed=refusal is None,
                refusal=refusal,
                comparison=comparison or (evidence.comparison if evidence else None),
                agreement=gate.agreement if gate else None,
                labels=_build_label_reports(evidence) if evidence else [],
                added=label_change.added,
                removed=label_change.removed,
            )

        try:
            self._check_labels(candidate, label_change)
            if live and live.version != self.version and not self.force:
                baseline = self._load_baseline(live)
                gate = Gate(
                    self.registry.store, candidate, baseline, self.progress, self.list_corrections
                )
                comparison = gate.apply_rules(self.rows, retrained=self.retrained)
        except GateRefusedError as error:
            error.report = build_report(str(error))
            raise
        if (
            not (gate or candidate.manifest.metrics)
            and candidate.manifest.provenance.pseudo_labelling
        ):
            log.warning(f"The accuracy of {self.version} is unknown: no true labels were held out")
        return build_report(None)

    def _check_labels(self, candidate: Classifier, label_change: LabelChange) -> None:
        """Raise unless `label_change` is accepted, and each label has any topic that it needs."""
        if not (self.accept_labels or self.force):
            rules.require_unchanged_labels(self.version, label_change)
        if label_change.description:
            log.info("The labels change", added=label_change.added, removed=label_change.removed)
        self._require_label_topics(candidate.manifest)

    def _record_refusal(
        self, live: Release | None, error: GateRefusedError, comparison: Comparison | None
    ) -> None:
        """Add the refusal to the history and report it. A store outage only logs a warning."""
        refusal = Refusal(
            version=self.version,
            live_generation=live.generation if live else 0,
            error=str(error),
            reason=self.reason,
            comparison=comparison,
            job=self.job_id,
            by=self.by,
        )
        refusals = self.registry.refusals
        try:
            # A job runs the gate again if its trainer was killed before it recorded the outcome.
            recent = refusals.read_last_records(RECENT_REFUSAL_COUNT) if self.job_id else []
            if same_job_refusals := [earlier for earlier in recent if earlier.job == self.job_id]:
                refusal = same_job_refusals[0]
            else:
                refusals.append_record(refusal)
        except ServiceUnavailableError as store_error:
            log.warning("Cannot add the refusal to the history", cause=str(store_error))
        if self.notifier:
            self.notifier.report_refusal(refusal)

    def _load_classifier(self, version: str) -> Classifier:
        """Load `version` on the CPU, so that it takes no GPU memory from a worker on this host."""
        self.progress.report(f"Loading {version}")
        with self.registry.store.open_checkpoint(version, self.settings.cache_dir) as directory:
            return Classifier(directory, device="cpu", max_loss=self.settings.worker.max_loss)

    def _load_baseline(self, release: Release) -> Classifier:
        """Load `release`, or its rollback target if it is invalid and no worker serves it."""
        try:
            return self._load_classifier(release.version)
        except InvalidCheckpointError as error:
            workers = self.registry.deployment_state.list_workers()
            is_served = any(worker.version == release.version for worker in workers)
            previous = None if is_served else self.registry.release_log.get_rollback_target(release)
            if previous is None:
                raise SluglineError(
                    f"Cannot compare with {release.version}. {error} Or use --force."
                ) from error
            log.warning(
                "Cannot load the baseline, so its rollback target is used",
                version=release.version,
                cause=describe_error(error),
            )
            return self._load_baseline(previous)

    def _get_label_change(self, live: Release | None, candidate: Manifest) -> LabelChange:
        """Return the label change from `live`; empty if `live` has no readable manifest."""
        live_manifest = candidate
        if live:
            with suppress(InvalidCheckpointError):
                live_manifest, _ = self.registry.store.read_manifest(live.version)
        return compute_label_change(live_manifest, candidate)

    def _require_label_topics(self, model: Manifest) -> None:
        """Ensure that each label's Kafka topic exists, if workers write to label topics.

        `force` does not skip this, because a missing topic would get none of its label's results.
        """
        workers = self.registry.deployment_state.list_workers()
        if topics := list_required_topics(self.settings, workers, model):
            # Imported here because most promotions need no Kafka client.
            from slugline.kafka.topics import require_label_topics

            require_label_topics(self.settings.kafka, topics, self.version)


def _build_label_reports(evidence: rules.GateEvidence) -> list[LabelReport]:
    """Return both versions' true and false positives for each label that they share."""
    outcomes = collect_label_outcomes(
        evidence.candidate, evidence.baseline, evidence.shared_labels, routed=False
    )
    row_counts = outcomes.targets.sum(axis=0)
    found, against_found = outcomes.count_true_positives()
    false_positives, against_false_positives = outcomes.count_false_positives()
    return [
        LabelReport(
            label=label,
            rows=row_counts[column],
            found=found[column],
            against_found=against_found[column],
            false_positives=false_positives[column],
            against_false_positives=against_false_positives[column],
        )
        for column, label in enumerate(evidence.shared_labels)
    ]
