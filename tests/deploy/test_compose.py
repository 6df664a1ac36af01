import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
import redis
import yaml

from slugline.local.downloads import KAFKA_VERSION
from slugline.local.servers import HOST, KafkaServer, RedisServer, find_free_ports
from slugline.settings import Settings
from slugline_worker.worker_process import SHUTDOWN_MARGIN_SECONDS
from tests.support.deployment import http_get, wait_until

PROGRAMS = Settings().cache_dir / "programs"


@pytest.fixture(scope="module")
def resolve_project(run_tool, deploy_directory, tmp_path_factory):
    """Resolve the Compose file as shipped, without a developer's own slugline.env."""
    directory = tmp_path_factory.mktemp("checkout") / "deploy"
    shutil.copytree(deploy_directory, directory, ignore=shutil.ignore_patterns("slugline.env"))

    def resolve(*options, user_env=None):
        (directory / "slugline.env").unlink(missing_ok=True)
        if user_env:
            (directory / "slugline.env").write_text(user_env)
        arguments = ("--file", directory / "compose.yaml", *options, "config", "--format", "json")
        return json.loads(run_tool("docker-compose", "docker-compose", *arguments))

    return resolve


@pytest.fixture(scope="module")
def services(resolve_project):
    return resolve_project("--profile", "*")["services"]


def get_mounts(service):
    return {volume["target"]: volume.get("source") for volume in service["volumes"]}


def is_healthy(port):
    with suppress(OSError):
        return http_get(port, "/healthz")[0] == 200


def test_the_gpu_profile_replaces_the_cpu_services(resolve_project, load_image_settings):
    plain, gpu = resolve_project()["services"], resolve_project("--profile", "gpu")["services"]
    assert set(plain) - set(gpu) == {"worker", "trainer"}
    assert set(gpu) - set(plain) == {"worker-gpu", "trainer-gpu"}
    assert plain["worker"]["build"]["args"] == {"DEVICE": "serving"}
    for name in ("worker", "trainer"):
        service = gpu[f"{name}-gpu"]
        assert service["command"] == plain[name]["command"] == [name]
        assert service["build"]["args"] == {"DEVICE": "cuda"}
        assert service["deploy"]["resources"]["reservations"]["devices"]
        assert getattr(load_image_settings(service["environment"]), name).device == "cuda"


def test_the_users_settings_apply_as_written(resolve_project):
    expected = {
        "SLUGLINE_KAFKA__BOOTSTRAP_SERVERS": "broker.example.com:9093",
        "SLUGLINE_REDIS__URL": "rediss://cache.example.com",
        "SLUGLINE_REDIS__PASSWORD": "a$HOME${b} #'c\"",
    }
    user_env = "# A comment.\n\n" + "".join(f"{key}={value}\n" for key, value in expected.items())
    for service in resolve_project("--profile", "*", user_env=user_env)["services"].values():
        if "build" in service:
            # `config` prints a Compose file, in which `$$` stands for `$`.
            actual = {key: service["environment"][key].replace("$$", "$") for key in expected}
            assert actual == expected


def test_no_port_is_open_beyond_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services.values())


def test_grafana_has_no_account_and_is_read_only(services):
    env = services["grafana"]["environment"]
    assert env["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert env["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_every_mounted_file_exists(services, deploy_directory):
    volumes = [volume for service in services.values() for volume in service["volumes"]]
    files = [item["source"].rpartition("/deploy/")[2] for item in volumes if "bind" in item]
    assert files
    assert [file for file in files if not (deploy_directory / file).is_file()] == []


def test_the_product_takes_each_command_and_its_settings_and_they_share_a_store(
    services, load_image_settings, parse_command
):
    for service in [service for service in services.values() if "build" in service]:
        parse_command(*service["command"])
        assert get_mounts(service)[load_image_settings(service["environment"]).store.url] == "store"


@pytest.mark.parametrize("name", ["worker", "worker-gpu"])
def test_a_worker_is_scraped_and_has_time_to_finish(
    services, load_image_settings, deploy_directory, name
):
    service = services[name]
    worker = load_image_settings(service["environment"]).worker
    job, *_ = yaml.safe_load((deploy_directory / "prometheus.yaml").read_text())["scrape_configs"]
    (lookup,) = job["dns_sd_configs"]
    assert lookup["names"] == service["networks"]["default"]["aliases"]
    assert lookup["port"] == worker.http_port
    assert (
        int(service["stop_grace_period"].rstrip("s"))
        > worker.grace_seconds + SHUTDOWN_MARGIN_SECONDS
    )


def test_redis_keeps_its_data_through_a_restart(services, tmp_path):
    class ComposeRedis(RedisServer):
        def build_command(self):
            return [*super().build_command(), *services["redis"]["command"][1:]]

    server = ComposeRedis(tmp_path, PROGRAMS, *find_free_ports(1))
    with ExitStack() as exit_stack:
        exit_stack.callback(server.stop)
        server.start()
        client = exit_stack.enter_context(redis.Redis.from_url(server.url))
        client.set("job", "queued")
        client.shutdown(nosave=True)
        server.stop()
        server.start()
        # Redis listens before it has loaded its data, and refuses most commands until then.
        wait_until(lambda: not client.info("persistence")["loading"])
        assert client.get("job") == b"queued"
    assert get_mounts(services["redis"]) == {"/data": "redis"}


def test_the_services_come_up_healthy_on_its_broker_before_any_promotion(
    services, deployment, alerts, deploy_directory, load_image_settings, tmp_path
):
    ports = dict(zip(("19092", "9092", "9093"), find_free_ports(3), strict=True))
    jobs = yaml.safe_load((deploy_directory / "prometheus.yaml").read_text())["scrape_configs"]
    port_keys = {"worker": "http_port", "trainer": "http_port", "serve": "port", "console": "port"}

    def replace_addresses(text):
        return re.sub(r"[\w.]*:(\d{4,})", lambda matches: f"{HOST}:{ports[matches[1]]}", text)

    properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): replace_addresses(value)
        for name, value in services["kafka"]["environment"].items()
    }
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    assert properties.pop("log.dirs") in get_mounts(services["kafka"])
    broker = KafkaServer(tmp_path / "kafka", PROGRAMS, ports["19092"], ports["9093"], properties)
    internal_address = services["worker"]["environment"]["SLUGLINE_KAFKA__BOOTSTRAP_SERVERS"]
    deployment.env["SLUGLINE_KAFKA__BOOTSTRAP_SERVERS"] = replace_addresses(internal_address)
    with ExitStack() as exit_stack:
        exit_stack.callback(broker.stop)
        broker.start()
        assert "created" in deployment.run_cli(*services["cli"]["command"]).stdout
        local_ports = dict(zip(port_keys, find_free_ports(len(port_keys)), strict=True))
        processes = [
            deployment.start_service(
                *services[name]["command"], **{f"{name}__{key}": local_ports[name]}
            )
            for name, key in port_keys.items()
        ]
        for (name, key), job in zip(port_keys.items(), jobs, strict=True):
            image_port = getattr(getattr(load_image_settings({}), name), key)
            *check, url = services[name]["healthcheck"]["test"][2:]
            assert url == f"http://{HOST}:{job['dns_sd_configs'][0]['port']}/healthz"
            url = url.replace(f":{image_port}/", f":{local_ports[name]}/")
            wait_until(lambda name=name: is_healthy(local_ports[name]))
            subprocess.run([sys.executable, *check, url], check=True)
            metrics = http_get(local_ports[name], "/metrics")[1]
            pattern = rf'(slugline_\w+){{job="{job["job_name"]}"'
            alerted_names = re.findall(pattern, " ".join(alert["expr"] for alert in alerts))
            assert [name for name in alerted_names if name not in metrics] == []
        assert [process.terminate_and_wait() for process in processes] == [0] * len(processes)
