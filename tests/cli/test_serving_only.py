"""The commands in a serving-only installation, simulated by blocking the other packages."""

import json
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pyarrow as pa
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pyarrow import parquet

from slugline.cli import NON_SERVING_PACKAGES

SERVING_ONLY_PROGRAM = f"""
import sys
from importlib.machinery import PathFinder

class ServingFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        if name not in {sorted(NON_SERVING_PACKAGES)}:
            return super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = ServingFinder
from slugline.cli import main
main()
"""
SERVING_ONLY_COMMAND = [sys.executable, "-c", SERVING_ONLY_PROGRAM]


def run_serving_only(*arguments, **options):
    command = [*SERVING_ONLY_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)


def parse_distribution_names(requirements):
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def test_the_listed_packages_are_the_dependencies_outside_the_serving_group():
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    all_names = parse_distribution_names(pyproject["project"]["dependencies"])
    serving_names = parse_distribution_names(pyproject["dependency-groups"]["serving"])
    distributions = packages_distributions()
    listed_names = {
        canonicalize_name(name)
        for package in NON_SERVING_PACKAGES
        for name in distributions[package]
    }
    indirect_names = {"protobuf"}  # ONNX Runtime requires it.
    assert listed_names == all_names - serving_names - indirect_names


def test_the_serving_commands_need_none_of_the_listed_packages(deployment, ngram_model):
    process = run_serving_only("classify", "--model", ngram_model, input="足球比赛")
    assert json.loads(process.stdout)["label"] == "sports", process.stderr
    process = run_serving_only("feed", input="足球比赛", env=deployment.env)
    assert "Sent 1 " in process.stdout, process.stderr

    worker = deployment.start_service("worker", program=SERVING_ONLY_COMMAND)
    server = deployment.start_service("serve", "--port", "0", program=SERVING_ONLY_COMMAND)
    process = run_serving_only("promote", ngram_model, env=deployment.env)
    assert process.returncode == 0, process.stderr
    worker.wait_until_ready()
    server.wait_until_ready()
    version = process.stdout.strip()
    assert version in run_serving_only("status", env=deployment.env).stdout


@pytest.mark.parametrize("command", ["train", "classify"])
def test_a_missing_package_is_reported_in_one_line(tmp_path, ngram_model, command):
    path = tmp_path / "data.parquet"
    parquet.write_table(pa.table({"title": ["足球比赛"], "label": ["sports"]}), path)
    options = {"train": ["--out", tmp_path / "model"], "classify": ["--model", ngram_model]}
    process = run_serving_only(command, path, *options[command])
    assert process.returncode == 1
    (error_line,) = process.stderr.splitlines()
    assert "serving-only installation" in error_line
