"""The window of recent results."""

import json

from slugline.kafka.records import Record
from slugline.kafka.tail import trim_backlog
from slugline.web.console.recent_results import (
    MAX_RECENT_RESULTS,
    RecentResults,
    build_recent_results,
)
from tests.support.console import build_recent_result, build_result_fields


def test_plain_and_enriched_results_are_read_and_other_records_are_ignored():
    result = build_result_fields()
    values = [
        result,
        {"title": "Other", "slugline": result | {"corrected": False}},
        result | {"confidence": "high"},
        result | {"title": " "},
        [],
    ]
    encoded_values = [*(json.dumps(value).encode() for value in values), b"\xff", None]
    records = [
        Record("out", 0, index, 0, None, value) for index, value in enumerate(encoded_values)
    ]
    results = build_recent_results(records)
    assert [(result.offset, result.corrected) for result in results] == [(0, None), (1, False)]


def test_the_window_keeps_only_the_latest_results():
    results, result = RecentResults(), build_recent_result(0, "Title")
    results.add_results(result._replace(offset=offset) for offset in range(MAX_RECENT_RESULTS + 5))
    assert [result.offset for result in results.list_results()] == list(
        range(5, MAX_RECENT_RESULTS + 5)
    )


def test_a_backlog_is_trimmed_to_the_same_fraction_of_each_partition():
    backlog = {0: range(900), 1: range(50, 150), 2: range(7, 7)}
    assert trim_backlog(backlog, 1000) == backlog
    assert trim_backlog(backlog, 100) == {0: range(810, 900), 1: range(140, 150), 2: range(7, 7)}
