"""Checks of Redis, which run the services' own operations on temporary keys."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from slugline.errors import ServiceUnavailableError
from slugline.notifications.outbox import Outbox
from slugline.operations.doctor.findings import CheckFailedError, FaultKind, Finding
from slugline.operations.doctor.network_checks import check_address
from slugline.registry.connection import RedisConnection, RedisFailure, RedisUnavailableError
from slugline.registry.deployment_state import DeploymentState
from slugline.registry.redis_jobs import SCAN_BATCH_SIZE, RedisJobs
from slugline.registry.redis_topology import TIMEOUT_SECONDS
from slugline.registry.release_log import build_promotion
from slugline.registry.review_state import ReviewState
from slugline.registry.store import Store
from slugline.settings import Settings
from slugline_schemas.events import Event
from slugline_schemas.fields import generate_id, get_utc_now
from slugline_schemas.workers import Heartbeat, ShadowRequest

PLACEHOLDER_VERSION = "20000101-00000000"
PLACEHOLDER_DIGEST = "0" * 64
PLACEHOLDER_HEARTBEAT = Heartbeat(
    id="doctor",
    version=None,
    engine=None,
    refused_generation=None,
    error=None,
    ready=False,
    http_port=0,
)
# For each kind of failure on an open port: the fault to report, and its remedy.
FAULTS: dict[RedisFailure, tuple[FaultKind, str]] = {
    "connection": (
        "tls",
        "Check the scheme of redis.url (rediss:// or redis://), redis.ca_file and redis.cert_file, "
        "and that this host can reach the addresses that a cluster or a Sentinel announces.",
    ),
    "login": ("login", "Check redis.username and redis.password."),
    "rights": ("rights", "Allow it in the user's ACL."),
    "settings": ("settings", "Check that redis.url leads to a primary that accepts writes."),
}


def check_redis(settings: Settings) -> Iterator[Finding]:
    """Check that Redis is reachable, runs the services' commands, and evicts none of their keys."""
    connection = RedisConnection(settings)
    yield from _check_addresses(connection.topology.addresses)
    temporary_deployment = f"{settings.deployment}:doctor:{generate_id()}"
    probe = RedisConnection(settings.model_copy(update={"deployment": temporary_deployment}))
    try:
        with _delete_keys_afterwards(probe):
            _run_deployment_operations(probe)
            _run_review_operations(probe)
            if settings.notifications.webhook_url:
                _run_notification_operations(probe)
    except RedisUnavailableError as error:
        fault, remedy = FAULTS[error.kind]
        raise CheckFailedError(fault, f"A command failed ({error.cause}). {remedy}") from None
    server = "a cluster" if probe.is_cluster else "a primary"
    yield Finding("redis", f"Connected to {server}, which runs the services' commands.")
    yield from _check_eviction_policy(connection)


def _check_addresses(addresses: list[tuple[str, int]]) -> Iterator[Finding]:
    """Yield a warning for each unreachable address, or raise `CheckFailedError` if all are."""
    errors = []
    for host, port in addresses:
        try:
            check_address(host, port, "Check redis.url.")
        except CheckFailedError as error:
            errors.append(error)
    if errors and len(errors) == len(addresses):
        raise errors[0]
    for cause in errors:
        yield Finding("redis", str(cause), is_warning=True)


@contextmanager
def _delete_keys_afterwards(probe: RedisConnection) -> Iterator[None]:
    """Delete the keys of `probe` after the block, which runs only if DEL and SCAN are allowed."""
    with probe.open_client() as client:
        client.delete(probe.build_key("absent"))
    RedisJobs(probe).list_states()
    try:
        yield
    finally:
        with suppress(ServiceUnavailableError), probe.open_client() as client:
            for key in client.scan_iter(probe.build_key("*"), count=SCAN_BATCH_SIZE):
                client.delete(key)


def _run_deployment_operations(probe: RedisConnection) -> None:
    """Use Redis as releases, heartbeats, shadows and the migration of jobs do."""
    state = DeploymentState(probe)
    try:
        state.receive_notification(TIMEOUT_SECONDS)  # the reply to SUBSCRIBE
    finally:
        state.close_subscription()
    version, digest = PLACEHOLDER_VERSION, PLACEHOLDER_DIGEST
    state.replace_desired_release(b"", build_promotion(version, digest, after=None, by="doctor"))
    state.send_heartbeat(PLACEHOLDER_HEARTBEAT)
    state.list_workers()
    state.renew_shadow_request(
        ShadowRequest(version=version, digest=digest, id=generate_id(), share=0, by="doctor")
    )
    RedisJobs(probe).remove_entry(b"0-1")
    with probe.open_client() as client:  # a heartbeat does this only after another has expired
        client.srem(probe.build_key("workers"), "expired")


def _run_review_operations(probe: RedisConnection) -> None:
    """Claim and release two items, as the console does. This reads nothing from the store."""
    review_state = ReviewState(Store("memory://"), probe, "doctor")
    names = ["first", "second"]
    review_state.claim_names(names, "doctor", ttl_seconds=1, max_count=len(names))
    review_state.release_names(names, "doctor")


def _run_notification_operations(probe: RedisConnection) -> None:
    """Queue, claim and remove an event, in a queue that no dispatcher reads."""
    outbox = Outbox(probe)
    event = Event(
        id="0" * 32,
        type="release.promoted",
        timestamp=get_utc_now(),
        deployment="doctor",
        text="",
        data={},
    )
    outbox.add_event(event, "doctor", ttl_seconds=1)
    outbox.remove_entry(outbox.claim_entry() or b"")
    outbox.count_entries()


def _check_eviction_policy(connection: RedisConnection) -> Iterator[Finding]:
    """Yield a finding if Redis may evict keys that have no TTL. INFO may be denied by the ACL."""
    try:
        with connection.open_client() as client:
            policy = client.info("memory").get("maxmemory_policy", "")
    except ServiceUnavailableError:
        return
    if not policy.startswith("allkeys"):
        return
    cause = f"maxmemory-policy is {policy}, so a full Redis can evict"
    remedy = "Set it to noeviction."
    if job_count := len(RedisJobs(connection).read_stream()):
        detail = f"{cause} the {job_count} jobs that release 0.1.0 queued. {remedy}"
        yield Finding("redis", detail, "settings")
    else:
        detail = f"{cause} the list of workers, on which `status` and `--wait` rely. {remedy}"
        yield Finding("redis", detail, is_warning=True)
