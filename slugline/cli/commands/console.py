"""The `console` command, which serves the web pages and the control API."""

from typing import Annotated

import typer
from typer import Option

from slugline.cli.context import initialize_command
from slugline.process.signals import install_stop_handlers

app = typer.Typer()


@app.command("console")
def start_console(
    context: typer.Context,
    port: Annotated[int | None, Option(help="Listen on this port instead of 8080.")] = None,
    host: Annotated[
        str | None,
        Option(help="Listen on this address instead of 127.0.0.1. It needs authentication."),
    ] = None,
) -> None:
    """Serve the editors' web console until SIGTERM.

    The pages are at /, and the control API is under /api/v1.
    """
    stop_event = install_stop_handlers()  # Before the imports, which are slow.
    from slugline.web.console.app import run_console

    overrides = {"console.port": port, "console.host": host}
    run_console(initialize_command(context, overrides, is_service=True), stop_event)
