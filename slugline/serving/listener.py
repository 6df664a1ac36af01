"""Opening a listening TCP socket, on IPv4 or IPv6."""

import socket

from slugline.errors import SluglineError

WILDCARD_HOSTS = ("", "0.0.0.0", "::")


def resolve_listen_address(host: str, port: int) -> tuple[socket.AddressFamily, str]:
    """Return the family and the IP address to bind for `host`, which is a name or an address.

    A wildcard address means both families, so that one image works on any cluster. A name means
    its IPv4 address if it has one. Raises `SluglineError` if the name does not resolve.
    """
    host = host.strip("[]")
    if host in WILDCARD_HOSTS:
        if socket.has_dualstack_ipv6():
            return socket.AF_INET6, "::"
        return socket.AF_INET, "0.0.0.0"
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise SluglineError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Correct the host."
        ) from None
    family, *_, address = min(candidates, key=lambda info: info[0] != socket.AF_INET)
    return family, str(address[0])


def open_listener(host: str, port: int, port_variable: str) -> socket.socket:
    """Return a socket that listens on `host` and `port`. See `resolve_listen_address`.

    Raises `SluglineError` if it cannot be bound, and names the environment variable
    `port_variable` as the remedy.
    """
    family, address = resolve_listen_address(host, port)
    try:
        return socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        raise SluglineError(
            f"Cannot listen on {host}:{port} ({error.strerror}). "
            f"Change {port_variable}; 0 selects any free port."
        ) from None
