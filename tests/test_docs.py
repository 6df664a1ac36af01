"""The manual matches the code, and its commands and links work."""

import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from slugline_schemas.messages import Correction, DeadLetter, Headline, Result
from slugline_trainer.recipe import Recipe

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
TUTORIAL_TIMEOUT_SECONDS = 240
RECIPE_PAGES = ("reference/recipes.md", "guides/methods.md", "guides/compressing.md")


def read_page(path):
    return (DOCS / path).read_text(encoding="utf-8")


def find_code_blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(path), re.DOTALL)


def find_links(path):
    """Return the target file and the anchor of each relative link on the page at `path`."""
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(path))
    return [((path.parent / name).resolve() if name else path, anchor) for name, anchor in links]


def find_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_page(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_generated_pages_are_up_to_date():
    for file_name, expected in runpy.run_path(DOCS / "generate.py")["render_pages"]().items():
        assert read_page(f"reference/{file_name}") == expected, "Run `make reference`."


def test_every_recipe_key_is_documented():
    text = "".join(map(read_page, RECIPE_PAGES))
    documented_keys = set(re.findall(r"^\| `(\w+)`", text, re.MULTILINE))
    assert set(Recipe.model_fields) - documented_keys == {"format", "cpu", "articles"}


def test_example_messages_follow_their_schemas():
    examples = find_code_blocks("reference/messages.md", "json")
    examples += find_code_blocks(ROOT / "README.md", "json")
    schemas = (Headline, Result, Correction, DeadLetter, Result)
    for schema, example in zip(schemas, examples, strict=True):
        assert schema.model_validate_json(example).model_fields_set == set(json.loads(example))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_link_resolves_to_a_file_and_a_heading(path):
    for target, anchor in find_links(path):
        assert target.exists()
        if anchor:
            assert anchor in find_anchors(target), target


def test_table_of_contents_lists_every_page():
    listed_pages = {target for target, _ in find_links(DOCS / "README.md")}
    assert {path.resolve() for path in DOCS.glob("*/*.md")} <= listed_pages


@pytest.mark.parametrize("path", ["README.md", "CONTRIBUTING.md", "docs/design/architecture.md"])
def test_source_paths_exist(path):
    pattern = r"`((?:slugline|worker|trainer|schemas|tests)/[\w./]*)`"
    source_paths = re.findall(pattern, read_page(ROOT / path))
    assert source_paths
    assert [name for name in source_paths if not (ROOT / name).exists()] == []


def test_cli_accepts_every_documented_command_that_has_an_option(parse_command):
    text = "".join(map(read_page, PAGES))
    pattern = r"(?:^|`|\| )slugline ([a-z][^`#&>\[\n]* --[^`#&>\[\n]*)"
    commands = re.findall(pattern, text, re.MULTILINE)
    assert len(commands) > 20
    for command in commands:
        parse_command(*shlex.split(command.replace("TIME", "2027-01-02T08:00")))


def test_tutorial_swaps_models_and_rolls_back(deployment, tmp_path):
    # The tests' environment and stack replace the two blocks that install and start them.
    blocks = [
        block
        for block in find_code_blocks("start/tutorial.md", "sh")
        if "make install" not in block and "slugline stack" not in block
    ]
    shutil.copy(DOCS / "start/headlines.csv", tmp_path)
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (tmp_path / "tutorial.log").open("wb") as log_file:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", "".join(blocks)],
            cwd=tmp_path,
            env=os.environ | deployment.env | {"PATH": search_path},
            stdout=log_file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        assert shell.wait(TUTORIAL_TIMEOUT_SECONDS) == 0
    finally:
        with suppress(ProcessLookupError):  # A failed script leaves its worker running.
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()

    results = {
        result["title"]: result for result in deployment.read_values(deployment.output_topic, 3)
    }
    before_swap = results["Striker scores in the cup final"]
    after_swap = results["Central bank cuts interest rates"]
    assert (before_swap["label"], after_swap["label"]) == ("sports", "business")
    assert before_swap["model_version"] != after_swap["model_version"]
    assert deployment.registry.get_desired_release().version == before_swap["model_version"]
