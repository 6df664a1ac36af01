"""Several input topics, as a list or a pattern, against a real broker."""

import json
from contextlib import closing

import pytest
from confluent_kafka.admin import NewTopic
from kafka.record.default_records import DefaultRecordBatch

from slugline.kafka.consumer import GroupConsumer, corrupt_partitions
from slugline.kafka.dead_letters import InvalidRecordError, build_dead_letter
from slugline.kafka.records import Record
from slugline.kafka.topic_reader import TopicReader
from tests.support.deployment import wait_until


def create_topics(deployment, *suffixes):
    """Create a topic of one partition for each of `suffixes`, and return their names."""
    names = [f"{deployment.group}.{suffix}" for suffix in suffixes]
    for future in deployment.admin.create_topics([NewTopic(name, 1) for name in names]).values():
        future.result()
    return names


def send_values(deployment, topic, *values):
    for value in values:
        deployment.producer.produce(topic, value, partition=0)
        assert deployment.producer.flush(30) == 0


def send_headline(deployment, topic, headline_id):
    send_values(deployment, topic, json.dumps({"id": headline_id, "title": "足球"}))


def read_origins(deployment):
    """Return the id and the input topic of each committed result, sorted."""
    with closing(TopicReader(deployment.settings.kafka, deployment.output_topic)) as reader:
        results = [json.loads(record.value) for record in reader.read_records(reader.offset_ranges)]
    return sorted((result["id"], result["origin"]["topic"]) for result in results)


@pytest.mark.parametrize("exactly_once", [False, True], ids=["at least once", "exactly once"])
def test_a_pattern_follows_new_and_recreated_topics_and_never_reads_the_outputs(
    deployment, ngram_model, exactly_once
):
    deployment.promote_checkpoint(ngram_model)
    deployment.delete_topic(deployment.input_topic)
    deployment.env["SLUGLINE_KAFKA__INPUT_PATTERN"] = rf"{deployment.group}\..*"
    worker = deployment.start_service(
        "worker", worker__exactly_once=exactly_once, kafka__client__metadata_max_age_ms=200
    ).wait_until_ready()
    first, second = create_topics(deployment, "first", "second")
    send_headline(deployment, first, "a")
    send_headline(deployment, second, "b")
    send_values(deployment, second, "[]")
    expected = [("a", first), ("b", second)]
    wait_until(lambda: read_origins(deployment) == expected)
    wait_until(lambda: deployment.count_records(deployment.dead_letter_topic))
    state = deployment.registry.deployment_state
    wait_until(lambda: list(state.list_workers()[0].input_topics) == [first, second])

    deployment.delete_topic(first)
    send_headline(deployment, second, "c")
    expected.append(("c", second))
    wait_until(lambda: read_origins(deployment) == expected)
    create_topics(deployment, "first")
    send_headline(deployment, first, "d")
    expected.append(("d", first))
    wait_until(lambda: read_origins(deployment) == expected)
    assert worker.terminate_and_wait() == 0
    assert read_origins(deployment) == expected


def test_members_share_a_list_of_topics_with_one_partition_each(deployment):
    topics = create_topics(deployment, "first", "second")
    kafka = deployment.settings.kafka.model_copy(update={"input_topic": ",".join(topics)})
    with closing(GroupConsumer(kafka)) as first, closing(GroupConsumer(kafka)) as second:

        def get_assignments():
            for consumer in (first, second):
                if consumer.needs_join:
                    consumer.join_group()
            return sorted([first.assigned_partitions, second.assigned_partitions])

        wait_until(lambda: get_assignments() == [[(topics[0], 0)], [(topics[1], 0)]])


def test_the_commands_cover_every_topic_of_a_list(deployment, ngram_model, tmp_path):
    first, second = (f"{deployment.group}.{suffix}" for suffix in ("first", "second"))
    deployment.env["SLUGLINE_KAFKA__INPUT_TOPIC"] = f"{first}, {second}"

    def run_command(*arguments, **options):
        return json.loads(deployment.invoke_cli(*arguments, "--json", **options))

    assert run_command("create-topics", "--partitions", 1)["created"] == [first, second]
    path = tmp_path / "rows.jsonl"
    path.write_text('{"id": "a", "title": "足球"}\n')
    assert run_command("feed", path)["topic"] == first
    assert run_command("feed", path, "--topic", second)["sent"] == 1
    assert "--topic" in run_command("feed", path, "--topic", "other", expect_success=False)["error"]
    subjects = [finding["subject"] for finding in run_command("doctor")["findings"]]
    assert {first, second} <= set(subjects)

    assert run_command("relabel", ngram_model, "--topic", second)["relabelled"] == 1
    counts = run_command("relabel", ngram_model)
    assert (counts["relabelled"], counts["done_before"]) == (1, 1)
    assert read_origins(deployment) == [("a", first), ("a", second)]
    outcome = run_command("relabel", ngram_model, "--offsets", "0-0", expect_success=False)
    assert "--topic" in outcome["error"]

    for topic in (first, second, "another.deployment"):
        error = InvalidRecordError("not_json", "test")
        record = Record(topic, 0, 0, 0, None, topic.encode())
        send_values(
            deployment, deployment.dead_letter_topic, build_dead_letter(record, error, "").value
        )
    assert [run_command("replay")["sent"] for _ in range(2)] == [2, 0]
    for topic in (first, second):
        with closing(TopicReader(deployment.settings.kafka, topic)) as reader:
            assert list(reader.read_records(reader.offset_ranges))[-1].value == topic.encode()


def test_feed_fails_on_an_oversized_row_and_sends_the_others_whole(deployment, tmp_path):
    rows = [{"id": "1", "title": "a", "html": "x" * 900_000}, {"id": "2", "title": "b", "n": 1}]
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    outcome = json.loads(deployment.invoke_cli("feed", path, "--json", expect_success=False))
    assert "900,000 bytes were not sent: 1" in outcome["error"]
    assert deployment.read_values(deployment.input_topic, 1) == rows[1:]


def test_a_corrupt_batch_stalls_only_its_partition_and_is_never_skipped(deployment, monkeypatch):
    damaged, intact = create_topics(deployment, "damaged", "intact")
    send_values(deployment, damaged, b"before", b"corrupt", b"after")
    validate_crc = DefaultRecordBatch.validate_crc
    monkeypatch.setattr(corrupt_partitions, "RETRY_INTERVAL_SECONDS", 0.1)
    kafka = deployment.settings.kafka.model_copy(update={"input_topic": f"{damaged},{intact}"})
    values = []

    def poll_until(count):
        def has_count():
            if consumer.needs_join:
                consumer.join_group()
            values.extend(consumer.poll(10).values)
            return len(values) >= count

        wait_until(has_count)

    with closing(GroupConsumer(kafka)) as consumer:
        with monkeypatch.context() as patch:
            patch.setattr(
                DefaultRecordBatch,
                "validate_crc",
                lambda batch: batch.base_offset != 1 and validate_crc(batch),
            )
            poll_until(1)
            send_values(deployment, intact, b"other")
            poll_until(2)
            assert f"topic {damaged}, partition 0, offset 1" in consumer.stall_reason
            assert consumer.pop_next_offsets()[damaged, 0] == 1
        poll_until(4)
        consumer.poll(10)
        assert consumer.stall_reason is None
    assert values == [b"before", b"other", b"corrupt", b"after"]
