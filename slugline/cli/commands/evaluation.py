"""The `evaluate` and `find-label-errors` commands, and the printing of a model's metrics."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.context import (
    build_read_options,
    check_output_file,
    initialize_command,
    report_outcome,
)
from slugline.cli.read_options import add_read_options
from slugline.errors import SluglineError
from slugline.evaluation.intervals import (
    MIN_ACCURACY_ROW_COUNT,
    compute_accuracy_interval,
    format_accuracy,
    format_row_count,
)
from slugline.terminal import format_table, print_json, print_lines

if TYPE_CHECKING:
    from slugline.evaluation.result import EvaluationResult
    from slugline.evaluation.training_data import TrainingData
    from slugline.routing.summary import ThresholdProposal
    from slugline.settings import Settings
    from slugline.tables.rows import Row
    from slugline_schemas.manifest import Manifest, Metrics

# Format specifications for the metrics that are not shown as percentages.
METRIC_FORMATS = {"calibration_error": ".4f", "hamming_loss": ".5f"}

app = typer.Typer()


def _check_target_precision(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"It must be above 0 and below 1, such as 0.9; got {value:g}.")
    return value


@app.command("evaluate")
@add_read_options(labelled=True)
def evaluate_file(
    context: typer.Context,
    model: options.ModelReference,
    data: options.LabelledFile,
    as_json: options.JsonOutput = False,
    against: Annotated[
        str | None, Option(help="Compare the model with this baseline model, row by row.")
    ] = None,
    report: Annotated[
        Path | None, Option(help="Also write an HTML report for editors to this file.")
    ] = None,
    include_trained: Annotated[
        bool,
        Option("--include-trained", help="Also score the rows that a model was trained on."),
    ] = False,
    target_precision: Annotated[
        float | None,
        Option(
            help="Print, as TOML, each label's threshold for this precision, such as 0.9.",
            callback=_check_target_precision,
        ),
    ] = None,
    device: options.Device = None,
    max_loss: options.MaxLoss = None,
) -> None:
    """Score a model on labelled headlines that are new to it."""
    from slugline.cli.model_loading import load_classifier, open_checkpoint_directory
    from slugline.evaluation.result import evaluate_model
    from slugline.progress import show_progress
    from slugline.routing.summary import ThresholdProposal, format_comments
    from slugline.tables.reader import read_labelled_rows

    settings = initialize_command(context, {"worker.device": device, "worker.max_loss": max_loss})
    if report and (report.suffix.lower() not in (".html", ".htm") or not report.parent.is_dir()):
        raise SluglineError(
            f"--report must end in .html and be in a directory that exists; got {str(report)!r}."
        )
    read_options = build_read_options(context, settings)
    rows = read_labelled_rows(data, replace(read_options, keep_fields=True))  # for the language
    file_row_count = len(rows)
    if not include_trained:
        for reference in filter(None, (model, against)):
            rows = _exclude_trained_rows(rows, _open_training_data(reference, settings))
    excluded_count = file_row_count - len(rows)
    with open_checkpoint_directory(model, settings) as directory, show_progress() as progress:
        candidate = evaluate_model(load_classifier(str(directory), settings), rows, progress)
        baseline = None
        if against:
            baseline = evaluate_model(load_classifier(against, settings), rows, progress)
        if report:
            from slugline.evaluation.report.page import render_report

            progress.report(f"Writing {report}")
            page = render_report(candidate, directory, data.name, baseline, excluded_count)
            report.write_text(page, encoding="utf-8")
    _warn_about_unknown_labels(candidate)
    proposal = None
    if target_precision:
        proposal = ThresholdProposal.from_result(candidate, target_precision)
    if as_json:
        _print_json_evaluation(candidate, baseline, excluded_count, proposal)
        return
    lines = _format_evaluation(candidate, baseline, excluded_count)
    if proposal:  # the whole output is TOML, so that it can be appended to the settings
        print("\n".join([*format_comments([*lines, ""]), *proposal.format_toml_lines()]))
    else:
        print_lines(lines)


@app.command("find-label-errors")
@add_read_options(labelled=True)
def find_file_label_errors(
    context: typer.Context,
    model: options.ModelReference,
    data: options.LabelledFile,
    output_file: Annotated[
        Path, Option("--out", help="Write the rows to this .csv, .tsv, .xlsx or .jsonl file.")
    ],
    as_json: options.JsonOutput = False,
    device: options.Device = None,
) -> None:
    """Write the rows whose labels are probably wrong.

    The model may have been trained on these rows.
    """
    from slugline.cli.model_loading import load_classifier
    from slugline.progress import show_progress
    from slugline.tables.reader import read_labelled_rows
    from slugline.tables.writer import SUFFIXES
    from slugline_trainer.label_errors import find_label_errors, write_label_errors

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context, {"worker.device": device})
        check_output_file(output_file, data, SUFFIXES)
        rows = read_labelled_rows(data, build_read_options(context, settings))
        classifier = load_classifier(model, settings)
        training_data = _open_training_data(model, settings)
        with show_progress() as progress:
            errors = find_label_errors(classifier, training_data, rows, progress)
        write_label_errors(output_file, errors)
        outcome |= {
            "version": classifier.version,
            "rows": len(rows),
            "suspect_rows": len(errors),
            "file": str(output_file),
        }
    if not as_json:
        counts = f"{len(errors):,} of {format_row_count(len(rows))}"
        print_lines([f"Wrote {counts} to {output_file}, with the least probable label first."])


def _open_training_data(reference: str, settings: "Settings") -> "TrainingData":
    """Return the training data of a checkpoint directory, or of a version in the store."""
    from slugline.checkpoint import verify_checkpoint
    from slugline.cli.model_loading import open_checkpoint_directory
    from slugline.evaluation.training_data import TrainingData, find_directory_source

    with open_checkpoint_directory(reference, settings) as directory:
        manifest = verify_checkpoint(directory)
    if Path(reference).is_dir():
        return TrainingData(manifest, partial(find_directory_source, directory))
    from slugline.registry.store import Store

    return TrainingData(manifest, Store(settings.store.url).find_object)


def _exclude_trained_rows(rows: Sequence["Row"], training_data: "TrainingData") -> list["Row"]:
    """Return the rows that the model was not trained on. Raise `SluglineError` if there is none."""
    import structlog

    version = training_data.manifest.version
    if not training_data.is_known:
        structlog.get_logger().info(
            f"{version} does not record its training rows, so every row is taken to be unseen"
        )
    unseen_rows = training_data.exclude_trained_rows(rows)
    if not unseen_rows:
        raise SluglineError(
            f"{version} was trained on all {len(rows):,} rows, so they cannot measure its "
            "accuracy. Give other rows, or score these with --include-trained."
        )
    return unseen_rows


def _warn_about_unknown_labels(result: "EvaluationResult") -> None:
    """Log a warning if the evaluated rows have labels that the model cannot predict."""
    import structlog

    unknown_labels = result.column_labels[len(result.manifest.labels) :]
    if unknown_labels:
        structlog.get_logger().warning(
            f"The model lacks {len(unknown_labels)} of the file's labels, which count as misses",
            such_as=unknown_labels[:5],
        )


def _print_json_evaluation(
    candidate: "EvaluationResult",
    baseline: "EvaluationResult | None",
    excluded_count: int,
    proposal: "ThresholdProposal | None",
) -> None:
    """Print the candidate's metrics and, if there is a baseline, its metrics and the difference."""
    from slugline.evaluation.comparison import compute_paired_difference

    summary = _summarize_result(candidate) | {"excluded_rows": excluded_count}
    if baseline:
        difference = compute_paired_difference(candidate.correct_mask, baseline.correct_mask)
        summary |= {"against": _summarize_result(baseline), "difference": asdict(difference)}
    if proposal:
        summary["target_precision"] = proposal.to_dict()
    print_json(summary)


def _summarize_result(result: "EvaluationResult") -> dict[str, Any]:
    from slugline.routing.summary import RoutingSummary

    metrics = result.metrics
    low, high = compute_accuracy_interval(metrics.accuracy, metrics.rows)
    return {
        "version": result.manifest.version,
        "engine": result.engine,
        **metrics.model_dump(exclude_none=True),
        "accuracy_low": low,
        "accuracy_high": high,
        **RoutingSummary.from_result(result).to_dict(),
    }


def _format_evaluation(
    candidate: "EvaluationResult", baseline: "EvaluationResult | None", excluded_count: int
) -> list[str]:
    """Return each model's metrics, their difference, the excluded rows and the routing tables."""
    from slugline.evaluation.comparison import compute_paired_difference
    from slugline.routing.summary import RoutingSummary

    results = [candidate, baseline] if baseline else [candidate]
    columns = [{"engine": result.engine} | _format_metrics(result.metrics) for result in results]
    keys = [key for key in columns[0] if key in columns[-1]]
    lines = format_table(
        ["version", *(result.manifest.version for result in results)],
        [[key, *(column[key] for column in columns)] for key in keys],
    )
    if baseline and candidate.metrics.rows >= MIN_ACCURACY_ROW_COUNT:
        difference = compute_paired_difference(candidate.correct_mask, baseline.correct_mask)
        points, low, high = (f"{100 * value:+.2f}" for value in asdict(difference).values())
        lines.append(f"Accuracy differs by {points} points (95% interval {low} to {high}).")
    if excluded_count:
        subject = "either model" if baseline else "the model"
        lines.append(f"Left out {format_row_count(excluded_count)} that {subject} was trained on.")
    if candidate.metrics.rows >= MIN_ACCURACY_ROW_COUNT:
        lines += ["", *RoutingSummary.from_result(candidate).format_lines()]
    return lines


def _format_metrics(metrics: "Metrics") -> dict[str, str]:
    """Return each metric as text by its key; only the row count and "unknown" if rows are few."""
    cells = {
        "rows": f"{metrics.rows:,}",
        "accuracy": format_accuracy(metrics.accuracy, metrics.rows),
    }
    if metrics.rows >= MIN_ACCURACY_ROW_COUNT:
        cells["top3_accuracy"] = format_accuracy(metrics.top3_accuracy, metrics.rows)
        for key, value in metrics.model_dump(exclude=set(cells), exclude_none=True).items():
            cells[key] = format(value, METRIC_FORMATS.get(key, ".2%"))
    return cells


def print_checkpoint_summary(manifest: "Manifest", output_directory: Path) -> None:
    """Print a new checkpoint's version and its scores on the dev rows."""
    print(f"Version {manifest.version} is in {output_directory}.")
    metrics = manifest.metrics
    if origins := manifest.provenance.pseudo_labelling:
        print(
            f"It was trained on {origins.model_labelled_rows:,} model-labelled rows and "
            f"{origins.true_rows:,} rows with true labels."
        )
        if not origins.calibrated_on_true_labels:
            print("Its confidences are its own estimates, and are not calibrated on true labels.")
        if metrics is None:
            print("No true labels were held out, so its accuracy is unknown.")
            return
    if metrics is None:
        print("There were no dev rows, so its accuracy is unknown and its confidence uncalibrated.")
        return
    cells = _format_metrics(metrics)
    print(f"Scored the dev rows: accuracy {cells['accuracy']}.")
    if metrics.rows < MIN_ACCURACY_ROW_COUNT:
        return
    print(f"Top-3 accuracy {cells['top3_accuracy']}, macro-F1 {cells['macro_f1']}.")
    if manifest.thresholds:
        print(f"It is a multi-label model: micro-F1 {cells['micro_f1']}.")
    if manifest.cascade:
        print(f"On a CPU, {metrics.escalated:.0%} of them go to the transformer.")
