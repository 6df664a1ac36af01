"""Commands for editors' corrections: `correct`, `corrections`, `review` and `retrain`."""

import sys
from collections import Counter
from contextlib import closing
from itertools import batched
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.commands.jobs import JobTimeoutSeconds, report_job
from slugline.cli.context import (
    build_read_options,
    create_client,
    initialize_command,
    report_outcome,
)
from slugline.cli.read_options import add_read_options
from slugline.errors import SluglineError
from slugline.terminal import escape_control_characters, print_json, print_lines
from slugline_trainer.corrections.states import CorrectionState

if TYPE_CHECKING:
    from slugline.kafka.records import OutgoingRecord
    from slugline.registry.registry import Registry
    from slugline.tables.rows import Row
    from slugline_schemas.manifest import Manifest

MAX_EXAMPLE_TITLES = 3
BATCH_SIZE = 2000
MAX_LISTED_UNKNOWN_LABELS = 20

app = typer.Typer()


STATE_DESCRIPTIONS = {
    CorrectionState.accepted: "accepted: the live version was trained on them",
    CorrectionState.gate_evidence: "left out of training, so that the gate can measure on them",
    CorrectionState.waiting: "waiting for the next retraining, or `slugline retrain`",
    CorrectionState.held: "held: they contradict the training data. See `slugline review`",
    CorrectionState.set_aside: (
        "set aside: they were discarded, or made a version that was refused or rolled back"
    ),
    CorrectionState.superseded: "superseded by a later correction of the same title, or retracted",
    CorrectionState.dev_row: "of dev rows, which a retraining never trains on",
    CorrectionState.unknown: (
        "with a label that the live version lacks. See `slugline retrain --add-label`"
    ),
}


@app.command("correct")
@add_read_options(labelled=True)
def send_corrections(
    context: typer.Context,
    data: options.LabelledFile,
    as_json: options.JsonOutput = False,
) -> None:
    """Send a file of headlines with their correct labels.

    Each row is sent to the corrections topic, from which the trainer stores it for retraining.
    """
    from slugline.kafka.producer import Producer
    from slugline.kafka.topics import require_topics
    from slugline.registry.release_log import get_user_at_host
    from slugline.tables.reader import read_labelled_rows

    with report_outcome(as_json) as outcome:
        settings = initialize_command(context)
        topic = settings.kafka.corrections_topic
        outcome |= {"topic": topic, "sent": 0}
        rows = read_labelled_rows(data, build_read_options(context, settings))
        editor = get_user_at_host()
        require_topics(settings.kafka, [topic])
        with closing(Producer(settings.kafka)) as producer:
            for batch in batched(rows, BATCH_SIZE):
                producer.send([_build_correction_record(row, editor, topic) for row in batch])
                outcome["sent"] += len(batch)
        if not as_json:
            print(f"Sent {len(rows):,} corrections to {topic}.")


@app.command("corrections")
def show_corrections(
    context: typer.Context,
    show: Annotated[
        CorrectionState | None,
        Option(help="Print the corrections in this state as JSON Lines, instead of the counts."),
    ] = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Count the stored corrections in each state."""
    from slugline.registry.registry import Registry
    from slugline_trainer.corrections.retraining import get_training_sources
    from slugline_trainer.corrections.tracker import CorrectionTracker

    registry = Registry(initialize_command(context))
    manifest = _read_live_manifest(registry)
    status = CorrectionTracker(registry).get_status(manifest)
    if manifest and status.get_count(CorrectionState.waiting):
        try:
            get_training_sources(registry.store, manifest)
        except SluglineError as error:  # It explains why the live version cannot be retrained.
            print(escape_control_characters(str(error)), file=sys.stderr)
    if show:
        for entry in status.list_entries(show):
            excluded_fields = {"partition", "sent_at", "correction_id", "retracted"}
            print_json(entry.correction.model_dump(exclude=excluded_fields, exclude_none=True))
        return
    unknown_entries = status.list_entries(CorrectionState.unknown)
    unknown_labels = Counter(" + ".join(entry.row.labels) for entry in unknown_entries)
    if as_json:
        print_json(status.count_states() | {"unknown_labels": unknown_labels})
        return
    lines = [
        f"{status.get_count(state):>8,} {description}"
        for state, description in STATE_DESCRIPTIONS.items()
    ]
    for label, count in unknown_labels.most_common(MAX_LISTED_UNKNOWN_LABELS):
        lines.append(f"{count:>12,} {label}")
    print_lines(lines)


@app.command("review")
def review_corrections(
    context: typer.Context,
    release: Annotated[
        list[int] | None,
        Option(metavar="GROUP", help="Learn this group. This option can be repeated."),
    ] = None,
    discard: Annotated[
        list[int] | None,
        Option(metavar="GROUP", help="Set this group aside. This option can be repeated."),
    ] = None,
    as_json: options.JsonOutput = False,
) -> None:
    """List, release or discard groups of held corrections.

    A group is held if it contradicts the training data. No retraining uses it until it is released.
    """
    from slugline.registry.registry import Registry
    from slugline.registry.release_log import get_user_at_host
    from slugline_trainer.corrections.review import decide_held_groups

    registry = Registry(initialize_command(context))
    if release or discard:
        decide_held_groups(registry, release or [], discard or [], get_user_at_host())
        print(
            f"Groups released: {len(release or [])}. Groups discarded: {len(discard or [])}.",
            file=sys.stderr,
        )
    groups = _describe_held_groups(registry)
    if as_json:
        print_json(groups)
        return
    lines = []
    for group in groups:
        lines.append(
            f"Group {group['group']}: {len(group['titles']):,} corrections give the label "
            f"{group['label']!r} to headlines with {group['phrase']!r}. "
            f"Of {group['trusted_rows']:,} training rows with that phrase, "
            f"{group['contradicted_rows']:,} lack that label."
        )
        lines += [f"    {title}" for title in group["titles"][:MAX_EXAMPLE_TITLES]]
    remedy = "Run `slugline review --release GROUP` or `slugline review --discard GROUP`."
    print_lines([*lines, remedy] if groups else ["No corrections are held."])


@app.command("retrain")
def start_retraining(
    context: typer.Context,
    add_label: Annotated[
        list[str] | None,
        Option(help="Learn this new label from its corrections. This option can be repeated."),
    ] = None,
    wait: options.WaitForJob = False,
    timeout: JobTimeoutSeconds = None,
    as_json: options.JsonOutput = False,
) -> None:
    """Retrain the live version on the corrections now.

    This queues a job for the trainer. The new version is promoted if it passes the gate.
    """
    with report_outcome(as_json) as outcome:
        client = create_client(context)
        state = client.start_retraining(add_label or [])
        report_job(client, state, outcome, wait=wait, timeout_seconds=timeout, as_json=as_json)


def _build_correction_record(row: "Row", editor: str, topic: str) -> "OutgoingRecord":
    """Return a record with no key. All go to one partition, so a title's last correction wins."""
    import orjson

    from slugline.kafka.records import OutgoingRecord
    from slugline_schemas.messages import MAX_BODY_CHARS

    title = row.text[:MAX_BODY_CHARS]
    fields = {"title": title, "label": row.labels, "body": row.body, "editor": editor}
    if row.publisher:
        fields["publisher"] = row.publisher
    return OutgoingRecord(topic, orjson.dumps(fields))


def _read_live_manifest(registry: "Registry") -> "Manifest | None":
    """Return the live version's manifest, or None if no version is live."""
    live_release = registry.release_log.read_latest_record()
    return registry.store.read_manifest(live_release.version)[0] if live_release else None


def _describe_held_groups(registry: "Registry") -> list[dict[str, Any]]:
    """Return each held group's number, evidence and titles, as `review --json` prints them."""
    from slugline_schemas.corrections import decode_ranges, get_held_groups

    groups = get_held_groups(registry.reviews.read_records_after())
    batches = registry.corrections.read_records_after() if groups else []
    titles = [correction.title for batch in batches for correction in batch.corrections]
    return [
        {"group": number}
        | hold.model_dump(include={"phrase", "label", "trusted_rows", "contradicted_rows"})
        | {"titles": [titles[index] for index in decode_ranges(hold.indices)]}
        for number, hold in groups.items()
    ]
