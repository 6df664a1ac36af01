"""`Store.create_file` through the real S3 client, against a local server with scripted errors."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from s3fs import S3FileSystem

from slugline.errors import ServiceUnavailableError
from slugline.registry import store as store_module
from slugline.registry.store import Store

ERROR_CODES = {
    403: "AccessDenied",
    404: "NoSuchKey",
    409: "ConditionalRequestConflict",
    412: "PreconditionFailed",
    500: "InternalError",
}


class SingleObjectHandler(BaseHTTPRequestHandler):
    """Serves one object. A scripted 500 is sent after the write, and other errors instead of it."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        data, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        assert self.headers["If-None-Match"] == "*"
        status = 412 if server.data else next(server.statuses, 200)
        if status in (200, 500):
            server.data = data
        self.send_status(status)

    def do_GET(self):
        self.send_status(200 if self.server.data else 404, self.server.data)

    def do_HEAD(self):
        self.do_GET()

    def send_status(self, status, body=b""):
        if status != 200:
            body = f"<Error><Code>{ERROR_CODES[status]}</Code></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@pytest.fixture(scope="module")
def server_and_store(tmp_path_factory):
    missing_file = str(tmp_path_factory.mktemp("aws") / "none")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), SingleObjectHandler) as server,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": missing_file,
            "AWS_SHARED_CREDENTIALS_FILE": missing_file,
        }
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(store_module, "CREATE_RETRY_DELAYS_SECONDS", (0, 0, 0))
        S3FileSystem.clear_instance_cache()
        yield server, Store("s3://bucket/slugline")
        server.shutdown()
        S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize(
    ("existing_data", "statuses", "expected"),
    [(b"", [409, 409], True), (b"other", [], False), (b"", [500], True), (b"", [409, 500], True)],
    ids=["conflict", "412 without a condition", "500 after the write", "both"],
)
def test_the_result_is_what_happened(server_and_store, existing_data, statuses, expected):
    server, store = server_and_store
    server.data, server.statuses = existing_data, iter(statuses)
    assert store.create_file("record", b"own") is expected
    assert server.data == (existing_data or b"own")


def test_a_write_that_is_always_denied_is_an_error(server_and_store):
    server, store = server_and_store
    server.data, server.statuses = b"", iter([403] * 10)
    with pytest.raises(ServiceUnavailableError, match="permissions"):
        store.create_file("record", b"own")
