"""`worker --processes`: the supervisor and its worker processes."""

from pathlib import Path

import psutil

from tests.support.deployment import filter_running, http_get, wait_until
from tests.support.news import make_headlines


def list_worker_processes(supervisor):
    children = psutil.Process(supervisor.pid).children()
    return [
        child for child in filter_running(children) if "spawn_main" in " ".join(child.cmdline())
    ]


def test_processes_share_the_partitions_one_port_and_a_swap_and_are_restarted(
    deployment, ngram_model, transformer_model
):
    deployment.promote_checkpoint(ngram_model)
    supervisor = deployment.start_service("worker", "--processes", "2").wait_until_ready()
    wait_until(
        lambda: (
            [len(event["partitions"]) for event in supervisor.find_log_events("Joined")][-2:]
            == [2, 2]
        )
    )
    deployment.send_headlines(make_headlines(1000))
    wait_until(lambda: deployment.count_committed() == 1000)
    list_worker_processes(supervisor)[0].kill()
    wait_until(lambda: http_get(supervisor.port, "/readyz")[0] == 503)
    assert http_get(supervisor.port, "/healthz")[0] == 200
    deployment.send_headlines(make_headlines(1000))
    supervisor.wait_until_ready()
    version = deployment.publish_checkpoint(transformer_model)
    deployment.run_cli("promote", version, "--wait")
    assert len(deployment.wait_for_all_results()) == 2000
    wait_until(lambda: supervisor.read_metric("slugline_results_total") == 2000)
    assert supervisor.read_metric("slugline_model{") == 2
    assert [state["version"] for state in deployment.get_status()["workers"]] == [version] * 2
    worker_processes = list_worker_processes(supervisor)
    assert supervisor.terminate_and_wait() == 0
    assert not filter_running(worker_processes)


def test_processes_exit_when_the_supervisor_is_killed(deployment, ngram_model):
    deployment.promote_checkpoint(ngram_model)
    supervisor = deployment.start_service("worker", "--processes", "2").wait_until_ready()
    children = psutil.Process(supervisor.pid).children()
    metrics_directory = Path(
        list_worker_processes(supervisor)[0].environ()["PROMETHEUS_MULTIPROC_DIR"]
    )
    assert metrics_directory.parent == Path("/dev/shm")  # so a full TMPDIR cannot cause SIGBUS
    supervisor.kill()
    wait_until(lambda: not filter_running(children), 20)
    assert not metrics_directory.exists()
    assert deployment.get_status()["workers"] == []


def test_a_process_in_a_crash_loop_stops_the_supervisor(deployment, tmp_path):
    (tmp_path / "file").touch()
    supervisor = deployment.start_service("worker", "--processes", "2", cache_dir=tmp_path / "file")
    assert supervisor.wait(120) == 1
    assert "exited 5 times in a row" in supervisor.log_path.read_text()
