import os
import re
import subprocess
from contextlib import ExitStack
from unittest import mock

import pytest
import requests
import yaml

from slugline.local.downloads import install_from_conda_forge
from slugline.local.servers import HOST, Server, find_free_ports
from slugline.settings import Settings, load_settings
from tests.support.chart import MINIMAL_VALUES
from tests.support.deployment import http_get, wait_until


@pytest.fixture(scope="session")
def deploy_directory(pytestconfig):
    return pytestconfig.rootpath / "deploy"


@pytest.fixture(scope="session")
def install_program():
    def install(package, name):
        prefix = Settings().cache_dir / "programs" / package
        return install_from_conda_forge(prefix, name, package) / "bin" / name

    return install


@pytest.fixture(scope="session")
def run_tool(install_program, tmp_path_factory):
    """Run a program without the developer's variables and home, which may name a real cluster."""
    env = {"HOME": str(tmp_path_factory.mktemp("home"))}

    def run(package, name, *arguments, stdin=None, expect_success=True):
        command = [install_program(package, name), *arguments]
        process = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)
        assert (process.returncode == 0) == expect_success, process.stdout + process.stderr
        return process.stdout if expect_success else process.stderr

    return run


@pytest.fixture(scope="session")
def dockerfile(deploy_directory):
    return (deploy_directory / "Dockerfile").read_text()


@pytest.fixture(scope="session")
def image_env(dockerfile):
    return dict(re.findall(r"^ENV (SLUGLINE_\w+)=(.*)", dockerfile, re.MULTILINE))


@pytest.fixture(scope="session")
def load_image_settings(image_env):
    def load(env):
        with mock.patch.dict(os.environ, image_env | env):
            return load_settings()

    return load


@pytest.fixture(scope="session")
def alerts(deploy_directory):
    (group,) = yaml.safe_load((deploy_directory / "chart/alerts.yaml").read_text())["groups"]
    return group["rules"]


class Prometheus(Server):
    def __init__(self, program, directory, config):
        super().__init__(directory, *find_free_ports(1))
        self._program, self.url = program, f"http://{HOST}:{self.port}/api/v1"
        (directory / "config.yaml").write_text(yaml.safe_dump(config))

    def build_command(self):
        return [
            self._program,
            f"--config.file={self.directory / 'config.yaml'}",
            f"--storage.tsdb.path={self.directory / 'data'}",
            f"--web.listen-address={HOST}:{self.port}",
            "--web.enable-remote-write-receiver",
        ]

    def request_api(self, path, **parameters):
        response = requests.get(f"{self.url}/{path}", parameters, timeout=10)
        assert response.ok, response.text
        return response.json()["data"]

    def run_query(self, expression):
        return self.request_api("query", query=expression)["result"]


@pytest.fixture
def start_prometheus(install_program, tmp_path):
    with ExitStack() as exit_stack:

        def start(config):
            server = Prometheus(
                install_program("prometheus", "prometheus"), tmp_path / "server", config
            )
            exit_stack.callback(server.stop)
            server.start()
            wait_until(
                lambda: server.check_running() or http_get(server.port, "/-/ready")[0] == 200
            )
            return server

        yield start


@pytest.fixture(scope="module")
def run_helm(run_tool, deploy_directory, tmp_path_factory):
    minimal_values = tmp_path_factory.mktemp("values") / "least.yaml"
    minimal_values.write_text(yaml.safe_dump(MINIMAL_VALUES))

    def run(*command, values, expect_success=True):
        arguments = (
            *command,
            deploy_directory / "chart",
            "--values",
            minimal_values,
            "--values",
            "-",
        )
        return run_tool(
            "kubernetes-helm",
            "helm",
            *arguments,
            stdin=yaml.safe_dump(values),
            expect_success=expect_success,
        )

    return run


@pytest.fixture(scope="module")
def render(run_helm):
    def render_by_name(**values):
        rendered = yaml.safe_load_all(
            run_helm("template", "news", "--namespace=desk", values=values)
        )
        return {f"{item['kind']}/{item['metadata']['name']}": item for item in rendered if item}

    return render_by_name


@pytest.fixture
def load_pod_settings(load_image_settings, tmp_path):
    """Resolve settings as the kubelet would. Each key of each Secret holds `NAME/KEY`."""

    def load(pod):
        (container,) = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        files = {}
        for mount in container["volumeMounts"]:
            for source in volumes[mount["name"]].get("projected", {}).get("sources", []):
                for item in source["secret"]["items"]:
                    file = files[f"{mount['mountPath']}/{item['path']}"] = tmp_path / item["path"]
                    file.write_text(f"{source['secret']['name']}/{item['key']}")

        def resolve_value(variable):
            if "valueFrom" in variable:
                prefix = "ops:admin:" if variable["name"].endswith("__TOKENS") else ""
                return prefix + "{name}/{key}".format(**variable["valueFrom"]["secretKeyRef"])
            return str(files.get(variable["value"], variable["value"]))

        return load_image_settings({item["name"]: resolve_value(item) for item in container["env"]})

    return load
