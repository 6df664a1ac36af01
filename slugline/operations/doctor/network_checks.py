"""Checks of DNS, TCP and TLS for one server address."""

import socket
import ssl
from contextlib import suppress

from slugline.errors import describe_error
from slugline.operations.doctor.findings import CheckFailedError

CONNECT_TIMEOUT_SECONDS = 3


def check_address(
    host: str, port: int, remedy: str, tls_context: ssl.SSLContext | None = None
) -> None:
    """Raise `CheckFailedError` unless `host` resolves and accepts a TCP connection on `port`.

    `remedy` ends the message of either failure. Given Kafka's `tls_context`, the TLS handshake
    must succeed too.
    """
    try:
        connection = socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS)
    except (socket.gaierror, UnicodeError):
        raise CheckFailedError("dns", f"The host name {host} does not resolve. {remedy}") from None
    except OSError as error:
        raise CheckFailedError(
            "network", f"Cannot connect to {host}:{port} ({describe_error(error)}). {remedy}"
        ) from None
    with connection:
        if tls_context is None:
            return
        try:
            with tls_context.wrap_socket(connection, server_hostname=host) as tls_connection:
                # With TLS 1.3, a server rejects the client's certificate only after the handshake.
                tls_connection.settimeout(0.5)
                with suppress(TimeoutError):
                    tls_connection.recv(1)
        except OSError as error:
            raise CheckFailedError(
                "tls",
                f"TLS with {host}:{port} failed ({describe_error(error)}). Check kafka.ca_file, "
                "cert_file and security_protocol, and that the certificate names this host.",
            ) from None


def is_tls_server(host: str, port: int) -> bool:
    """Return True if the server completes a TLS handshake.

    No data is sent, so the certificate need not be verified.
    """
    try:
        ssl.get_server_certificate((host, port), timeout=2)
    except OSError:
        return False
    return True
