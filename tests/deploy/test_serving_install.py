"""The serving-only installation, made by the script that the image's build runs."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from uv import find_uv_bin

from slugline.local.servers import HOST, find_free_ports
from tests.support.deployment import wait_until
from tests.support.news import make_headlines

MAX_INSTALLED_BYTES = 600_000_000


@pytest.fixture(scope="module")
def run_install_step(deploy_directory, dockerfile, tmp_path_factory):
    """Run the Dockerfile's install step on a copy of the files that .dockerignore admits."""
    repository = deploy_directory.parent
    context = tmp_path_factory.mktemp("context")
    patterns = (repository / ".dockerignore").read_text().splitlines()
    for name in [pattern[1:] for pattern in patterns if pattern.startswith("!")]:
        (context / name).parent.mkdir(exist_ok=True)
        copy = shutil.copytree if (repository / name).is_dir() else shutil.copy
        copy(repository / name, context / name)
    step = re.search(r"sh deploy/install.sh .*", dockerfile)[0]
    extras = re.search(r"^ARG EXTRAS=(.*)", dockerfile, re.MULTILINE)[1]

    def run(device, uv_directory):
        directory = tmp_path_factory.mktemp(device) / "venv"
        env = {"PATH": f"{uv_directory}{os.pathsep}{os.environ['PATH']}"}
        env |= {"DEVICE": device, "EXTRAS": extras}
        command = ["sh", "-c", step.replace("/opt/slugline", shlex.quote(str(directory)))]
        subprocess.run(command, cwd=context, env=os.environ | env, check=True)
        return directory

    return run


@pytest.fixture(scope="module")
def serving_environment(run_install_step):
    return run_install_step("serving", Path(find_uv_bin()).parent)


@pytest.fixture
def entry_point(serving_environment, dockerfile, image_env):
    """The image's entry point, with its variables, except that every server stays on loopback."""
    (program,) = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    variables = {
        name: "0" if name.endswith("PORT") else HOST
        for name in image_env
        if name.endswith(("HOST", "PORT"))
    }
    variables["PATH"] = str(serving_environment / "bin")
    return ["env", *(f"{name}={value}" for name, value in variables.items()), program]


def test_the_cuda_images_dependencies_resolve(run_install_step, tmp_path, capfd):
    """They take several GB, so uv is told to install nothing."""
    wrapper = tmp_path / "uv"
    uv = shlex.quote(find_uv_bin())
    wrapper.write_text(f'#!/bin/sh\n[ "$1" = pip ] && set -- "$@" --dry-run\nexec {uv} "$@"\n')
    wrapper.chmod(0o755)
    run_install_step("cuda", tmp_path)
    assert {"slugline", "torch", "triton"} <= set(re.findall(r"\+ (\w+)", capfd.readouterr().err))


def test_the_serving_group_is_a_subset_of_the_dependencies(deploy_directory):
    pyproject = tomllib.loads((deploy_directory.parent / "pyproject.toml").read_text())
    assert set(pyproject["dependency-groups"]["serving"]) < set(
        pyproject["project"]["dependencies"]
    )


def test_the_installation_is_small_and_has_no_torch(serving_environment):
    sizes = [path.lstat().st_size for path in serving_environment.rglob("*")]
    assert sum(sizes) <= MAX_INSTALLED_BYTES
    assert list(serving_environment.glob("lib/*/site-packages/torch*")) == []


def test_it_serves_a_default_checkpoint_and_follows_a_swap(
    entry_point, dockerfile, deployment, cascade_model, transformer_model
):
    first_version = deployment.promote_checkpoint(cascade_model).version
    default_command = json.loads(re.search(r"^CMD (.*)", dockerfile, re.MULTILINE)[1])
    (port,) = find_free_ports(1)
    server = deployment.start_service("serve", program=entry_point, serve__port=port)
    worker = deployment.start_service(*default_command, program=entry_point).wait_until_ready()
    deployment.send_headlines(make_headlines(200, seed=5, noise=0.3))
    results = deployment.wait_for_all_results()
    assert {result["tier"] for result in results} == {"ngram", "transformer"}
    assert {result["model_version"] for result in results} == {first_version}

    second_version = deployment.publish_checkpoint(transformer_model)
    deployment.run_cli("promote", second_version, "--force", "--wait")
    deployment.send_headlines(make_headlines(20))
    results = deployment.wait_for_all_results()
    later_results = [result for result in results if int(result["id"]) >= 200]
    assert {result["model_version"] for result in later_results} == {second_version}

    def get_served_version():
        assert server.poll() is None
        with suppress(requests.ConnectionError):
            response = requests.post(f"http://{HOST}:{port}/classify", json={"title": "nba"})
            return response.json().get("model_version")

    wait_until(lambda: get_served_version() == second_version)
    assert [worker.terminate_and_wait(), server.terminate_and_wait()] == [0, 0]


def test_training_fails_with_a_message_that_names_the_installation(serving_environment, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\nlate goal,sports\nrates fall,finance\n")
    command = [serving_environment / "bin" / "slugline", "train", "rows.csv", "--out", "model"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert "serving-only" in process.stderr
    assert "Traceback" not in process.stderr
