"""The rules for a baseline that was trained on pseudo-labels, and has few true held-out rows.

Pseudo-labels cannot show which version is better, only that the two are very different. So these
rules raise `GateRefusedError`, for an operator to decide, and never set corrections aside.
"""

from itertools import compress

import numpy as np

from slugline.errors import GateRefusedError
from slugline.evaluation.comparison import format_agreement, format_labels
from slugline.evaluation.label_outcomes import get_significant_loss_mask
from slugline.evaluation.result import EvaluationResult
from slugline.promotion.rules import (
    EVALUATION_DATA_REMEDY,
    MIN_CONTRADICTED_COUNT,
    SIGNIFICANCE_LEVEL,
    GateEvidence,
)
from slugline_schemas.gate import Agreement, Comparison

MAX_AGREEMENT_DROP = 0.2
# The fraction of a label's rows, of those on which the baseline agrees, that must keep the label.
MIN_RETAINED_AGREEMENT_FRACTION = 0.25
# Corrections with random labels overrule a confident prediction almost half of the time.
MAX_CONTRADICTED_FRACTION = 0.4
MIN_DECISIVE_CORRECTION_ACCURACY = 0.5


def summarize_agreement(evidence: GateEvidence) -> Agreement:
    """Return both versions' agreement, from `evidence` on the baseline's pseudo-labelled rows."""
    comparison = evidence.comparison
    return Agreement(
        against=comparison.against,
        rows=comparison.rows,
        agreement=comparison.accuracy,
        against_agreement=comparison.against_accuracy,
    )


def is_gain_decisive(comparison: Comparison) -> bool:
    """Return whether true labels favour the candidate so clearly that pseudo-labels do not count.

    Corrections are mostly of the baseline's errors, on which even a random model gains. So with
    them the candidate must also be right more often than not.
    """
    is_sample_random = comparison.correction_rows == 0
    is_accurate = comparison.accuracy > MIN_DECISIVE_CORRECTION_ACCURACY
    return comparison.low > 0 and (is_sample_random or is_accurate)


def require_similar_labels(version: str, evidence: GateEvidence) -> None:
    """Raise `GateRefusedError` if the candidate departs far from the baseline's pseudo-labels.

    It may do so overall, for one label, or by making far more results uncertain.
    """
    agreement = summarize_agreement(evidence)
    found, baseline_found = evidence.predictions.count_true_positives()
    lost_mask = found < MIN_RETAINED_AGREEMENT_FRACTION * baseline_found
    lost_mask &= get_significant_loss_mask(
        evidence.predictions.compute_recall_changes(), SIGNIFICANCE_LEVEL
    )
    delivered, baseline_delivered = map(np.sum, evidence.deliveries.count_true_positives())
    if lost_labels := list(compress(evidence.shared_labels, lost_mask)):
        problem = f"gives other labels to most rows of {format_labels(lost_labels)}"
    elif agreement.against_agreement - agreement.agreement > MAX_AGREEMENT_DROP:
        problem = "labels very differently from the live version"
    elif 2 * delivered < baseline_delivered:
        problem = "is uncertain far more often than the live version"
    else:
        return
    raise GateRefusedError(
        f"{version} {problem}, and no true labels show that it is better. "
        f"{format_agreement(agreement)}. {EVALUATION_DATA_REMEDY}"
    )


def require_plausible_corrections(
    version: str, evidence: GateEvidence, baseline_on_corrections: EvaluationResult
) -> None:
    """Raise `GateRefusedError` if too many new corrections overrule confident predictions.

    A prediction is confident at the baseline's median confidence on its pseudo-labelled rows.
    """
    is_confident = baseline_on_corrections.confidences >= np.median(evidence.baseline.confidences)
    contradicted_mask = is_confident & ~baseline_on_corrections.correct_mask
    fraction = contradicted_mask.mean()
    if contradicted_mask.sum() >= MIN_CONTRADICTED_COUNT and fraction > MAX_CONTRADICTED_FRACTION:
        raise GateRefusedError(
            f"{version} is not promoted, because {fraction:.0%} of its {len(contradicted_mask):,} "
            "new corrections overrule confident predictions, and no true labels confirm them. "
            f"Check `slugline corrections`; to release it, run `slugline promote {version}`."
        )
