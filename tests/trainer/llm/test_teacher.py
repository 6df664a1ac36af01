"""The LLM teacher, against a local server."""

# ruff: noqa: F811 - the tests' parameters name the imported fixtures

import csv
import threading
import time
from dataclasses import replace

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from slugline import Client
from slugline.checkpoint import verify_checkpoint
from slugline.cli import app
from slugline.errors import SluglineError
from slugline.progress import Progress
from slugline.registry.store import Store
from slugline.settings import LlmSettings, load_settings
from slugline_trainer.llm.answer_cache import AnswerCache
from slugline_trainer.llm.teacher import MAX_CONSECUTIVE_FAILURES, LlmTeacher, build_llm_request
from slugline_trainer.recipe import TrainingRequest, load_recipe
from slugline_trainer.service import run_next_job
from tests.registry.conftest import redis_server, settings  # noqa: F401
from tests.support.llm import API_KEY, MODEL, TAXONOMY, ChatServer, make_completion, make_error
from tests.support.news import LABELS, make_headlines, write_tsv

ROWS = make_headlines(30)
EXPECTED_LABELS = [row.labels[0] for row in ROWS]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("slugline_trainer.llm.chat_client.INITIAL_BACKOFF_SECONDS", 0.001)
    with ChatServer() as chat_server:
        yield chat_server


@pytest.fixture
def create_teacher(server, tmp_path):
    def create(**overrides):
        fields = {"url": server.url, "model": MODEL, "api_key": API_KEY, "concurrency": 1}
        llm_settings = LlmSettings(**(fields | {"requests_per_minute": 1e6} | overrides))
        cache = AnswerCache([Store(str(tmp_path / "answers"))])
        return LlmTeacher(llm_settings, TAXONOMY, cache, Progress())

    return create


def test_rows_are_sent_in_order_up_to_the_budget_with_the_labels_as_a_schema(
    server, create_teacher
):
    assert create_teacher(budget=7).label_rows(ROWS, LABELS) == EXPECTED_LABELS[:7] + [None] * 23
    assert [request.title for request in server.requests] == [row.text for row in ROWS[:7]]
    json_schema = server.requests[0].body["response_format"]["json_schema"]
    assert json_schema["strict"]
    assert json_schema["schema"]["properties"]["label"]["enum"] == LABELS


def test_an_interrupted_or_repeated_run_sends_no_row_twice(server, create_teacher):
    def interrupt(fraction, _):
        if fraction > 0.2:
            raise KeyboardInterrupt

    teacher = create_teacher(concurrency=4)
    server.queue_responses(make_completion("I cannot help with that."))
    with pytest.raises(KeyboardInterrupt):
        replace(teacher, progress=Progress(interrupt)).label_rows(ROWS, LABELS)
    labels = teacher.label_rows(ROWS, LABELS)
    assert labels.count(None) == 1
    assert teacher.label_rows(ROWS, LABELS) == labels
    assert len(server.requests) == len(ROWS)


def test_a_changed_taxonomy_or_a_damaged_answer_is_asked_again(server, create_teacher, tmp_path):
    teacher = create_teacher()
    teacher.label_rows(ROWS[:1], LABELS)
    [answer_file] = (tmp_path / "answers").rglob("*.json")
    answer_file.write_text("{")
    assert teacher.label_rows(ROWS[:1], LABELS) == EXPECTED_LABELS[:1]
    teacher.label_rows(ROWS[:1], LABELS[:-1])
    assert len(server.requests) == 3


def test_transient_failures_are_retried_and_retry_after_is_obeyed(server, create_teacher):
    server.queue_responses(
        make_error(429, headers={"Retry-After": "1"}), make_error(503, API_KEY), (200, [], {})
    )
    with capture_logs() as logs:
        assert create_teacher().label_rows(ROWS[:2], LABELS) == EXPECTED_LABELS[:2]
    assert len(server.requests) == 5
    assert server.requests[1].time - server.requests[0].time >= 1
    assert API_KEY not in str(logs)


def test_a_request_that_times_out_fails_after_max_attempts(server, create_teacher):
    server.override = lambda _: time.sleep(1)
    with pytest.raises(SluglineError, match="ReadTimeout, in attempt 2"):
        create_teacher(timeout_seconds=0.05, max_attempts=2).label_rows(ROWS[:1], LABELS)


def test_concurrent_requests_share_the_rate_limit(create_teacher):
    start_time = time.monotonic()
    create_teacher(concurrency=8, requests_per_minute=1200).label_rows(ROWS[:9], LABELS)
    assert time.monotonic() - start_time >= 8 * 0.05


def test_cancelling_does_not_wait_for_retry_after(server, create_teacher):
    def interrupt(*_):
        if server.requests:
            raise KeyboardInterrupt

    server.override = lambda _: make_error(429, headers={"Retry-After": "500"})
    with pytest.raises(KeyboardInterrupt):
        replace(create_teacher(), progress=Progress(interrupt)).label_rows(ROWS, LABELS)
    assert len(server.requests) == 1


@pytest.mark.parametrize("option", ["response_format", "temperature"])
def test_an_unsupported_option_is_left_out_from_then_on(server, create_teacher, option):
    server.override = lambda request: make_error(400) if option in request.body else None
    assert create_teacher().label_rows(ROWS, LABELS) == EXPECTED_LABELS
    assert len(server.requests) <= len(ROWS) + 2


def test_a_filtered_row_gets_no_label_and_the_others_do(server, create_teacher):
    error = make_error(400, code="content_filter")
    server.override = lambda request: error if request.title == ROWS[0].text else None
    assert create_teacher().label_rows(ROWS, LABELS) == [None, *EXPECTED_LABELS[1:]]
    assert "response_format" in server.requests[-1].body


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (make_error(401, API_KEY[:-1]), "llm.api_key"),
        (make_error(404, f"No model for {API_KEY}"), r"No model for \*\*\*"),
        (make_error(429, code="insufficient_quota"), "quota"),
        (make_error(429, headers={"Retry-After": "86400"}), "quota"),
        (make_error(307, headers={"Location": "/other"}), "HTTP 307"),
    ],
)
def test_a_permanent_error_is_not_retried_and_hides_the_key(
    server, create_teacher, response, message
):
    server.override = lambda _: response
    with pytest.raises(SluglineError, match=message) as error:
        create_teacher().label_rows(ROWS[:1], LABELS)
    assert "hunter" not in str(error.value)
    assert len(server.requests) == 1


@pytest.mark.parametrize("response", [make_completion(None), make_error(400, "No credit")])
def test_an_endpoint_that_gives_no_labels_fails_and_can_be_repaired(
    server, create_teacher, response
):
    teacher = create_teacher()
    failing_titles = {row.text for row in ROWS[5 : 5 + MAX_CONSECUTIVE_FAILURES]}
    server.override = lambda request: response if request.title in failing_titles else None
    with pytest.raises(SluglineError, match="gave no label"):
        teacher.label_rows(ROWS, LABELS)
    server.override = lambda _: None
    assert teacher.label_rows(ROWS, LABELS) == EXPECTED_LABELS


def test_a_loopback_endpoint_is_not_reached_through_a_proxy(create_teacher, monkeypatch):
    with ChatServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert create_teacher().label_rows(ROWS[:1], LABELS) == EXPECTED_LABELS[:1]
        assert not proxy.requests


def test_nothing_is_asked_without_a_url_a_budget_a_taxonomy_and_unlabelled_rows(server):
    rows = [row._replace(labels=()) for row in ROWS]
    request = TrainingRequest(load_recipe("ngram"), rows, taxonomy=TAXONOMY)
    llm_settings = LlmSettings(url=server.url, model=MODEL)
    assert build_llm_request(request, llm_settings).budget == llm_settings.budget
    assert not build_llm_request(request, LlmSettings(model=MODEL, api_key=API_KEY))
    assert not build_llm_request(request, llm_settings.model_copy(update={"budget": 0}))
    assert not build_llm_request(replace(request, taxonomy=None), llm_settings)
    assert not build_llm_request(replace(request, rows=ROWS), llm_settings)


@pytest.mark.parametrize(
    "flags",
    [
        {"llm.url": "http://me:hunter2@localhost/v1", "llm.model": MODEL},
        {"llm.url": "http://localhost/v1?key=hunter2", "llm.model": MODEL},
        {"llm.url": "http://localhost/v1", "llm.api_key": API_KEY},
        {"llm.api_key": f"{API_KEY}\n"},
    ],
)
def test_an_invalid_setting_is_an_error_that_quotes_no_secret(flags):
    with pytest.raises(SluglineError, match="Bad setting: llm") as error:
        load_settings(flags=flags)
    assert "hunter" not in str(error.value)


def test_train_and_submit_use_the_teacher_and_store_no_key(
    server, settings, backbone, tmp_path, monkeypatch
):
    rows = [row._replace(labels=()) for row in make_headlines(300)]
    data_file, taxonomy_file = write_tsv(tmp_path / "data.tsv", rows), tmp_path / "taxonomy.csv"
    with taxonomy_file.open("w", encoding="utf-8") as file:
        entries = [(entry.label, entry.description) for entry in TAXONOMY.entries]
        csv.writer(file).writerows([("label", "description"), *entries])
    variables = {"URL": server.url, "MODEL": MODEL, "API_KEY": API_KEY, "BUDGET": "20"}
    for name, value in (variables | {"REQUESTS_PER_MINUTE": "1e6"}).items():
        monkeypatch.setenv(f"SLUGLINE_LLM__{name}", value)
    arguments = [data_file, "--taxonomy", taxonomy_file, "--recipe", "ngram"]
    arguments = list(map(str, [*arguments, "--backbone", backbone]))
    client = Client(settings)

    def run_job(trainer_settings):
        result = CliRunner().invoke(app, ["submit", *arguments], catch_exceptions=False)
        assert run_next_job(client.registry, trainer_settings, threading.Event())
        return client.get_job(result.stdout.strip())

    result = CliRunner().invoke(app, ["train", *arguments, "--out", str(tmp_path / "model")])
    assert result.exit_code == 0, result.exception
    summary = verify_checkpoint(tmp_path / "model").provenance.pseudo_labelling
    assert (summary.seed_rows, summary.true_rows, len(server.requests)) == (20, 0, 20)

    assert "this trainer does not have" in run_job(settings).error
    # Each trainer is on a new host, so the second finds the first one's answers only in the store.
    for host in ("first", "second"):
        state = run_job(load_settings(flags={"cache_dir": tmp_path / host}))
        manifest, _ = client.registry.store.read_manifest(state.version)
        assert manifest.provenance.pseudo_labelling == summary
        assert len(server.requests) == 40
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert API_KEY.encode() not in path.read_bytes()
        assert server.url.encode() not in path.read_bytes()
    assert API_KEY not in result.output
