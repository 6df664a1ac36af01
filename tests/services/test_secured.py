"""TLS, authentication and permissions on real servers, and how `doctor` reports their faults."""

import json
import os
import re
import socket
import ssl
import time
from contextlib import closing
from functools import cache

import pytest
import redis

from slugline.errors import ServiceUnavailableError, SluglineError
from slugline.kafka import connection
from slugline.kafka.admin import BootstrapError, list_advertised_addresses
from slugline.kafka.consumer import GroupConsumer
from slugline.kafka.login import msk_iam
from slugline.kafka.producer import Producer
from slugline.kafka.records import OutgoingRecord
from slugline.local.servers import HOST, find_free_ports
from slugline.operations.doctor import run_checks
from slugline.registry.registry import Registry
from slugline.settings import load_settings
from tests.support import managed_kafka
from tests.support.deployment import Deployment, wait_until
from tests.support.news import make_headlines
from tests.support.secured import PASSWORD, grant_worker_permissions, open_secured_stack

# Settings as `build_environment` takes them.
CA = "kafka.ca_file={files}/ca.pem"
TLS = f"{CA} kafka.bootstrap_servers={{host}}:{{TLS}}"
MUTUAL_TLS = f"{CA} kafka.bootstrap_servers={{host}}:{{MUTUAL}}"
CLIENT_CERTIFICATE = "kafka.cert_file={files}/client.pem kafka.key_file={files}/encrypted.key"
SASL = f"{CA} kafka.bootstrap_servers={{host}}:{{LOGIN}}"
LOGIN = f"{SASL} kafka.username=worker kafka.password_file={{files}}/password"
REDIS = (
    "redis.url=rediss://{host}:{redis}/0 redis.ca_file={files}/ca.pem "
    "redis.cert_file={files}/client.pem redis.key_file={files}/client.key "
    "redis.username=worker redis.password_file={files}/password"
)
WRONG_CA = "kafka.ca_file={files}/other-ca.pem redis.ca_file={files}/other-ca.pem"
WRONG_HOST_NAME = "kafka.bootstrap_servers=localhost:{TLS} redis.url=rediss://localhost:{redis}/0"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with open_secured_stack(tmp_path_factory.mktemp("secured")) as secured_stack:
        yield secured_stack


@pytest.fixture
def deployment(secured, tmp_path):
    with closing(Deployment(secured.stack, tmp_path)) as deployment:
        grant_worker_permissions(deployment)
        yield deployment


def build_environment(secured, settings):
    """Return the environment variables for `settings`, a string of `key=value` words.

    In a value, {files} is the certificates' directory. {TLS}, {MUTUAL}, {LOGIN} and {redis} are the
    servers' ports, and {closed} is a port with no server.
    """
    placeholders = secured.kafka_ports | {
        "files": secured.directory,
        "host": HOST,
        "redis": secured.redis_tls_port,
        "proxy": secured.proxy_port,
        "closed": find_free_ports(1)[0],
    }
    pairs = (word.split("=", 1) for word in settings.split())
    return {
        f"SLUGLINE_{key.replace('.', '__').upper()}": value.format(**placeholders)
        for key, value in pairs
    }


def load_settings_from(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return load_settings()


def assert_doctor_reports(settings, expected_faults):
    findings = list(run_checks(settings))
    assert PASSWORD not in repr(findings)
    assert [finding.fault for finding in findings if finding.fault] == expected_faults, findings


def test_doctor_reports_only_missing_topics_on_a_new_cluster(secured, monkeypatch):
    """This test comes first, while no client has yet asked the cluster for a coordinator."""
    settings = load_settings_from(monkeypatch, secured.stack.environment)
    assert_doctor_reports(settings, ["topic"] * 3)


def test_a_ca_that_fails_strict_x509_checks_works_for_kafka_and_redis(secured, monkeypatch):
    strict_context = ssl.create_default_context(cafile=secured.directory / "ca.pem")
    strict_context.verify_flags |= ssl.VERIFY_X509_STRICT
    tls_address = (HOST, secured.kafka_ports["TLS"])
    with (
        socket.create_connection(tls_address) as tcp_connection,
        pytest.raises(ssl.SSLCertVerificationError, match=r"key usage|Key Identifier"),
    ):
        strict_context.wrap_socket(tcp_connection, server_hostname=HOST)

    environment = secured.stack.environment | build_environment(secured, f"{TLS} {REDIS}")
    settings = load_settings_from(monkeypatch, environment)
    assert list_advertised_addresses(settings.kafka) == [tls_address]
    assert Registry(settings).deployment_state.list_workers() == []


@pytest.mark.parametrize(
    ("wrong_settings", "expected_cause"),
    [(WRONG_CA, "certificate verify failed"), (WRONG_HOST_NAME, "Hostname mismatch")],
    ids=["wrong CA", "wrong host name"],
)
def test_kafka_redis_and_doctor_verify_the_chain_and_the_host_name(
    secured, monkeypatch, wrong_settings, expected_cause
):
    # The servers listen on IPv4 only, and `localhost` may resolve to IPv6 first.
    getaddrinfo = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: getaddrinfo(HOST, *rest))
    overrides = build_environment(secured, f"{TLS} {REDIS} {wrong_settings}")
    settings = load_settings_from(monkeypatch, secured.stack.environment | overrides)
    with pytest.raises(BootstrapError, match=expected_cause):
        list_advertised_addresses(settings.kafka)
    with pytest.raises(ServiceUnavailableError, match=expected_cause):
        Registry(settings).deployment_state.list_workers()
    assert_doctor_reports(settings, ["tls", "tls"])


@pytest.mark.parametrize(
    "settings",
    [
        TLS,
        f"{MUTUAL_TLS} {CLIENT_CERTIFICATE} kafka.key_password={PASSWORD}",
        f"{LOGIN} worker.exactly_once=true",
        f"{LOGIN} kafka.sasl_mechanism=SCRAM-SHA-256",
        f"{LOGIN} kafka.sasl_mechanism=SCRAM-SHA-512 kafka.client.request_timeout_ms=20000",
    ],
    ids=["tls", "mutual", "plain", "scram-256", "scram-512"],
)
def test_a_worker_runs_with_minimal_permissions_and_logs_no_secret(
    secured, deployment, ngram_model, settings
):
    deployment.promote_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(3000))
    deployment.env |= build_environment(secured, f"{settings} {REDIS} log_level=debug")
    worker = deployment.start_service("worker")
    wait_until(lambda: deployment.count_committed() == 3000)
    status = deployment.run_cli("status", "--json")
    assert [heartbeat["error"] for heartbeat in json.loads(status.stdout)["workers"]] == [None]
    assert worker.terminate_and_wait() == 0
    assert PASSWORD not in worker.log_path.read_text() + status.stdout + status.stderr


def test_promotion_is_refused_until_label_topics_exist_if_workers_cannot_create_them(
    secured, deployment, ngram_model
):
    version = deployment.publish_checkpoint(ngram_model)
    env = build_environment(secured, f"{LOGIN} worker.label_topics=true")
    result = deployment.run_cli("promote", version, "--force", env=env, expect_success=False)
    assert f"create-topics --version {version}" in result.stderr
    deployment.run_cli("create-topics", "--version", version)
    deployment.run_cli("promote", version, env=env)


def test_relabel_needs_no_more_permissions_than_an_exactly_once_worker(
    secured, deployment, ngram_model
):
    deployment.send_headlines(make_headlines(10))
    result = deployment.run_cli("relabel", ngram_model, env=build_environment(secured, LOGIN))
    assert "Relabelled 10 " in result.stdout


# Each case's settings, and the faults that `doctor` should report for them.
FAULT_CASES = {
    "no fault": (f"{LOGIN} {REDIS}", []),
    "a closed port": (
        "kafka.bootstrap_servers={host}:{closed} redis.url=redis://{host}:{closed}",
        ["network"] * 2,
    ),
    "plaintext to a TLS port": (
        "kafka.bootstrap_servers={host}:{TLS} redis.url=redis://{host}:{redis}",
        ["tls"] * 2,
    ),
    "TLS to a plaintext port": (CA, ["tls"]),
    "no client certificate": (MUTUAL_TLS, ["tls"]),
    "no credentials": (SASL, ["login"]),
    "a wrong password": (
        f"{SASL} kafka.username=worker kafka.password=not-{PASSWORD} {REDIS} redis.username=nobody",
        ["login"] * 2,
    ),
    "no permissions": (
        f"{LOGIN} kafka.username=outsider {REDIS} redis.username=outsider",
        ["rights"] * 5,
    ),
    "no transactional id": (
        f"{LOGIN} kafka.group=other worker.exactly_once=true",
        ["rights"] * 2,
    ),
    "a session timeout that the broker rejects": (
        "kafka.session_timeout_seconds=9999",
        ["settings"],
    ),
    "a transaction timeout that the broker rejects": (
        "worker.exactly_once=true kafka.transaction_timeout_seconds=9999",
        ["settings"],
    ),
    "a pattern that matches nothing": ("kafka.input_pattern=absent.*", ["topic"]),
    "a missing topic": ("kafka.output_topic=absent", ["topic"]),
    "a file as the store": ("store.url={files}/ca.pem", ["store"]),
    "a wrong text field": ("worker.text_field=name", ["mapping"]),
    "an unknown client option": ("kafka.client.nonsense=1", ["settings"]),
    "an invalid producer option": ("kafka.client.compression_type=zip", ["settings"]),
    "a reserved client option": ("kafka.client.acks=0", ["settings"]),
}


@pytest.mark.parametrize("case", FAULT_CASES)
def test_doctor_reports_the_kind_of_fault(secured, deployment, monkeypatch, case):
    settings, expected_faults = FAULT_CASES[case]
    deployment.send_headlines(make_headlines(8))
    environment = deployment.env | build_environment(secured, settings)
    assert_doctor_reports(load_settings_from(monkeypatch, environment), expected_faults)


def test_doctor_reports_a_dns_failure_and_a_missing_gpu(deployment, monkeypatch):
    def fail_to_resolve(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", fail_to_resolve)
    monkeypatch.setattr(
        "slugline.classifier.engines.devices._get_driver_cuda_version", lambda: None
    )
    environment = deployment.env | {"SLUGLINE_WORKER__DEVICE": "cuda"}
    assert_doctor_reports(load_settings_from(monkeypatch, environment), ["dns", "dns", "device"])


def test_doctor_prints_real_records_and_has_no_side_effects(deployment, ngram_model):
    version = deployment.promote_checkpoint(ngram_model).version
    deployment.send_raw_record('{"id": 7, "title": "足球\\u001b[2J"}')
    output = deployment.run_cli("doctor").stdout
    assert "id '7', title '足球\\x1b[2J'" in output
    assert version in output
    assert deployment.count_committed() == 0
    assert deployment.count_records(deployment.output_topic) == 0
    assert not redis.from_url(deployment.stack.redis.url).keys("*doctor*")
    env = {"SLUGLINE_WORKER__LABEL_TOPICS": "true"}
    output = deployment.run_cli("doctor", env=env, expect_success=False).stdout
    assert len(re.findall("^FAIL topic", output, re.MULTILINE)) == 5


def test_doctor_prints_the_paths_of_text_in_a_nested_record(deployment):
    deployment.send_raw_record('{"uri": "a", "entries": [{"value": "足球比赛"}]}')
    output = deployment.run_cli("doctor", expect_success=False).stdout
    assert "text at entries.0.value, uri." in output


def poll_values(consumer):
    """Join the group if necessary, and return the values of one poll."""
    while consumer.needs_join:
        consumer.join_group()
    return consumer.poll(100).values


def send_and_consume(kafka, deployment):
    """Check that a producer and a group's consumer both work with the `kafka` settings."""
    deployment.send_raw_record(b"input")
    with closing(GroupConsumer(kafka)) as consumer, closing(Producer(kafka)) as producer:
        assert wait_until(lambda: poll_values(consumer)) == [b"input"]
        producer.send([OutgoingRecord(kafka.output_topic, b"output")])
        assert consumer.commit(consumer.pop_next_offsets())
    assert deployment.count_records(deployment.output_topic) == 1


def test_a_session_timeout_that_the_broker_rejects_is_named_and_not_retried(deployment):
    kafka = deployment.settings.kafka.model_copy(update={"session_timeout_seconds": 9999})
    with closing(GroupConsumer(kafka)) as consumer, pytest.raises(SluglineError) as raised:
        poll_values(consumer)
    assert "kafka.session_timeout_seconds" in str(raised.value)
    assert not isinstance(raised.value, ServiceUnavailableError)


def test_oauth_sessions_outlive_their_tokens(secured, deployment, monkeypatch):
    lifetime_seconds = 2
    token_server = managed_kafka.TokenServer("worker", PASSWORD, lifetime_seconds)
    overrides = (
        f"{LOGIN} kafka.bootstrap_servers={{host}}:{{OAUTH}} kafka.sasl_mechanism=OAUTHBEARER "
        f"kafka.oauth_token_url={token_server.url} kafka.oauth_extensions=cluster=a,pool=b"
    )
    settings = load_settings_from(
        monkeypatch, deployment.env | build_environment(secured, overrides)
    )
    kafka = settings.kafka
    with (
        managed_kafka.run_server(token_server),
        closing(GroupConsumer(kafka)) as consumer,
        closing(Producer(kafka)) as producer,
    ):
        sent_count, deadline = 0, time.monotonic() + 2 * lifetime_seconds
        while time.monotonic() < deadline:
            deployment.send_raw_record(b"input")
            assert wait_until(lambda: poll_values(consumer)) == [b"input"]
            producer.send([OutgoingRecord(kafka.output_topic, b"output")])
            sent_count += 1
        assert deployment.count_records(kafka.output_topic) == sent_count
        assert len(token_server.forms) >= 2
        monkeypatch.setenv("SLUGLINE_KAFKA__PASSWORD", f"not-{PASSWORD}")
        monkeypatch.delenv("SLUGLINE_KAFKA__PASSWORD_FILE")
        assert_doctor_reports(load_settings(), ["login"])


@pytest.fixture
def aws_environment(monkeypatch, tmp_path):
    """Give botocore made-up credentials, and no other source of them."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    credentials = managed_kafka.AWS_CREDENTIALS
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "absent"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "absent"),
        "BOTO_CONFIG": str(tmp_path / "absent"),
        "AWS_ACCESS_KEY_ID": credentials.access_key,
        "AWS_SECRET_ACCESS_KEY": credentials.secret_key,
        "AWS_SESSION_TOKEN": credentials.token,
        "AWS_REGION": managed_kafka.AWS_REGION,
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(msk_iam, "_get_session", cache(msk_iam.Session))


def open_proxy(secured, handler_class, keystore=None):
    ports = (secured.proxy_port, secured.kafka_ports["PROXIED"])
    return managed_kafka.run_server(managed_kafka.BrokerProxy(*ports, handler_class, keystore))


@pytest.mark.usefixtures("aws_environment")
def test_an_imitated_msk_accepts_the_iam_signature(secured, deployment, monkeypatch):
    overrides = f"{CA} kafka.bootstrap_servers={{host}}:{{proxy}} kafka.sasl_mechanism=AWS_MSK_IAM"
    settings = load_settings_from(
        monkeypatch, deployment.env | build_environment(secured, overrides)
    )
    with open_proxy(secured, managed_kafka.MskIamHandler, secured.directory / "keystore.pem"):
        send_and_consume(settings.kafka, deployment)
        monkeypatch.setattr("slugline.kafka.admin.cluster.BOOTSTRAP_TIMEOUT_SECONDS", 1)
        monkeypatch.setenv("SLUGLINE_KAFKA__AWS_REGION", "xx-other-1")
        assert_doctor_reports(load_settings(), ["login"])
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    msk_iam._get_session.cache_clear()
    with pytest.raises(BootstrapError, match="no AWS credentials"):
        list_advertised_addresses(settings.kafka)


def test_an_imitated_event_hubs_works_with_an_api_version(
    secured, deployment, ngram_model, monkeypatch
):
    overrides = "kafka.bootstrap_servers={host}:{proxy} kafka.api_version=2.8"
    deployment.env |= build_environment(secured, overrides)
    settings = load_settings_from(monkeypatch, deployment.env)
    deployment.send_headlines(make_headlines(8))
    with open_proxy(secured, managed_kafka.EventHubsHandler) as proxy:
        assert_doctor_reports(settings, [])
        assert "Relabelled 8 " in deployment.invoke_cli("relabel", ngram_model)
        # Four full batches, one for each partition, are just over the service's limit.
        records = [
            OutgoingRecord(deployment.dead_letter_topic, bytes(262_000), partition_hint=index)
            for index in range(8)
        ]
        with closing(Producer(settings.kafka)) as producer:
            producer.send(records)
        assert 262_000 < max(proxy.request_sizes) < 1_000_000

        with monkeypatch.context() as patch:
            patch.setattr(connection, "MAX_IDLE_MS", 200)
            with connection.open_admin_client(settings.kafka) as admin_client:
                wait_until(lambda: not proxy.connections)
                assert deployment.input_topic in admin_client.list_topics()

        monkeypatch.setenv("SLUGLINE_WORKER__EXACTLY_ONCE", "true")
        (finding,) = [finding for finding in run_checks(load_settings()) if finding.fault]
        assert "no transactions" in finding.detail
        monkeypatch.setattr("slugline.kafka.admin.cluster.BOOTSTRAP_TIMEOUT_SECONDS", 1)
        monkeypatch.delenv("SLUGLINE_KAFKA__API_VERSION")
        assert "kafka.api_version" in next(run_checks(load_settings())).detail
