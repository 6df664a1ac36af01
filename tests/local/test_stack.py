"""`slugline stack`: its servers, its cleanup, and its error when a download fails."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import redis
from confluent_kafka.admin import AdminClient

from slugline.local.servers import find_free_ports
from tests.support.deployment import SLUGLINE_COMMAND, filter_running, run_cli, wait_until


def get_listening_addresses(processes):
    """Return the IP addresses on which `processes` accept connections."""
    return {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_the_stack_serves_and_leaves_no_process_or_data_after_a_signal(tmp_path, stop_signal):
    env_file = tmp_path / "env"
    temporary_directory = tmp_path / "临时"
    temporary_directory.mkdir()
    with subprocess.Popen(
        [*SLUGLINE_COMMAND, "stack", "--env-file", env_file],
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: env_file.exists() or process.poll() is not None, 280)
            env = dict(line.split("=", 1) for line in env_file.read_text().splitlines())
            admin = AdminClient({"bootstrap.servers": env["SLUGLINE_KAFKA__BOOTSTRAP_SERVERS"]})
            topics = admin.list_topics(timeout=10).topics
            assert {name: len(topic.partitions) for name, topic in topics.items()} == {
                "news.headlines": 4,
                "news.labelled": 4,
                "news.dead-letters": 4,
                "news.corrections": 4,
            }
            assert redis.from_url(env["SLUGLINE_REDIS__URL"]).ping()
            assert Path(env["SLUGLINE_STORE__URL"].strip("'")).is_dir()
            children = psutil.Process(process.pid).children(recursive=True)
            assert get_listening_addresses(children) == {"127.0.0.1"}
        finally:
            os.killpg(process.pid, stop_signal)  # the whole process group, as a terminal does
    wait_until(lambda: not filter_running(children), 30)
    assert not list(temporary_directory.iterdir())
    if stop_signal == signal.SIGKILL:
        assert process.returncode == -signal.SIGKILL
    else:
        assert process.returncode == 0
        assert not env_file.exists()


def test_a_failed_download_names_the_program_and_the_alternative(tmp_path):
    closed_proxy = f"http://127.0.0.1:{find_free_ports(1)[0]}"
    env = {
        "SLUGLINE_CACHE_DIR": str(tmp_path),
        "https_proxy": closed_proxy,
        "HTTPS_PROXY": closed_proxy,
        "no_proxy": "",
        "NO_PROXY": "",
    }
    result = run_cli("stack", "--env-file", tmp_path / "env", env=env, expect_success=False)
    error_message = result.stderr.splitlines()[-1]
    assert "Could not download" in error_message
    assert "SLUGLINE_KAFKA__BOOTSTRAP_SERVERS" in error_message
    assert not (tmp_path / "env").exists()
