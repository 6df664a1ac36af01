"""The `import` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from slugline.cli import options
from slugline.cli.commands.training import report_checkpoint
from slugline.cli.context import build_read_options, initialize_command, report_outcome
from slugline.cli.read_options import add_read_options
from slugline.errors import SluglineError

if TYPE_CHECKING:
    from slugline.tables.options import ReadOptions
    from slugline.tables.rows import Row

app = typer.Typer()


@app.command("import")
@add_read_options(labelled=True)
def import_checkpoint(
    context: typer.Context,
    source: Annotated[
        str,
        Argument(help="The Transformers classifier, given as a directory or a Hugging Face id."),
    ],
    output_directory: options.OutputDirectory,
    dev: options.DevFile = None,
    overrides: options.RecipeOverrides = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Make a checkpoint from a Transformers classifier."""
    from slugline.local.demo_data import load_sample_rows
    from slugline.progress import show_progress
    from slugline_trainer.importer import import_classifier
    from slugline_trainer.recipe import load_recipe

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context)
        recipe = load_recipe("transformer", overrides or [])
        read_options = build_read_options(context, settings)
        dev_rows = _read_dev_rows(dev, read_options) if dev else []
        sample_texts = [row.text for row in load_sample_rows("train")]
        with show_progress() as progress:
            manifest = import_classifier(
                source,
                output_directory,
                recipe,
                dev_rows,
                sample_texts,
                progress,
                read_options.classes_file,
            )
        report_checkpoint(manifest, output_directory, outcome, as_json=as_json)


def _read_dev_rows(path: Path, read_options: "ReadOptions") -> list["Row"]:
    """Return the rows of `path`, whose labels may be names although `--classes` is given.

    `--classes` may be there only to name the model's labels, and the reader refuses it for a file
    whose labels are not numbers.
    """
    from slugline.tables.reader import read_labelled_rows

    try:
        return read_labelled_rows(path, read_options)
    except SluglineError:
        if not read_options.classes_file:
            raise
        rows = read_labelled_rows(path, replace(read_options, classes_file=None))
        if all(label.isdecimal() for row in rows for label in row.labels):
            raise
        return rows
