"""What commands share: the settings, the client, the file-reading options and `--json` output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from slugline.cli.read_options import FILE_OPTIONS, LABEL_OPTIONS
from slugline.errors import GateRefusedError, SluglineError, WaitTimeoutError, describe_error
from slugline.tables.options import ReadOptions
from slugline.terminal import print_json

if TYPE_CHECKING:
    from slugline.client import Client
    from slugline.settings import Settings


def store_global_options(
    context: typer.Context,
    config: Annotated[
        Path | None, Option(help="Read the settings from this file instead of slugline.toml.")
    ] = None,
    bootstrap_servers: Annotated[
        str | None, Option(help="Connect to these Kafka brokers, given as host:port.")
    ] = None,
    redis_url: Annotated[
        str | None, Option(help="Connect to this Redis server, given as redis://host:port/0.")
    ] = None,
    store_url: Annotated[
        str | None, Option(help="Use the checkpoint store at this directory or URL.")
    ] = None,
) -> None:
    """Keep the options that precede the subcommand in `context`, for `initialize_command`."""
    overrides = {
        "kafka.bootstrap_servers": bootstrap_servers,
        "redis.url": redis_url,
        "store.url": store_url,
    }
    context.obj = (config, overrides)


def initialize_command(
    context: typer.Context, overrides: dict[str, Any] | None = None, *, is_service: bool = False
) -> "Settings":
    """Load the settings, configure logging, and return the settings.

    `overrides` maps dotted setting keys to the values of the command's own flags, where None means
    that the flag was not given. `is_service` selects the log format of a long-running service.
    """
    from slugline.logs import configure_logs
    from slugline.settings import load_settings

    config_file, global_overrides = context.obj
    settings = load_settings(config_file, global_overrides | (overrides or {}))
    configure_logs(settings.log_level, service=is_service)
    return settings


def create_client(context: typer.Context) -> "Client":
    """Initialize the command as `initialize_command` does, and return a client on its settings."""
    from slugline.client import Client

    return Client(initialize_command(context))


@contextmanager
def report_outcome(as_json: bool) -> Iterator[dict[str, Any]]:
    """Yield a dict for a command's results. With `as_json`, print it as one object at the end.

    The object also has `outcome` and `error`. It is printed even if an expected error ends the
    block, and that error is raised again.
    """
    fields: dict[str, Any] = {}
    try:
        yield fields
    except BrokenPipeError:
        raise
    except (SluglineError, OSError) as error:
        outcome = "failed"
        if isinstance(error, GateRefusedError):
            outcome = "refused"
        elif isinstance(error, WaitTimeoutError):
            outcome = "timed_out"
        if as_json:
            print_json({"outcome": outcome, **fields, "error": describe_error(error)})
        raise
    if as_json:
        print_json({"outcome": "succeeded", **fields, "error": None})


def check_output_file(path: Path, input_file: Path | None, suffixes: tuple[str, ...]) -> None:
    """Raise `SluglineError` unless `path`, the value of `--out`, is a file that may be written."""
    if path.suffix.lower() not in suffixes or not path.parent.is_dir():
        raise SluglineError(
            f"--out must end in one of {', '.join(suffixes)}, and be in a directory that exists; "
            f"got {str(path)!r}."
        )
    if input_file and path.exists() and path.samefile(input_file):
        raise SluglineError("--out is the input file. Give it another name.")


def build_read_options(context: typer.Context, settings: "Settings") -> ReadOptions:
    """Return the options for reading the input file of a command that has `add_read_options`.

    The workers' field settings become aliases, so that a file of input records is read as the
    workers would read it.
    """
    values: dict[str, Any] = {
        name: context.params.get(name) for name in FILE_OPTIONS | LABEL_OPTIONS
    }
    classes_file = values.pop("classes_file")
    worker = settings.worker
    field_paths = {"title": worker.text_field, "body": worker.body_field, "id": worker.id_field}
    aliases = tuple(
        (key, path) for key, path in field_paths.items() if path is not None and path != key
    )
    return ReadOptions(
        **values, classes_file=Path(classes_file) if classes_file else None, aliases=aliases
    )
