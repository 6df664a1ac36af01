"""Treating SIGTERM and SIGINT as a request for a graceful stop."""

import signal
import threading


def install_stop_handlers() -> threading.Event:
    """Install handlers for SIGTERM and SIGINT, and return the event that they set.

    The main thread must only call `is_set()` on the event, because a handler that interrupts
    `wait()` can deadlock.
    """
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_event.set())
    return stop_event
