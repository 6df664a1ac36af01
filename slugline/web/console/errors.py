"""The console's own errors, and the HTTP status of each error."""

from http import HTTPStatus

from slugline.errors import (
    GateRefusedError,
    NotFoundError,
    ReleaseConflictError,
    ServiceUnavailableError,
    SluglineError,
    StoreMismatchError,
    WaitTimeoutError,
)


class UnauthenticatedError(SluglineError):
    """The request identifies no user. Send a valid token."""


class ForbiddenError(SluglineError):
    """The user's role does not allow the request."""


class ConflictError(SluglineError):
    """Somebody else acted first, and nothing changed. Read the current state."""


_STATUS_BY_ERROR_CLASS = {
    UnauthenticatedError: HTTPStatus.UNAUTHORIZED,
    ForbiddenError: HTTPStatus.FORBIDDEN,
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    ReleaseConflictError: HTTPStatus.CONFLICT,
    GateRefusedError: HTTPStatus.CONFLICT,
    ServiceUnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    StoreMismatchError: HTTPStatus.SERVICE_UNAVAILABLE,
    WaitTimeoutError: HTTPStatus.GATEWAY_TIMEOUT,
}


def get_http_status(error: SluglineError) -> HTTPStatus:
    """Return the status of the response for `error`."""
    for error_class, status in _STATUS_BY_ERROR_CLASS.items():
        if isinstance(error, error_class):
            return status
    return HTTPStatus.BAD_REQUEST
