"""Invented results, and a console on a thread of the test process."""

import threading
from contextlib import contextmanager

import httpx2

from slugline.web.console.app import API_PREFIX, create_app
from slugline.web.console.console import Console
from slugline.web.console.recent_results import RecentResult, compute_story_keys
from slugline_schemas.fields import get_utc_now
from tests.support.web import run_app_in_thread

VERSION = "20270101-0123abcd"
TOKENS = {
    name: f"{name}-0123456789abcdef" for name in ("viewer-1", "editor-1", "editor-2", "admin-1")
}
ROLES = {"viewer-1": "viewer", "editor-1": "reviewer", "editor-2": "reviewer", "admin-1": "admin"}
TOKENS_SETTING = ",".join(f"{name}:{ROLES[name]}:{token}" for name, token in TOKENS.items())


def build_recent_result(offset, title, label="sports", confidence=0.9, **fields):
    """Return a model's result at `offset` of partition 0."""
    (story,) = compute_story_keys([title])
    alternatives = (("other", 1 - confidence),)
    return RecentResult(
        0, offset, story, title, (label,), confidence, alternatives, False, VERSION,
        get_utc_now(), None,
    )._replace(**fields)  # fmt: skip


def build_token_headers(name):
    """Return the headers that authenticate the user `name`."""
    return {"Authorization": f"Bearer {TOKENS[name]}"}


def call_api(url, name, method, path, expected_status=200, **options):
    """Send a request as the user `name`, assert its status, and return its JSON."""
    response = httpx2.request(
        method,
        f"{url}{API_PREFIX}/{path}",
        headers=build_token_headers(name),
        timeout=60,
        verify=False,  # it is plain HTTP, and loading the CA certificates is slow
        trust_env=False,
        **options,
    )
    assert response.status_code == expected_status, response.text
    return response.json()


@contextmanager
def run_console_in_thread(settings):
    """Run a console with its background loops, and yield its base URL."""
    console = Console(settings, threading.Event())
    with console.run_loops(), run_app_in_thread(create_app(console)) as url:
        yield url


def build_result_fields(**overrides):
    """Return a result as a worker writes it."""
    return {
        "schema_version": 1,
        "id": "7",
        "title": "Striker buys a bank",
        "label": "sports",
        "confidence": 0.6,
        "alternatives": [
            {"label": "finance", "confidence": 0.3},
            {"label": "travel", "confidence": 0.1},
        ],
        "uncertain": False,
        "tier": "ngram",
        "model_version": VERSION,
        "origin": {"topic": "in", "partition": 2, "offset": 5},
        "classified_at": "2027-01-01T00:00:00Z",
    } | overrides
