"""`POST /classify`: the path of one request."""

import asyncio
import time
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from slugline.settings import ServeSettings
from slugline.web.serve.batcher import Batcher, PendingRequest
from slugline.web.serve.errors import RequestError
from slugline.web.serve.metrics import ServeMetrics
from slugline.web.serve.models import ModelSource
from slugline.web.serve.requests import BodyReader, split_headlines
from slugline.web.tokens import CHALLENGE_HEADERS, get_bearer_token, is_matching_token

RETRY_HEADERS = {"Retry-After": "1"}
HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: CHALLENGE_HEADERS,
    HTTPStatus.REQUEST_TIMEOUT: {"Connection": "close"},
    HTTPStatus.TOO_MANY_REQUESTS: RETRY_HEADERS,
    HTTPStatus.SERVICE_UNAVAILABLE: RETRY_HEADERS,
}


class ClassifyEndpoint:
    """A plain ASGI endpoint, which builds no model or dict for a request or its results."""

    def __init__(
        self, settings: ServeSettings, models: ModelSource, batcher: Batcher, metrics: ServeMetrics
    ) -> None:
        self._settings = settings
        self._models = models
        self._batcher = batcher
        self._metrics = metrics
        self._body_reader = BodyReader(settings.max_request_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request with its results or an error, unless its client has disconnected."""
        started_at = time.perf_counter()
        headers = [(b"content-type", b"application/json")]
        try:
            try:
                status, body = HTTPStatus.OK, await self._classify_request(scope, receive)
            except asyncio.CancelledError:  # a stop's grace period has ended
                raise RequestError("unavailable", "The server has stopped. Retry.") from None
        except RequestError as error:
            status, body = error.status, error.body.model_dump_json(exclude_none=True).encode()
            error_headers = HEADERS_BY_STATUS.get(status, {})
            headers += [(name.encode(), value.encode()) for name, value in error_headers.items()]
            error.__traceback__ = None  # its cycle would keep the request's body in memory
        except ClientDisconnect:
            return
        headers.append((b"content-length", b"%d" % len(body)))
        self._metrics.observe_request(status, time.perf_counter() - started_at)
        await send({"type": "http.response.start", "status": status.value, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _classify_request(self, scope: Scope, receive: Receive) -> bytes:
        """Return the JSON of the request's results. Raises `RequestError` or `ClientDisconnect`."""
        token = self._settings.token
        if token and not is_matching_token(get_bearer_token(scope), token):
            raise RequestError("unauthorized", "Send the header `Authorization: Bearer TOKEN`.")
        if reason := self._models.check_model():
            raise RequestError("unavailable", reason)
        body = await self._body_reader.read_body(receive)
        try:
            headlines = split_headlines(body, self._settings.max_request_headlines)
            if not headlines.values:
                return b"[]"
            request = PendingRequest(headlines, lambda: Request(scope, receive).is_disconnected())
            self._batcher.submit_request(request)
            response = await request.response
        finally:
            self._body_reader.release_body(body)
        if isinstance(response, bytes):
            return response
        raise response or ClientDisconnect
