"""The `slugline` command: its subcommands, and how errors become messages and exit codes.

Each subcommand imports its dependencies inside its function, so that start-up is fast and a
serving-only installation can run the commands that it has the packages for. A subcommand's
docstring is its help text.
"""

import os
import signal
import sys
from typing import NoReturn

import typer

from slugline.cli.commands import (
    console,
    corrections,
    evaluation,
    importing,
    inference,
    jobs,
    operations,
    releases,
    services,
    shadow,
    status,
    streams,
    topics,
    training,
)
from slugline.cli.context import store_global_options
from slugline.errors import SluglineError, describe_error
from slugline.terminal import escape_control_characters

# The import names of the packages that a serving-only installation leaves out.
NON_SERVING_PACKAGES = frozenset(
    {
        "accelerate",
        "feedparser",
        "jgo",
        "jinja2",
        "matplotlib",
        "onnx",
        "onnx_ir",
        "onnxscript",
        "pyarrow",
        "python_calamine",
        "rattler",
        "sentencepiece",
        "sklearn",
        "torch",
        "transformers",
        "xlsxwriter",
    }
)

app = typer.Typer(
    help="Classify news headlines from Kafka, and swap models without stopping the workers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(store_global_options)
for command_module in (
    services,
    console,
    training,
    importing,
    inference,
    evaluation,
    releases,
    status,
    jobs,
    shadow,
    corrections,
    streams,
    topics,
    operations,
):
    app.add_typer(command_module.app)


def main() -> None:
    """Run the command line. An expected error exits with a one-line message and its exit code."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="slugline")
    except BrokenPipeError:
        # Python flushes standard output at exit, which would fail again on the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except SluglineError as error:
        _exit_with_error(describe_error(error), error.exit_code)
    except OSError as error:
        _exit_with_error(f"{describe_error(error)}. Check the path, its permissions and the disk.")
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in NON_SERVING_PACKAGES:
            raise
        _exit_with_error(
            f"This command needs the package {package!r}, and this is a serving-only "
            "installation. Run the command from a full installation of Slugline."
        )


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    print(f"slugline: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(exit_code)
