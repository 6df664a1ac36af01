"""Generate the CLI, settings and metrics reference pages from the code. Run `make reference`.

The output depends on neither the machine nor the terminal.
"""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from prometheus_client.metrics import MetricWrapperBase
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from slugline.cli import app
from slugline.settings import LabelSettings, Settings
from slugline.web.console.metrics import ConsoleMetrics
from slugline.web.serve.metrics import ServeMetrics
from slugline_trainer.jobs.metrics import TrainerMetrics
from slugline_worker.monitoring.metrics import WorkerMetrics

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"

SETTINGS_INTRODUCTION = """\
A flag takes precedence over the environment, and the environment over `slugline.toml` in the
current directory (or the file in `slugline --config FILE`). These three commands are equivalent:

```sh
slugline --bootstrap-servers kafka:9092 worker
SLUGLINE_KAFKA__BOOTSTRAP_SERVERS=kafka:9092 slugline worker
printf '[kafka]\\nbootstrap_servers = "kafka:9092"\\n' > slugline.toml; slugline worker
```

An unknown key is an error. In the environment, that applies only to names that contain `__`,
because Kubernetes adds other `SLUGLINE_` variables. An empty variable counts as unset.
[Security](../operations/security.md) explains the TLS and login settings."""

METRICS_INTRODUCTION = """\
A worker serves these Prometheus metrics at [`/metrics`](../operations/monitoring.md#probes). With
`--processes`, counters, histograms, `slugline_lag_records` and `slugline_model` are summed over the
processes, and every other gauge reports the worst process."""

METRICS_NOTES = """\
## Notes

- The `outcome` of a reload is `loaded` or `refused`. The `outcome` of a shadowed headline is
  `agreed`, `differed` or `shed`.
- The stages `parse`, `score` and `deliver` are timed for each batch, and `commit` for each commit.
- A `slugline_drift` over 1 means [drift](../operations/drift.md).
- `slugline_lag_records` is as of the worker's last fetch. A worker that cannot deliver stops
  fetching, so its lag in seconds grows while its lag in records does not.
- Latency and lag in seconds use the records' timestamps, so they include any error in the
  producer's clock.
- A tombstone is counted again if its batch is read again."""


def render_pages() -> dict[str, str]:
    """Return the Markdown of each generated page, by its file name."""
    return {
        "cli.md": _render_page("Command line", "slugline/cli/", _render_commands()),
        "settings.md": _render_page("Settings", "slugline/settings/", _render_settings()),
        "metrics.md": _render_page(
            "Metrics", "worker/slugline_worker/monitoring/metrics.py", _render_metrics()
        ),
    }


def _render_page(title: str, source_path: str, blocks: Iterable[str]) -> str:
    """Return a page of the non-empty `blocks`, under a comment that names its source."""
    notice = f"<!-- Generated from {source_path} by docs/generate.py. Run `make reference`. -->"
    return "\n\n".join([notice, f"# {title}", *filter(None, blocks)]) + "\n"


def _render_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table, or an empty string if there are no `rows`."""
    if not rows:
        return ""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [" ".join(cell.split()).replace("|", "\\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _format_value(value: Any) -> str:
    """Return a default value as Markdown code, or an empty string if it is unset."""
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    elif isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, tuple):
        value = ",".join(value)
    return "" if value in (None, "") else f"`{value}`"


def _append_choices(description: str, choices: Sequence[str]) -> str:
    """Return `description`, followed by a sentence that lists any `choices`."""
    if not choices:
        return description
    return f"{description} The choices are {', '.join(map(_format_value, choices))}."


def _render_commands() -> Iterator[str]:
    """Yield the blocks of the CLI page: an index, the global options, then each command."""
    root: Any = typer.main.get_command(app)
    commands = {name: command for name, command in root.commands.items() if not command.hidden}
    yield "`slugline COMMAND --help` prints the same text. An error exits with a non-zero status."
    summaries = [
        (f"[`{name}`](#slugline-{name})", command.help.partition("\n\n")[0])
        for name, command in commands.items()
    ]
    yield _render_table(("Command", "Purpose"), summaries)
    yield "## Global options"
    yield "These options go before the command's name."
    yield _render_parameters(root)
    for name, command in commands.items():
        yield f"## `slugline {name}`"
        yield inspect.cleandoc(command.help)
        yield _render_parameters(command)


def _render_parameters(command: Any) -> str:
    """Return the table of the visible arguments and options of a Typer `command`."""
    rows = []
    for parameter in command.params:
        if parameter.hidden:
            continue
        if parameter.param_type_name == "argument":
            usage = parameter.metavar or parameter.name.upper()
        else:
            usage = ", ".join([*parameter.opts, *parameter.secondary_opts])
            if not parameter.is_flag:
                usage += f" {parameter.metavar or 'VALUE'}"
        if parameter.required:
            default = "required"
        elif parameter.default is False:
            default = ""
        else:
            default = _format_value(parameter.default)
        choices = [str(choice) for choice in parameter.type_descriptor.choices or ()]
        rows.append((f"`{usage}`", default, _append_choices(parameter.help or "", choices)))
    return _render_table(("Parameter", "Default", "Meaning"), rows)


def _render_settings() -> Iterator[str]:
    """Yield the blocks of the settings page: the top-level keys, then each section."""
    yield SETTINGS_INTRODUCTION
    yield "## General"
    yield _render_fields(Settings, prefix="")
    for name, field in Settings.model_fields.items():
        if _is_section(field):
            yield f"## `[{name}]`"
            yield _render_fields(field.annotation, prefix=f"{name}.")
        if name == "worker":
            yield "## `[worker.labels.LABEL]`"
            yield _render_fields(LabelSettings, prefix="worker.labels.LABEL.")


def _is_section(field: FieldInfo) -> bool:
    return isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)


def _render_fields(section: Any, prefix: str) -> str:
    """Return the table of a settings `section`, with `prefix` before each key."""
    rows = []
    for name, field in section.model_fields.items():
        if _is_section(field):
            continue
        # A factory's value may depend on the machine, so the description states it instead.
        default = "" if field.default_factory else _format_value(field.default)
        description = _append_choices(field.description, _get_choices(field.annotation))
        rows.append((f"`{prefix}{name}`", default, description))
    return _render_table(("Key", "Default", "Meaning"), rows)


def _get_choices(annotation: Any) -> Sequence[str]:
    """Return the values of a `Literal` or optional `Literal` annotation, or else no values."""
    for member in (annotation, *get_args(annotation)):
        if get_origin(member) is Literal:
            return get_args(member)
    return ()


def _render_metrics() -> Iterator[str]:
    """Yield the blocks of the metrics page."""
    yield METRICS_INTRODUCTION
    yield _render_metric_table(WorkerMetrics())
    yield METRICS_NOTES
    yield "## `serve`"
    yield _render_metric_table(ServeMetrics())
    yield "## The trainer"
    yield _render_metric_table(TrainerMetrics())
    yield "## The console"
    yield _render_metric_table(ConsoleMetrics())


def _render_metric_table(metrics: object) -> str:
    """Return the table of the Prometheus metrics that are attributes of `metrics`."""
    rows = []
    for metric in vars(metrics).values():
        if not isinstance(metric, MetricWrapperBase):
            continue
        (family,) = metric.describe()
        suffix = "_total" if family.type == "counter" else ""
        # prometheus_client has no public accessor for the label names.
        labels = ", ".join(map(_format_value, metric._labelnames))
        rows.append((f"`{family.name}{suffix}`", family.type, labels, family.documentation))
    return _render_table(("Metric", "Type", "Labels", "Meaning"), rows)


if __name__ == "__main__":
    for file_name, markdown in render_pages().items():
        (REFERENCE_DIRECTORY / file_name).write_text(markdown, encoding="utf-8")
