"""The refusal of a request, and the JSON that describes it."""

from http import HTTPStatus
from typing import Literal

from pydantic import Field

from slugline_schemas.fields import Contract

ErrorReason = Literal[
    "not_utf8",
    "not_json",
    "not_an_object",
    "no_text",
    "bad_id",
    "unscorable",
    "too_large",
    "unauthorized",
    "timeout",
    "overloaded",
    "unavailable",
]
STATUS_BY_REASON: dict[ErrorReason, HTTPStatus] = {
    "not_utf8": HTTPStatus.BAD_REQUEST,
    "not_json": HTTPStatus.BAD_REQUEST,
    "unauthorized": HTTPStatus.UNAUTHORIZED,
    "timeout": HTTPStatus.REQUEST_TIMEOUT,
    "too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "not_an_object": HTTPStatus.UNPROCESSABLE_ENTITY,
    "no_text": HTTPStatus.UNPROCESSABLE_ENTITY,
    "bad_id": HTTPStatus.UNPROCESSABLE_ENTITY,
    "unscorable": HTTPStatus.UNPROCESSABLE_ENTITY,
    "overloaded": HTTPStatus.TOO_MANY_REQUESTS,
    "unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
}


class ErrorBody(Contract):
    """Why a request was refused."""

    reason: ErrorReason
    detail: str = Field(description="A human-readable cause, whose wording may change.")
    field: str | None = Field(default=None, description="The headline's field that is invalid.")
    index: int | None = Field(default=None, description="In a list, the first invalid headline.")


class RequestError(Exception):
    """A request gets `status` and `body` instead of results."""

    def __init__(
        self, reason: ErrorReason, detail: str, field: str | None = None, index: int | None = None
    ) -> None:
        super().__init__(detail)
        self.status = STATUS_BY_REASON[reason]
        self.body = ErrorBody(reason=reason, detail=detail, field=field, index=index)
