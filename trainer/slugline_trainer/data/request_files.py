"""Reading the files that `train` and `submit` are given into a training request."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from slugline.errors import SluglineError
from slugline.tables.options import ReadOptions
from slugline.tables.reader import read_all_rows, read_labelled_file
from slugline.tables.rows import Row
from slugline.tables.summary import format_summary
from slugline.taxonomy.reader import load_taxonomy
from slugline.terminal import print_lines
from slugline_trainer.recipe import TrainingRequest, load_recipe

# From this many labelled rows, fine-tuning has enough true labels to be worth its time.
MIN_FINE_TUNING_ROW_COUNT = 5000


def read_training_request(
    data: Path,
    *,
    recipe: str | None = None,
    overrides: Sequence[str] = (),
    backbone: str | None = None,
    dev: Path | None = None,
    unlabelled: Path | None = None,
    taxonomy: str | None = None,
    ignore_labels: bool = False,
    read_options: ReadOptions | None = None,
    summary_output: TextIO | None = None,
) -> TrainingRequest:
    """Return the request for the options of `slugline train`, without a teacher.

    A summary of each labelled file is printed to `summary_output`, if it is given. Raise
    `SluglineError` if a file or the recipe is invalid.
    """
    if ignore_labels and not taxonomy:
        raise SluglineError("--ignore-labels needs --taxonomy, which then defines the labels.")
    # An invalid recipe or taxonomy is reported before a large file is read.
    loaded_recipe = load_recipe(recipe, overrides, backbone) if recipe else None
    loaded_taxonomy = load_taxonomy(taxonomy) if taxonomy else None
    read_options = read_options or ReadOptions()

    def read_and_summarize(path: Path, options: ReadOptions) -> list[Row]:
        rows, summary = read_labelled_file(path, options)
        if summary_output:
            print_lines(format_summary(summary, rows), summary_output)
            print(file=summary_output)
        return rows

    if ignore_labels:
        rows = read_all_rows(data, read_options)
    else:
        rows = read_and_summarize(data, replace(read_options, keep_unlabelled=bool(taxonomy)))
    return TrainingRequest(
        loaded_recipe or load_recipe(choose_default_recipe(rows), overrides, backbone),
        rows,
        read_and_summarize(dev, read_options) if dev else None,
        unlabelled=_read_unlabelled_rows(unlabelled, read_options) if unlabelled else [],
        taxonomy=loaded_taxonomy,
    )


def choose_default_recipe(rows: Sequence[Row]) -> str:
    """Return "taxonomy" if some of `rows` are unlabelled and few are labelled, else "default"."""
    labelled_count = sum(bool(row.labels) for row in rows)
    return "taxonomy" if labelled_count < min(len(rows), MIN_FINE_TUNING_ROW_COUNT) else "default"


def _read_unlabelled_rows(path: Path, labelled_options: ReadOptions) -> list[Row]:
    """Read the `--unlabelled` file. The labelled file's column and sheet are only a fallback."""
    options = ReadOptions(encoding=labelled_options.encoding, multiline=labelled_options.multiline)
    try:
        return read_all_rows(path, options)
    except SluglineError:
        return read_all_rows(
            path,
            replace(
                options, text_column=labelled_options.text_column, sheet=labelled_options.sheet
            ),
        )
