"""An HTTP load generator that costs little: prebuilt requests, and no parsing but the length."""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import uvloop

_CONTENT_LENGTH = re.compile(rb"content-length: *([0-9]+)", re.IGNORECASE)
_REQUEST_HEAD = (
    b"POST /classify HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\n\r\n"
)


@dataclass
class LoadResult:
    """The responses to one series of requests, in order of arrival."""

    bodies: list[bytes] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    elapsed_seconds: float = 0
    cpu_seconds: float = 0
    """The load generator's own CPU time."""


class _Connection(asyncio.Protocol):
    """Sends the next of `requests` `pause_seconds` after each response, until none is left."""

    def __init__(self, requests: Iterator[bytes], result: LoadResult, pause_seconds: float) -> None:
        self._requests = requests
        self._result = result
        self._pause_seconds = pause_seconds
        self._buffer = b""
        self.finished = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def connection_lost(self, _error: Exception | None) -> None:
        if not self.finished.done():
            self.finished.set_exception(ConnectionError("The server closed a connection."))

    def send_request(self) -> None:
        """Send the next request, or close the connection if there is none."""
        request = next(self._requests, None)
        if request is None:
            self.finished.set_result(None)
            self._transport.close()
        else:
            self._sent_at = time.perf_counter()
            self._transport.write(request)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        head, separator, body = self._buffer.partition(b"\r\n\r\n")
        if not separator or len(body) < int(_CONTENT_LENGTH.search(head)[1]):
            return
        if not head.startswith(b"HTTP/1.1 200"):
            self.finished.set_exception(RuntimeError(self._buffer.decode()))
            return
        self._buffer = b""
        self._result.latencies.append(time.perf_counter() - self._sent_at)
        self._result.bodies.append(body)
        if self._pause_seconds:
            asyncio.get_running_loop().call_later(self._pause_seconds, self.send_request)
        else:
            self.send_request()


def post_bodies(
    port: int, bodies: Sequence[bytes], connection_count: int, pause_seconds: float = 0
) -> LoadResult:
    """Post each of `bodies` to `/classify` on a loopback `port`, one at a time on each connection.

    Blocks until all are answered, and raises if any status is not 200.
    """
    requests = iter([_REQUEST_HEAD % len(body) + body for body in bodies])
    result = LoadResult()

    async def run_connections() -> None:
        connections = []
        for _ in range(connection_count):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(requests, result, pause_seconds), "127.0.0.1", port
            )
            connections.append(connection)
        start_time, start_cpu_time = time.perf_counter(), time.thread_time()
        for connection in connections:
            connection.send_request()
        await asyncio.gather(*(connection.finished for connection in connections))
        result.elapsed_seconds = time.perf_counter() - start_time
        result.cpu_seconds = time.thread_time() - start_cpu_time

    uvloop.run(run_connections())
    return result
