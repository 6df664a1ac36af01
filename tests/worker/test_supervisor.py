"""The exit of a standalone worker process."""

import subprocess
import sys

HUNG_ENGINE_SCRIPT = """
import threading
from concurrent.futures import ThreadPoolExecutor

from slugline.errors import ModelError
from slugline_worker import supervisor

class WorkerWithHungEngine:
    def __init__(self, settings, stop):
        pass

    def run(self):
        ThreadPoolExecutor(1).submit(threading.Event().wait)
        raise ModelError("Scoring has stalled.")

supervisor.Worker = WorkerWithHungEngine
supervisor.plan_processes = lambda settings: [None]
supervisor.EXIT_TIMEOUT_SECONDS = 1
supervisor.run_workers(None, threading.Event())
"""


def test_a_stuck_engine_thread_does_not_block_the_exit():
    process = subprocess.run(
        [sys.executable, "-c", HUNG_ENGINE_SCRIPT], capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 1
    assert "Timeout (0:00:01)!" in process.stderr
