"""Commands that run services: `demo`, `stack`, `worker`, `serve` and `trainer`."""

import faulthandler
import shlex
import signal
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from slugline.cli import options
from slugline.cli.context import build_read_options, initialize_command
from slugline.cli.read_options import add_read_options
from slugline.process.signals import install_stop_handlers

STACK_CHECK_SECONDS = 0.5
EXIT_TIMEOUT_SECONDS = 15

app = typer.Typer()


@app.command("demo")
@add_read_options(labelled=True)
def start_demo(
    context: typer.Context,
    data: Annotated[
        Path | None, Option(help="Use these labelled headlines instead of the built-in sample.")
    ] = None,
    feed: Annotated[
        str | None,
        Option(
            metavar="URL_OR_FILE",
            help="Label the items of this news feed with the built-in taxonomy `news`, instead of "
            "swapping models.",
        ),
    ] = None,
    seconds: Annotated[
        float, Option(min=0, help="Stream headlines for at least this many seconds.")
    ] = 20,
) -> None:
    """Train a model, stream headlines and swap the model.

    The demo runs its own Kafka and Redis.
    """
    from slugline.local.demo import run_demo
    from slugline.local.demo_data import load_demo_data, load_feed_demo_data

    if data and feed is not None:
        context.fail("Give either --data or --feed.")
    settings = initialize_command(context)
    _exit_on_signal(signal.SIGTERM, exit_status=128 + signal.SIGTERM)
    read_options = build_read_options(context, settings)
    if feed is None:
        run_demo(settings, load_demo_data(data, read_options), seconds)
    else:
        run_demo(settings, load_feed_demo_data(feed, read_options), seconds)


@app.command("stack")
def start_local_stack(
    context: typer.Context,
    env_file: Annotated[
        Path,
        Option(help="Write the connection settings to this file once the services are ready."),
    ],
    has_schema_registry: Annotated[
        bool, Option("--schema-registry", help="Also run a schema registry, for Avro and Protobuf.")
    ] = False,
) -> None:
    """Run a local Kafka, Redis and checkpoint store.

    They run until SIGTERM or Ctrl-C, and their data is deleted when they stop.
    """
    from slugline.atomic_write import write_atomically
    from slugline.local.stack import open_local_stack

    settings = initialize_command(context)
    _exit_on_signal(signal.SIGTERM, exit_status=0)
    _exit_on_signal(signal.SIGINT, exit_status=0)
    env_file.unlink(missing_ok=True)  # Scripts take the file's existence as the sign of readiness.
    with ExitStack() as cleanup:
        cleanup.callback(env_file.unlink, missing_ok=True)
        with write_atomically(env_file) as temporary_file:
            temporary_file.touch()  # An unwritable path fails before any service starts.
            stack = cleanup.enter_context(
                open_local_stack(settings, has_schema_registry=has_schema_registry)
            )
            lines = [f"{name}={shlex.quote(value)}\n" for name, value in stack.environment.items()]
            temporary_file.write_text("".join(lines))
        quoted_path = shlex.quote(str(env_file.resolve()))
        print(f"Ready. In another shell: set -a; . {quoted_path}; set +a", file=sys.stderr)
        while True:
            stack.check_running()
            time.sleep(STACK_CHECK_SECONDS)


@app.command("worker")
def start_worker(
    context: typer.Context,
    processes: Annotated[
        int | None,
        Option(
            help="Run this many worker processes, which share the GPUs or the CPU cores. The "
            "default is 1 on a CPU, and on GPUs as many as the hardware and the partitions allow."
        ),
    ] = None,
    device: options.Device = None,
    max_loss: options.MaxLoss = None,
    http_port: Annotated[
        int | None, Option(help="Serve the health probes and the metrics on this port.")
    ] = None,
) -> None:
    """Classify headlines from Kafka until SIGTERM."""
    stop_event = install_stop_handlers()  # Before the imports, which are slow.
    from slugline_worker.supervisor import run_workers

    overrides = {
        "worker.processes": processes,
        "worker.device": device,
        "worker.max_loss": max_loss,
        "worker.http_port": http_port,
    }
    settings = initialize_command(context, overrides, is_service=True)
    run_workers(settings, stop_event)


@app.command("serve")
def start_server(
    context: typer.Context,
    port: Annotated[int | None, Option(help="Listen on this port. The default is 8000.")] = None,
    model: Annotated[
        str | None,
        Option(
            help="Serve this version or checkpoint directory, instead of following the desired "
            "release. A directory needs no other service."
        ),
    ] = None,
    host: Annotated[
        str | None,
        Option(help="Listen on this address. Any but loopback needs the setting serve.token."),
    ] = None,
    device: options.Device = None,
    max_loss: options.MaxLoss = None,
) -> None:
    """Classify headlines over HTTP until SIGTERM."""
    stop_event = install_stop_handlers()  # Before the imports, which are slow.
    from slugline.cli.model_loading import load_classifier
    from slugline.web.serve.service import run_serve

    overrides = {
        "serve.port": port,
        "serve.host": host,
        "worker.device": device,
        "worker.max_loss": max_loss,
    }
    settings = initialize_command(context, overrides, is_service=True)
    load_model = None if model is None else partial(load_classifier, model, settings)
    try:
        run_serve(settings, stop_event, load_model)
    finally:
        # At exit, Python joins the engine's threads, which never end if the device has hung.
        faulthandler.dump_traceback_later(EXIT_TIMEOUT_SECONDS, exit=True)


@app.command("trainer")
def start_trainer(
    context: typer.Context,
    device: options.Device = None,
    http_port: Annotated[
        int | None, Option(help="Serve the health probes and the metrics on this port.")
    ] = None,
) -> None:
    """Run queued jobs and learn corrections until SIGTERM."""
    stop_event = install_stop_handlers()  # Before the imports, which are slow.
    from slugline_trainer.service import run_trainer

    overrides = {"trainer.device": device, "trainer.http_port": http_port}
    settings = initialize_command(context, overrides, is_service=True)
    run_trainer(settings, stop_event)


def _exit_on_signal(signal_number: signal.Signals, exit_status: int) -> None:
    """Make the signal raise `SystemExit`, so that context managers stop their child processes."""
    signal.signal(signal_number, lambda *_: sys.exit(exit_status))
