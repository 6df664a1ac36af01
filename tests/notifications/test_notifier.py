"""Delivery through the outbox: once for each occurrence, retried, and never blocking the work."""

from contextlib import ExitStack

import pytest

from slugline.local.servers import find_free_ports
from slugline.notifications import outbox as outbox_module
from slugline.notifications.dispatcher import dispatch_in_background
from slugline.notifications.notifier import Notifier
from slugline.notifications.outbox import Outbox
from slugline.notifications.sender_process import wait_for_sender_processes
from slugline.registry.connection import RedisConnection
from slugline.settings import load_settings
from slugline_schemas.fields import generate_id
from slugline_schemas.jobs import JobState
from tests.support.deployment import run_cli, wait_until


@pytest.fixture
def webhook_settings(settings, receiver):
    return load_settings(flags={"notifications.webhook_url": receiver.url})


@pytest.fixture
def outbox(settings):
    return Outbox(RedisConnection(settings))


def report_job(settings, state=None, *, is_service=True):
    state = state or JobState(id=generate_id(), state="succeeded")
    Notifier(settings, RedisConnection(settings), is_service=is_service).report_finished_job(state)
    return state


def test_several_services_send_each_occurrence_once_after_a_failure(
    webhook_settings, receiver, outbox
):
    receiver.statuses = [503]
    states = [report_job(webhook_settings) for _ in range(10)]
    with ExitStack() as exit_stack:
        for _ in range(3):
            exit_stack.enter_context(dispatch_in_background(webhook_settings))
        wait_until(lambda: outbox.count_entries() == 0)
        for state in states:
            report_job(webhook_settings, state)
        assert outbox.count_entries() == 0
    job_ids = [event["data"]["id"] for event in receiver.list_events()]
    assert sorted(job_ids) == sorted(state.id for state in states)
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 10


def test_a_process_with_no_url_queues_only_for_a_running_service(
    settings, webhook_settings, receiver, outbox
):
    report_job(settings, is_service=False)
    assert outbox.count_entries() == 0
    with dispatch_in_background(webhook_settings):
        wait_until(outbox.has_dispatcher)
        state = report_job(settings, is_service=False)
        [event] = wait_until(receiver.list_events)
    assert event["data"]["id"] == state.id


def test_the_outbox_is_bounded_and_recovers_a_killed_senders_event(
    webhook_settings, outbox, monkeypatch
):
    monkeypatch.setattr(outbox_module, "MAX_EVENT_COUNT", 1)
    monkeypatch.setattr(outbox_module, "CLAIM_SECONDS", 0)
    _, latest_state = (report_job(webhook_settings) for _ in range(2))
    assert outbox.count_entries() == 1
    assert [latest_state.id.encode() in outbox.claim_entry() for _ in range(2)] == [True, True]


def test_an_event_is_sent_while_redis_is_down(settings, receiver):
    flags = {
        "notifications.webhook_url": receiver.url,
        "redis.url": f"redis://127.0.0.1:{find_free_ports(1)[0]}",
    }
    receiver.statuses = [500]
    state = report_job(load_settings(flags=flags))
    wait_for_sender_processes(60)
    assert [event["data"]["id"] for event in receiver.list_events()] == [state.id]


def test_a_command_exits_while_the_receiver_hangs_and_its_event_is_retried(
    settings, receiver, outbox, ngram_model
):
    receiver.answer_event.clear()
    receiver.statuses = [500]
    env = {"SLUGLINE_NOTIFICATIONS__WEBHOOK_URL": receiver.url}
    version = run_cli("promote", ngram_model, env=env).stdout.strip()
    receiver.answer_event.set()
    wait_until(lambda: outbox.count_entries() == 0)
    event = receiver.list_events()[0]
    assert (event["type"], event["data"]["version"]) == ("release.promoted", version)
