"""A real schema registry, a proxy in front of it, and records from Confluent's own serializers."""

import json
import re
import tempfile
import threading
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from slugline.local.schema_registry import SchemaRegistryServer
from slugline.local.servers import HOST, find_free_ports
from slugline.settings import KafkaSettings, Settings

USERNAME, PASSWORD = "desk", "registry-secret"
FRAMINGS = {
    "id": {},
    "guid": {"schema.id.serializer": lambda payload, _, schema: schema.guid_to_bytes() + payload},
    "header": {"schema.id.serializer": header_schema_id_serializer},
}
HEADLINE_FIELDS = [{"name": "id", "type": "long"}, {"name": "title", "type": "string"}]


@contextmanager
def open_schema_registry(directory):
    """Yield a running Apicurio Registry that requires `USERNAME` and `PASSWORD`."""
    properties = {
        "quarkus.http.auth.basic": "true",
        "quarkus.security.users.embedded.plain-text": "true",
        f"quarkus.security.users.embedded.users.{USERNAME}": PASSWORD,
    }
    programs_directory = Settings().cache_dir / "programs"
    server = SchemaRegistryServer(directory, programs_directory, *find_free_ports(2), properties)
    try:
        server.start()
        yield server
    finally:
        server.stop()


class RegistryProxy(ThreadingHTTPServer):
    """Forwards requests to a registry, and adds Confluent's GUIDs, which Apicurio lacks.

    If `intercept` is set, it gets each request's handler, and may return `(status, body)`.
    """

    def __init__(self, registry_url, tls_context=None):
        super().__init__((HOST, 0), _ProxyHandler)
        self.registry_url = registry_url
        self.intercept = None
        self.paths = []
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class _ProxyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        intercept = self.server.intercept
        status, body = (intercept and intercept(self)) or self._forward_request()
        with suppress(OSError):  # the client may have timed out
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass

    def _forward_request(self):
        path = re.sub(r"guids/([\w-]+)", lambda match: f"ids/{uuid.UUID(match[1]).int}", self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        names = ("Authorization", "Content-Type", "Accept")
        headers = {name: self.headers[name] for name in names if name in self.headers}
        request = urllib.request.Request(self.server.registry_url + path, data, headers)
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                fields = json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()
        if "id" in fields:
            fields["guid"] = str(uuid.UUID(int=fields["id"]))
        return 200, json.dumps(fields).encode()


def make_kafka_settings(url, **overrides):
    """Return settings for the registry at `url`, with the right credentials unless overridden."""
    values = {"url": url, "username": USERNAME, "password": PASSWORD} | overrides
    return KafkaSettings(**{f"schema_registry_{key}": value for key, value in values.items()})


def make_environment(url):
    """Return the environment variables that give a service the registry at `url`."""
    values = {"URL": url, "USERNAME": USERNAME, "PASSWORD": PASSWORD}
    return {f"SLUGLINE_KAFKA__SCHEMA_REGISTRY_{key}": value for key, value in values.items()}


def create_registry_client(url):
    """Return Confluent's client for the registry at `url`."""
    return SchemaRegistryClient({"url": url, "basic.auth.user.info": f"{USERNAME}:{PASSWORD}"})


def make_avro_serializer(client, fields=HEADLINE_FIELDS, framing="id"):
    """Return Confluent's serializer for a record of `fields`."""
    schema = json.dumps({"type": "record", "name": "Story", "namespace": "news", "fields": fields})
    return AvroSerializer(client, schema, conf=FRAMINGS[framing])


def serialize_value(serializer, value, topic="stories", field=MessageField.VALUE):
    """Return the bytes and the headers that `serializer` makes of `value`."""
    context = SerializationContext(topic, field, [])
    return serializer(value, context), context.headers


def compile_message_classes(texts):
    """Compile `.proto` files, given by name, and return a function from a type to its class."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in texts.items():
            Path(directory, name).write_text(text)
        output = Path(directory, "output.pb")
        includes = [f"-I{directory}", f"-I{files('grpc_tools') / '_proto'}"]
        options = ["--include_imports", f"--descriptor_set_out={output}"]
        assert protoc.main(["protoc", *includes, *options, *texts]) == 0
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in descriptors.file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
