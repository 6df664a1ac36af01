"""Exceptions that a user can act on. Each message gives the cause and the remedy on one line."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

if TYPE_CHECKING:
    from slugline_schemas.releases import GateReport

DEFAULT_TIMEOUT_SECONDS = 300
"""How long a wait for the workers lasts before it raises `WaitTimeoutError`."""
_MAX_VALIDATION_ERRORS = 5
_MAX_DESCRIPTION_CHARS = 400


class SluglineError(Exception):
    """The base class of errors that the CLI shows without a traceback."""

    exit_code = 1


class InvalidCheckpointError(SluglineError):
    """A checkpoint cannot be served. Keep the live model; a retry will not help."""


class ModelError(SluglineError):
    """A loaded model returns wrong results or none. Stop, and commit no more offsets."""


class ServiceUnavailableError(SluglineError):
    """Kafka, Redis or the store did not respond. A retry may help."""


class UnreadableRecordError(ServiceUnavailableError):
    """One file in the store is corrupt, or has a later format. The store itself responds."""


class NotFoundError(SluglineError):
    """No job has the given id. Correct the id."""


class ReleaseConflictError(SluglineError):
    """Another release was made first, and this one was not. Check the history, then retry."""


class StoreMismatchError(SluglineError):
    """The store and Redis belong to different deployments. Correct the settings."""


class GateRefusedError(SluglineError):
    """The gate did not pass a version, and nothing was released. Improve it, or force it."""

    exit_code = 3
    report: "GateReport | None" = None
    """What the gate found. It is None if the gate ran in a trainer."""


class WaitTimeoutError(SluglineError):
    """A wait timed out, and its release or job is still in effect. Do not repeat the request."""

    exit_code = 4


def describe_error(error: BaseException) -> str:
    """Return a one-line description of `error`, without rejected values, which may be secrets."""
    if isinstance(error, ValidationError):
        return _describe_validation_error(error)
    message = " ".join(str(error).split())
    if isinstance(error, SluglineError):
        return message
    type_name = type(error).__name__
    if type_name not in message:
        message = f"{type_name}: {message}"
    return message[:_MAX_DESCRIPTION_CHARS].rstrip(": .")


def _describe_validation_error(error: ValidationError) -> str:
    """Return `key: message` for each of the first invalid fields, joined by semicolons."""
    descriptions = []
    for details in error.errors()[:_MAX_VALIDATION_ERRORS]:
        key = ".".join(map(str, details["loc"]))
        message = "unknown key" if details["type"] == "extra_forbidden" else details["msg"]
        descriptions.append(f"{key}: {message}" if key else message)
    return "; ".join(descriptions)
