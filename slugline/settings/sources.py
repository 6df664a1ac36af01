"""Reading settings: flags, then `SLUGLINE_<SECTION>__<KEY>`, then `slugline.toml`."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import (
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from slugline.errors import SluglineError, describe_error
from slugline.settings.labels import LABELS_VARIABLE, read_label_variables
from slugline.settings.root import Settings

ENVIRONMENT_PREFIX = "SLUGLINE_"
DEFAULT_FILE = Path("slugline.toml")
# Each of these may instead be read from the file that `KEY_file` names.
SECRETS = {
    "kafka": ("password", "key_password", "schema_registry_password", "schema_registry_token"),
    "redis": ("url", "password", "sentinel_password"),
    "serve": ("token",),
    "console": ("tokens",),
    "notifications": ("webhook_url", "webhook_secret"),
    "llm": ("api_key",),
}
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def load_settings(file: Path | None = None, flags: dict[str, Any] | None = None) -> Settings:
    """Return the settings from `flags`, the environment and the TOML `file`, in that precedence.

    A key of `flags` is `section.key`, and a value of `None` means that the flag was not given.
    Raise `SluglineError` for an unknown key or an invalid value.
    """
    path = file or DEFAULT_FILE

    class SettingsLoader(BaseSettings, Settings):
        model_config = SettingsConfigDict(
            env_prefix=ENVIRONMENT_PREFIX,
            env_nested_delimiter="__",
            env_nested_max_split=3,
            env_ignore_empty=True,
            enable_decoding=False,
        )

        @classmethod
        def settings_customise_sources(
            cls, *_: Any, **__: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            """Return the sources, highest precedence first, each with its secret files read."""
            sources = (
                _nest_flags(flags or {}),
                _read_environment(cls),
                read_toml(path) if file or path.exists() else {},
            )
            return tuple(InitSettingsSource(cls, _read_secret_files(values)) for values in sources)

    try:
        return Settings(**dict(SettingsLoader()))
    except ValidationError as error:
        raise SluglineError(
            f"Bad setting: {describe_error(error)}. Check {path} and the {ENVIRONMENT_PREFIX}* "
            "variables."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    """Return the tables of the TOML file at `path`. A byte order mark is allowed."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SluglineError(f"{path} is not TOML in UTF-8: {error}. Correct it.") from None


def _nest_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were given, with each `section.key` nested under its section."""
    values: dict[str, Any] = {}
    for name, value in flags.items():
        section, _, key = name.rpartition(".")
        if value is not None:
            table = values.setdefault(section, {}) if section else values
            table[key] = value
    return values


def _read_environment(settings_class: type[BaseSettings]) -> dict[str, Any]:
    """Return the nested values of the `SLUGLINE_*` environment variables."""
    source = EnvSettingsSource(settings_class)
    # pydantic-settings would lower-case a label, and split it at each `__`.
    source.env_vars = {
        name: value
        for name, value in source.env_vars.items()
        if not f"{name.upper()}__".startswith(f"{LABELS_VARIABLE}__")
    }
    values = source()
    if label_tables := read_label_variables(os.environ):
        values.setdefault("worker", {})["labels"] = label_tables
    # pydantic-settings ignores a misspelled section, so add it for validation to reject. Only
    # names with `__` count, because Kubernetes adds others, such as SLUGLINE_WORKER_PORT.
    for name, value in os.environ.items():
        section, delimiter, _ = name.removeprefix(ENVIRONMENT_PREFIX).partition("__")
        if name.startswith(ENVIRONMENT_PREFIX) and delimiter and value:
            values.setdefault(section.lower(), {})
    # kafka-python's settings have no declared types, so numbers and booleans are parsed here.
    match values:
        case {"kafka": {"client": dict(client_settings)}}:
            for key, value in client_settings.items():
                if isinstance(value, str) and _JSON_SCALAR.fullmatch(value):
                    client_settings[key] = json.loads(value)
    return values


def _read_secret_files(values: dict[str, Any]) -> dict[str, Any]:
    """Replace each `KEY_file` of `SECRETS` in `values` with `KEY` and that file's content."""
    for section, keys in SECRETS.items():
        table = values.get(section)
        for key in keys:
            if not (isinstance(table, dict) and f"{key}_file" in table):
                continue
            try:
                text = Path(str(table.pop(f"{key}_file"))).read_text(encoding="utf-8-sig")
            except (OSError, ValueError) as error:
                # The message omits the path, which may be the secret under the wrong key.
                raise SluglineError(
                    f"Cannot read {section}.{key}_file ({type(error).__name__}). Correct it."
                ) from None
            table[key] = text.rstrip("\r\n")
    return values
