"""Commands that change versions and releases: `publish`, `promote`, `rollback`, `prune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from slugline.cli import options
from slugline.cli.context import build_read_options, create_client, report_outcome
from slugline.cli.read_options import add_read_options
from slugline.errors import DEFAULT_TIMEOUT_SECONDS, GateRefusedError

if TYPE_CHECKING:
    from slugline.client import Client
    from slugline_schemas.releases import Release

WaitForWorkers = Annotated[
    bool, Option("--wait", help="Wait until there is a worker, and all serve the version.")
]
TimeoutSeconds = Annotated[
    float, Option(min=0, help="With --wait, exit with code 4 after this many seconds.")
]

app = typer.Typer()


@app.command("publish")
def publish_checkpoint(
    context: typer.Context,
    directory: Annotated[Path, Argument(help="The checkpoint directory to publish.")],
    as_json: options.JsonOutput = False,
) -> None:
    """Copy a checkpoint to the store and print its version."""
    with report_outcome(as_json) as outcome:
        outcome["version"] = create_client(context).publish_checkpoint(directory)
    if not as_json:
        print(outcome["version"])


@app.command("promote")
@add_read_options(labelled=True)
def promote_version(
    context: typer.Context,
    version: options.ModelReference,
    wait: WaitForWorkers = False,
    data: Annotated[
        Path | None,
        Option(
            help="Compare the versions on these labelled headlines, which neither was trained on. "
            "The default is held-out rows."
        ),
    ] = None,
    accept_labels: options.AcceptLabels = False,
    force: options.Force = False,
    reason: options.Reason = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Run the gate without releasing the version.")
    ] = False,
    timeout: TimeoutSeconds = DEFAULT_TIMEOUT_SECONDS,
    as_json: options.JsonOutput = False,
) -> None:
    """Make a version live, if it passes the gate.

    The gate refuses a version that is worse than the live one. A checkpoint directory is published
    first.
    """
    from slugline.progress import show_progress
    from slugline.tables.reader import read_labelled_rows

    with report_outcome(as_json) as outcome:
        client = create_client(context)
        arguments: dict[str, Any] = {"accept_labels": accept_labels, "force": force}
        if data:
            read_options = build_read_options(context, client.settings)
            arguments["data"] = read_labelled_rows(data, read_options)
        if dry_run:
            with show_progress() as progress:
                report = client.compare_version(version, progress=progress, **arguments)
            outcome.update(report.model_dump(mode="json"))
            if not report.passed:
                raise GateRefusedError(report.refusal)
            if not as_json:
                print(f"{report.version} would be promoted.")
            return
        try:
            with show_progress() as progress:
                release = client.promote_version(
                    version, reason=reason, progress=progress, **arguments
                )
        except GateRefusedError as error:
            outcome.update(error.report.model_dump(mode="json") if error.report else {})
            raise
        _report_release(client, release, outcome, timeout if wait else None, as_json=as_json)


@app.command("rollback")
def roll_back_release(
    context: typer.Context,
    to_version: Annotated[
        str | None,
        Option(
            "--to",
            metavar="VERSION",
            help="Return to this version, which was live before. If it is live already, nothing "
            "changes, so the command is safe to retry.",
        ),
    ] = None,
    wait: WaitForWorkers = False,
    reason: options.Reason = None,
    timeout: TimeoutSeconds = DEFAULT_TIMEOUT_SECONDS,
    as_json: options.JsonOutput = False,
) -> None:
    """Undo the last promotion.

    Without --to, running the command again undoes the promotion before that one.
    """
    with report_outcome(as_json) as outcome:
        client = create_client(context)
        release = client.roll_back_release(to_version=to_version, reason=reason)
        _report_release(client, release, outcome, timeout if wait else None, as_json=as_json)


@app.command("prune")
def prune_versions(
    context: typer.Context,
    keep: Annotated[int, Option(min=0, help="Keep this many of the newest versions.")] = 5,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the old versions without removing them.")
    ] = False,
    as_json: options.JsonOutput = False,
) -> None:
    """Remove old versions and unused files from the store.

    The live version and the rollback target are always kept.
    """
    with report_outcome(as_json) as outcome:
        garbage = create_client(context).prune_store(keep, dry_run=dry_run)
        versions = [item.name for item in garbage if item.is_version]
        file_count = sum(len(item.file_paths) for item in garbage if not item.is_version)
        outcome.update(dry_run=dry_run, versions=versions, unused_files=file_count)
    if as_json:
        return
    verb = "Would remove" if dry_run else "Removed"
    for version in versions:
        print(f"{verb} {version}")
    if file_count:
        print(f"{verb} unused data files and incomplete uploads: {file_count}.", file=sys.stderr)
    if not garbage:
        print("There is nothing to remove.")


def report_worker_count(worker_count: int, outcome: dict[str, Any]) -> None:
    """Add to `outcome`, and print to standard error, how many workers serve a release."""
    outcome["workers"] = worker_count
    if worker_count:
        print(f"Every live worker ({worker_count}) serves it.", file=sys.stderr)
    else:
        print("It is released, but no worker is running to serve it.", file=sys.stderr)


def _report_release(
    client: "Client",
    release: "Release",
    outcome: dict[str, Any],
    timeout_seconds: float | None,
    *,
    as_json: bool,
) -> None:
    """Report `release`. Then, if a timeout is given, wait until the workers serve it."""
    outcome.update(release.model_dump(mode="json"))
    if not as_json:
        print(release.version, flush=True)
    if timeout_seconds is not None:
        report_worker_count(client.wait_for_release(release, timeout_seconds), outcome)
