"""Identifying a request's user, by a bearer token or by a trusted proxy's header."""

from ipaddress import IPv6Address, ip_address

from starlette.requests import Request

from slugline.registry.release_log import get_user_at_host
from slugline.settings.console import MAX_USER_CHARS, ROLES, ConsoleSettings, Role
from slugline.web.console.errors import UnauthenticatedError
from slugline.web.tokens import get_bearer_token, is_matching_token
from slugline_schemas.fields import Contract


class User(Contract):
    """Who made a request. `name` is recorded with each release, job and decision."""

    name: str
    role: Role

    def has_role(self, role: Role) -> bool:
        """Return whether the user has `role` or a higher one."""
        return ROLES.index(self.role) >= ROLES.index(role)


class Authenticator:
    """Applies the `[console]` settings. With no authentication, everybody is the local admin."""

    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings = settings
        self._credentials = settings.parse_credentials()
        self._proxy_networks = settings.parse_proxy_networks()

    def identify_user(self, request: Request) -> User:
        """Return the user of `request`, or raise `UnauthenticatedError`."""
        if not self._settings.is_authenticated:
            return User(name=get_user_at_host(), role="admin")
        # A proxy may forward a bearer token of its own, so an unknown one is not an error yet.
        presented_token = get_bearer_token(request.scope)
        for name, role, token in self._credentials:
            if is_matching_token(presented_token, token):
                return User(name=name, role=role)
        if proxy_name := self._read_proxy_identity(request):
            return User(name=proxy_name, role=self._get_proxy_role(proxy_name))
        raise UnauthenticatedError("The request has no valid token or identity. Sign in.")

    def _read_proxy_identity(self, request: Request) -> str | None:
        """Return the name in the identity header, if the TCP peer is a trusted proxy."""
        if not (self._settings.identity_header and request.client):
            return None
        peer = ip_address(request.client.host)
        if isinstance(peer, IPv6Address):
            peer = peer.ipv4_mapped or peer
        # With two values, the proxy has appended its own to one that the client chose.
        values = request.headers.getlist(self._settings.identity_header)
        if len(values) != 1 or not any(peer in network for network in self._proxy_networks):
            return None
        name = values[0].encode("latin-1").decode(errors="replace").strip()
        return name if len(name) <= MAX_USER_CHARS and name.isprintable() else None

    def _get_proxy_role(self, name: str) -> Role:
        if name in self._settings.admins:
            return "admin"
        return "reviewer" if {name, "*"} & set(self._settings.reviewers) else "viewer"
