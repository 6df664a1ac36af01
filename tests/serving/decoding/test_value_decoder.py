"""Records from Confluent's serializers, read through a real schema registry."""

import base64
import json
import ssl
import sys
import time
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from hypothesis import given
from hypothesis import strategies as st

from slugline.errors import ServiceUnavailableError
from slugline.kafka.login import oauth
from slugline.kafka.records import Record
from slugline.local.servers import HOST
from slugline.operations.doctor.record_checks import check_field_mapping, check_schema_registry
from slugline.serving.decoding import value_decoder
from slugline.serving.decoding.value_decoder import SchemaNotLoadedError
from slugline.serving.deserializer import RecordDeserializer
from slugline.settings import Settings, WorkerSettings
from tests.support.managed_kafka import TokenServer, run_server
from tests.support.schema_registry import (
    FRAMINGS,
    HEADLINE_FIELDS,
    PASSWORD,
    USERNAME,
    RegistryProxy,
    compile_message_classes,
    create_registry_client,
    make_avro_serializer,
    make_kafka_settings,
    serialize_value,
)
from tests.support.secured import write_certificates

HEADLINE = {"id": 7, "title": "港口球队点球夺冠"}
JSON_SCHEMA = json.dumps(
    {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Story", "type": "object"}
)
PROTO_FILES = {
    "outlet.proto": 'syntax = "proto3"; package news; message Outlet { string name = 1; }',
    "story.proto": """
        syntax = "proto3";
        package news;
        import "outlet.proto";
        message Story { int64 id = 1; string title = 2; Outlet source = 3; }
        message Wire {
          map<string, string> tags = 1;
          message Flash { string title = 1; int64 id = 2; }
        }
    """,
}


@pytest.fixture(scope="module")
def get_message_class():
    return compile_message_classes(PROTO_FILES)


@pytest.fixture
def client(registry_proxy):
    return create_registry_client(registry_proxy.url)


def to_records(serialized):
    return [Record("in", 0, index, 0, None, *record) for index, record in enumerate(serialized)]


def deserialize_records(url, serialized, **settings):
    deserializer = RecordDeserializer(WorkerSettings(**settings), url and make_kafka_settings(url))
    return deserializer.deserialize_batch(to_records(serialized))


def list_reasons(batch):
    return [error.reason for _, error in batch.rejects]


def make_frame(schema_id):
    return b"\0" + schema_id.to_bytes(4)


@pytest.mark.parametrize("plain_text", [False, True])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_each_format_is_read_in_each_framing(
    registry_proxy, client, get_message_class, framing, plain_text
):
    serialized = [
        serialize_value(make_avro_serializer(client, framing=framing), HEADLINE),
        serialize_value(
            JSONSerializer(JSON_SCHEMA, client, conf=FRAMINGS[framing]), HEADLINE, "json"
        ),
    ]
    for name in ("news.Story", "news.Wire.Flash"):
        serializer = ProtobufSerializer(get_message_class(name), client, FRAMINGS[framing])
        serialized.append(serialize_value(serializer, get_message_class(name)(**HEADLINE), "proto"))
    # A tombstone makes the deserializer read one record at a time.
    for records in (serialized, [*serialized, (None, [])]):
        batch = deserialize_records(registry_proxy.url, records, plain_text=plain_text)
        assert (batch.rejects, batch.ids, batch.titles) == ([], ["7"] * 4, [HEADLINE["title"]] * 4)


def test_each_record_is_read_with_its_writers_schema_which_is_fetched_once(registry_proxy, client):
    evolved_fields = [{"name": "rank", "type": "int", "default": 0}, *HEADLINE_FIELDS[::-1]]
    serialized = [
        serialize_value(make_avro_serializer(client), HEADLINE),
        serialize_value(make_avro_serializer(client, evolved_fields), HEADLINE | {"rank": 3}),
        (json.dumps(HEADLINE).encode(), []),
    ]
    registry_proxy.paths.clear()
    batch = deserialize_records(registry_proxy.url, serialized * 3, carry_fields=["rank"])
    assert batch.titles == [HEADLINE["title"]] * 9
    assert [json.loads(carried)["rank"] for carried in batch.carried] == [None, 3, None] * 3
    assert len(registry_proxy.paths) == 2


def test_avro_references_are_resolved_and_paths_reach_into_them(schema_registry, client):
    def make_schema(name, fields, referenced_name=None):
        text = json.dumps({"type": "record", "name": name, "fields": fields})
        references = [SchemaReference(referenced_name, referenced_name, 1)] * bool(referenced_name)
        return Schema(text, "AVRO", references)

    client.register_schema("a.Text", make_schema("a.Text", [{"name": "value", "type": "string"}]))
    texts = [{"name": "texts", "type": {"type": "array", "items": "a.Text"}}]
    client.register_schema("a.Item", make_schema("a.Item", texts, "a.Text"))
    schema = make_schema("a.Event", [{"name": "item", "type": ["null", "a.Item"]}], "a.Item")
    event = {"item": {"texts": [{"value": "x"}]}}
    serialized = serialize_value(AvroSerializer(client, schema), event, "events")
    batch = deserialize_records(schema_registry.url, [serialized], text_field="item.texts.0.value")
    assert batch.titles == ["x"]


def test_protobuf_text_and_its_references_are_compiled(schema_registry, client, get_message_class):
    client.register_schema("text/outlet", Schema(PROTO_FILES["outlet.proto"], "PROTOBUF"))
    references = [SchemaReference("outlet.proto", "text/outlet", 1)]
    schema_id = client.register_schema(
        "text-value", Schema(PROTO_FILES["story.proto"], "PROTOBUF", references)
    )
    story = get_message_class("news.Story")(**HEADLINE, source={"name": "Harbour Wire"})
    values = [indexes + story.SerializeToString() for indexes in (b"\0", b"\2\0", b"\2\x0a")]
    batch = deserialize_records(
        schema_registry.url, [(make_frame(schema_id) + value, []) for value in values]
    )
    assert (batch.publishers, list_reasons(batch)) == (["Harbour Wire"] * 2, ["undecodable"])


def test_text_that_protoc_refuses_is_replaced_by_the_registrys_descriptor(
    registry_proxy, get_message_class
):
    descriptor = get_message_class("news.Outlet").DESCRIPTOR.file.serialized_pb
    text = 'syntax = "proto3"; message AEntry { option map_entry = true; }'

    def answer_as_confluent(request):
        definition = base64.b64encode(descriptor).decode() if "serialized" in request.path else text
        return 200, json.dumps({"schemaType": "PROTOBUF", "schema": definition}).encode()

    registry_proxy.intercept = answer_as_confluent
    record = (make_frame(1) + b"\0\x0a\x01x", [])
    assert deserialize_records(registry_proxy.url, [record], text_field="name").titles == ["x"]


def test_a_record_that_can_never_be_decoded_is_rejected_alone(schema_registry, client):
    value, _ = serialize_value(make_avro_serializer(client), HEADLINE)
    records = {
        "undecodable": [
            (value[:-1], []),
            (value + b"\0", []),
            (value[:3], []),
            (value[5:], [("__value_schema_id", b"\x07")]),
        ],
        # Apicurio has no resource for GUIDs at all.
        "unknown_schema": [
            (frame + value[5:], [])
            for frame in (make_frame(999_999), make_frame(0), make_frame(2**32 - 5), b"\1" * 17)
        ],
    }
    for reason, invalid_records in records.items():
        batch = deserialize_records(schema_registry.url, [*invalid_records, (value, [])])
        assert list_reasons(batch) == [reason] * len(invalid_records)
        assert batch.titles == [HEADLINE["title"]]


@pytest.mark.parametrize("fields", [{"schema": '{"type": "array"}'}, {"schemaType": "XSD"}])
def test_a_record_whose_schema_is_unusable_is_rejected(registry_proxy, fields):
    registry_proxy.intercept = lambda _: (200, json.dumps({"schema": ""} | fields).encode())
    batch = deserialize_records(registry_proxy.url, [(make_frame(1) + b"\0", [])])
    assert list_reasons(batch) == ["undecodable"]


def test_a_missing_library_is_not_blamed_on_the_record(registry_proxy, monkeypatch):
    monkeypatch.setitem(sys.modules, "slugline.serving.decoding.avro", None)
    registry_proxy.intercept = lambda _: (200, json.dumps({"schema": '"string"'}).encode())
    with pytest.raises(ServiceUnavailableError, match="Check the installation"):
        deserialize_records(registry_proxy.url, [(make_frame(1) + b"\0", [])])


def test_no_corruption_of_a_payload_raises(schema_registry, client, get_message_class):
    story = get_message_class("news.Story")
    values = [
        serialize_value(make_avro_serializer(client), HEADLINE)[0],
        serialize_value(ProtobufSerializer(story, client), story(**HEADLINE), "proto")[0],
    ]
    settings = WorkerSettings(output="enriched")
    deserializer = RecordDeserializer(settings, make_kafka_settings(schema_registry.url))

    @given(st.sampled_from(values), st.integers(5, 35), st.binary(max_size=12))
    def check_corruption(value, index, data):
        records = to_records([(value[:index] + data + value[index + 1 :], []), (value, [])])
        batch = deserializer.deserialize_batch(records)
        assert (batch.record_count, batch.titles[-1]) == (2, HEADLINE["title"])

    check_corruption()


def test_an_unknown_schema_is_requested_again_later(registry_proxy, client, monkeypatch):
    monkeypatch.setattr(value_decoder, "REJECTION_CACHE_SECONDS", -1)
    records = to_records([serialize_value(make_avro_serializer(client), HEADLINE)])
    deserializer = RecordDeserializer(WorkerSettings(), make_kafka_settings(registry_proxy.url))
    registry_proxy.intercept = lambda _: (404, b'{"error_code": 40403}')
    assert list_reasons(deserializer.deserialize_batch(records)) == ["unknown_schema"]
    registry_proxy.intercept = None
    assert deserializer.deserialize_batch(records).titles == [HEADLINE["title"]]


@pytest.mark.parametrize(
    ("response", "fault"),
    [
        ((503, b""), "network"),
        ((429, b""), "network"),
        ((403, b""), "rights"),
        ((404, b"no route"), "settings"),
        ((200, b"<html>Sign in</html>"), "settings"),
    ],
)
def test_a_registry_failure_raises_and_rejects_nothing(registry_proxy, client, response, fault):
    records = to_records([serialize_value(make_avro_serializer(client), HEADLINE)])
    settings = Settings(kafka=make_kafka_settings(registry_proxy.url))
    deserializer = RecordDeserializer(settings.worker, settings.kafka)
    registry_proxy.intercept = lambda _: response
    with pytest.raises(SchemaNotLoadedError):
        deserializer.deserialize_batch(records, may_block=False)
    with pytest.raises(ServiceUnavailableError):
        deserializer.deserialize_batch(records)
    findings = [*check_schema_registry(settings), *check_field_mapping(settings, records)]
    assert [finding.fault for finding in findings] == [fault, fault]
    registry_proxy.intercept = None
    assert len(deserializer.deserialize_batch(records)) == 1
    registry_proxy.intercept = lambda _: response
    assert len(deserializer.deserialize_batch(records, may_block=False)) == 1


@pytest.mark.parametrize(
    ("overrides", "fault"),
    [
        ({}, None),
        ({"password": "wrong"}, "login"),
        ({"username": None, "password": None}, "login"),
    ],
)
def test_the_registry_checks_the_password(schema_registry, overrides, fault):
    settings = Settings(kafka=make_kafka_settings(schema_registry.url, **overrides))
    [finding] = check_schema_registry(settings)
    assert finding.fault == fault
    assert PASSWORD not in finding.detail


def test_a_bearer_token_and_a_client_certificate_are_sent_over_verified_tls(tmp_path, monkeypatch):
    write_certificates(tmp_path)
    ca_file = tmp_path / "ca.pem"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.load_verify_locations(ca_file)
    context.verify_mode = ssl.CERT_REQUIRED
    identity = {"cert_file": tmp_path / "client.pem", "key_file": tmp_path / "client.key"}

    def get_fault(host=HOST, **overrides):
        url = proxy.url.replace(HOST, host)
        kafka = make_kafka_settings(url, username=None, password=None, **overrides)
        [finding] = check_schema_registry(Settings(kafka=kafka))
        return finding.fault

    with RegistryProxy(None, context) as proxy:
        proxy.intercept = lambda request: (
            404 if request.headers["Authorization"] == "Bearer good" else 401,
            b'{"error_code": 40403}',
        )
        assert get_fault(token="good", ca_file=ca_file, **identity) is None
        assert get_fault(token="bad", ca_file=ca_file, **identity) == "login"
        assert get_fault("localhost", token="good", ca_file=ca_file, **identity) == "tls"
        assert get_fault(token="good", **identity) == "tls"
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca_file))  # must not add to `ca_file`
        assert get_fault(token="good", ca_file=tmp_path / "other-ca.pem", **identity) == "tls"
        assert get_fault(token="good", ca_file=ca_file) in ("tls", "network")


def test_an_oauth_token_is_refreshed_and_an_outage_of_its_issuer_rejects_nothing(
    tmp_path, monkeypatch
):
    write_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    issuer = TokenServer(USERNAME, PASSWORD)
    issuer.socket = context.wrap_socket(issuer.socket, server_side=True)
    (tmp_path / "netrc").write_text("default login other password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: clock.now))
    request_headers = []

    def return_schema(request):
        request_headers.append(request.headers)
        return 200, json.dumps({"schema": '"string"'}).encode()

    with run_server(issuer), RegistryProxy(None) as proxy:
        proxy.intercept = return_schema
        kafka = make_kafka_settings(
            proxy.url,
            oauth_token_url=issuer.url.replace("http:", "https:"),
            oauth_ca_file=tmp_path / "ca.pem",
            logical_cluster="lsrc-1",
            identity_pool="pool-1",
        )
        deserializer = RecordDeserializer(WorkerSettings(plain_text=True), kafka)

        def read_titles(schema_id):
            records = to_records([(make_frame(schema_id) + b"\2x", [])])
            return deserializer.deserialize_batch(records).titles

        assert read_titles(1) == read_titles(2) == ["x"]
        clock.now += issuer.lifetime_seconds
        issuer.is_down = True
        with pytest.raises(ServiceUnavailableError, match=r"HTTP 503.*schema_registry_username"):
            read_titles(3)
        assert [item.fault for item in check_schema_registry(Settings(kafka=kafka))] == ["login"]
        clock.now += oauth.RETRY_INTERVAL_SECONDS
        issuer.is_down = False
        assert read_titles(3) == ["x"]
    first, second, third = (headers["Authorization"] for headers in request_headers)
    assert first == second != third
    assert third.startswith("Bearer ")
    assert request_headers[2]["target-sr-cluster"] == "lsrc-1"
    assert request_headers[2]["Confluent-Identity-Pool-Id"] == "pool-1"


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"oauth_scope": "registry"}, "OAuth requires"),
        ({"oauth_token_url": "https://a.test", "username": None, "password": None}, "requires"),
        ({"oauth_token_url": "http://login.test"}, "must be https"),
    ],
)
def test_incomplete_or_unsafe_oauth_settings_are_rejected(overrides, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        make_kafka_settings("https://registry.test", **overrides)


def test_the_doctor_suggests_the_text_fields_of_an_avro_record(schema_registry, client):
    serializer = make_avro_serializer(client, [{"name": "wording", "type": "string"}])
    records = to_records([serialize_value(serializer, {"wording": "x"}, "wording")])
    settings = Settings(kafka=make_kafka_settings(schema_registry.url))
    [finding] = check_field_mapping(settings, records)
    assert finding.fault == "mapping"
    assert finding.detail.endswith("text at wording.")


@pytest.mark.parametrize("plain_text", [False, True])
def test_without_a_registry_framed_json_is_read_and_avro_is_rejected(plain_text):
    value, avro = json.dumps(HEADLINE).encode(), b"\x0e\x0eA title"
    header = [("__value_schema_id", b"\1" * 17)]
    records = [
        record
        for payload in (value, avro)
        for record in (
            (make_frame(21) + payload, []),
            (b"\1" * 17 + payload, []),
            (payload, header),
        )
    ]
    batch = deserialize_records(None, records, plain_text=plain_text)
    assert batch.titles == [HEADLINE["title"]] * 3
    assert list_reasons(batch) == ["unknown_schema"] * 3
    assert "kafka.schema_registry_url" in str(batch.rejects[0][1])
