"""A worker on the store of release 0.1.0 keeps that release's messages, metrics and probes."""

import json
import time
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from tests.compatibility.fixtures import assert_contains, omit_keys, read_fixture

EXPECTED = read_fixture("deployment.json")
HEADLINE = '{"id": "a1", "title": "足球比赛冠军"}'
# Only the presence of these keys is compared.
VARIABLE_KEYS = ("classified_at", "failed_at", "detail")


def assert_records_match(restored, role, expected_records):
    restored.wait_until(lambda: len(restored.read_records(role)) >= len(expected_records))
    for record, expected in zip(restored.read_records(role), expected_records, strict=True):
        value = json.loads(record.value())
        assert value.keys() >= expected["value"].keys()
        origin = expected["value"]["origin"] | {"topic": restored.get_topic("input")}
        expected_value = omit_keys(expected["value"], *VARIABLE_KEYS) | {"origin": origin}
        assert_contains(value, expected_value, 0.001)
        assert_contains({key: data.decode() for key, data in record.headers()}, expected["headers"])


def fetch_text(port, path):
    with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
        return response.read().decode()


def assert_metrics_match(port):
    labels = {
        sample.name: sample.labels.keys()
        for family in text_string_to_metric_families(fetch_text(port, "/metrics"))
        for sample in family.samples
    }
    for name, expected_labels in read_fixture("contract.json")["metrics"].items():
        assert labels[name] >= set(expected_labels), name


def run_shadow(restored, version):
    """Returns the JSON output of `shadow`, and produces headlines until the command exits."""
    arguments = ("shadow", version, "--share", 1, "--seconds", 4, "--json")
    with restored.start_command(*arguments) as process:
        while process.poll() is None:
            restored.produce_values("input", [HEADLINE])
            time.sleep(0.2)
        return json.load(process.stdout)


def test_worker_keeps_the_messages_metrics_probes_and_shadow_output(restored):
    for role in ("INPUT", "OUTPUT", "DEAD_LETTER"):  # the other tests write to the recorded topics
        restored.environment[f"SLUGLINE_KAFKA__{role}_TOPIC"] += ".worker"
    restored.create_topics()
    restored.produce_values("input", [HEADLINE, "[]", '{"name": "股票银行"}'])
    first_version = EXPECTED["outputs"]["history"][-1]["version"]
    with restored.start_command("worker"):
        assert_records_match(restored, "output", [EXPECTED["result"]])
        assert_records_match(restored, "dead_letter", EXPECTED["dead_letters"])
        shadow = run_shadow(restored, first_version)
        [worker] = restored.run_json_command("status")["workers"]
        fetch_text(worker["http_port"], "/healthz")
        fetch_text(worker["http_port"], "/readyz")
        assert_metrics_match(worker["http_port"])
    assert_contains(shadow, {"version": first_version, "agreement": 1.0, "disagreements": []})
    assert shadow.keys() >= {"compared", "shed"}
    assert shadow["labels"]["sports"].keys() >= {"compared", "agreement", "instead"}
