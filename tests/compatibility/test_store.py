"""The store and the Redis keys of release 0.1.0 are read whole, with the same `--json` output."""

import hashlib
import json
import threading
from datetime import UTC, datetime
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.compatibility.fixtures import assert_contains, read_fixture

EXPECTED = read_fixture("deployment.json")
OUTPUTS = EXPECTED["outputs"]


@pytest.mark.parametrize("command", ["history", "versions", "corrections"])
def test_command_prints_the_recorded_json(restored, command):
    assert_contains(restored.run_json_command(command), OUTPUTS[command])


def test_evaluate_prints_the_recorded_json(restored):
    expected, data = OUTPUTS["evaluate"], restored.directory / "inputs/train.tsv"
    arguments = (expected["version"], data, "--against", expected["against"]["version"])
    assert_contains(
        restored.run_json_command("evaluate", *arguments, "--include-trained"), expected, 0.001
    )


def test_status_shows_the_release_jobs_heartbeat_and_shadow(restored):
    restored.restore_redis()
    [worker] = OUTPUTS["status"]["workers"]
    heartbeat = read_fixture("redis.json")[f"slugline:compatibility:worker:{worker['id']}"]
    expected = OUTPUTS["status"] | {"workers": [json.loads(heartbeat["value"])]}
    assert_contains(restored.run_json_command("status"), expected)


def test_rollback_continues_from_the_stored_rollback(restored):
    restored.restore_redis()
    first_version = OUTPUTS["history"][-1]["version"]
    assert restored.run_command("rollback") == first_version
    latest = {"generation": 5, "action": "rollback", "version": first_version}
    assert_contains(restored.run_json_command("history"), [latest, *OUTPUTS["history"]])
    assert_contains(json.loads(restored.redis.get("slugline:compatibility:wanted")), latest)


def test_feed_sends_only_the_new_item(restored):
    feed_file = restored.directory / "inputs/feed.xml"
    new_item = b"<item><guid>n4</guid><title>New item</title></item>"
    feed_file.write_bytes(feed_file.read_bytes().replace(b"<item>", new_item + b"<item>", 1))
    record_count = len(restored.read_records("input"))
    handler = partial(SimpleHTTPRequestHandler, directory=feed_file.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/feed.xml"
        # The state file is named by the SHA-256 of the URL, whose port differs in each run.
        [state_file] = restored.directory.glob("store/feeds/*/*.json")
        state_file.rename(state_file.with_stem(hashlib.sha256(url.encode()).hexdigest()))
        try:
            restored.run_command("feed", url, "--once")
        finally:
            server.shutdown()
    records = restored.read_records("input")[record_count:]
    assert [json.loads(record.value())["title"] for record in records] == ["New item"]


def test_replay_sends_only_the_new_dead_letter(restored):
    replayed = [record["value"] for record in EXPECTED["dead_letters"]]
    new = replayed[0] | {
        "origin": replayed[0]["origin"] | {"offset": 9},
        "value_base64": "WzFd",
        "failed_at": datetime.now(UTC).isoformat(),
    }
    restored.produce_values("dead_letter", map(json.dumps, [*replayed, new]))
    record_count = len(restored.read_records("input"))
    restored.run_command("replay")
    records = restored.wait_until(lambda: restored.read_records("input")[record_count:])
    assert [record.value() for record in records] == [b"[1]"]
