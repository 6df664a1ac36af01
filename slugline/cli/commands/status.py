"""Commands that show a deployment without changing it: `status`, `history` and `versions`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.context import create_client
from slugline.errors import ServiceUnavailableError, SluglineError
from slugline.terminal import format_timestamp, print_json, print_lines, print_table

if TYPE_CHECKING:
    from slugline.client import Client
    from slugline.operations.status import DeploymentStatus
    from slugline_schemas.releases import Refusal, Release, StoredVersion

CLEAR_SCREEN = "\x1b[H\x1b[2J"
REFRESH_SECONDS = 1
VERSION_HEADER = (
    "Version",
    "Created",
    "Model",
    "Labels",
    "Accuracy",
    "Macro-F1",
    "Dev set",
    "Role",
)

app = typer.Typer()


@app.command("status")
def show_status(
    context: typer.Context,
    as_json: options.JsonOutput = False,
    watch: Annotated[bool, Option("--watch", help="Refresh the status every second.")] = False,
    check: Annotated[
        bool,
        Option(
            "--check",
            help="Watch the workers for a few seconds, and exit with code 1 if none serves a "
            "model or their lag grows.",
        ),
    ] = False,
) -> None:
    """Show the workers, their traffic, drift and the jobs."""
    if check and watch:
        context.fail("Give either --check or --watch.")
    client = create_client(context)
    if watch:
        _watch_status(client, as_json=as_json)
    elif check:
        problems = client.check_health()
        _print_status(client.get_status(), as_json=as_json, problems=problems)
        if problems:
            raise SluglineError(" ".join(problems))
    else:
        _print_status(client.get_status(), as_json=as_json)


@app.command("history")
def show_history(
    context: typer.Context,
    last: Annotated[
        int, Option(min=1, help="Show this many of the latest releases, and of their refusals.")
    ] = 20,
    as_json: options.JsonOutput = False,
) -> None:
    """List promotions, rollbacks and refusals, latest first.

    Each entry shows the version, who acted, when, and why.
    """
    entries = create_client(context).list_history(last)
    if as_json:
        print_json(_nest_refusals(entries))
    elif entries:
        print_lines(line for entry in entries for line in _format_history_entry(entry))
    else:
        print("Nothing is promoted.")


@app.command("versions")
def list_versions(context: typer.Context, as_json: options.JsonOutput = False) -> None:
    """List the versions in the store.

    Each version's scores are on the rows that it held out from training, so they are
    comparable only between versions with the same dev set.
    """
    versions = create_client(context).list_versions()
    if as_json:
        print_json([version.model_dump(mode="json") for version in versions])
    elif versions:
        print_table(VERSION_HEADER, map(_format_version_row, versions))
    else:
        print("The store is empty. Run `slugline publish DIR`.")


def _watch_status(client: "Client", *, as_json: bool) -> None:
    """Print the status, or the outage that hides it, every `REFRESH_SECONDS` until Ctrl-C."""
    prefix = CLEAR_SCREEN if sys.stdout.isatty() and not as_json else ""
    while True:
        try:
            status = client.get_status()
        except ServiceUnavailableError as error:
            print(f"{prefix}{error}", file=sys.stderr)
        else:
            print(prefix, end="")
            _print_status(status, as_json=as_json)
        time.sleep(REFRESH_SECONDS)


def _print_status(status: "DeploymentStatus", *, as_json: bool, **json_fields: object) -> None:
    """Print `status` as text, or as a JSON object that also has `json_fields`."""
    if as_json:
        print_json(status.to_dict() | json_fields)
    else:
        print_lines(status.format_lines())


def _format_version_row(stored: "StoredVersion") -> list[str]:
    """Return the cells of one version, in the order of `VERSION_HEADER`."""
    from slugline.evaluation.intervals import MIN_ACCURACY_ROW_COUNT, format_accuracy

    metrics = stored.metrics
    accuracy = format_accuracy(metrics.accuracy, metrics.rows) if metrics else "unknown"
    macro_f1 = ""
    if metrics and metrics.rows >= MIN_ACCURACY_ROW_COUNT:
        macro_f1 = f"{metrics.macro_f1:.2%}"
    return [
        stored.version,
        format_timestamp(stored.created_at),
        stored.model_type,
        str(len(stored.labels)),
        accuracy,
        macro_f1,
        (stored.held_out_sha256 or "")[:6],
        stored.role or "",
    ]


def _nest_refusals(entries: "list[Release | Refusal]") -> list[dict[str, Any]]:
    """Return each release in `entries` as JSON, with the `refusals` made while it was live.

    Scripts take the first element for the live release, so a refusal must never be an element.
    """
    refusals = [entry for entry in entries if entry.action == "refuse"]
    return [
        entry.model_dump(mode="json")
        | {
            "refusals": [
                refusal.model_dump(mode="json")
                for refusal in refusals
                if refusal.live_generation == entry.generation
            ]
        }
        for entry in entries
        if entry.action != "refuse"
    ]


def _format_history_entry(entry: "Release | Refusal") -> list[str]:
    """Return a heading line for `entry`, followed by an indented line for each detail."""
    from slugline.evaluation.comparison import format_agreement, format_comparison

    details = [entry.reason] if entry.reason else []
    if entry.action == "refuse":
        action = "refused, requested"
        details.append(entry.error)
    else:
        action = f"{entry.action} --force," if entry.forced else f"{entry.action},"
        if entry.comparison:
            details.append(f"Gate: {format_comparison(entry.comparison)}")
        if entry.agreement:
            details.append(f"Gate: {format_agreement(entry.agreement)}")
        if entry.added:
            details.append(f"Added labels: {', '.join(entry.added)}")
        if entry.removed:
            details.append(f"Removed labels: {', '.join(entry.removed)}")
    heading = (
        f"{entry.generation or '-':>3}  {format_timestamp(entry.at)}  {entry.version}  "
        f"{action} by {entry.by}"
    )
    return [heading, *(f"     {detail}" for detail in details)]
