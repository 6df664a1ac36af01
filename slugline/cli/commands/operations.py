"""Commands for diagnosing and repairing a deployment: `doctor`, `replay` and `relabel`."""

from datetime import datetime
from typing import Annotated

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.context import initialize_command, report_outcome
from slugline.errors import SluglineError
from slugline.process.garbage_collection import reduce_collection_frequency
from slugline.terminal import print_lines

RELABEL_COUNTS = ("relabelled", "unreadable", "corrected", "expired", "done_before")

app = typer.Typer()


@app.command("doctor")
def check_deployment(context: typer.Context, as_json: options.JsonOutput = False) -> None:
    """Check the deployment for faults, without changing it.

    The exit status is 1 if any check fails.
    """
    from slugline.operations.doctor import run_checks

    with report_outcome(as_json) as outcome:
        findings = outcome["findings"] = []
        for subject, detail, fault, is_warning in run_checks(initialize_command(context)):
            findings.append(
                {"subject": subject, "detail": detail, "fault": fault, "warning": is_warning}
            )
            status = "warning" if is_warning else "ok"
            if fault:
                status = f"FAIL {fault}"
            if not as_json:
                print_lines([f"{status:<14}{subject}: {detail}"])
        if faults := dict.fromkeys(finding["fault"] for finding in findings if finding["fault"]):
            raise SluglineError(f"Found faults: {', '.join(faults)}. See each FAIL above.")


@app.command("replay")
def replay_dead_letter_topic(
    context: typer.Context,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the dead letters without sending them.")
    ] = False,
    as_json: options.JsonOutput = False,
) -> None:
    """Send each dead letter back to its input topic, once."""
    from slugline.kafka.inputs import describe_inputs
    from slugline.operations.replay import replay_dead_letters

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context)
        counts = replay_dead_letters(settings, dry_run=dry_run)
        sent_count = sum(count for name, count in counts.items() if not name.startswith("skipped"))
        outcome.update(dry_run=dry_run, sent=sent_count, counts=dict(counts))
    if as_json:
        return
    verb = "Would send" if dry_run else "Sent"
    label_topic_note = " and the label topics" if counts["no_label_topic"] else ""
    destination = f"{describe_inputs(settings)}{label_topic_note}"
    lines = [f"{verb} {sent_count:,} dead letters to {destination}."]
    lines += [f"{count:>10,} {name}" for name, count in sorted(counts.items())]
    print_lines(lines)


def _parse_timestamp(text: str) -> datetime:
    """Parse an ISO 8601 time, which is local time unless it has a zone."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            f"expected a time such as 2027-01-02T08:00, with a final Z for UTC; got {text!r}."
        ) from None


@app.command("relabel")
def relabel_input_range(
    context: typer.Context,
    version: options.ModelReference,
    written_by: Annotated[
        list[str] | None,
        Option(
            metavar="VERSION",
            help="Relabel the records whose latest result this version wrote. This option can be "
            "repeated.",
        ),
    ] = None,
    since: Annotated[
        datetime | None,
        Option(
            parser=_parse_timestamp,
            metavar="TIME",
            help="Relabel the records that their producer stamped at or after this ISO 8601 time, "
            "which is local time unless it has a zone.",
        ),
    ] = None,
    until: Annotated[
        datetime | None,
        Option(
            parser=_parse_timestamp,
            metavar="TIME",
            help="Relabel the records that their producer stamped before this ISO 8601 time.",
        ),
    ] = None,
    offsets: Annotated[
        list[str] | None,
        Option(
            metavar="[PARTITION:]FIRST-LAST",
            help="Relabel this range of offsets. Either end can be left empty, and this option can "
            "be repeated.",
        ),
    ] = None,
    topics: Annotated[
        list[str] | None,
        Option(
            "--topic",
            help="Relabel only this input topic. This option can be repeated. The default is "
            "every input topic.",
        ),
    ] = None,
    output_topic: Annotated[
        str | None,
        Option(
            "--to", help="Send the results to this topic. The default is the workers' output topic."
        ),
    ] = None,
    rate: Annotated[
        float | None, Option(min=0.001, help="Process at most this many records per second.")
    ] = None,
    restart: Annotated[
        bool, Option("--again", help="Start from the beginning of the range instead of resuming.")
    ] = False,
    device: options.Device = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Classify records of the input topics again.

    If it is interrupted, the same command resumes where it stopped.
    """
    from slugline.cli.model_loading import load_classifier
    from slugline.operations.record_range import RecordRange
    from slugline.operations.relabel import relabel_records
    from slugline.progress import show_progress

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context, {"worker.device": device})
        record_range = RecordRange(since, until, offsets or (), written_by or (), topics or ())
        topic = output_topic or settings.kafka.output_topic
        classifier = load_classifier(version, settings)
        reduce_collection_frequency()
        with show_progress() as progress:
            counts = relabel_records(
                settings, classifier, record_range, topic, progress, rate=rate, restart=restart
            )
        outcome.update(version=classifier.version, topic=topic)
        outcome.update({name: counts[name] for name in RELABEL_COUNTS})
    if as_json:
        return
    print(f"Relabelled {counts['relabelled']:,} headlines with {classifier.version}, to {topic}.")
    if counts["unreadable"]:
        print(f"Skipped {counts['unreadable']:,} records that are dead letters.")
    if counts["corrected"]:
        print(f"Kept {counts['corrected']:,} labels that editors had set.")
    if counts["expired"]:
        print(f"Left {counts['expired']:,} results whose input records Kafka has deleted.")
    if counts["done_before"]:
        print("An earlier run had done the rest. Add --again to start over.")
