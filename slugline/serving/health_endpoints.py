"""The HTTP server for `/healthz` (liveness), `/readyz` (readiness) and `/metrics`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from slugline.serving.listener import open_listener

HealthCheck = Callable[[], str | None]
"""Returns the reason why the check fails, or None if it passes."""

PLAIN_TEXT = "text/plain; charset=utf-8"


class HttpAddress(Protocol):
    """A section of the settings that says where the endpoints listen."""

    @property
    def http_host(self) -> str:
        """The name or IP address to listen on."""

    @property
    def http_port(self) -> int:
        """The port to listen on, or 0 for any free port."""


@contextmanager
def serve_health_endpoints(
    settings: HttpAddress,
    check_liveness: HealthCheck,
    check_readiness: HealthCheck,
    metrics_registry: CollectorRegistry,
    section: str = "worker",
) -> Iterator[int]:
    """Serve the endpoints on a background thread until the context exits, and yield the port.

    A probe answers 200, or 503 with the reason that its check returned. Raises `SluglineError`
    if `settings.http_host` and `settings.http_port` cannot be bound. `section` is the name of
    `settings`, for that error.
    """
    checks_by_path = {"/healthz": check_liveness, "/readyz": check_readiness}

    class RequestHandler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._send_body(
                    HTTPStatus.OK, generate_latest(metrics_registry), CONTENT_TYPE_LATEST
                )
            elif path in checks_by_path:
                reason = checks_by_path[path]()
                status = HTTPStatus.SERVICE_UNAVAILABLE if reason else HTTPStatus.OK
                self._send_body(status, f"{reason or 'ok'}\n".encode())
            else:
                self._send_body(HTTPStatus.NOT_FOUND, b"Try /healthz, /readyz or /metrics.\n")

        def _send_body(self, status: int, body: bytes, content_type: str = PLAIN_TEXT) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Log nothing: probes arrive every few seconds and would flood the log."""

    port_variable = f"SLUGLINE_{section.upper()}__HTTP_PORT"
    listener = open_listener(settings.http_host, settings.http_port, port_variable)
    server = ThreadingHTTPServer(listener.getsockname(), RequestHandler, bind_and_activate=False)
    server.socket.close()  # it is always an IPv4 socket
    server.socket = listener
    with server:
        threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.shutdown()
