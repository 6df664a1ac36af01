"""Bearer tokens (RFC 6750): reading one from a request, and comparing it in constant time."""

import hmac

from pydantic import SecretStr
from starlette.types import Scope

CHALLENGE_HEADERS = {"WWW-Authenticate": "Bearer"}
"""The headers of a response with status 401."""


def get_bearer_token(scope: Scope) -> bytes | None:
    """Return the token in the request's `Authorization` header, or None if there is none."""
    headers: list[tuple[bytes, bytes]] = scope["headers"]
    for name, value in headers:
        if name == b"authorization":
            scheme, _, token = value.partition(b" ")
            return token.strip() if scheme.lower() == b"bearer" else None
    return None


def is_matching_token(presented: bytes | None, expected: SecretStr) -> bool:
    """Return whether `presented` equals `expected`, in a time that reveals no part of it."""
    if not presented:
        return False
    return hmac.compare_digest(presented, expected.get_secret_value().encode())
