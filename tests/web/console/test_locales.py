"""Both languages have every message that the pages use."""

import re

from slugline.web.console.app import STATIC_DIRECTORY

SCRIPTS_DIRECTORY = STATIC_DIRECTORY / "scripts"


def read_placeholders(language):
    """Return the set of `{name}` placeholders of each message."""
    source = (SCRIPTS_DIRECTORY / "locales" / f"{language}.js").read_text(encoding="utf-8")
    parts = re.split(r'^  "?([\w.]+)"?:', source, flags=re.MULTILINE)
    return {
        key: set(re.findall(r"\{(\w+)\}", message))
        for key, message in zip(parts[1::2], parts[2::2], strict=True)
    }


def test_chinese_has_the_keys_and_placeholders_of_english():
    assert read_placeholders("zh") == read_placeholders("en")


def test_each_key_that_a_script_translates_exists():
    source = "".join(path.read_text(encoding="utf-8") for path in SCRIPTS_DIRECTORY.rglob("*.js"))
    used_keys = set(re.findall(r'(?:translate|buildParagraph)\(\s*"([\w.]+)"', source))
    assert len(used_keys) > 50
    assert used_keys <= read_placeholders("en").keys()
