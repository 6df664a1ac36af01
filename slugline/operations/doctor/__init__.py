"""`slugline doctor`: finding which of a deployment's dependencies is at fault.

The checks commit no offset and produce no record. What they write to Redis and to the store is
apart from the deployment's state, and is deleted afterwards.
"""

from collections.abc import Callable, Iterator

from slugline.errors import SluglineError, describe_error
from slugline.operations.doctor.findings import CheckFailedError, FaultKind, Finding
from slugline.operations.doctor.host_checks import check_cache, check_device
from slugline.operations.doctor.kafka_checks import check_kafka
from slugline.operations.doctor.record_checks import check_schema_registry
from slugline.operations.doctor.redis_checks import check_redis
from slugline.operations.doctor.store_checks import check_matching_store, check_store
from slugline.settings import Settings

# For each subject: its check, and the kind of fault to report for an error that has no kind.
CHECKS: dict[str, tuple[Callable[[Settings], Iterator[Finding]], FaultKind]] = {
    "kafka": (check_kafka, "settings"),
    "schema registry": (check_schema_registry, "settings"),
    "redis": (check_redis, "settings"),
    "store": (check_store, "store"),
    "release": (check_matching_store, "store"),
    "cache": (check_cache, "store"),
    "device": (check_device, "device"),
}


def run_checks(settings: Settings) -> Iterator[Finding]:
    """Run every check in `CHECKS`, and yield its findings. Blocks on the network.

    A subject's check stops at its first error, which its later steps would only repeat.
    """
    for subject, (check, default_kind) in CHECKS.items():
        try:
            yield from check(settings)
        except CheckFailedError as error:
            yield Finding(subject, str(error), error.kind)
        except (SluglineError, OSError) as error:
            yield Finding(subject, describe_error(error), default_kind)
