"""Reading a request's body within the size limits, and splitting it into headlines."""

import asyncio
import codecs
import json
from dataclasses import dataclass

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from slugline.web.serve.errors import RequestError

BODY_TIMEOUT_SECONDS = 30
# The bodies of all requests in progress may total this many times `serve.max_request_bytes`.
BUFFERED_BODY_COUNT = 16
_DECODER = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class Headlines:
    """The headlines of one request."""

    values: list[bytes]
    """The JSON of each headline exactly as it was sent, so that no id or number is rounded."""
    is_list: bool


class BodyReader:
    """Reads bodies, and bounds the size of each one and of all those that are in memory.

    When that memory is full, it evicts the incomplete bodies that have been idle for longest, so
    that slow clients fail only their own requests.
    """

    def __init__(self, max_request_bytes: int) -> None:
        self._max_request_bytes = max_request_bytes
        self._available_bytes = BUFFERED_BODY_COUNT * max_request_bytes
        self._incomplete_bodies: dict[asyncio.Timeout, bytearray] = {}
        """Each body that awaits another chunk, by its timeout, the least recently active first."""

    async def read_body(self, receive: Receive) -> bytes:
        """Return a request's body. Pass it to `release_body` once the request is answered.

        Raises `RequestError` if it is too large or too slow, or if too many bytes are in memory,
        and `ClientDisconnect` if the client has gone.
        """
        body = bytearray()
        timeout = asyncio.timeout(BODY_TIMEOUT_SECONDS)
        try:
            async with timeout:
                message = await receive()
                while self._append_chunk(body, message):
                    self._incomplete_bodies[timeout] = body
                    message = await receive()
                    if self._incomplete_bodies.pop(timeout, None) is None:
                        raise TimeoutError  # it was evicted just as this chunk arrived
        except BaseException as error:
            self._incomplete_bodies.pop(timeout, None)
            self.release_body(body)
            if isinstance(error, TimeoutError):
                detail = (
                    f"The body did not arrive within {BODY_TIMEOUT_SECONDS} s, or before other "
                    "requests needed its memory."
                )
                raise RequestError("timeout", detail) from None
            raise
        return bytes(body)

    def release_body(self, body: bytes | bytearray) -> None:
        """Make the bytes of `body` available to other requests."""
        self._available_bytes += len(body)

    def _append_chunk(self, body: bytearray, message: Message) -> bool:
        """Append the chunk in `message` to `body`, and return True if more follow."""
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk = message.get("body", b"")
        if len(body) + len(chunk) > self._max_request_bytes:
            raise RequestError(
                "too_large",
                f"The body may have {self._max_request_bytes} bytes at most "
                "(serve.max_request_bytes).",
            )
        while len(chunk) > self._available_bytes:
            if not self._incomplete_bodies:
                raise RequestError("overloaded", "Too many large requests are in progress. Retry.")
            self._evict_idlest_body()
        self._available_bytes -= len(chunk)
        body += chunk
        return bool(message.get("more_body"))

    def _evict_idlest_body(self) -> None:
        """Free the least recently active incomplete body, and make its request time out."""
        timeout = next(iter(self._incomplete_bodies))
        body = self._incomplete_bodies.pop(timeout)
        self.release_body(body)
        body.clear()
        if not timeout.expired():
            timeout.reschedule(0)


def split_headlines(body: bytes, max_headline_count: int) -> Headlines:
    """Return the headlines in `body`, which is one JSON object or a list of them.

    Raises `RequestError` for any other body or a longer list. It does not check the headlines.
    """
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        text = body.decode()
        document = orjson.loads(body)
    except UnicodeDecodeError as error:
        raise RequestError("not_utf8", f"The body is not UTF-8 at byte {error.start}.") from None
    except orjson.JSONDecodeError as error:
        raise RequestError("not_json", f"The body is not JSON: {error}.") from None
    if type(document) is dict:
        return Headlines([body], is_list=False)
    if type(document) is not list:
        raise RequestError(
            "not_an_object", 'The body must be an object such as {"title": "..."}, or a list.'
        )
    if len(document) > max_headline_count:
        raise RequestError(
            "too_large",
            f"A list may have {max_headline_count} headlines at most "
            f"(serve.max_request_headlines); got {len(document)}.",
        )
    for index, element in enumerate(document):
        if type(element) is not dict:
            message = f'Headline {index} must be an object such as {{"title": "..."}}.'
            raise RequestError("not_an_object", message, index=index)
    return Headlines(_slice_elements(text, len(document)), is_list=True)


def _slice_elements(text: str, element_count: int) -> list[bytes]:
    """Return the source of each element of `text`, which is a valid JSON list of objects."""
    elements = []
    end = 0
    for index in range(element_count):
        start = text.index("{", end)
        try:
            _, end = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise RequestError("not_json", "The JSON is nested too deeply.", index=index) from None
        elements.append(text[start:end].encode())
    return elements
