"""A loopback server of the OpenAI chat completions protocol, which labels by keyword."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from slugline_schemas.taxonomy import Taxonomy, TaxonomyEntry
from tests.support.news import KEYWORDS, LABELS

API_KEY = "sk-hunter2"
MODEL = "keyword-model"
TAXONOMY = Taxonomy(
    entries=[TaxonomyEntry(label=name, description=", ".join(KEYWORDS[name])) for name in LABELS]
)


class ChatRequest(NamedTuple):
    time: float
    headers: dict
    body: dict

    @property
    def title(self):
        return json.loads(self.body["messages"][-1]["content"])["title"]


def make_completion(content):
    """Return a successful response as `(status, body, headers)`."""
    message = {"role": "assistant", "content": content, "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return 200, {"id": "1", "object": "chat.completion", "model": MODEL, "choices": [choice]}, {}


def make_error(status, message="An error", code=None, headers=None):
    """Return an error response as `(status, body, headers)`."""
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return status, {"error": error}, headers or {}


class ChatServer(ThreadingHTTPServer):
    """Records each request. It sends `override(request)`, or if that is None, the right label."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.override = lambda _: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Ignore a client that has timed out."""

    def queue_responses(self, *responses):
        """Send `responses` to the next requests, one each."""
        remaining = iter(responses)
        self.override = lambda _: next(remaining, None)

    def build_response(self, path, request):
        authorization = request.headers.get("Authorization")
        if authorization != f"Bearer {API_KEY}":
            return make_error(401, f"Incorrect API key: {authorization}", "invalid_api_key")
        if path != "/v1/chat/completions" or request.body["model"] != MODEL:
            return make_error(404, "The model does not exist", "model_not_found")
        label = max(LABELS, key=lambda name: sum(map(request.title.count, KEYWORDS[name])))
        return self.override(request) or make_completion(json.dumps({"label": label}))


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = ChatRequest(time.monotonic(), dict(self.headers), body)
        self.server.requests.append(request)
        status, response, headers = self.server.build_response(self.path, request)
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_):
        pass
