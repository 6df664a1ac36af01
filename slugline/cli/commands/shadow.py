"""The `shadow` command, which compares a candidate with the live version on live traffic."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.context import create_client, report_outcome
from slugline.errors import SluglineError
from slugline.process.signals import install_stop_handlers
from slugline.terminal import print_table

if TYPE_CHECKING:
    from slugline_schemas.workers import ShadowReport

MAX_LISTED_LABELS = 3
MAX_TITLE_CHARS = 60

app = typer.Typer()


@app.command("shadow")
def shadow_version(
    context: typer.Context,
    version: options.ModelReference,
    fraction: Annotated[
        float,
        Option("--share", min=0.0001, max=1, help="Compare on this fraction of the live traffic."),
    ] = 0.1,
    seconds: Annotated[
        float, Option(min=1, help="Compare for this many seconds, or until Ctrl-C.")
    ] = 60,
    as_json: options.JsonOutput = False,
) -> None:
    """Compare a version with the live one on live traffic.

    The workers' output does not change. A checkpoint directory is published first.
    """
    stop_event = install_stop_handlers()  # Before the imports, which are slow.
    from slugline.progress import show_progress

    with report_outcome(as_json) as outcome:
        client = create_client(context)
        with show_progress() as progress:
            report = client.shadow_version(
                version,
                fraction=fraction,
                duration_seconds=seconds,
                stop_event=stop_event,
                progress=progress,
            )
        outcome.update(report.model_dump(mode="json"))
        if not report.compared:
            raise SluglineError(
                f"Nothing was compared, and {report.shed:,} headlines were shed. Check the rate "
                "and the lag in `slugline status`, or raise --share or --seconds."
            )
    if not as_json:
        _print_report(report)


def _print_report(report: "ShadowReport") -> None:
    """Print the overall agreement, the agreement for each label, and example disagreements."""
    print(
        f"{report.version} agrees with the live model on {report.agreement:.1%} of "
        f"{report.compared:,} headlines. {report.shed:,} more were shed under load.\n"
    )
    label_rows = []
    for label, stats in report.labels.items():
        top_counts = islice(stats.instead.items(), MAX_LISTED_LABELS)
        candidate_labels = ", ".join(f"{name} {count:,}" for name, count in top_counts)
        label_rows.append(
            (label, f"{stats.compared:,}", f"{stats.agreement:.1%}", candidate_labels)
        )
    print_table(("Live label", "Compared", "Agreement", "Candidate says instead"), label_rows)
    example_rows = [
        (example.live, example.candidate, (example.title or "")[:MAX_TITLE_CHARS])
        for example in report.disagreements
    ]
    if example_rows:
        print()
        print_table(("Live", "Candidate", "Headline"), example_rows)
