"""Reads the fixtures of release 0.1.0, and compares current output with them."""

import json
import tarfile
from pathlib import Path

import pytest

FIXTURE_DIRECTORY = Path(__file__).parent / "release_0_1_0"


def read_fixture(name):
    return json.loads((FIXTURE_DIRECTORY / name).read_text(encoding="utf-8"))


def extract_archive(name, output_directory):
    with tarfile.open(FIXTURE_DIRECTORY / name) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def assert_contains(actual, expected, tolerance=1e-6, path="$"):
    """Asserts deep equality, except that a dict in `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance), path
    else:
        assert actual == expected, path


def omit_keys(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}
