"""Commands that train checkpoints: `train` and `submit`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.commands.evaluation import print_checkpoint_summary
from slugline.cli.commands.jobs import JobTimeoutSeconds, report_job
from slugline.cli.context import (
    build_read_options,
    create_client,
    initialize_command,
    report_outcome,
)
from slugline.cli.read_options import add_read_options

if TYPE_CHECKING:
    from slugline.settings import Settings
    from slugline_schemas.manifest import Manifest
    from slugline_trainer.recipe import TrainingRequest

app = typer.Typer()


@app.command("train")
@add_read_options(labelled=True)
def train_checkpoint(
    context: typer.Context,
    data: options.TrainingFile,
    output_directory: Annotated[
        Path | None,
        Option("--out", help="Write the checkpoint to this directory. Only --dry-run needs none."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show how the data is read, and stop before training.")
    ] = False,
    dev: options.DevFile = None,
    taxonomy: options.TaxonomyName = None,
    ignore_labels: options.IgnoreLabels = False,
    recipe: options.RecipeName = None,
    backbone: options.Backbone = None,
    overrides: options.RecipeOverrides = None,
    teacher: options.Teacher = None,
    unlabelled: options.UnlabelledFile = None,
    device: options.Device = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Train a checkpoint on this machine.

    The columns, rows and labels that were read are shown first. If training is interrupted, the
    same command resumes it.
    """
    from slugline.progress import show_progress
    from slugline_trainer import training
    from slugline_trainer.llm.teacher import attach_llm_teacher, build_llm_request
    from slugline_trainer.recipe import load_recipe

    if output_directory is None and not dry_run:
        context.fail("Missing option '--out'.")
    if training.is_secondary_process():  # Only the main process of a distributed run reads files.
        if taxonomy and not recipe:
            context.fail("With --taxonomy, a distributed run needs --recipe.")
        training.run_secondary_process(
            load_recipe(recipe or "default", overrides or [], backbone),
            initialize_command(context, {"trainer.device": device}).trainer,
        )
        return
    with report_outcome(as_json) as outcome:
        settings = initialize_command(context, {"trainer.device": device})
        if dry_run or output_directory is None:
            outcome.update(_check_training_data(context, settings, as_json=as_json))
            return
        with _open_training_request(context, settings) as request, show_progress() as progress:
            llm_request = build_llm_request(request, settings.llm)
            request = attach_llm_teacher(request, llm_request, settings, progress)
            manifest = training.train(request, output_directory, settings.trainer, progress)
        report_checkpoint(manifest, output_directory, outcome, as_json=as_json)


@app.command("submit")
@add_read_options(labelled=True)
def submit_job(
    context: typer.Context,
    data: options.TrainingFile,
    promote: Annotated[
        bool, Option("--promote", help="Promote the new version if it passes the gate.")
    ] = False,
    wait: options.WaitForJob = False,
    timeout: JobTimeoutSeconds = None,
    accept_labels: options.AcceptLabels = False,
    force: options.Force = False,
    reason: options.Reason = None,
    dev: options.DevFile = None,
    taxonomy: options.TaxonomyName = None,
    ignore_labels: options.IgnoreLabels = False,
    recipe: options.RecipeName = None,
    backbone: options.Backbone = None,
    overrides: options.RecipeOverrides = None,
    teacher: options.Teacher = None,
    unlabelled: options.UnlabelledFile = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Queue a training job for the trainer, and print its id."""
    with report_outcome(as_json) as outcome:
        client = create_client(context)
        with _open_training_request(context, client.settings) as request:
            state = client.submit_job(
                request, promote=promote, force=force, accept_labels=accept_labels, reason=reason
            )
        report_job(client, state, outcome, wait=wait, timeout_seconds=timeout, as_json=as_json)


def report_checkpoint(
    manifest: "Manifest", directory: Path, outcome: dict[str, Any], *, as_json: bool
) -> None:
    """Add a new checkpoint's version and scores to `outcome`, and print them unless `as_json`."""
    outcome.update(manifest.model_dump(mode="json", include={"version", "labels", "metrics"}))
    pseudo_labelling = manifest.provenance.pseudo_labelling
    outcome["pseudo_labelling"] = pseudo_labelling.model_dump() if pseudo_labelling else None
    outcome["directory"] = str(directory)
    if not as_json:
        print_checkpoint_summary(manifest, directory)


def _check_training_data(
    context: typer.Context, settings: "Settings", *, as_json: bool
) -> dict[str, int]:
    """Print what `train` would read, and return its row counts. Raise as its labels would."""
    from slugline_trainer.data.taxonomy import check_request_labels

    request = _read_training_request(context, settings, sys.stderr if as_json else sys.stdout)
    check_request_labels(request)
    labelled_count = sum(bool(row.labels) for row in request.rows)
    return {"rows": len(request.rows), "labelled_rows": labelled_count}


@contextmanager
def _open_training_request(
    context: typer.Context, settings: "Settings"
) -> Iterator["TrainingRequest"]:
    """Read the files and yield the request for `train` or `submit`, keeping any teacher on disk."""
    from slugline.cli.model_loading import open_checkpoint_directory

    # Standard output is for the version or the job's id, which scripts read.
    request = _read_training_request(context, settings, sys.stderr)
    teacher = context.params["teacher"]
    teacher_context = open_checkpoint_directory(teacher, settings) if teacher else nullcontext()
    with teacher_context as teacher_directory:
        yield replace(request, teacher=teacher_directory)


def _read_training_request(
    context: typer.Context, settings: "Settings", summary_output: TextIO
) -> "TrainingRequest":
    """Return the request without its teacher, and print a summary of each labelled file.

    The parameters that `train` and `submit` share are looked up by name in `context.params`.
    """
    from slugline_trainer.data.request_files import read_training_request

    parameters = context.params
    return read_training_request(
        Path(parameters["data"]),
        recipe=parameters["recipe"],
        overrides=parameters["overrides"] or [],
        backbone=parameters["backbone"],
        dev=Path(parameters["dev"]) if parameters["dev"] else None,
        unlabelled=Path(parameters["unlabelled"]) if parameters["unlabelled"] else None,
        taxonomy=parameters["taxonomy"],
        ignore_labels=parameters["ignore_labels"],
        read_options=build_read_options(context, settings),
        summary_output=summary_output,
    )
