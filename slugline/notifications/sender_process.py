"""A detached process that sends events, so that a command can exit before the receiver answers.

It reads its arguments from standard input, because they include secrets.
"""

import atexit
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress

from slugline.errors import ServiceUnavailableError
from slugline.notifications.dispatcher import (
    POLL_INTERVAL_SECONDS,
    attempt_delivery,
    dispatch_next_event,
)
from slugline.notifications.outbox import Outbox
from slugline.registry.connection import RedisConnection
from slugline.settings import Settings
from slugline_schemas.events import Event

LIFETIME_SECONDS = 300
# A container's other processes are killed when its command exits, so the command waits this long.
EXIT_WAIT_SECONDS = 2

_waiter_threads: set[threading.Thread] = set()


def start_sender_process(settings: Settings, unqueued_event: Event | None) -> None:
    """Start a process that sends `unqueued_event` or, if that is None, the outbox's events.

    It does not block. Raise `OSError` if the process cannot be started.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        # An inherited pipe would keep a script that captures the command's output waiting.
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    arguments = pickle.dumps((settings, unqueued_event))

    def wait_for_process() -> None:
        process.communicate(arguments)
        _waiter_threads.discard(thread)

    thread = threading.Thread(target=wait_for_process, name="notifications", daemon=True)
    _waiter_threads.add(thread)
    thread.start()


@atexit.register
def wait_for_sender_processes(timeout_seconds: float = EXIT_WAIT_SECONDS) -> None:
    """Block until this process's senders have exited, or for at most `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    for thread in list(_waiter_threads):
        thread.join(max(0, deadline - time.monotonic()))


def _send_events(settings: Settings, unqueued_event: Event | None) -> None:
    """Retry until there is nothing to send, Redis fails, or `LIFETIME_SECONDS` have passed."""
    deadline = time.monotonic() + LIFETIME_SECONDS
    if unqueued_event:
        while delay_seconds := attempt_delivery(settings.notifications, unqueued_event):
            if time.monotonic() + delay_seconds > deadline:
                return
            time.sleep(delay_seconds)
        return
    outbox = Outbox(RedisConnection(settings))
    with suppress(ServiceUnavailableError):
        while time.monotonic() < deadline and outbox.count_entries():
            if not dispatch_next_event(outbox, settings.notifications):
                time.sleep(POLL_INTERVAL_SECONDS)


if __name__ == "__main__":
    _send_events(*pickle.load(sys.stdin.buffer))  # only the parent process writes to this pipe
