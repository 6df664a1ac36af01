"""Invented RSS documents, and a loopback HTTP server for them."""

import hashlib
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LAST_MODIFIED = "Sat, 02 Jan 2027 08:00:00 GMT"


def make_item(**elements):
    """Return an RSS item with a child element for each keyword argument."""
    children = "".join(f"<{tag}>{text}</{tag}>" for tag, text in elements.items())
    return f"<item>{children}</item>\n"


def make_rss(*items, declared_encoding="utf-8"):
    """Return an RSS document as text. It has no XML declaration if `declared_encoding` is None."""
    declaration = ""
    if declared_encoding:
        declaration = f'<?xml version="1.0" encoding="{declared_encoding}"?>\n'
    return (
        f'{declaration}<rss version="2.0"><channel><title>Wire</title>\n'
        f"{''.join(items)}</channel></rss>\n"
    )


def make_numbered_feed(*numbers):
    """Return RSS bytes with an item of id "nN" for each number N, the last one listed first."""
    items = [make_item(guid=f"n{number}", title=f"第{number}号") for number in reversed(numbers)]
    return make_rss(*items).encode()


@dataclass
class FeedServer:
    """The response that the server sends, which a test may change, and the requests it has had."""

    url: str = ""
    content: bytes = make_numbered_feed()
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_seconds: float = 0
    request_headers: list = field(default_factory=list)
    response_statuses: list = field(default_factory=list)


@contextmanager
def open_feed_server():
    """Yield a running `FeedServer`. Each secret in its URL contains "hunter"."""
    server = FeedServer()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_headers.append(self.headers)
            time.sleep(server.delay_seconds)
            content, status = server.content, server.status
            etag = f'"{hashlib.sha256(content).hexdigest()}"'
            if status == 200 and self.headers["If-None-Match"] == etag:
                content, status = b"", 304
            server.response_statuses.append(status)
            headers = {"ETag": etag, "Last-Modified": LAST_MODIFIED} | server.headers
            with suppress(OSError):  # The client may have timed out.
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        port = http_server.server_port
        server.url = f"http://reader:hunter2@127.0.0.1:{port}/hunter3?key=hunter4"
        try:
            yield server
        finally:
            http_server.shutdown()
