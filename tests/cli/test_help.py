"""The help texts, from which the CLI reference is generated."""

import subprocess
import sys

import typer

from slugline.cli import app
from tests.support.deployment import run_cli


def test_every_command_and_parameter_has_help_in_whole_sentences():
    group = typer.main.get_command(app)
    for name, command in {"slugline": group, **group.commands}.items():
        for item in (command, *command.params):
            assert item.help, (name, item.name)
            assert item.help[0].isupper(), (name, item.name)
            assert item.help.rstrip().endswith("."), (name, item.name)


def test_no_command_summary_is_truncated():
    command_list = run_cli("--help").stdout.partition("Commands:")[2]
    assert "create-topics" in command_list
    assert "...\n" not in command_list


def test_importing_the_cli_imports_no_slow_package():
    program = "import sys, slugline.cli; print({'numpy', 'redis', 'kafka'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
