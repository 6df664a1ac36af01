"""The `feed` command with RSS, from a file and from a URL, against a real broker."""

from tests.support.deployment import wait_until
from tests.support.feeds import make_item, make_numbered_feed, make_rss, open_feed_server


def test_a_feed_is_sent_from_a_file_or_a_pipe(deployment, tmp_path):
    item = make_item(guid="a1", title="国足取胜", description="两球")
    document = make_rss(item, declared_encoding="gb2312")
    path = tmp_path / "news"
    path.write_bytes(document.encode("gbk"))
    assert "Sent 1 " in deployment.run_cli("feed", path).stdout
    assert "Sent 1 " in deployment.run_cli("feed", stdin=document).stdout
    expected = {"id": "a1", "title": "国足取胜", "body": "两球", "source": "Wire", "link": "a1"}
    assert deployment.read_values(deployment.input_topic, 2) == [expected] * 2


def test_a_url_is_polled_until_sigterm_and_a_restart_sends_no_duplicates(deployment):
    with open_feed_server() as server:
        server.content = make_numbered_feed(1, 2)
        poller = deployment.start_service("feed", server.url, "--every", "0.1", log_level="debug")
        deployment.read_values(deployment.input_topic, 2)
        server.status = 500
        wait_until(lambda: "HTTP 500" in poller.log_path.read_text())
        server.content, server.status = make_numbered_feed(2, 3), 200
        deployment.read_values(deployment.input_topic, 3)
        assert poller.terminate_and_wait() == 0
        server.content = make_numbered_feed(1, 2, 3, 4)
        assert "Sent 1 " in deployment.run_cli("feed", server.url, "--once").stdout
        server.status = 404
        process = deployment.run_cli("feed", server.url, expect_success=False)
    (error_line,) = process.stderr.splitlines()
    assert "HTTP 404" in error_line
    assert "hunter" not in error_line + poller.log_path.read_text()
    sent_ids = sorted(value["id"] for value in deployment.read_values(deployment.input_topic))
    assert sent_ids == ["n1", "n2", "n3", "n4"]
