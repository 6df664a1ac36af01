"""Evaluation of a candidate and a baseline for the gate. The rules themselves are in `rules`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import structlog

from slugline.classifier.arrays import IntArray
from slugline.classifier.classifier import Classifier
from slugline.errors import GateRefusedError
from slugline.evaluation.comparison import (
    compare_results,
    format_agreement,
    format_comparison,
    format_labels,
)
from slugline.evaluation.intervals import MIN_ACCURACY_ROW_COUNT, format_accuracy
from slugline.evaluation.result import EvaluationResult, evaluate_model
from slugline.evaluation.speed import measure_cost_bounds
from slugline.evaluation.training_data import TrainingData
from slugline.progress import Progress
from slugline.promotion import agreement_rules, coverage_rules, rules
from slugline.promotion.baseline import RenamedBaseline
from slugline.promotion.evaluation_rows import (
    compute_label_fractions,
    filter_rows_by_labels,
    list_new_corrections,
    list_omitted_corrections,
    sample_rows_by_label,
    select_evaluation_rows,
    select_scarce_true_rows,
)
from slugline.registry.store import Store
from slugline.tables.labels import get_label_key
from slugline.tables.rows import Row
from slugline_schemas.gate import Agreement, Comparison
from slugline_schemas.manifest import Manifest

MAX_SHOWN_REASON_COUNT = 4
MAX_AGREEMENT_ROW_COUNT = 2000

CorrectionLister = Callable[[Manifest], Sequence[Row]]
"""Returns the stored corrections that are usable for the given live version, oldest first."""

log = structlog.get_logger()


class CandidateRefusedError(GateRefusedError):
    """The gate evaluated the candidate, and at least one of `rules.GATE_RULES` refused it."""


class Gate:
    """Collects the evidence about a candidate and a baseline, and applies the rules to it."""

    def __init__(
        self,
        store: Store,
        candidate: Classifier,
        baseline: Classifier,
        progress: Progress,
        list_corrections: CorrectionLister = lambda _: (),
    ) -> None:
        self._candidate = candidate
        self._baseline = RenamedBaseline(baseline, candidate.manifest)
        self._progress = progress
        self._list_corrections = list_corrections
        self.evidence: rules.GateEvidence | None = None
        """What `apply_rules` has collected from true labels, which remains if it raises."""
        self.agreement: Agreement | None = None
        """Likewise, what it has collected from pseudo-labels."""
        self._candidate_data, self._baseline_data = (
            TrainingData(model.manifest, store.find_object, self._baseline.resolve_rows)
            for model in (candidate, baseline)
        )
        baseline_keys = {get_label_key(label) for label in self._baseline.labels}
        self._shared_labels = [
            label for label in candidate.labels if get_label_key(label) in baseline_keys
        ]

    def apply_rules(self, user_rows: Sequence[Row], *, retrained: bool) -> Comparison | None:
        """Evaluate both models, and return their comparison if the candidate passes every rule.

        `user_rows`, unless empty, replace the held-out rows. `retrained` checks the candidate's
        new corrections instead of those that it omits. Return None if the candidate passes with
        too few true labels for an accuracy. Raise `CandidateRefusedError` if the candidate labels
        worse, and `GateRefusedError` if an operator must decide.
        """
        version, data = self._candidate.version, self._baseline_data
        rules.require_shared_labels(version, data.manifest.version, len(self._shared_labels))
        is_pseudo_labelled = data.manifest.provenance.pseudo_labelling and not user_rows
        if is_pseudo_labelled and len(data.held_out_rows) < rules.MIN_EVALUATION_ROW_COUNT:
            return self._apply_rules_to_scarce_labels(retrained=retrained)
        rows = select_evaluation_rows(
            self._candidate_data, data, self._shared_labels, self._baseline.resolve_rows(user_rows)
        )
        evidence = self._collect_evidence(rows, retrained=retrained)
        self._apply_accuracy_rules(evidence)
        self._check_unevaluated_labels(evidence)
        return self._check_corrections_and_speed(evidence, retrained=retrained)

    def _apply_rules_to_scarce_labels(self, *, retrained: bool) -> Comparison | None:
        """Judge by corrections and any other true labels, and then by pseudo-labels."""
        version, data = self._candidate.version, self._baseline_data
        corrections = self._baseline.resolve_rows(self._list_corrections(data.manifest))
        rows, correction_count = select_scarce_true_rows(
            self._candidate_data, data, self._shared_labels, corrections
        )
        comparison = None
        if len(rows) >= MIN_ACCURACY_ROW_COUNT:
            evidence = self._collect_evidence(rows, retrained=False)
            comparison = evidence.comparison.model_copy(
                update={"correction_rows": correction_count}
            )
            evidence = replace(evidence, comparison=comparison)
            self._apply_accuracy_rules(evidence)
            comparison = self._check_corrections_and_speed(evidence, retrained=retrained)
            if agreement_rules.is_gain_decisive(comparison):
                return comparison
        else:
            log.warning(
                f"The accuracy of both versions is unknown: {len(rows)} unseen rows have true "
                f"labels, and {MIN_ACCURACY_ROW_COUNT} are needed. Corrections count as they arrive"
            )

        rows = filter_rows_by_labels(data.model_labelled_rows, self._shared_labels)
        if not rows:
            raise GateRefusedError(
                f"The store has none of {data.manifest.version}'s model-labelled rows. "
                f"{rules.EVALUATION_DATA_REMEDY}"
            )
        evidence = self._compare_on_rows(rows[:MAX_AGREEMENT_ROW_COUNT])
        self.agreement = agreement_rules.summarize_agreement(evidence)
        agreement_rules.require_similar_labels(version, evidence)
        if retrained and (on_corrections := self._evaluate_corrections()):
            agreement_rules.require_plausible_corrections(version, evidence, on_corrections)
        log.info(format_agreement(self.agreement))
        return comparison

    def _apply_accuracy_rules(self, evidence: rules.GateEvidence) -> None:
        """Keep `evidence`, and raise if it shows that the candidate labels worse, or may."""
        version, self.evidence = self._candidate.version, evidence
        if reasons := rules.collect_refusal_reasons(evidence):
            raise CandidateRefusedError(
                f"Refused {version}: {_format_reasons(reasons)}. "
                f"It has {format_comparison(evidence.comparison)}. "
                "Train a better version, or promote this one with --force."
            )
        rules.require_conclusive_comparison(version, evidence.comparison)

    def _check_corrections_and_speed(
        self, evidence: rules.GateEvidence, *, retrained: bool
    ) -> Comparison:
        """Apply the rules on undone corrections and on speed, and return the full comparison."""
        version = self._candidate.version
        omitted_rows = []
        if not retrained:
            omitted_rows = list_omitted_corrections(self._candidate_data, self._baseline_data)
        correction_changes = self._compute_correctness_changes(
            filter_rows_by_labels(omitted_rows, evidence.shared_labels)
        )
        candidate_seconds, _ = measure_cost_bounds(self._candidate, evidence.candidate)
        _, baseline_seconds = measure_cost_bounds(self._baseline.classifier, evidence.baseline)
        comparison = evidence.comparison.model_copy(
            update={
                "undone_corrections": int((correction_changes < 0).sum()),
                "slowdown": candidate_seconds / baseline_seconds,
            }
        )
        rules.require_retained_corrections(version, comparison, correction_changes)
        rules.require_comparable_speed(version, comparison)
        log.info(f"The candidate has {format_comparison(comparison)}")
        return comparison

    def _compare_on_rows(self, rows: Sequence[Row]) -> rules.GateEvidence:
        """Return both versions' results on `rows`, and their comparison."""
        shared_labels = self._shared_labels
        candidate_result, baseline_result = self._evaluate_candidate_and_baseline(rows)
        return rules.GateEvidence(
            candidate=candidate_result,
            baseline=baseline_result,
            comparison=compare_results(candidate_result, baseline_result, shared_labels),
            shared_labels=shared_labels,
            new_labels=[label for label in self._candidate.labels if label not in shared_labels],
        )

    def _collect_evidence(self, rows: Sequence[Row], *, retrained: bool) -> rules.GateEvidence:
        """Run every evaluation that `rules.GATE_RULES` need."""
        evidence = self._compare_on_rows(rows)
        candidate_on_new_labels = baseline_on_corrections = None
        if new_labels := evidence.new_labels:
            fraction = evidence.candidate.get_top_label_within_mask(new_labels).mean()
            log.info(
                f"The candidate predicts a new label for {fraction:.1%} of the "
                f"{len(rows):,} rows of the old labels"
            )
            candidate_on_new_labels = self._evaluate_new_labels(new_labels)
        # A significant accuracy gain already shows that the corrections are valid.
        if retrained and evidence.comparison.low <= 0:
            baseline_on_corrections = self._evaluate_corrections()
        return replace(
            evidence,
            candidate_on_new_labels=candidate_on_new_labels,
            baseline_on_corrections=baseline_on_corrections,
        )

    def _check_unevaluated_labels(self, evidence: rules.GateEvidence) -> None:
        """Apply the rules for labels that the evaluation rows cannot judge, if there are any."""
        unevaluated_labels = coverage_rules.list_unevaluated_labels(evidence)
        if not unevaluated_labels:
            return
        version, data = self._candidate.version, self._baseline_data
        if file_rows := filter_rows_by_labels(data.file_rows, evidence.shared_labels):
            label_fractions = compute_label_fractions(file_rows, evidence.shared_labels)
            coverage_rules.require_representative_rows(version, evidence, label_fractions)
        rows = sample_rows_by_label(data.trained_rows, unevaluated_labels)
        results = self._evaluate_candidate_and_baseline(rows) if rows else None
        coverage_rules.require_retained_labels(version, evidence, results)

    def _evaluate_candidate_and_baseline(
        self, rows: Sequence[Row]
    ) -> tuple[EvaluationResult, EvaluationResult]:
        """Return the candidate's and the baseline's results on `rows`."""
        return (
            evaluate_model(self._candidate, rows, self._progress),
            self._baseline.evaluate_rows(rows, self._progress),
        )

    def _compute_correctness_changes(self, rows: Sequence[Row]) -> IntArray:
        """Return 1 for each row where only the candidate is correct, -1 if only the baseline."""
        if not rows:
            return np.zeros(0, dtype=int)
        candidate, baseline = self._evaluate_candidate_and_baseline(rows)
        changes: IntArray = candidate.correct_mask.astype(int) - baseline.correct_mask
        return changes

    def _evaluate_new_labels(self, new_labels: Sequence[str]) -> EvaluationResult | None:
        """Evaluate the candidate on its held-out rows of `new_labels`; None if there are none."""
        rows = filter_rows_by_labels(self._candidate_data.held_out_rows, new_labels)
        if not rows:
            log.warning(f"No held-out row can measure the new labels {format_labels(new_labels)}")
            return None
        result = evaluate_model(self._candidate, rows, self._progress)
        accuracy = format_accuracy(result.correct_mask.mean(), len(rows))
        log.info(f"On the rows of its new labels, the candidate's accuracy is {accuracy}")
        return result

    def _evaluate_corrections(self) -> EvaluationResult | None:
        """Evaluate the baseline on the candidate's new corrections; None if there are none."""
        new_rows = list_new_corrections(self._candidate_data, self._baseline_data)
        rows = filter_rows_by_labels(new_rows, self._shared_labels)
        return self._baseline.evaluate_rows(rows, self._progress) if rows else None


def _format_reasons(reasons: Sequence[str]) -> str:
    """Join the first `MAX_SHOWN_REASON_COUNT` refusal reasons, and count the remainder."""
    shown_reasons = list(reasons[:MAX_SHOWN_REASON_COUNT])
    if omitted_count := len(reasons) - len(shown_reasons):
        shown_reasons.append(f"and {omitted_count} more")
    return "; ".join(shown_reasons)
