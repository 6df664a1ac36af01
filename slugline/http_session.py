"""Sessions of requests whose trusted CAs and credentials come only from Slugline's settings."""

import logging
import ssl
from typing import Any

import requests
from requests.adapters import HTTPAdapter

# urllib3's warnings quote the URL, which may be a secret.
logging.getLogger("urllib3").setLevel(logging.ERROR)


class _TlsContextAdapter(HTTPAdapter):
    """Connects with one TLS context, to which requests would otherwise add certifi's CAs."""

    def __init__(self, tls_context: ssl.SSLContext | None) -> None:
        super().__init__()
        self._tls_context = tls_context

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        """Return the host's parameters and the pool's options, ignoring `verify` and `cert`."""
        host_parameters, pool_options = super().build_connection_pool_key_attributes(request, True)
        return host_parameters, {**pool_options, "ssl_context": self._tls_context}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Leave the connection unchanged, because its pool already requires a valid certificate."""


def create_session(tls_context: ssl.SSLContext | None = None) -> requests.Session:
    """Return a session that verifies servers with `tls_context`, or else with the system's CAs."""
    session = requests.Session()
    session.mount("https://", _TlsContextAdapter(tls_context))
    # Without this, a login from ~/.netrc would replace the caller's Authorization header.
    session.auth = lambda request: request
    return session


def find_root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception of `error`. Those of requests wrap it, and quote the URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
