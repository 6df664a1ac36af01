"""Running an ASGI application on a thread of the test process."""

import threading
from contextlib import contextmanager

from slugline.serving.listener import open_listener
from slugline.web.server import format_url, run_server


@contextmanager
def run_app_in_thread(app):
    """Serve `app` on a free loopback port until the context exits, and yield its base URL."""
    listener = open_listener("127.0.0.1", 0, "PORT")
    url = format_url(listener)
    stop = threading.Event()
    thread = threading.Thread(
        target=run_server, args=(app, listener, stop), kwargs={"grace_seconds": 2}, daemon=True
    )
    thread.start()
    try:
        yield url
    finally:
        stop.set()
        thread.join(30)
