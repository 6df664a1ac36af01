"""The loopback rule, the limits on headers, upgrades, and bearer tokens."""

import socket
from contextlib import suppress

import pytest
from pydantic import SecretStr
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from slugline.errors import SluglineError
from slugline.web import server
from slugline.web.protocol import MAX_HEADER_BYTES
from slugline.web.server import format_url, open_server_socket
from slugline.web.tokens import get_bearer_token, is_matching_token
from tests.support.web import run_app_in_thread

OPTIONS = {"section": "serve", "is_authenticated": False, "credential_setting": "serve.token"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", ""])
def test_only_loopback_may_be_served_without_authentication(host):
    with pytest.raises(SluglineError, match=r"not a loopback address.*Set serve\.token"):
        open_server_socket(host, 0, **OPTIONS)


def test_a_port_that_is_in_use_names_its_setting():
    with open_server_socket("localhost", 0, **OPTIONS) as listener:
        port = listener.getsockname()[1]
        assert format_url(listener) == f"http://127.0.0.1:{port}"
        with pytest.raises(SluglineError, match="SLUGLINE_SERVE__PORT"):
            open_server_socket("127.0.0.1", port, **OPTIONS)


def test_a_request_with_oversized_headers_is_refused():
    with run_app_in_thread(PlainTextResponse("accepted")) as url:
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        responses = []
        for size in (1000, 3 * MAX_HEADER_BYTES):
            responses.append(b"")
            with socket.create_connection(address, 30) as client, suppress(ConnectionError):
                client.sendall(b"GET / HTTP/1.1\r\nhost: a\r\npadding: %b\r\n\r\n" % (b"a" * size))
                responses[-1] = client.recv(12)
    assert responses[0] == b"HTTP/1.1 200"
    assert responses[1] in (b"HTTP/1.1 400", b"")  # closing with unread bytes resets the socket


async def echo_body(scope, receive, send):
    if scope["type"] == "http":
        await PlainTextResponse(await Request(scope, receive).body())(scope, receive, send)


def read_until_closed(url, request):
    """Send the bytes of `request`, and return all that the server sends before it disconnects."""
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 30) as client:
        client.sendall(request)
        return b"".join(iter(lambda: client.recv(4096), b""))


def test_a_request_that_offers_an_upgrade_keeps_its_body():
    headers = b"POST / HTTP/1.1\r\nHost: a\r\nUpgrade: h2c\r\nConnection: Upgrade"
    first = headers + b"\r\nContent-Length: 5\r\n\r\nfirst"
    second = headers + b", close\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nsecond\r\n0\r\n\r\n"
    with run_app_in_thread(echo_body) as url:
        responses = read_until_closed(url, first + second).split(b"HTTP/1.1 200")[1:]
        refusal = read_until_closed(url, b"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n")
    assert [response.partition(b"\r\n\r\n")[2] for response in responses] == [b"first", b"second"]
    assert refusal.startswith(b"HTTP/1.1 400")


def test_a_connection_with_incomplete_headers_times_out(monkeypatch):
    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0.3)
    with run_app_in_thread(echo_body) as url:
        for request in (b"", b"POST / HTTP/1.1\r\nHo"):
            assert read_until_closed(url, request) == b""


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"Bearer secret", True),
        (b"bearer  secret", True),
        (b"Bearer secre", False),
        (b"Bearer \xff", False),
        (b"Basic secret", False),
        (b"Bearer", False),
    ],
)
def test_only_the_exact_bearer_token_matches(header, expected):
    token = get_bearer_token({"headers": [(b"authorization", header)]})
    assert is_matching_token(token, SecretStr("secret")) == expected
