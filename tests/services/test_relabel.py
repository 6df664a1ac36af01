"""`slugline relabel`, and `replay` without transactions, against a real broker."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from slugline.kafka.admin import broker_version
from slugline.kafka.topic_reader import TopicReader
from slugline.kafka.topics import get_label_topic
from slugline_schemas.reviews import ReviewEvent, ReviewItem
from tests.support.deployment import wait_until
from tests.support.news import make_headlines

BASE_TIME = int(time.time()) - 7200


def format_time(seconds_after_base):
    return datetime.fromtimestamp(BASE_TIME + seconds_after_base, UTC).isoformat()


def read_relabelled_results(deployment, topic=None):
    """Return the committed results marked `relabelled` in `topic`, or else the output topic."""
    topic = topic or deployment.output_topic
    with closing(TopicReader(deployment.settings.kafka, topic)) as reader:
        values = [record.value for record in reader.read_records(reader.offset_ranges)]
    results = [json.loads(value) for value in values if value.startswith(b"{")]
    return [result for result in results if result.get("relabelled")]


def read_relabelled_ids(deployment):
    return sorted(int(result["id"]) for result in read_relabelled_results(deployment))


def test_written_by_selects_a_versions_results_whatever_their_timestamps(
    deployment, ngram_model, two_label_model
):
    def send_old_headlines(count):
        for index in range(deployment.sent_count, deployment.sent_count + count):
            value = json.dumps({"id": index, "title": "足球"})
            deployment.send_raw_record(value, timestamp=1000 * (BASE_TIME - 86_400 * (index % 3)))
        deployment.sent_count += count
        return deployment.wait_for_all_results()

    def promote_and_wait(model):
        version = deployment.promote_checkpoint(model).version
        wait_until(lambda: worker.find_log_events("Serving")[-1]["version"] == version)
        return version

    good_version = deployment.promote_checkpoint(ngram_model).version
    worker = deployment.start_service("worker")
    send_old_headlines(10)
    bad_version = promote_and_wait(two_label_model)
    send_old_headlines(30)
    promote_and_wait(ngram_model)
    origins = {result["id"]: result["origin"] for result in send_old_headlines(10)}
    deployment.producer.produce(deployment.output_topic, b"another producer's record")
    deployment.producer.flush()

    arguments = ("relabel", good_version, "--written-by", bad_version)
    assert "Relabelled 30 " in deployment.invoke_cli(*arguments)
    assert read_relabelled_ids(deployment) == list(range(10, 40))
    for result in read_relabelled_results(deployment):
        assert (result["model_version"], result["origin"]) == (good_version, origins[result["id"]])
    assert "Relabelled 0 " in deployment.invoke_cli(*arguments, "--again")


def test_the_latest_result_counts_in_any_output_partition_and_an_editors_label_is_kept(
    deployment, ngram_model
):
    bad, good = "20270101-aaaaaaaa", "20270101-bbbbbbbb"
    deployment.send_headlines(make_headlines(5), partition_count=1)
    # Each input's results, oldest first, as (output partition, version, other fields).
    histories = [
        [(3, bad, {}), (0, good, {})],
        [(3, good, {}), (0, bad, {})],
        [(0, good, {}), (3, bad, {})],
        [(3, bad, {}), (0, bad, {"corrected": True})],
        [(3, bad, {"corrected": True}), (0, bad, {"corrected": False})],
    ]
    for offset, history in enumerate(histories):
        origin = {"topic": deployment.input_topic, "partition": 0, "offset": offset}
        for index, (partition, version, fields) in enumerate(history):
            value = json.dumps({"label": "a", "model_version": version, "origin": origin} | fields)
            deployment.producer.produce(
                deployment.output_topic,
                value,
                partition=partition,
                timestamp=1000 * BASE_TIME + index,
            )
    deployment.producer.flush()
    deployment.invoke_cli("relabel", ngram_model, "--written-by", bad)
    assert read_relabelled_ids(deployment) == [1, 2, 4]
    item = ReviewItem(title="a", labels=["a"])
    event = ReviewEvent(action="decide", id="0" * 12, item=item, by="editor")
    deployment.registry.review_state.events.append_record(event)
    counts = json.loads(deployment.invoke_cli("relabel", ngram_model, "--json"))
    assert (counts["relabelled"], counts["corrected"]) == (4, 1)


def test_no_transaction_is_opened_on_a_broker_where_it_could_hang(
    deployment, ngram_model, monkeypatch
):
    monkeypatch.setattr(broker_version, "_read_max_metadata_version", lambda _: 33)
    version = deployment.promote_checkpoint(ngram_model).version
    deployment.send_headlines(make_headlines(20))
    worker = deployment.start_service("worker", worker__text_field="absent")
    deployment.read_values(deployment.dead_letter_topic, 20)
    assert worker.terminate_and_wait() == 0
    for expected_count in (20, 0):
        assert f"Relabelled {expected_count} " in deployment.invoke_cli("relabel", version)
    for expected_count in (20, 0):
        assert f"Sent {expected_count} " in deployment.invoke_cli("replay")
    # A transaction's marker would take an offset of its own.
    assert deployment.count_records(deployment.output_topic) == 20
    assert deployment.count_records(deployment.input_topic) == 40


def test_results_are_replaced_and_the_workers_offsets_are_unchanged(
    deployment, ngram_model, two_label_model
):
    version = deployment.publish_checkpoint(ngram_model)
    deployment.promote_checkpoint(two_label_model)
    worker = deployment.start_service("worker")
    rows = make_headlines(200)
    deployment.send_headlines(rows)
    deployment.send_raw_record(b"[]")
    origins = {result["id"]: result["origin"] for result in deployment.wait_for_all_results()}
    wait_until(lambda: deployment.count_committed() == 201)
    assert worker.terminate_and_wait() == 0
    deployment.send_headlines(rows[:20])

    output = deployment.invoke_cli("relabel", version)
    assert "Relabelled 220 headlines" in output
    assert "Skipped 1" in output
    results = {result["id"]: result for result in read_relabelled_results(deployment)}
    assert {result["model_version"] for result in results.values()} == {version}
    assert {headline_id: results[headline_id]["origin"] for headline_id in origins} == origins
    labels = [results[str(index)]["label"] for index in range(200)]
    assert labels == [row.labels[0] for row in rows]
    assert deployment.count_committed() == 201
    assert deployment.count_records(deployment.dead_letter_topic) == 1
    assert "Relabelled 0 " in deployment.invoke_cli("relabel", version)
    assert "Relabelled 220 " in deployment.invoke_cli("relabel", version, "--again")


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        (["--since", format_time(20), "--until", format_time(40)], [2, 3, 7]),
        (["--since", format_time(7100)], []),
        (["--offsets", "0:1-2", "--offsets", "1:3-"], [2, 4, 7]),
        (["--offsets", "-0"], [0, 1]),
    ],
    ids=["time range", "empty time range", "offsets by partition", "offsets in every partition"],
)
def test_only_the_range_is_relabelled_even_if_timestamps_are_out_of_order(
    deployment, ngram_model, options, expected_ids
):
    for index, seconds_after_base in enumerate([0, 10, 20, 30, 40, 7000, 5, 25]):
        value = json.dumps({"id": index, "title": "足球"})
        timestamp_ms = 1000 * (BASE_TIME + seconds_after_base)
        deployment.send_raw_record(value, partition=index % 2, timestamp=timestamp_ms)
    env = {"SLUGLINE_KAFKA__OUTPUT_TOPIC": "elsewhere"}
    deployment.invoke_cli(
        "relabel", ngram_model, *options, "--to", deployment.output_topic, env=env
    )
    assert read_relabelled_ids(deployment) == expected_ids


def test_label_topics_get_confident_results_only_with_the_workers_output_topic(
    deployment, ngram_model
):
    output_topic = deployment.output_topic
    deployment.env["SLUGLINE_WORKER__LABEL_TOPICS"] = "true"
    deployment.send_headlines(make_headlines(50))
    env = {"SLUGLINE_KAFKA__OUTPUT_TOPIC": "elsewhere"}
    deployment.invoke_cli("relabel", ngram_model, "--to", output_topic, "--offsets", "0-0", env=env)
    topics = deployment.admin.list_topics().topics
    assert not [name for name in topics if name.startswith(("elsewhere", f"{output_topic}."))]

    deployment.invoke_cli("relabel", ngram_model, "--offsets", "1-")
    expected = [
        result
        for result in read_relabelled_results(deployment)
        if result["origin"]["offset"] > 0
        and result["label"] == "sports"
        and not result["uncertain"]
    ]
    actual = read_relabelled_results(deployment, get_label_topic(output_topic, "sports"))
    assert expected
    assert sorted(actual, key=str) == sorted(expected, key=str)


def test_a_run_obeys_its_rate_limit_and_resumes_after_a_kill_with_no_duplicate(
    deployment, ngram_model
):
    version = deployment.publish_checkpoint(ngram_model)
    deployment.send_headlines(make_headlines(2000))
    start_time = time.monotonic()
    process = deployment.start_service("relabel", version, "--rate", "50")
    wait_until(lambda: deployment.count_records(deployment.output_topic) > 60)
    process.kill()
    assert len(read_relabelled_ids(deployment)) <= 50 * (time.monotonic() - start_time) + 10
    assert "earlier run" in deployment.invoke_cli("relabel", version)
    assert read_relabelled_ids(deployment) == list(range(2000))


def test_invalid_options_give_specific_errors(deployment, ngram_model):
    for options, expected_message in [
        (["--to", deployment.input_topic], "not a topic for results"),
        (["--to", "absent"], "no topic absent"),
        (["--since", "yesterday"], "2027-01-02T08:00"),
        (["--since", format_time(9), "--until", format_time(1)], "Swap them"),
        (["--offsets", "9:1-2"], "Partition 9"),
        (["--written-by", "bad"], "slugline history"),
        (["--offsets", "5"], "100-199"),
        (["--offsets", "200-100"], "100-199"),
    ]:
        result = deployment.run_cli("relabel", ngram_model, *options, expect_success=False)
        assert expected_message in result.stderr
