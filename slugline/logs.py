"""Logging to standard error: readable on a terminal, JSON anywhere else."""

import json
import logging
import sys
from contextlib import suppress

import orjson
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from slugline.terminal import escape_control_characters, escape_json_controls


class _ErrorTolerantLogger(structlog.WriteLogger):
    """Ignores write errors, so that a full disk under the log does not stop a worker."""

    def msg(self, message: str) -> None:
        """Write `message`, or drop it if the write fails."""
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = exception = critical = msg


def _render_json(_logger: WrappedLogger, _method_name: str, event: EventDict) -> str:
    """Return `event` as one line of JSON with no raw control characters."""
    try:
        line = orjson.dumps(event, default=repr).decode()
    except orjson.JSONEncodeError:  # It rejects lone surrogates, as in an undecodable path.
        line = json.dumps(event, default=repr, skipkeys=True)
    return escape_json_controls(line)


def _escape_message(_logger: WrappedLogger, _method_name: str, event: EventDict) -> EventDict:
    """Escape the message and the traceback, which the console renderer writes verbatim."""
    event["event"] = escape_control_characters(str(event.get("event", "")))
    if traceback := event.get("exception"):
        event["exception"] = "\n".join(map(escape_control_characters, str(traceback).split("\n")))
    return event


def redirect_default_logs() -> None:
    """Log to standard error instead of standard output, unless structlog has been configured."""
    if not structlog.is_configured():
        structlog.configure(logger_factory=lambda *_: _ErrorTolerantLogger(sys.stderr))


def configure_logs(level: str = "info", *, service: bool = False) -> None:
    """Configure structlog and the standard library's logging at `level`.

    A `service` has UTC timestamps, and writes JSON unless standard error is a terminal.
    """
    shared_processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso" if service else "%H:%M:%S", utc=service),
        structlog.processors.format_exc_info,
    ]
    renderer: Processor
    if service and not sys.stderr.isatty():
        renderer = _render_json
    else:
        shared_processors.append(_escape_message)
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            pad_event_to=0,
            sort_keys=False,
            repr_native_str=True,  # so that control characters in users' text are escaped
            exception_formatter=structlog.dev.plain_traceback,
        )
    structlog.configure(
        processors=[*shared_processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _ErrorTolerantLogger(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared_processors)
    )
    # Libraries never go below WARNING: at DEBUG, kafka-python logs passwords and payloads.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # kafka-python logs each retry as an error. Slugline reports the outcome instead.
    logging.getLogger("kafka").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)
