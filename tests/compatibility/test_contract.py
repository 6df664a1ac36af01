"""The commands, settings, recipes and imports that 0.1.0 documents. Additions are allowed.

test_store.py covers the `--json` keys, and test_worker.py the metrics and the messages.
"""

import json
import shlex
from functools import reduce
from pathlib import Path

import pytest
import typer
from pydantic import SecretStr
from typer.testing import CliRunner

from slugline.cli import app
from slugline.settings import load_settings
from tests.compatibility.fixtures import assert_contains, extract_archive, read_fixture

CONTRACT = read_fixture("contract.json")
POSITIONAL_ARGUMENTS = [
    "train data.csv --out model",
    "submit data.csv",
    "import classifier --out model",
    "classify --model model",
    "classify headlines.txt --model model",
    "evaluate model data.csv",
    "publish model",
    "promote 20270102-9f3c1a2b",
    "shadow 20270102-9f3c1a2b",
    "relabel 20270102-9f3c1a2b --since 2027-01-02T08:00 --offsets 0:1-2 --offsets 1:1-",
    "correct fixes.csv",
    "corrections --show set-aside",
    "feed",
    "feed headlines.txt",
]
MACHINE_SPECIFIC = object()
EXISTING_FILE = Path(__file__)
# Each key has its default and another value. All the other values are valid together.
SETTINGS = {
    "deployment": ("slugline", "desk"),
    "cache_dir": (MACHINE_SPECIFIC, Path("/cache")),
    "log_level": ("info", "debug"),
    "kafka.bootstrap_servers": ("localhost:9092", "a:1,b:2"),
    "kafka.group": ("slugline", "desk"),
    "kafka.input_topic": ("news.headlines", "in"),
    "kafka.output_topic": ("news.labelled", "out"),
    "kafka.dead_letter_topic": ("news.dead-letters", "dead"),
    "kafka.corrections_topic": ("news.corrections", "fixes"),
    "kafka.session_timeout_seconds": (45, 30),
    "kafka.delivery_timeout_seconds": (60, 90),
    "kafka.security_protocol": (None, "SASL_SSL"),
    "kafka.ca_file": (None, EXISTING_FILE),
    "kafka.cert_file": (None, EXISTING_FILE),
    "kafka.key_file": (None, EXISTING_FILE),
    "kafka.key_password": (None, "invented-1"),
    "kafka.sasl_mechanism": ("PLAIN", "SCRAM-SHA-512"),
    "kafka.username": (None, "worker"),
    "kafka.password": (None, "invented-2"),
    "redis.url": ("redis://localhost:6379/0", "rediss://redis:6380/1"),
    "redis.username": (None, "worker"),
    "redis.password": (None, "invented-3"),
    "redis.ca_file": (None, EXISTING_FILE),
    "redis.cert_file": (None, EXISTING_FILE),
    "redis.key_file": (None, EXISTING_FILE),
    "store.url": (MACHINE_SPECIFIC, "s3://bucket/store"),
    "worker.device": ("auto", "cpu"),
    "worker.processes": (1, 2),
    "worker.threads": (None, 3),
    "worker.max_loss": (None, 0.01),
    "worker.label_topics": (False, True),
    "worker.text_field": (None, "headlines.0.value"),
    "worker.body_field": (None, "bodies.0.value"),
    "worker.id_field": ("id", "uri"),
    "worker.plain_text": (False, True),
    "worker.carry_fields": ([], ["versionCreated", "language"]),
    "worker.carry_headers": (["traceparent", "tracestate"], ["source"]),
    "worker.exactly_once": (False, True),
    "worker.http_host": ("127.0.0.1", "localhost"),
    "worker.http_port": (0, 8000),
    "worker.grace_seconds": (15, 20),
    "trainer.device": ("auto", "cuda"),
    "trainer.snapshot_seconds": (120, 60),
    "trainer.lease_seconds": (20, 40),
    "trainer.max_attempts": (3, 5),
    "trainer.retrain_after": (500, 0),
    "trainer.retrain_hours": (24, 0),
}
DEFAULTS = {key: value for key, (value, _) in SETTINGS.items() if value is not MACHINE_SPECIFIC}
OVERRIDES = {key: value for key, (_, value) in SETTINGS.items()}
SECRET_KEYS = ["kafka.password", "kafka.key_password", "redis.url", "redis.password"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def root_command():
    return typer.main.get_command(app)


def get_options(command):
    """Maps each option to whether it takes a value."""
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    return {name: not option.is_flag for option in options for name in option.opts}


def read_settings(keys):
    def unwrap_value(value):
        if isinstance(value, SecretStr):
            return value.get_secret_value()
        return list(value) if isinstance(value, tuple) else value

    settings = load_settings()
    return {key: unwrap_value(reduce(getattr, key.split("."), settings)) for key in keys}


def write_toml(path, values):
    lines = [f"{key} = {json.dumps(value, default=str)}\n" for key, value in values.items()]
    Path(path).write_text("".join(lines), encoding="utf-8")


def invoke_command(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_commands_keep_their_options(root_command):
    assert_contains(get_options(root_command), CONTRACT["global_options"])
    commands = {name: get_options(command) for name, command in root_command.commands.items()}
    assert_contains(commands, CONTRACT["commands"])


@pytest.mark.parametrize("command_line", POSITIONAL_ARGUMENTS)
def test_command_keeps_its_arguments(root_command, command_line):
    name, *arguments = shlex.split(command_line)
    assert root_command.commands[name].make_context(name, arguments).args == []


def test_settings_keep_their_defaults():
    assert read_settings(DEFAULTS) == DEFAULTS


def test_settings_are_read_from_toml():
    expected = OVERRIDES | {"kafka.client": {"client_id": "desk"}}
    write_toml("slugline.toml", OVERRIDES | {"kafka.client.client_id": "desk"})
    assert read_settings(expected) == expected


def test_settings_are_read_from_the_environment_before_toml(monkeypatch):
    write_toml("slugline.toml", {"worker.processes": 7})
    for key, value in (OVERRIDES | {"kafka.client.client_id": "desk"}).items():
        text = ",".join(value) if isinstance(value, list) else str(value)
        monkeypatch.setenv(f"SLUGLINE_{key.upper().replace('.', '__')}", text)
    expected = OVERRIDES | {"kafka.client": {"client_id": "desk"}}
    assert read_settings(expected) == expected


def test_secrets_are_read_from_files():
    secrets = {key: OVERRIDES[key] for key in SECRET_KEYS}
    for key, value in secrets.items():
        Path(key).write_text(f"{value}\n")
    values = {key: value for key, value in OVERRIDES.items() if key not in secrets}
    write_toml("slugline.toml", values | {f"{key}_file": key for key in secrets})
    assert read_settings(secrets) == secrets


@pytest.mark.parametrize("base", CONTRACT["recipes"])
def test_recipe_accepts_every_key(base):
    """Each key is set to its 0.1.0 default, and only the n-gram tier is trained."""
    values = CONTRACT["recipe_keys"] | {"tiers": ["ngram"]}
    tables = {"base": base, "cpu.epochs": 1, "articles.epochs": 1}
    scalars = {key: value for key, value in values.items() if value not in (None, {})}
    write_toml("recipe.toml", tables | scalars)
    overrides = [f"--set={key}=none" for key, value in values.items() if value is None]
    rows = (f"{word}{index}\t{word}\n" for word in ("足球", "股票") for index in range(20))
    Path("data.tsv").write_text("text\tlabel\n" + "".join(rows), encoding="utf-8")
    invoke_command("train", "data.tsv", "--out", "model", "--recipe", "recipe.toml", *overrides)
    assert Path("model/manifest.json").is_file()


def test_documented_python_api_and_classify_output(tmp_path):
    from slugline import Classifier
    from slugline.errors import SluglineError
    from slugline_schemas.messages import Result

    scores = read_fixture("scores.json")
    expected = scores["checkpoints"]["ngram"]["results"][0]
    extract_archive("checkpoints.tar.xz", tmp_path)
    classifier = Classifier("checkpoints/ngram", device="cpu", threads=1, max_loss=0.002)
    [result] = classifier.classify([expected["title"]], [None])
    assert_contains(result, expected, 0.001)
    with pytest.raises(SluglineError):
        Classifier("checkpoints")

    Path("headlines.jsonl").write_text(json.dumps({"id": "a1", "title": expected["title"]}))
    output = invoke_command("classify", "--model", "checkpoints/ngram", "headlines.jsonl")
    assert_contains(json.loads(output), expected | {"id": "a1"}, 0.001)

    recorded = read_fixture("deployment.json")["result"]["value"]
    parsed = Result.model_validate_json(json.dumps(recorded))
    assert (parsed.id, parsed.label, parsed.origin.offset) == ("a1", "sports", 0)
