"""The report's line charts, as SVG data URIs. They contain no user-supplied text."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from slugline.classifier.arrays import FloatArray
from slugline.evaluation.metrics import get_confidence_bins
from slugline.evaluation.result import EvaluationResult

COVERAGE_POINT_COUNT = 100
MIN_BIN_ROW_COUNT = 5


def compute_reliability_curve(result: EvaluationResult) -> tuple[FloatArray, FloatArray]:
    """Return the mean confidence and the accuracy of each confidence bin.

    Bins with fewer than `MIN_BIN_ROW_COUNT` rows are omitted, but the largest bins never are.
    """
    bins = get_confidence_bins(result.scores)
    row_counts = np.bincount(bins)
    bin_mask = row_counts >= min(MIN_BIN_ROW_COUNT, int(row_counts.max()))
    confidence_sums = np.bincount(bins, weights=result.confidences)[bin_mask]
    correct_counts = np.bincount(bins, weights=result.correct_mask)[bin_mask]
    return confidence_sums / row_counts[bin_mask], correct_counts / row_counts[bin_mask]


def compute_coverage_curve(result: EvaluationResult) -> tuple[FloatArray, FloatArray]:
    """Return increasing fractions of the rows, most confident first, and the accuracy on each."""
    correct_mask = result.correct_mask[np.argsort(-result.confidences, kind="stable")]
    cutoffs = np.linspace(0, len(correct_mask), COVERAGE_POINT_COUNT + 1)[1:]
    row_counts = np.unique(np.ceil(cutoffs).astype(int))
    return row_counts / len(correct_mask), np.cumsum(correct_mask)[row_counts - 1] / row_counts


def render_calibration_chart(results: Sequence[EvaluationResult]) -> str:
    """Return a chart of accuracy against confidence, with one line per model."""
    axes = _create_axes("Confidence", "Accuracy")
    axes.plot([0, 1], [0, 1], ":", color="grey", label="Perfect")
    for result in results:
        confidences, accuracies = compute_reliability_curve(result)
        axes.plot(confidences, accuracies, "o-", markersize=4, label=result.manifest.version)
    _set_percent_ticks(axes)
    return _render_data_uri(axes)


def render_coverage_chart(results: Sequence[EvaluationResult]) -> str:
    """Return a chart of accuracy against the fraction of rows kept, with one line per model."""
    axes = _create_axes("Headlines kept, most confident first", "Accuracy of those kept")
    for result in results:
        fractions, accuracies = compute_coverage_curve(result)
        axes.plot(fractions, accuracies, label=result.manifest.version)
    _set_percent_ticks(axes)
    return _render_data_uri(axes)


def render_training_charts(results: Sequence[EvaluationResult]) -> list[str]:
    """Return charts of training loss and dev accuracy by step, omitting any that has no data.

    Only a model that Slugline fine-tuned has a training history.
    """
    loss_axes = _create_axes("Step", "Training loss")
    accuracy_axes = _create_axes("Step", "Dev accuracy, or micro-F1")
    accuracy_axes.yaxis.set_major_formatter(PercentFormatter(1))
    for index, result in enumerate(results):
        history = result.manifest.provenance.history
        style: dict[str, Any] = {"color": f"C{index}", "label": result.manifest.version}
        if history:
            steps = [point.step for point in history]
            loss_axes.plot(steps, [point.loss for point in history], **style)
        dev_steps = [point.step for point in history if point.dev_accuracy]
        dev_accuracies = [point.dev_accuracy for point in history if point.dev_accuracy]
        if dev_steps:
            accuracy_axes.plot(dev_steps, dev_accuracies, "o-", **style)
    return [_render_data_uri(axes) for axes in (loss_axes, accuracy_axes) if axes.lines]


def _create_axes(x_label: str, y_label: str) -> Axes:
    """Return the axes of a new figure in the report's style."""
    axes = Figure((5, 3.4), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _set_percent_ticks(axes: Axes) -> None:
    """Format the tick labels of both axes as percentages."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _render_data_uri(axes: Axes) -> str:
    """Add a legend to `axes`, and return its figure as a base64 SVG data URI."""
    figure = axes.get_figure(root=True)
    assert figure
    axes.legend(frameon=False, fontsize="small")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
