"""What a route can ask for: the console, and a user who has at least some role."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict

from slugline.client import Client
from slugline.settings.console import Role
from slugline.web.console.access import User
from slugline.web.console.console import Console
from slugline.web.console.errors import ForbiddenError

# This only declares the scheme in the OpenAPI document. `Authenticator` checks the token.
_BEARER_SCHEME = HTTPBearer(auto_error=False, description="A token of `console.tokens`.")


class RequestBody(BaseModel):
    """A JSON request. A misspelled key is an error rather than a default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


async def _get_console(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


CurrentConsole = Annotated[Console, Depends(_get_console)]


def require_role(role: Role) -> Callable[..., Awaitable[User]]:
    """Return a dependency that gives the request's user, or raises unless they have `role`."""

    async def get_user(
        request: Request, console: CurrentConsole, _: Annotated[Any, Depends(_BEARER_SCHEME)]
    ) -> User:
        user = console.authenticator.identify_user(request)
        if not user.has_role(role):
            raise ForbiddenError(f"This needs the role {role}, and {user.name} is a {user.role}.")
        return user

    return get_user


Viewer = Annotated[User, Depends(require_role("viewer"))]
Reviewer = Annotated[User, Depends(require_role("reviewer"))]
Admin = Annotated[User, Depends(require_role("admin"))]


async def _get_admin_client(console: CurrentConsole, user: Admin) -> Client:
    return console.client.with_actor(user.name)


AdminClient = Annotated[Client, Depends(_get_admin_client)]
