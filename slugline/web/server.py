"""Listening under the loopback rule, and running an ASGI application until a stop."""

import ipaddress
import math
import socket
import threading
from contextlib import AbstractContextManager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from slugline.errors import SluglineError
from slugline.serving.listener import open_listener, resolve_listen_address
from slugline.web.protocol import BoundedHttpProtocol

# Longer than the 60 s for which load balancers reuse an idle connection. A shorter timeout would
# close connections that they are about to send a request on.
KEEP_ALIVE_SECONDS = 75


def open_server_socket(
    host: str, port: int, *, section: str, is_authenticated: bool, credential_setting: str
) -> socket.socket:
    """Return a listening socket for the service whose settings are in `section`.

    Raises `SluglineError` if it cannot be bound, or if `host` is not a loopback address and not
    `is_authenticated`. That error tells the user to set `credential_setting`.
    """
    _, address = resolve_listen_address(host, port)
    if not (is_authenticated or ipaddress.ip_address(address).is_loopback):
        raise SluglineError(
            f"{section}.host is {host!r}, which is not a loopback address, and there is no "
            f"authentication. Set {credential_setting}, or listen on 127.0.0.1."
        )
    return open_listener(address, port, f"SLUGLINE_{section.upper()}__PORT")


def format_url(listener: socket.socket) -> str:
    """Return the base URL of `listener`, such as `http://127.0.0.1:8000`."""
    address, port, *_ = listener.getsockname()
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def run_server(
    app: ASGIApp,
    listener: socket.socket,
    stop: threading.Event,
    *,
    grace_seconds: float,
    drain_seconds: int = 0,
) -> None:
    """Serve `app` on `listener` until `stop` is set, and then close `listener`. Blocks.

    After `stop`, it accepts requests for `drain_seconds` more, and tells each client to reconnect.
    Requests in progress then have `grace_seconds` to finish. It installs no signal handler, so any
    thread may call it. `X-Forwarded-For` is ignored: `scope["client"]` is always the TCP peer.
    """
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http=BoundedHttpProtocol,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_lame_duck=drain_seconds,
        timeout_graceful_shutdown=math.ceil(grace_seconds),
    )
    _StoppableServer(config, stop).run([listener])


class _StoppableServer(uvicorn.Server):
    """A server that exits when an event is set, and leaves signals to its caller."""

    def __init__(self, config: uvicorn.Config, stop: threading.Event) -> None:
        super().__init__(config)
        self._stop = stop

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Install no handlers."""
        return nullcontext()

    async def on_tick(self, counter: int) -> bool:
        """Return True if the server must exit. It is called ten times a second."""
        return await super().on_tick(counter) or self._stop.is_set()
