"""A webhook receiver on a loopback port."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class ReceivedRequest(NamedTuple):
    headers: dict
    body: bytes
    status: int


class WebhookReceiver(ThreadingHTTPServer):
    """Answers with each of `statuses`, and then 200. It blocks while `answer_event` is clear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/secret-token"
        self.statuses, self.requests, self.response_headers = [], [], {}
        self.answer_event = threading.Event()
        self.answer_event.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.answer_event.set()
        self.shutdown()
        self.server_close()

    def list_events(self):
        """Return the parsed body of each request that was accepted."""
        return [json.loads(request.body) for request in self.requests if request.status == 200]


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.answer_event.wait()
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(ReceivedRequest(headers, body, status))
        self.send_response(status)
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
