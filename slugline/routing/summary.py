"""What `evaluate` prints about routing: tables of its quality, and the settings for a target."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from slugline.classifier.thresholds import apply_thresholds
from slugline.evaluation.result import EvaluationResult
from slugline.routing.quality import (
    RoutingQuality,
    compute_label_quality,
    compute_language_quality,
    compute_overall_quality,
)
from slugline.routing.target_precision import MAX_THRESHOLD, choose_thresholds
from slugline.terminal import escape_json_controls, format_table

QUALITY_COLUMNS = ("rows", "routed", "precision", "recall", "coverage")


@dataclass(frozen=True)
class RoutingSummary:
    """The quality of one model's routed results: overall, by label and by language."""

    routing: RoutingQuality
    labels: dict[str, RoutingQuality]
    languages: dict[str, RoutingQuality]

    @classmethod
    def from_result(cls, result: EvaluationResult) -> Self:
        """Return the summary at the thresholds that decided the scores of `result`."""
        return cls(
            compute_overall_quality(result),
            compute_label_quality(result),
            compute_language_quality(result),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that `evaluate --json` prints."""
        return asdict(self)

    def format_lines(self) -> list[str]:
        """Return a table of the labels, and one of the languages that ends with all rows."""
        languages = [*self.languages.items(), ("all", self.routing)]
        return [
            *format_table(["label", *QUALITY_COLUMNS], list(map(_format_row, self.labels.items()))),
            "",
            *format_table(["language", *QUALITY_COLUMNS], list(map(_format_row, languages))),
        ]


@dataclass(frozen=True)
class ThresholdProposal:
    """The thresholds that reach `target`, and the quality that they give on the same rows."""

    target: float
    thresholds: dict[str, float]
    unreached: list[str]
    """The labels that the rows cannot show to reach the target, which get `MAX_THRESHOLD`."""
    summary: RoutingSummary

    @classmethod
    def from_result(cls, result: EvaluationResult, target: float) -> Self:
        """Choose a threshold for each of the model's labels from the rows of `result`."""
        labels = result.manifest.labels
        choices = choose_thresholds(result.scores, result.targets, target)
        thresholds = [MAX_THRESHOLD if choice is None else choice for choice in choices]
        scores = apply_thresholds(result.scores, np.array(thresholds))
        return cls(
            target,
            dict(zip(labels, thresholds, strict=True)),
            [label for label, choice in zip(labels, choices, strict=True) if choice is None],
            RoutingSummary.from_result(replace(result, scores=scores)),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `evaluate --json` prints as `target_precision`."""
        tables = {label: {"min_confidence": value} for label, value in self.thresholds.items()}
        return {
            "target": self.target,
            "settings": {"worker": {"labels": tables}},
            "unreached": self.unreached,
            **self.summary.to_dict(),
        }

    def format_toml_lines(self) -> list[str]:
        """Return the settings as TOML, after the quality that they give as comments."""
        heading = f"For a precision of {self.target:g}, the settings below give on these rows:"
        lines = format_comments([heading, "", *self.summary.format_lines()])
        for label, threshold in self.thresholds.items():
            key = label
            if not (label.isascii() and label.replace("_", "").replace("-", "").isalnum()):
                key = escape_json_controls(json.dumps(label, ensure_ascii=False))
            note = "  # These rows show no threshold that reaches the target."
            lines += ["", f"[worker.labels.{key}]", f"min_confidence = {threshold}"]
            if label in self.unreached:
                lines[-1] += note
        return lines


def format_comments(lines: list[str]) -> list[str]:
    """Return `lines` as TOML comments."""
    return [f"# {line}".rstrip() for line in lines]


def _format_row(entry: tuple[str, RoutingQuality]) -> list[str]:
    """Return the cells of a name and its quality. An undefined fraction is a dash."""
    name, quality = entry
    fractions = (quality.precision, quality.recall, quality.coverage)
    cells = ["-" if fraction is None else f"{fraction:.1%}" for fraction in fractions]
    return [name, f"{quality.rows:,}", f"{quality.routed:,}", *cells]
