"""Commands that show and cancel training jobs, and the `--wait` of those that queue one."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from slugline.cli import options
from slugline.cli.commands.releases import report_worker_count
from slugline.cli.context import create_client, report_outcome
from slugline.errors import DEFAULT_TIMEOUT_SECONDS, SluglineError
from slugline.terminal import format_timestamp, print_json, print_lines, print_table

if TYPE_CHECKING:
    from slugline.client import Client
    from slugline_schemas.jobs import JobState

JOB_HEADER = ("Job", "State", "Attempt", "Updated", "Version")

JobTimeoutSeconds = Annotated[
    float | None,
    Option(
        min=0,
        help="With --wait, stop waiting after this many seconds, and leave the job running. By "
        "default, the training has no time limit.",
    ),
]

app = typer.Typer()


@app.command("jobs")
def show_jobs(
    context: typer.Context,
    job_id: Annotated[str | None, Argument(help="Show only the job with this id.")] = None,
    as_json: options.JsonOutput = False,
) -> None:
    """List the training jobs, or show one.

    Each job has its state, and its progress, version or error.
    """
    client = create_client(context)
    if job_id is not None:
        _print_job(client.get_job(job_id), as_json=as_json)
        return
    states = client.list_jobs()
    if as_json:
        print_json([state.model_dump(mode="json") for state in states])
    elif states:
        rows = [
            (state.id, state.state, state.attempt, format_timestamp(state.at), state.version or "")
            for state in states
        ]
        print_table(JOB_HEADER, rows)
        print_lines(
            f"{state.id}: {detail}" for state in states if (detail := state.error or state.progress)
        )
    else:
        print("There are no jobs. Run `slugline submit FILE`.")


@app.command("cancel")
def cancel_job(
    context: typer.Context,
    job_id: Annotated[str, Argument(help="The id that `submit` or `jobs` printed.")],
    as_json: options.JsonOutput = False,
) -> None:
    """Cancel a queued or running job.

    A cancelled job never releases a version.
    """
    with report_outcome(as_json) as outcome:
        state = create_client(context).cancel_job(job_id)
        outcome.update(state.model_dump(mode="json"))
    if not as_json:
        _print_job(state, as_json=False)


def report_job(
    client: "Client",
    state: "JobState",
    outcome: dict[str, Any],
    *,
    wait: bool,
    timeout_seconds: float | None,
    as_json: bool,
) -> None:
    """Report the id of a queued job or, with `wait`, block until it ends and report its version.

    If the job released the version, also wait until any live workers serve it. `timeout_seconds`
    covers both waits; if it is None, only the workers have a time limit. `outcome` gets the job's
    last known state, even if a wait raises.
    """
    from slugline.evaluation.comparison import format_agreement, format_comparison
    from slugline.progress import show_progress

    outcome.update(state.model_dump(mode="json"))
    if not wait:
        if not as_json:
            print(state.id)
        return
    start_time = time.monotonic()
    try:
        with show_progress() as progress:
            state = client.wait_for_job(state.id, timeout_seconds, progress=progress)
    except SluglineError:
        with suppress(SluglineError):
            state = client.get_job(state.id)
        raise
    finally:
        outcome.update(state.model_dump(mode="json"))
    if not as_json:
        print(state.version, flush=True)
    release = client.registry.get_desired_release()
    if release is None or release.version != state.version:
        return
    if release.comparison:
        print(f"It has {format_comparison(release.comparison)}.", file=sys.stderr)
    if release.agreement:
        print(f"{format_agreement(release.agreement)}.", file=sys.stderr)
    remaining_seconds: float = DEFAULT_TIMEOUT_SECONDS
    if timeout_seconds is not None:
        remaining_seconds = max(0, timeout_seconds - (time.monotonic() - start_time))
    worker_count = client.wait_for_release(release, remaining_seconds, require_worker=False)
    report_worker_count(worker_count, outcome)


def _print_job(state: "JobState", *, as_json: bool) -> None:
    """Print one job's state as a JSON object, or as a line for each field that has a value."""
    if as_json:
        print_json(state.model_dump(mode="json"))
        return
    fields = {
        "Job": state.id,
        "State": state.state,
        "Attempt": state.attempt,
        "Updated": format_timestamp(state.at),
        "Progress": state.progress,
        "Version": state.version,
        "Error": state.error,
    }
    print_lines(f"{name}: {value}" for name, value in fields.items() if value)
