"""The address families on which the health endpoints listen."""

import http.client
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry

from slugline.errors import SluglineError
from slugline.serving.health_endpoints import serve_health_endpoints
from slugline.settings import WorkerSettings


def serve_on(host, port=0):
    settings = WorkerSettings(http_host=host, http_port=port)
    return serve_health_endpoints(settings, lambda: None, lambda: None, CollectorRegistry())


def is_answered(address, port):
    with closing(http.client.HTTPConnection(address, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/healthz")
        except ConnectionRefusedError:
            return False
        return connection.getresponse().status == 200


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("127.0.0.1", ["127.0.0.1"]),
        ("localhost", ["127.0.0.1"]),
        ("::1", ["::1"]),
        ("0.0.0.0", ["127.0.0.1", "::1"]),
        ("::", ["127.0.0.1", "::1"]),
    ],
)
def test_an_address_has_its_own_family_and_a_wildcard_has_both(host, expected):
    with serve_on(host) as port:
        assert [name for name in ("127.0.0.1", "::1") if is_answered(name, port)] == expected


def test_a_port_in_use_is_an_error_that_names_the_setting():
    with (
        serve_on("127.0.0.1") as port,
        pytest.raises(SluglineError, match="HTTP_PORT"),
        serve_on("127.0.0.1", port),
    ):
        pass
