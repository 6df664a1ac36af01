"""A consumer group's committed offsets, read and written from outside the group."""

from collections.abc import Sequence
from contextlib import closing, suppress

import structlog
from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.errors import (
    GroupAuthorizationFailedError,
    NoError,
    UnknownMemberIdError,
)

from slugline.errors import SluglineError
from slugline.kafka.connection import open_admin_client, retry_transient_errors
from slugline.kafka.offsets import NextOffsets
from slugline.kafka.topic_reader import TopicReader
from slugline.settings import KafkaSettings
from slugline_schemas.results import parse_result

SAMPLED_RESULTS_PER_PARTITION = 100

log = structlog.get_logger()


def inherit_worker_offsets(settings: KafkaSettings, input_topics: Sequence[str]) -> None:
    """Call `inherit_offsets` for the workers' group. Call it before any worker joins that group."""
    if settings.worker_group == settings.group:
        return
    with closing(TopicReader(settings, settings.output_topic)) as reader:
        if len(input_topics) > 1:  # release 0.1.0 read one topic, which its results name
            consumed_topics = _find_origin_topics(reader)
        else:
            has_results = any(offsets.stop for offsets in reader.offset_ranges.values())
            consumed_topics = set(input_topics) if has_results else set()
    for topic in input_topics:
        inherit_offsets(settings, topic, has_consumed=topic in consumed_topics)


def inherit_offsets(
    settings: KafkaSettings, topic: str, *, has_consumed: bool, group_suffix: str = ""
) -> None:
    """Start `settings.worker_group` where release 0.1.0 stopped reading `topic`, once.

    That release used `settings.group` for every output topic, so its offsets may be another
    deployment's. They are copied only if this deployment `has_consumed` the topic before; otherwise
    the new group starts at the beginning. `group_suffix` is appended to both groups' names.

    Blocks on the broker. Raises `SluglineError` if it fails, or denies access to the new group.
    """
    old_group, new_group = settings.group + group_suffix, settings.worker_group + group_suffix
    if new_group == old_group:
        return
    with open_admin_client(settings) as admin_client:
        try:
            if _read_offsets(admin_client, new_group, topic):
                return
        except GroupAuthorizationFailedError:
            raise SluglineError(
                f"READ is not allowed on the consumer group {new_group}. Add an ACL, or set "
                f"kafka.group to a group that no other deployment uses, such as {settings.group}."
            ) from None
        try:
            old_offsets = _read_offsets(admin_client, old_group, topic)
        except GroupAuthorizationFailedError:
            return  # so this client never was a member
        # Only 0.1.0 commits without metadata.
        if all(commit.metadata for commit in old_offsets.values()):
            return
        # The decision is committed in both cases, as `has_consumed` is about to become true.
        with closing(TopicReader(settings, topic)) as reader:
            offsets = {
                TopicPartition(topic, partition): held_offsets.start
                for partition, held_offsets in reader.offset_ranges.items()
            }
        if has_consumed:
            offsets |= {partition: commit.offset for partition, commit in old_offsets.items()}
        try:
            commit_offsets(admin_client, new_group, offsets)
        except UnknownMemberIdError:
            return  # another process has done the same, and has joined the group
    if has_consumed:
        log.info("Copied the committed offsets", from_group=old_group, to_group=new_group)


@retry_transient_errors
def commit_offsets(admin_client: KafkaAdminClient, group: str, next_offsets: NextOffsets) -> None:
    """Commit `next_offsets` for a `group` that has no members, or raise `KafkaError`."""
    offsets = {partition: OffsetAndMetadata(offset) for partition, offset in next_offsets.items()}
    for error_class in admin_client.alter_group_offsets(group, offsets).values():
        if error_class is not NoError:
            raise error_class(f"cannot commit the offsets of group {group}")


def read_worker_lag(settings: KafkaSettings) -> int:
    """Return the number of records after the commits of the workers' group; 0 if it has none.

    Blocks on the broker, and raises `ServiceUnavailableError` if it fails.
    """
    group = settings.worker_group
    with open_admin_client(settings) as admin_client:
        commits = retry_transient_errors(admin_client.list_group_offsets)(group)[group]
    record_count = 0
    for topic in {partition.topic for partition in commits}:
        with closing(TopicReader(settings, topic)) as reader:
            for partition, held_offsets in reader.offset_ranges.items():
                if commit := commits.get(TopicPartition(topic, partition)):
                    record_count += len(held_offsets[max(0, commit.offset - held_offsets.start) :])
    return record_count


def _find_origin_topics(output_reader: TopicReader) -> set[str]:
    """Return the input topics of the latest results in each partition of the output topic."""
    latest_ranges = {
        partition: offsets[-SAMPLED_RESULTS_PER_PARTITION:]
        for partition, offsets in output_reader.offset_ranges.items()
    }
    topics = set()
    for record in output_reader.read_records(latest_ranges):
        with suppress(KeyError, TypeError):  # another producer's record
            topics.add((parse_result(record.value) or {})["origin"]["topic"])
    return topics


@retry_transient_errors
def _read_offsets(
    admin_client: KafkaAdminClient, group: str, topic: str
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Return the commit of `group` in each partition of `topic` that has one."""
    return {
        partition: commit
        for partition, commit in admin_client.list_group_offsets(group)[group].items()
        if partition.topic == topic and commit.offset >= 0
    }
