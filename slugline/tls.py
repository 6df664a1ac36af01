"""The TLS context with which a client verifies a server that may have a private CA."""

import ssl
from pathlib import Path


def create_client_context(
    ca_file: Path | None,
    cert_file: Path | None = None,
    key_file: Path | None = None,
    key_password: str = "",
) -> ssl.SSLContext:
    """Return a context that verifies the server's certificate chain and host name.

    It trusts only `ca_file` if that is given, and else the system's CAs. Raises `OSError` if a file
    does not load.
    """
    context = ssl.create_default_context(cafile=ca_file)
    if cert_file:
        # Given a password of None, OpenSSL would prompt on the terminal for an encrypted key.
        context.load_cert_chain(cert_file, key_file, key_password)
    # From Python 3.13 the default context enforces RFC 5280's profile, and so rejects a CA made by
    # plain `openssl req -x509`, which has no keyUsage extension. Kafka's own client accepts it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
