"""conda-forge's Prometheus has no promtool, so promtool's cases are sent to the server itself."""

import collections
import re
import struct
from pathlib import Path

import pytest
import requests
import snappy
import yaml

CASES = yaml.safe_load(Path(__file__).with_name("alerts.promtool.yaml").read_text())["tests"]


def parse_seconds(minutes):
    return 60 * int(minutes.removesuffix("m"))


def encode_varint(number):
    return (
        bytes([number])
        if number < 128
        else bytes([number % 128 + 128]) + encode_varint(number >> 7)
    )


def encode_field(number, content):
    return encode_varint(number << 3 | 2) + encode_varint(len(content)) + content


def encode_time_series(series, values):
    """Return Prometheus's protobuf message for promtool's notation: `5+2x3` is 5, 7, 9, 11."""
    labels = [("__name__", series.partition("{")[0]), *re.findall(r'(\w+)="(.*?)"', series)]
    parts = [
        encode_field(1, encode_field(1, n.encode()) + encode_field(2, v.encode()))
        for n, v in sorted(labels)
    ]
    runs = [re.fullmatch(r"([\d.]+)(\+\d+)?x(\d+)", run).groups("0") for run in values.split()]
    samples = [
        float(start) + int(step) * n for start, step, count in runs for n in range(int(count) + 1)
    ]
    for minute, sample in enumerate(samples):
        parts.append(
            encode_field(2, struct.pack("<BdB", 9, sample, 16) + encode_varint(60_000 * minute))
        )
    return encode_field(1, b"".join(parts))


def get_expected_counts(check):
    return {item["labels"].split('"')[1]: item["value"] for item in check.get("exp_samples", [])}


def count_firing_alerts(prometheus, alerts, now):
    """An alert fires for item series that its expression gave in every minute of its `for`."""
    counts = collections.Counter()
    for alert in alerts:
        pending_seconds = parse_seconds(alert["for"])
        span = {"start": max(0, now - pending_seconds), "end": now, "step": 60}
        for series in prometheus.request_api("query_range", query=alert["expr"], **span)["result"]:
            counts[alert["alert"]] += len(series["values"]) > pending_seconds // 60
    return +counts


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_only_the_expected_alerts_fire(case, alerts, start_prometheus):
    prometheus = start_prometheus({})
    message = b"".join(encode_time_series(**series) for series in case["input_series"])
    requests.post(f"{prometheus.url}/write", snappy.compress(message)).raise_for_status()
    for check in case["promql_expr_test"]:
        assert count_firing_alerts(
            prometheus, alerts, parse_seconds(check["eval_time"])
        ) == get_expected_counts(check)


def test_every_alert_has_a_case_and_a_runbook_entry(alerts, deploy_directory):
    names = [alert["alert"] for alert in alerts]
    checks = [check for case in CASES for check in case["promql_expr_test"]]
    assert {name for check in checks for name in get_expected_counts(check)} == set(names)
    runbook = (deploy_directory.parent / "docs/operations/runbook.md").read_text()
    assert re.findall(r"^## (Slugline\w+)$", runbook, re.MULTILINE) == names
    links = [alert["annotations"]["runbook"] for alert in alerts]
    assert links == [f"docs/operations/runbook.md#{name.lower()}" for name in names]
