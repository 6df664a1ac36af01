"""Checks of the connection to Kafka, and of the permissions that the services need there."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from slugline.errors import SluglineError
from slugline.kafka.admin import permissions
from slugline.kafka.admin.broker_version import require_safe_transactions
from slugline.kafka.admin.cluster import (
    BootstrapError,
    NoCredentialsError,
    describe_topic_storage,
    list_advertised_addresses,
)
from slugline.kafka.connection import create_tls_context
from slugline.kafka.inputs import list_input_topics
from slugline.operations.doctor.findings import CheckFailedError, Finding
from slugline.operations.doctor.network_checks import check_address, is_tls_server
from slugline.operations.doctor.record_checks import check_field_mapping, read_latest_records
from slugline.operations.doctor.storage_checks import check_compaction, check_replication
from slugline.registry.release_log import ReleaseLog
from slugline.registry.store import Store
from slugline.routing.required_topics import describe_routing_topics
from slugline.routing.router import TopicRouter
from slugline.settings import KafkaSettings, Settings
from slugline_schemas.manifest import ModelSpec

DEFAULT_PORT = 9092


def check_kafka(settings: Settings) -> Iterator[Finding]:
    """Check the connection, the permissions, the topics' storage and the latest input records."""
    kafka = settings.kafka
    broker_count = _check_connection(kafka)
    yield Finding("kafka", f"Connected by {kafka.protocol}. Brokers: {broker_count}.")
    model = _read_released_model(settings)
    input_topics = list_input_topics(settings)
    routing_topics = describe_routing_topics(settings, model)
    written_topics = [kafka.output_topic, kafka.dead_letter_topic, *routing_topics]
    if not input_topics:
        detail = f"No topic that this client may see matches {kafka.input_pattern}."
        yield Finding("kafka.input_pattern", f"{detail} Workers wait for one.", "topic")
    input_findings = list(_check_topics(kafka, input_topics, "READ"))
    yield from input_findings
    yield from _check_writing(kafka, written_topics)
    yield _check_group(kafka)
    if settings.worker.exactly_once:
        yield _check_transactions(kafka)
    yield _check_corrections_topic(kafka)
    if model:
        tables = TopicRouter.from_settings(settings, model).tables
        if description := tables.describe_unknown_keys():
            yield Finding("worker.labels", description, "settings")
    if not input_topics or any(finding.fault for finding in input_findings):
        return
    input_records = read_latest_records(kafka, input_topics)
    topics = [*input_topics, kafka.corrections_topic, *written_topics]
    for topic, storage in describe_topic_storage(kafka, topics).items():
        if storage.replica_count:
            yield from check_replication(topic, storage, broker_count)
        if topic in written_topics:
            yield from check_compaction(topic, storage, input_records)
    yield from check_field_mapping(settings, input_records)


def _check_connection(kafka: KafkaSettings) -> int:
    """Connect to each bootstrap server, authenticate, and connect to each advertised address.

    Returns the number of brokers.
    """
    tls_context = create_tls_context(kafka)
    # Behind a proxy, this host need not be able to reach any broker's address itself.
    is_direct = "proxy_url" not in kafka.client
    last_address = None
    if is_direct:
        for server in kafka.bootstrap_servers.split(","):
            last_address = _parse_address(server)
            check_address(*last_address, "Check kafka.bootstrap_servers.", tls_context)
    try:
        broker_addresses = list_advertised_addresses(kafka)
    except NoCredentialsError as error:
        raise CheckFailedError("login", str(error)) from None
    except BootstrapError as error:
        raise _diagnose_bootstrap_failure(kafka, last_address, str(error)) from None
    if is_direct:
        remedy = "A broker advertises this address: check its advertised.listeners."
        for host, port in broker_addresses:
            check_address(host, port, remedy, tls_context)
    return len(broker_addresses)


def _parse_address(server: str) -> tuple[str, int]:
    """Return the host and port of a bootstrap server written as `[SCHEME://]HOST[:PORT]`."""
    without_scheme = server.strip().rpartition("//")[2]
    parts = urlsplit(f"//{without_scheme}")
    return parts.hostname or "", parts.port or DEFAULT_PORT


def _diagnose_bootstrap_failure(
    kafka: KafkaSettings, address: tuple[str, int] | None, cause: str
) -> CheckFailedError:
    """Return the error for a broker that accepts connections but opens no session.

    `address` is a bootstrap server, or None behind a proxy.
    """
    if address and not kafka.protocol.endswith("SSL") and is_tls_server(*address):
        return CheckFailedError(
            "tls", "The broker requires TLS. Set kafka.ca_file or security_protocol."
        )
    # A service that does not know the newest request for API versions closes the connection.
    version_hint = ""
    if not (kafka.api_version or "Sasl" in cause):
        version_hint = " On Azure Event Hubs, set kafka.api_version."
    if kafka.sasl_mechanism == "AWS_MSK_IAM":
        remedy = "Check kafka.aws_region, and that the IAM policy allows kafka-cluster:Connect."
    elif kafka.sasl_mechanism == "OAUTHBEARER":
        remedy = "The token was issued: check kafka.oauth_scope and oauth_extensions."
    elif kafka.username:
        remedy = "Check kafka.username, password and sasl_mechanism."
    else:
        return CheckFailedError(
            "login",
            f"No session was opened ({cause}). If the broker requires a login, set "
            f"kafka.username.{version_hint}",
        )
    return CheckFailedError("login", f"Authentication failed ({cause}). {remedy}{version_hint}")


def _check_topics(kafka: KafkaSettings, topics: Sequence[str], operation: str) -> Iterator[Finding]:
    """Yield a finding for each of `topics`, on which workers need `operation`."""
    accesses = permissions.get_topic_access(kafka, [(topic, operation) for topic in topics])
    for topic, access in zip(topics, accesses, strict=True):
        if access == "missing":
            yield Finding(topic, "The topic does not exist. Run `slugline create-topics`.", "topic")
        elif access == "denied":
            yield Finding(topic, f"{operation} is not allowed on this topic. Add an ACL.", "rights")
        elif access == "allowed":
            yield Finding(topic, f"The topic exists, and {operation} is allowed.")
        else:
            yield Finding(topic, "The topic exists. The broker does not report its permissions.")


def _check_writing(kafka: KafkaSettings, topics: Sequence[str]) -> Iterator[Finding]:
    """Yield a finding for each of `topics`, and a fault if a producer cannot start."""
    findings = list(_check_topics(kafka, topics, "WRITE"))
    yield from findings
    # A client that may write to no topic is refused a producer id for that reason alone.
    can_write = any(not finding.fault for finding in findings)
    if not permissions.can_start_producer(kafka) and can_write:
        detail = "IDEMPOTENT_WRITE (on MSK, WriteDataIdempotently) is not allowed. Add an ACL."
        yield Finding("cluster", detail, "rights")


def _check_corrections_topic(kafka: KafkaSettings) -> Finding:
    """Return whether a trainer could read corrections. Workers need none, so it only warns."""
    (finding,) = _check_topics(kafka, [kafka.corrections_topic], "READ")
    if finding.fault:
        detail = f"{finding.detail} Only the trainer needs this, to read corrections."
        return Finding(finding.subject, detail, is_warning=True)
    return finding


def _check_group(kafka: KafkaSettings) -> Finding:
    """Return whether a worker could join its group, with its session timeout."""
    subject = f"group {kafka.worker_group}"
    if permissions.can_join_group(kafka, kafka.worker_group):
        return Finding(subject, "The group is accessible.")
    return Finding(subject, "READ is not allowed on this group. Add an ACL.", "rights")


def _check_transactions(kafka: KafkaSettings) -> Finding:
    """Return whether a worker could start transactions. Raises if the broker has no safe ones."""
    require_safe_transactions(kafka)
    if permissions.can_start_transactions(kafka):
        return Finding("transactions", "Transactions can be started.")
    detail = f"WRITE is not allowed on the transactional ids {kafka.group}.*. Add an ACL."
    return Finding("transactions", detail, "rights")


def _read_released_model(settings: Settings) -> ModelSpec | None:
    """Return the manifest of the latest release, or None if there is none."""
    with suppress(SluglineError):  # `check_store` reports it
        store = Store(settings.store.url)
        release = ReleaseLog(store, settings.deployment).read_latest_record()
        if release:
            manifest, _ = store.read_manifest(release.version)
            return manifest
    return None
