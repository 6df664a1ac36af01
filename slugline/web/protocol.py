"""uvicorn's HTTP/1.1 protocol, with limits on the headers, and with protocol upgrades ignored."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# This exceeds one read from a socket, which may hold the end of a body and the next headers.
MAX_HEADER_BYTES = 512 * 1024


class BoundedHttpProtocol(HttpToolsProtocol):
    """One connection. It differs from uvicorn's in three ways.

    - It closes if a request's headers exceed `MAX_HEADER_BYTES`.
    - The keep-alive timeout runs from the connection's start, and until a request's headers are
      complete, so that stalled clients cannot exhaust the file descriptors.
    - It ignores the `Upgrade` header, for which httptools skips the body. By default, Java's
      `HttpClient` offers an upgrade to HTTP/2 in each request.
    """

    _header_byte_count = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the timeout of the first request's headers."""
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, and count it as headers unless it has part of a body or ends a request."""
        self._header_byte_count += len(data)
        try:
            while data:
                data = self._parse_data(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP.")
            return
        if self._header_byte_count > MAX_HEADER_BYTES:
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        """Cancel the timeout and start the request, unless it has to be parsed again."""
        if not self.parser.should_upgrade():
            self._unset_keepalive_if_required()
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Pass on a part of the body."""
        self._header_byte_count = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        """End a request, unless it has to be parsed again."""
        if not self.parser.should_upgrade():
            self._header_byte_count = 0
            super().on_message_complete()

    def _parse_data(self, data: bytes | memoryview) -> bytes:
        """Parse `data` up to any request for an upgrade, and return the bytes that remain.

        They start with that request, without its `Upgrade` header.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            method, version = self.parser.get_method(), self.parser.get_http_version()
            if b"upgrade" not in dict(self.headers):  # `CONNECT` needs no such header
                raise httptools.HttpParserError from None
            lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
            return b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
        return b""
