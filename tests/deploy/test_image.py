"""The image is not built here, so these compare the Dockerfile with the project."""

import json
import re
import tomllib

import yaml


def test_the_build_is_given_what_the_package_needs_and_no_more(deploy_directory, dockerfile):
    pyproject = tomllib.loads((deploy_directory.parent / "pyproject.toml").read_text())
    packages = pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {
        "pyproject.toml",
        "constraints.txt",
        "deploy/install.sh",
        pyproject["project"]["readme"],
    }
    patterns = (deploy_directory.parent / ".dockerignore").read_text().splitlines()
    assert "*" in patterns
    allowed = {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert allowed == needed | {package.split("/")[0] for package in packages}
    extras = re.search(r"^ARG EXTRAS=(.*)", dockerfile, re.MULTILINE)[1].split(",")
    assert set(extras) <= set(pyproject["project"]["optional-dependencies"])
    python_version = (deploy_directory.parent / ".python-version").read_text().strip()
    assert f"FROM python:{python_version}-slim" in dockerfile
    assert pyproject["project"]["requires-python"] == f"=={python_version}.*"
    chart = yaml.safe_load((deploy_directory / "chart/Chart.yaml").read_text())
    assert chart["appVersion"] == pyproject["project"]["version"]


def test_the_image_runs_a_reachable_worker_as_a_numbered_user(
    dockerfile, load_image_settings, parse_command
):
    last_stage = dict(re.findall(r"^([A-Z]+) (.*)", dockerfile.split("\nFROM ")[-1], re.MULTILINE))
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", last_stage["USER"])  # runAsNonRoot refuses a name
    assert json.loads(last_stage["ENTRYPOINT"]) == ["slugline"]
    parse_command(*json.loads(last_stage["CMD"]))
    worker = load_image_settings({}).worker
    assert (worker.http_host, worker.http_port) == ("0.0.0.0", int(last_stage["EXPOSE"].split()[0]))


def test_the_cuda_image_finds_the_driver_where_gke_mounts_it(dockerfile):
    (stage,) = [stage for stage in dockerfile.split("\nFROM ") if stage.startswith("cpu AS cuda")]
    assert "ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:" in stage
