"""`slugline demo`, and how it reads a user's file or feed."""

import os
import re
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from slugline.errors import SluglineError
from slugline.feeds.writer import HeadlineWriter
from slugline.local.demo import Demo
from slugline.local.demo_data import MAX_TRAINING_ROWS, load_demo_data, load_feed_demo_data
from slugline.settings import Settings
from slugline.tables.options import ReadOptions
from slugline_trainer.recipe import load_recipe
from tests.support.deployment import run_cli, wait_until
from tests.support.feeds import make_item, make_numbered_feed, make_rss, open_feed_server
from tests.support.news import LABELS, make_headlines, write_tsv


@pytest.mark.timeout(900)
def test_the_demo_labels_headlines_rejects_one_record_and_swaps_versions(tmp_path):
    output = run_cli("demo", "--seconds", 1, cwd=tmp_path).stdout
    assert "model-labelled" in output
    assert "for trying things out" in output
    assert "Watch and review at http://127.0.0.1:" in output
    assert "Hot swap" in output
    assert re.search(r"^  technology .* 新型存储芯片", output, re.MULTILINE)
    totals = re.search(r"Sent (\d+) .*: (\d+) by .* and (\d+) by", output)
    sent_count, first_version_count, second_version_count = map(int, totals.groups())
    assert sent_count == first_version_count + second_version_count + 1
    assert not list(tmp_path.iterdir())


def test_only_a_terminal_keeps_the_console_running_and_enter_stops_it(tmp_path, monkeypatch):
    demo = Demo(Settings(store={"url": str(tmp_path)}), {}, None, "http://127.0.0.1:1")
    assert demo._poll_console_timeout()
    keyboard_descriptor, terminal_descriptor = os.openpty()
    with (
        os.fdopen(keyboard_descriptor, "wb", buffering=0) as keyboard,
        os.fdopen(terminal_descriptor, "w", encoding="utf-8") as terminal,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdin", terminal)
        patch.setattr(sys, "stdout", terminal)
        assert not demo._poll_console_timeout()
        keyboard.write(b"\n")
        wait_until(demo._poll_console_timeout)


@pytest.mark.parametrize("row_count", [5, 12, 5000])
def test_both_versions_train_on_every_label_of_a_users_file(tmp_path, row_count):
    rows = sorted(make_headlines(row_count), key=lambda row: row.labels)
    data = load_demo_data(write_tsv(tmp_path / "headlines.tsv", rows), ReadOptions())
    for training_rows in (data.first_training_rows, data.second_training_rows):
        assert sorted({row.labels[0] for row in training_rows}) == LABELS
    assert data.stream_rows
    assert len(data.second_training_rows) <= MAX_TRAINING_ROWS
    if row_count > len(LABELS):  # otherwise training needs every row, and they are streamed too
        assert set(data.stream_rows).isdisjoint(data.second_training_rows)


def test_each_item_of_a_feed_gets_a_news_label(deployment, backbone, capsys):
    titles = [row.text for row in make_headlines(12)]
    with open_feed_server() as server:
        server.content = make_rss(*(make_item(title=title) for title in titles)).encode()
        data = load_feed_demo_data(server.url, ReadOptions())
    # A tiny encoder and no transformer tier avoid a download and an export.
    recipe = load_recipe("taxonomy", ['tiers=["ngram"]'], str(backbone))
    data = replace(data, request=replace(data.request, recipe=recipe))
    deployment.start_service("trainer")
    deployment.start_service("worker")
    with closing(HeadlineWriter(deployment.settings)) as writer:
        Demo(deployment.settings, {}, writer).label_feed(data, min_seconds=0)

    output = capsys.readouterr().out
    assert "the accuracy is unknown" in output
    assert "Sent 12 records. Labelled: 12 by" in output
    assert "hunter" not in output
    assert all(title in output for title in titles)
    labels = {result["label"] for result in deployment.read_values(deployment.output_topic)}
    assert labels <= {entry.label for entry in data.request.taxonomy.entries}


def test_a_feed_file_is_read_oldest_first_and_without_its_categories(tmp_path):
    path = tmp_path / "feed.xml"
    path.write_text(make_rss(make_item(title="New", category="Local"), make_item(title="Old")))
    rows = load_feed_demo_data(str(path), ReadOptions()).request.rows
    assert [(row.text, row.labels) for row in rows] == [("Old", ()), ("New", ())]


@pytest.mark.parametrize(
    ("content", "message"), [(make_numbered_feed(), "no items"), (b"<html></html>", "not RSS")]
)
def test_an_unusable_feed_is_an_error_without_its_url(content, message):
    with open_feed_server() as server:
        server.content = content
        with pytest.raises(SluglineError, match=message) as error:
            load_feed_demo_data(server.url, ReadOptions())
    assert "hunter" not in str(error.value)
