"""The limits on the time and the memory that bodies take."""

import asyncio

import pytest

from slugline.web.serve import requests
from slugline.web.serve.errors import RequestError
from slugline.web.serve.requests import BUFFERED_BODY_COUNT, BodyReader

CHUNK = b"a" * 9


def build_message(chunk, *, more_body):
    return {"type": "http.request", "body": chunk, "more_body": more_body}


async def start_read(reader, chunk, *, more_body):
    """Return the task that reads a body starting with `chunk`, and the queue of its messages."""
    messages = asyncio.Queue()
    messages.put_nowait(build_message(chunk, more_body=more_body))
    task = asyncio.create_task(reader.read_body(messages.get))
    await asyncio.sleep(0)
    return task, messages


@pytest.mark.parametrize("has_late_chunk", [False, True])
def test_stalled_bodies_are_evicted_for_a_new_request(has_late_chunk):
    async def run_requests():
        reader = BodyReader(len(CHUNK))
        stalled = [
            await start_read(reader, CHUNK, more_body=True) for _ in range(BUFFERED_BODY_COUNT)
        ]
        last_message = build_message(b"", more_body=False)

        async def receive_whole_body():
            if has_late_chunk:  # the evicted request resumes before its timeout fires
                stalled[0][1].put_nowait(last_message)
            return build_message(CHUNK, more_body=False)

        assert await reader.read_body(receive_whole_body) == CHUNK
        for _, messages in stalled[1:]:
            messages.put_nowait(last_message)
        evicted, *bodies = await asyncio.gather(*dict(stalled), return_exceptions=True)
        assert (evicted.status, bodies) == (408, [CHUNK] * (BUFFERED_BODY_COUNT - 1))

        refused, _ = await start_read(reader, b"a", more_body=False)  # no body is released yet
        assert refused.exception().status == 429

    asyncio.run(run_requests())


def test_a_body_that_never_starts_times_out(monkeypatch):
    monkeypatch.setattr(requests, "BODY_TIMEOUT_SECONDS", 0)
    with pytest.raises(RequestError, match="did not arrive"):
        asyncio.run(BodyReader(1).read_body(asyncio.Queue().get))
