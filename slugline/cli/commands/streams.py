"""Commands that write and read Kafka topics: `feed`, `sample` and `tail`."""

import re
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from slugline.cli import options
from slugline.cli.context import (
    build_read_options,
    check_output_file,
    initialize_command,
    report_outcome,
)
from slugline.cli.read_options import add_read_options
from slugline.errors import SluglineError
from slugline.process.signals import install_stop_handlers
from slugline.terminal import escape_json_controls, format_result

DEFAULT_POLL_SECONDS = 60
_JSON_WHITESPACE = re.compile(r"[\t\n\r]")
_URL_START = re.compile(r"\s*\w+://")

app = typer.Typer()


@app.command("feed")
@add_read_options(labelled=False)
def feed_headlines(
    context: typer.Context,
    source: Annotated[
        str,
        Argument(
            metavar="URL_OR_FILE",
            help="The URL of a news feed, or a file of headlines in any input format. The default "
            "is standard input.",
            show_default=False,
        ),
    ] = "-",
    rate: Annotated[
        float | None,
        Option(
            min=0.001, help="Send at most this many headlines per second. The default is no limit."
        ),
    ] = None,
    every: Annotated[
        float | None,
        Option(
            min=0.1,
            help=f"Wait this many seconds between polls. The default is {DEFAULT_POLL_SECONDS}.",
        ),
    ] = None,
    once: Annotated[bool, Option("--once", help="Fetch the URL once instead of polling.")] = False,
    topic: Annotated[
        str | None,
        Option(help="Send to this input topic. The default is the first of `kafka.input_topic`."),
    ] = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Send headlines from a file or a feed to Kafka.

    A URL is polled until SIGTERM or Ctrl-C, and each of its items is sent once.
    """
    from slugline.feeds.writer import HeadlineWriter
    from slugline.tables.reader import RowReader

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context)
        is_url = bool(_URL_START.match(source))
        if every and (once or not is_url):
            raise SluglineError("--every is for polling a URL. Leave it out with a file or --once.")
        read_options = build_read_options(context, settings)
        reader = None
        with closing(HeadlineWriter(settings, rate, topic)) as writer:
            try:
                if is_url:
                    from slugline.feeds.poller import FeedPoller

                    stop_event = install_stop_handlers()
                    poller = FeedPoller(source, writer, settings, stop_event, read_options.encoding)
                    poller.run(None if once else (every or DEFAULT_POLL_SECONDS))
                else:
                    path = None if source == "-" else Path(source)
                    row_options = replace(read_options, keep_fields=True, oldest_first=True)
                    reader = RowReader(path, row_options)
                    writer.send_rows(reader)
            finally:
                outcome.update(topic=writer.topic, sent=writer.sent_count)
        if not as_json:
            print(f"Sent {writer.sent_count:,} headlines to {writer.topic}.")
        writer.raise_if_rows_oversized()
        if reader is not None:
            reader.raise_if_rows_skipped()


@app.command("sample")
def sample_headlines(
    context: typer.Context,
    output_file: Annotated[
        Path, Option("--out", help="Write the headlines to this .csv, .tsv, .xlsx or .jsonl file.")
    ],
    count: Annotated[int, Option(min=1, help="Write at most this many headlines.")] = 20_000,
    as_json: options.JsonOutput = False,
) -> None:
    """Write recent input headlines to a file, to train on.

    It joins no consumer group, so the workers are not affected.
    """
    from slugline.operations.sample import collect_sample, write_sample
    from slugline.progress import show_progress
    from slugline.tables.writer import SUFFIXES

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context)
        check_output_file(output_file, None, SUFFIXES)
        with show_progress() as progress:
            sample = collect_sample(settings, count, progress)
        write_sample(output_file, sample.rows)
        outcome.update(
            file=str(output_file),
            headlines=len(sample.rows),
            topics=sample.topics,
            records=sample.record_count,
            invalid=sample.invalid_counts,
        )
        if not as_json:
            print(
                f"Wrote {len(sample.rows):,} distinct headlines to {output_file}. "
                f"Records read: {sample.record_count:,}. "
                f"Invalid: {sample.invalid_counts.total():,}."
            )


@app.command("tail")
def tail_results(
    context: typer.Context,
    label: Annotated[str | None, Option(help="Show only the results with this label.")] = None,
    last: Annotated[
        int, Option(min=0, help="Start this many records before the end of each partition.")
    ] = 100,
    from_beginning: Annotated[
        bool, Option("--from-beginning", help="Start at the first record of each partition.")
    ] = False,
    limit: Annotated[int | None, Option(min=1, help="Stop after this many results.")] = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Print results from the output topic as they arrive.

    When the output is not a terminal, the results are printed as JSON Lines.
    """
    from slugline.kafka.tail import tail_topics

    kafka = initialize_command(context).kafka
    as_json = as_json or not sys.stdout.isatty()
    printed_count = 0
    for records in tail_topics(kafka, [kafka.output_topic], None if from_beginning else last):
        for record in records:
            line = _format_result_record(record.value, label, as_json=as_json)
            if line is None:
                continue
            print(line)
            printed_count += 1
            if printed_count == limit:
                return
        sys.stdout.flush()


def _format_result_record(value: bytes | None, label: str | None, *, as_json: bool) -> str | None:
    """Return the line to print for a record, or None if it is not a result or lacks `label`."""
    from slugline_schemas.results import parse_result

    result = parse_result(value)
    if value is None or result is None:
        return None
    try:
        labels = result.get("labels", [result["label"]])
        if label is not None and label.casefold() not in map(str.casefold, labels):
            return None
        if as_json:  # as it was written, because parsing would round an enriched record's numbers
            return escape_json_controls(_JSON_WHITESPACE.sub(" ", value.decode()))
        return format_result(result)
    except (ValueError, LookupError, TypeError, AttributeError):  # Another producer wrote it.
        return None
