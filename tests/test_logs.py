"""Log lines hold no raw control characters, whatever is logged."""

import json
import logging

import pytest
import structlog

from slugline.logs import configure_logs

MESSAGE = "a\x1b[2J\x9b\udcffb"
ESCAPED_MESSAGE = r"a\x1b[2J\x9b\udcffb"


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    config = structlog.get_config()
    monkeypatch.setattr(logging.root, "handlers", [])
    yield
    logging.captureWarnings(False)
    structlog.configure(**config)


def test_the_console_escapes_messages_fields_and_tracebacks(capsys):
    configure_logs()
    structlog.get_logger().error(f"{MESSAGE}\nnext", title=MESSAGE, exc_info=ValueError(MESSAGE))
    logging.getLogger("library").warning("%s", MESSAGE)
    message_line, traceback_line, library_line = capsys.readouterr().err.splitlines()
    assert message_line.endswith(f"{ESCAPED_MESSAGE} next title='{ESCAPED_MESSAGE}'")
    assert traceback_line == f"ValueError: {ESCAPED_MESSAGE}"
    assert library_line.endswith(ESCAPED_MESSAGE)


@pytest.mark.parametrize("message", [MESSAGE, "a\x1b\x7f\x9b"])
def test_a_service_writes_any_message_as_printable_json(capsys, message):
    configure_logs(service=True)
    structlog.get_logger().warning(message)
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    assert json.loads(line)["event"] == message
