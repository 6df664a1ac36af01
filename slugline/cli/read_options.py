"""The options of every command that reads a data file. To add one, list it here."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

type Command = Callable[..., None]


def _build_column_option(field_name: str) -> Any:
    column_forms = "a name, a number from 1 or a JSON path"
    return Annotated[
        str | None, Option(help=f"Read {field_name} from this column, given as {column_forms}.")
    ]


# Each key is the name of a field of `ReadOptions`.
FILE_OPTIONS: dict[str, Any] = {
    "text_column": _build_column_option("the text"),
    "body_column": _build_column_option("the article body"),
    "id_column": _build_column_option("each row's id"),
    "sheet": Annotated[
        str | None,
        Option(help="Read this sheet of a workbook, file of an archive, or list of a JSON object."),
    ],
    "encoding": Annotated[
        str | None,
        Option(help="Decode the file from this encoding, such as big5. The default is detection."),
    ],
    "multiline": Annotated[
        bool | None,
        Option(
            "--multiline/--no-multiline",
            help="Say whether a quoted CSV cell may span lines. By default it may, unless those "
            "lines look like rows.",
            show_default=False,
        ),
    ],
}
LABEL_OPTIONS: dict[str, Any] = {
    "label_column": _build_column_option("the labels"),
    "classes_file": Annotated[
        Path | None,
        Option(
            "--classes", help="Name numeric labels from this file, which has one name on each line."
        ),
    ],
}


def add_read_options(*, labelled: bool) -> Callable[[Command], Command]:
    """Return a decorator that adds `FILE_OPTIONS`, and with `labelled` also `LABEL_OPTIONS`.

    The command does not receive their values as arguments. It calls `build_read_options`.
    """
    annotations = FILE_OPTIONS | LABEL_OPTIONS if labelled else FILE_OPTIONS
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            command(**{name: arguments[name] for name in arguments.keys() - annotations.keys()})

        # Typer builds the command line from the signature and the annotations.
        signature = inspect.signature(command)
        run_command.__signature__ = signature.replace(  # type: ignore[attr-defined]
            parameters=[*signature.parameters.values(), *parameters]
        )
        run_command.__annotations__ = command.__annotations__ | annotations
        return run_command

    return decorate_command
