"""Loopback imitations of what managed Kafka services add to a broker.

The proxies play behaviour that the services document or that their users report. The token server
issues unsigned JWTs, which Kafka's default validator accepts and whose expiry it enforces.
"""

import base64
import json
import select
import socket
import socketserver
import ssl
import struct
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote_plus, urlencode

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from slugline.local.servers import HOST

METADATA, SASL_HANDSHAKE, API_VERSIONS, INIT_PRODUCER_ID, SASL_AUTHENTICATE = 3, 17, 18, 22, 36
UNSUPPORTED_FOR_MESSAGE_FORMAT, SASL_AUTHENTICATION_FAILED = 43, 58
EVENT_HUBS_MAX_REQUEST_BYTES = 1_046_528
AWS_CREDENTIALS = Credentials("made-up-key", "made-up-secret", "made-up-token")
AWS_REGION = "xx-test-1"


@contextmanager
def run_server(server):
    """Serve on a thread, and yield `server`."""
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class TokenServer(ThreadingHTTPServer):
    """An OAuth token endpoint for one client. It responds with 503 while `is_down` is set."""

    def __init__(self, client_id, client_secret, lifetime_seconds=600):
        super().__init__((HOST, 0), _TokenHandler)
        self.url = f"http://{HOST}:{self.server_port}/token"
        self.client_id = client_id
        login = f"{quote_plus(client_id)}:{quote_plus(client_secret)}"
        self.authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        self.lifetime_seconds = lifetime_seconds
        self.is_down = False
        self.forms = []
        """The form of each request that was granted."""


class _TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if server.is_down:
            status, body = 503, {}
        elif self.headers["Authorization"] != server.authorization:
            status, body = 401, {"error": "invalid_client"}
        else:
            server.forms.append(form)
            claims = {"sub": server.client_id, "exp": time.time() + server.lifetime_seconds}
            parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
            token = b"".join(base64.urlsafe_b64encode(part).rstrip(b"=") + b"." for part in parts)
            status = 200
            body = {"access_token": token.decode(), "expires_in": server.lifetime_seconds}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class BrokerProxy(socketserver.ThreadingTCPServer):
    """Listens on the `port` that a plaintext listener at `broker_port` advertises."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, port, broker_port, handler_class, keystore=None):
        super().__init__((HOST, port), handler_class)
        self.broker_port = broker_port
        self.request_sizes = []
        self.connections = set()
        self.tls_context = None
        if keystore:
            self.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls_context.load_cert_chain(keystore)


class _ProxyHandler(socketserver.BaseRequestHandler):
    """Relays one connection. `intercept_request` may respond itself, or raise to close it."""

    def handle(self):
        server, client = self.server, self.request
        server.connections.add(self)
        with ExitStack() as cleanup, suppress(OSError):
            cleanup.callback(server.connections.discard, self)
            if server.tls_context:
                client = server.tls_context.wrap_socket(client, server_side=True)
                cleanup.enter_context(client)
            broker = cleanup.enter_context(socket.create_connection((HOST, server.broker_port)))
            while True:
                readable, _, _ = select.select([client, broker], [], [])
                if broker in readable:
                    _send_frame(client, _receive_frame(broker))
                if client in readable:
                    self._handle_request(_receive_frame(client), client, broker)
                while server.tls_context and client.pending():
                    self._handle_request(_receive_frame(client), client, broker)

    def _handle_request(self, request, client, broker):
        self.server.request_sizes.append(len(request))
        response = self.intercept_request(*struct.unpack_from(">hh", request), request)
        if response is None:
            _send_frame(broker, request)
        else:
            _send_frame(client, request[4:8] + response)


def _receive_frame(connection):
    def receive_exactly(size):
        data = bytearray()
        while len(data) < size:
            chunk = connection.recv(size - len(data))
            if not chunk:
                raise ConnectionResetError
            data += chunk
        return data

    return receive_exactly(int.from_bytes(receive_exactly(4)))


def _send_frame(connection, frame):
    connection.sendall(len(frame).to_bytes(4) + frame)


class EventHubsHandler(_ProxyHandler):
    """Event Hubs' Standard tier: old API versions, small requests, no ACL lists or transactions."""

    def intercept_request(self, api_key, version, request):
        """Return the body of a response, or None to relay `request`, which this may modify."""
        is_too_new = api_key == API_VERSIONS and version >= 4
        if is_too_new or len(request) > EVENT_HUBS_MAX_REQUEST_BYTES:
            raise ConnectionResetError
        if api_key == METADATA and version >= 9:
            request[-2] = 0  # include_topic_authorized_operations
        if api_key == INIT_PRODUCER_ID:
            (client_id_size,) = struct.unpack_from(">h", request, 8)
            if request[10 + client_id_size + 1]:  # the transactional id is not null
                return struct.pack(">bihqhb", 0, 0, UNSUPPORTED_FOR_MESSAGE_FORMAT, -1, -1, 0)
        return None


class MskIamHandler(_ProxyHandler):
    """MSK Serverless: only AWS_MSK_IAM, whose signature is checked with botocore's signer."""

    is_authenticated = False

    def intercept_request(self, api_key, version, request):
        """Return the body of a response, or None to relay `request`."""
        if api_key == SASL_HANDSHAKE:
            return struct.pack(">hih", 0, 1, 11) + b"AWS_MSK_IAM"
        if api_key == SASL_AUTHENTICATE:
            login = json.loads(request[request.index(b'{"') : request.rindex(b"}") + 1])
            self.is_authenticated = login["x-amz-signature"] == compute_signature(login)
            error_code = 0 if self.is_authenticated else SASL_AUTHENTICATION_FAILED
            return struct.pack(">bhbb2sqb", 0, error_code, 0, 3, b"{}", 0, 0)
        if not (self.is_authenticated or api_key == API_VERSIONS):
            raise ConnectionResetError
        return None


def compute_signature(login):
    """Return the signature that `AWS_CREDENTIALS` give to `login` in `AWS_REGION`."""
    names = ("Algorithm", "Credential", "Date", "Expires", "Security-Token", "SignedHeaders")
    query = {f"X-Amz-{name}": login.get(f"x-amz-{name.lower()}") for name in names}
    query["Action"] = "kafka-cluster:Connect"
    request = AWSRequest("GET", f"https://{HOST}/?{urlencode(query)}")
    request.context["timestamp"] = login["x-amz-date"]
    signer = SigV4Auth(AWS_CREDENTIALS, "kafka-cluster", AWS_REGION)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return signer.signature(text, request)
