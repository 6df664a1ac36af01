"""Child processes that cannot outlive their parent, even one that is sent SIGKILL.

Each child runs under a watchdog process, which is this file run as a script. The watchdog reads a
pipe that only the parent holds open, so it sees end-of-file however the parent exits, and then
stops the child.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

_POLL_SECONDS = 0.05


class ChildProcess:
    """A running command. It has its own session, so that Ctrl-C reaches only the parent."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        log_file: Path | None = None,
        env: Mapping[str, str] | None = None,
        grace_seconds: float = 20,
        cleanup_directory: Path | None = None,
    ) -> None:
        """Start `command` with `env` added to the environment, appending output to `log_file`.

        `cleanup_directory` is deleted if the parent exits without calling `stop`.
        """
        output: IO[bytes] | None = log_file.open("ab") if log_file else None
        self.log_file = log_file
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", __file__, str(grace_seconds), cleanup_directory or "", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        if output:
            output.close()

    @property
    def exit_status(self) -> int | None:
        """The command's exit status, or None while it is running."""
        return self._watchdog.poll()

    def read_log_tail(self) -> str:
        """Return the last lines of the log file, joined into one line."""
        lines = self.log_file.read_text(errors="replace").splitlines() if self.log_file else []
        return " ".join(lines[-3:])[-500:] or "it logged nothing"

    def request_stop(self) -> None:
        """Send SIGTERM, and SIGKILL after the grace period, without blocking."""
        self._watchdog.terminate()

    def stop(self) -> int:
        """Request a stop, block until the command has exited, and return its exit status."""
        self.request_stop()
        exit_status = self._watchdog.wait()
        self._watchdog.communicate()
        return exit_status


def _run_watchdog(grace_seconds: float, cleanup_directory: str, command: list[str]) -> int:
    """Run `command` until it exits, SIGTERM arrives or the parent exits. Return its exit status."""
    parent_exited = threading.Event()
    received_signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def wait_for_parent_exit() -> None:
        os.read(0, 1)
        parent_exited.set()

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()
    while child.poll() is None and not received_signals and not parent_exited.is_set():
        time.sleep(_POLL_SECONDS)
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(grace_seconds)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    exit_status = child.wait()
    if parent_exited.is_set() and cleanup_directory:
        shutil.rmtree(cleanup_directory, ignore_errors=True)
    # As in a shell, a command that signal N killed has the status 128 + N.
    return exit_status if exit_status >= 0 else 128 - exit_status


if __name__ == "__main__":
    sys.exit(_run_watchdog(float(sys.argv[1]), sys.argv[2], sys.argv[3:]))
