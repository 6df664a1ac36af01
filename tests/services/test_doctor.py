"""What `doctor` finds in topics and records. test_secured.py covers connections and ACLs."""

import json

import pytest
from confluent_kafka.admin import NewTopic

from slugline.kafka.admin import broker_version
from slugline.operations.doctor import run_checks
from tests.support.deployment import wait_until


def list_faults(settings):
    return [finding for finding in run_checks(settings) if finding.fault]


def override_section(settings, section, **values):
    updated = getattr(settings, section).model_copy(update=values)
    return settings.model_copy(update={section: updated})


@pytest.mark.parametrize("setting", ["output_topic", "dead_letter_topic"])
def test_a_compacted_topic_is_a_fault_unless_the_input_has_keys(deployment, setting):
    topic = f"{deployment.group}.compacted"
    compacted = NewTopic(topic, 1, config={"cleanup.policy": "compact,delete"})
    deployment.admin.create_topics([compacted])[topic].result()
    settings = override_section(deployment.settings, "kafka", **{setting: topic})
    deployment.send_raw_record('{"title": "nba"}', key=b"key")
    wait_until(lambda: list_faults(settings) == [], 10)
    deployment.send_raw_record('{"title": "nba"}')
    (finding,) = list_faults(settings)
    assert (finding.subject, finding.fault) == (topic, "topic")
    assert "cleanup.policy" in finding.detail


def test_rejected_records_are_grouped_by_reason(deployment):
    for size in (2000, 3000, 4000):
        deployment.send_raw_record(json.dumps({"id": "x" * size, "title": "nba"}))
    deployment.send_raw_record("[]")
    summaries = [finding.detail.split(" would")[0] for finding in list_faults(deployment.settings)]
    assert summaries == ["3 of the latest 4", "1 of the latest 4"]


def test_exactly_once_is_a_fault_on_a_broker_whose_transactions_can_hang(deployment, monkeypatch):
    settings = override_section(deployment.settings, "worker", exactly_once=True)
    assert list_faults(settings) == []
    # The local broker reports 29, so this also shows that its real report is read.
    monkeypatch.setattr(broker_version, "AFFECTED_METADATA_VERSIONS", [29])
    (finding,) = list_faults(settings)
    assert "KAFKA-20734" in finding.detail
    assert list_faults(override_section(settings, "kafka", trust_broker_transactions=True)) == []
