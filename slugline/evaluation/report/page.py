"""Rendering of the report's template, `page.html`. Jinja escapes every value."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import to_hex

from slugline.evaluation.comparison import compute_paired_difference
from slugline.evaluation.intervals import (
    MIN_ACCURACY_ROW_COUNT,
    compute_accuracy_interval,
)
from slugline.evaluation.metrics import compute_top_k_accuracy
from slugline.evaluation.report import charts, tables
from slugline.evaluation.report.tsne import compute_tsne_points
from slugline.evaluation.result import EvaluationResult
from slugline.tables.labels import get_label_key
from slugline.terminal import escape_control_characters

MAX_TEXT_LENGTH = 200

# tab20 alternates dark and light shades, and the dark ones are used first. Its light gray is
# omitted, because the plot uses light gray for the labels that have no color of their own.
_PALETTE = [to_hex(colormaps["tab20"](index)) for index in range(20)]
LABEL_COLORS = [color for color in _PALETTE[::2] + _PALETTE[1::2] if color != "#c7c7c7"]


def render_report(
    candidate: EvaluationResult,
    checkpoint_directory: Path,
    data_name: str,
    baseline: EvaluationResult | None = None,
    excluded_count: int = 0,
) -> str:
    """Return the HTML report on `candidate`, with a comparison to `baseline` if one is given.

    `checkpoint_directory` holds the candidate's checkpoint, and `data_name` is the name of the
    evaluated file, which the title shows. `excluded_count` of its rows were training rows, and
    were not evaluated. Control characters are shown as escapes.
    """
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = _format_percent
    environment.filters["proportion"] = _format_proportion
    environment.filters["truncate_text"] = _truncate_text
    results = [candidate, baseline] if baseline else [candidate]
    label_metrics = tables.compute_label_metrics(candidate)
    page = environment.get_template("page.html").render(
        data_name=data_name,
        excluded_count=excluded_count,
        min_row_count=MIN_ACCURACY_ROW_COUNT,
        results=results,
        top2=[compute_top_k_accuracy(result.scores, result.targets, 2) for result in results],
        labels=label_metrics,
        colors=dict(zip(label_metrics, LABEL_COLORS, strict=False)),
        confusion=tables.build_confusion_matrix(candidate),
        misclassifications=tables.list_confident_misclassifications(candidate),
        calibration=charts.render_calibration_chart(results),
        coverage=charts.render_coverage_chart(results),
        training=charts.render_training_charts(results),
        points=compute_tsne_points(candidate, checkpoint_directory),
        comparison=_build_comparison_context(candidate, baseline) if baseline else None,
    )
    return "\n".join(map(escape_control_characters, page.split("\n")))


def _build_comparison_context(
    candidate: EvaluationResult, baseline: EvaluationResult
) -> dict[str, Any]:
    """Return the template variables that compare `candidate` with `baseline`."""
    baseline_f1_by_key = {
        get_label_key(label): metrics.f1
        for label, metrics in tables.compute_label_metrics(baseline).items()
    }
    return {
        "difference": compute_paired_difference(candidate.correct_mask, baseline.correct_mask),
        "improvement_count": int((candidate.correct_mask & ~baseline.correct_mask).sum()),
        "regression_count": int((baseline.correct_mask & ~candidate.correct_mask).sum()),
        "baseline_f1": {
            label: baseline_f1_by_key.get(get_label_key(label)) for label in candidate.column_labels
        },
        "regressions": tables.list_confident_misclassifications(candidate, baseline.correct_mask),
    }


def _format_percent(fraction: float | None, decimal_places: int = 1) -> str:
    """Return `fraction` as a percentage, or a dash if it is None."""
    return "–" if fraction is None else f"{fraction:.{decimal_places}%}"


def _format_proportion(fraction: float | None, row_count: int) -> str:
    """Return a `fraction` of `row_count` rows with its interval, or as a count if they are few."""
    if fraction is None:
        return _format_percent(None)
    if row_count < MIN_ACCURACY_ROW_COUNT:
        return f"{round(fraction * row_count)} of {row_count}"
    low, high = compute_accuracy_interval(fraction, row_count)
    return f"{fraction:.1%} ({low:.1%} to {high:.1%})"


def _truncate_text(text: str) -> str:
    """Return `text` limited to `MAX_TEXT_LENGTH` characters, plus an ellipsis if truncated."""
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    return text[:MAX_TEXT_LENGTH] + "…"
