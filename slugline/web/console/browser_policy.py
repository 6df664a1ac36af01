"""Keeping other web sites out: checks of `Host` and `Origin`, and the security headers."""

from collections.abc import Collection
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SAFE_METHODS = frozenset({"GET", "HEAD"})
# Probes and scrapers use names of their own. These paths reveal no headline and change nothing.
MONITORING_PATHS = frozenset({"/healthz", "/metrics"})
SECURITY_HEADERS = {
    # With Trusted Types and no policy, the browser refuses to parse any string as HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_allowed_host(host: str, allowed_names: Collection[str]) -> bool:
    """Return whether the `Host` header `host` is one that DNS rebinding cannot have produced."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        if name == "localhost" or name in map(str.lower, allowed_names):
            return True
        ip_address(name)
        return True
    return False


def is_same_origin(headers: Headers) -> bool:
    """Return whether a request is from the console's own pages, or is not from a browser.

    Browsers send `Sec-Fetch-Site` over HTTPS and to loopback, and `Origin` with every POST.
    """
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    origin = headers.get("origin")
    return origin is None or origin.partition("://")[2].lower() == headers["host"].lower()


class BrowserPolicyMiddleware:
    """Refuses a request that another site made a browser send, and adds `SECURITY_HEADERS`."""

    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str]) -> None:
        self._app = app
        self._allowed_hosts = allowed_hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                # Scripts are revalidated, so that an upgrade never mixes two releases' modules.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        refusal = self._find_refusal(scope)
        app = JSONResponse({"error": refusal}, HTTPStatus.FORBIDDEN) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _find_refusal(self, scope: Scope) -> str | None:
        """Return why the request must be refused, or None."""
        headers = Headers(scope=scope)
        is_safe = scope["method"] in SAFE_METHODS
        if is_safe and scope["path"] in MONITORING_PATHS:
            return None
        host = headers.get("host", "")
        if not is_allowed_host(host, self._allowed_hosts):
            return f"The host {host!r} is not allowed. Add its name to console.allowed_hosts."
        if not (is_safe or is_same_origin(headers)):
            return "A request from another origin may change nothing."
        return None
