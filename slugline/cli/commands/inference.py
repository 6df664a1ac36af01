"""The `classify` command."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer
from typer import Argument, Option

from slugline.atomic_write import write_atomically
from slugline.cli import options
from slugline.cli.context import build_read_options, check_output_file, initialize_command
from slugline.cli.read_options import add_read_options
from slugline.process.garbage_collection import reduce_collection_frequency
from slugline.terminal import escape_encoded_json_controls, print_lines

if TYPE_CHECKING:
    from slugline.classifier.classifier import Classifier
    from slugline.tables.rows import Row
    from slugline.tables.spreadsheets import OutputRow

MAX_BATCH_SIZE = 2048
JSON_SUFFIX = ".jsonl"
RESULT_COLUMNS = ("predicted_label", "confidence", "uncertain", "alternatives", "model_version")
PATH_COLUMN = "predicted_path"
ATTRIBUTIONS_COLUMN = "attributions"

app = typer.Typer()


@app.command("classify")
@add_read_options(labelled=False)
def classify_file(
    context: typer.Context,
    model: Annotated[
        str,
        Option(help="Use this model, given as a version in the store or a checkpoint directory."),
    ],
    file: Annotated[
        Path | None,
        Argument(help="The headlines, in any input format. The default is standard input."),
    ] = None,
    output_file: Annotated[
        Path | None,
        Option(
            "--out",
            help="Write the results to this .csv, .xlsx or .jsonl file. The first two keep the "
            "input's columns.",
        ),
    ] = None,
    explain: Annotated[
        bool,
        Option(
            "--explain",
            help="Add `attributions`: the spans of the title that most support the label.",
        ),
    ] = False,
    device: options.Device = None,
    max_loss: options.MaxLoss = None,
) -> None:
    """Print one JSON result for each headline, in order.

    If a row cannot be read, the other rows are still classified and the exit status is 1.
    """
    from slugline.cli.model_loading import load_classifier
    from slugline.tables import spreadsheets
    from slugline.tables.batching import iter_available_batches
    from slugline.tables.reader import RowReader

    settings = initialize_command(context, {"worker.device": device, "worker.max_loss": max_loss})
    input_file = None if file == Path("-") else file
    if output_file:
        check_output_file(output_file, input_file, (*spreadsheets.SUFFIXES, JSON_SUFFIX))
    suffix = output_file.suffix.lower() if output_file else JSON_SUFFIX
    classifier = load_classifier(model, settings)
    reduce_collection_frequency()
    read_options = replace(build_read_options(context, settings), keep_fields=suffix != JSON_SUFFIX)
    reader = RowReader(input_file, read_options)
    batches = iter_available_batches(reader, MAX_BATCH_SIZE)
    if output_file is None:
        _write_json_lines(classifier, batches, sys.stdout.buffer, explain)
    else:
        with write_atomically(output_file) as temporary_file:
            if suffix == JSON_SUFFIX:
                with temporary_file.open("wb") as output:
                    _write_json_lines(classifier, batches, output, explain)
            else:
                output_batches = _iter_output_batches(classifier, batches, explain)
                columns = [*RESULT_COLUMNS, *([PATH_COLUMN] if classifier.paths else [])]
                if explain:
                    columns.append(ATTRIBUTIONS_COLUMN)
                spreadsheets.write_spreadsheet(temporary_file, suffix, columns, output_batches)
        print_lines([f"The results are in {output_file}."], sys.stderr)
    reader.raise_if_rows_skipped()


def _write_json_lines(
    classifier: "Classifier", batches: Iterable[list["Row"]], output: BinaryIO, explain: bool
) -> None:
    """Classify each batch, and write and flush its results."""
    import orjson

    from slugline.classifier.results import serialize_results

    for batch in batches:
        _, texts, _, ids, bodies, publishers, _ = zip(*batch, strict=True)
        scores = classifier.score_texts(texts, bodies, publishers)
        extra_columns = []
        if explain:
            explanations = map(orjson.dumps, classifier.explain(texts, bodies, publishers))
            extra_columns.append([b',"attributions":%b' % spans for spans in explanations])
        labels, version = classifier.labels, classifier.version
        lines = serialize_results(
            texts, scores, labels, version, ids, extra_columns, paths=classifier.paths
        )
        output.write(escape_encoded_json_controls(b"\n".join([*lines, b""])))
        output.flush()


def _iter_output_batches(
    classifier: "Classifier", batches: Iterable[list["Row"]], explain: bool
) -> Iterator[list["OutputRow"]]:
    """Classify each batch, and yield its rows' fields with the values of the result columns."""
    for batch in batches:
        _, texts, _, _, bodies, publishers, _ = zip(*batch, strict=True)
        output_rows: list[OutputRow] = []
        explanations = iter(classifier.explain(texts, bodies, publishers) if explain else ())
        for row, result in zip(batch, classifier.classify(texts, bodies, publishers), strict=True):
            labels = result.get("labels", [result["label"]])
            alternatives = [item["label"] for item in result["alternatives"]]
            values = (
                "|".join(labels),
                result["confidence"],
                result["uncertain"],
                "|".join(label for label in alternatives if label not in labels),
                result["model_version"],
            )
            optional_values = ["|".join(result["path"])] if classifier.paths else []
            if explain:
                optional_values.append("|".join(span["text"] for span in next(explanations)))
            output_rows.append((row.fields or {}, (*values, *optional_values)))
        yield output_rows
